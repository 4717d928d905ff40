"""One frame whose own code dominates a profile."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection, add_doubt
from rubyperf_analysis.causes.shared import kinds, profiles
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "hot-frame"
MIN_SHARE, MIN_LEAD = 0.20, 2.5
"""A frame has this share of the profile, and this many times that of the next."""
MIN_NATIVE_SHARE = 0.40
"""A C function gathers the work of all its callers, so a healthy program can have a large one."""
MAJORITY = 0.5
"""A frame with this share needs no lead over the next."""
PAIR_SHARE = 0.75
"""Nor does one that holds this much together with the next, if just one is a C function: a loop and what it calls."""
FEWEST_SAMPLES = 50
"""With fewer than `profiles.MIN_SAMPLES`, a frame is only suspected, and nothing is ruled out."""

_IDLE = (
    r"(?:^|[#.])_?(?:sleep|select|poll|wait\w*|join|pop|deq|lock|synchronize|accept\w*|gets|flock|system|`"
    r"|sysread|read(?:partial|_nonblock|line)?|rbuf_fill|recv\w*|getaddrinfo|connect|(?:a?sync_)?exec(?:_params|_prepared)?"
    r"|query|get_(?:last_)?result|block|mon_enter)$"
)
# Only on these classes: the application's own `query` or `join` is code like any other.
_BLOCKING_OWNER = (
    r"^(?:Kernel|IO|Thread|Mutex|Monitor\w*|(?:Sized)?Queue|ConditionVariable|Process|\w*Socket|\w*Server|Addrinfo|File"
    r"|NIO|OpenSSL|Net|PG|Mysql2|Trilogy|Redis\w*|Hiredis|Ractor|Concurrent)(?:[#.]|::)|^[a-z_]+$"
)
_NATIVE_IDLE = r"idle|halt|nanosleep|epoll_p?wait|cond_(?:timed)?wait|futex_\w*wait|^_*p?poll$|^_*schedule$"
_NO_ONE_FUNCTION = (
    r"^[\[(]|^0x[0-9a-f]+$|^(?:unknown|Thread#initialize|Thread#value|StackProf[.#]\w+)$"
    r"|^(?:rb_)?vm_|^(?:rb_)?gc_|^rgengc_|^garbage_collect|^obj_free"
)
_CORE_CLASS = (
    r"^(?:Kernel|BasicObject|Class|Module|String|Symbol|Array|Hash|Integer|Float|Range|Regexp|Time|IO|File|Dir|Marshal"
    r"|Enumerable|Comparable|Struct|Proc|JSON::Ext::\S+)[#.]"
)

_NAME, _FILE = profiles.NAME, pl.col("file")
_IS_NATIVE = profiles.IS_MARKED_NATIVE | (
    pl.when(_FILE.is_null())
    .then(_NAME.str.contains(_CORE_CLASS) | ~_NAME.str.contains(r"[#<]|^[A-Z]\S*\.|^block "))
    .otherwise(~profiles.IS_RUBY_FILE & (_FILE.str.contains("^<") | ~_NAME.str.contains(r"[#<]|^block ")))
)
_IS_IDLE = (_NAME.str.contains(_IDLE) & _NAME.str.contains(_BLOCKING_OWNER)) | (
    _IS_NATIVE & _NAME.str.contains(_NATIVE_IDLE)
)
_IS_KERNEL = _FILE.fill_null("").str.contains(r"^\[kernel|vmlinux")
_IS_CANDIDATE = ~(_IS_IDLE | _IS_KERNEL | _NAME.str.contains(_NO_ONE_FUNCTION))


def _detect(summary: Summary) -> Detection:
    if summary.basis == "custom":
        return CannotTell("its samples were taken by hand, and measure no cost")
    if blind := profiles.check_samples(summary, FEWEST_SAMPLES):
        return blind
    frames = profiles.list_running_frames(summary)
    if isinstance(whole := profiles.sum_running_weight(summary, frames), CannotTell):
        return whole
    # The patterns are costly, and a frame with no time of its own cannot lead.
    ranked = (
        frames.filter(pl.col("self_weight") > 0)
        .filter(_IS_CANDIDATE)
        .select("name", "file", "self_samples", share=pl.col("self_weight").fill_null(0) / whole, is_native=_IS_NATIVE)
    )
    ranked = ranked.sort(-pl.col("share"), "name", "file")
    if _has_leader(ranked):
        name, file, samples, share, _ = ranked.row(0)
        next_share = ranked["share"][1] if ranked.height > 1 else 0.0
        found = _make_finding(summary, name, file, kinds.profile.Portion(share, samples, exact=True), next_share)
        if share < min(MIN_LEAD * profiles.largest_unlisted_share(summary), MAJORITY):
            return add_doubt(found, "The text leaves out rows that may be as large.", "Summarize the dump itself.")
        if few := profiles.check_samples(summary):
            return add_doubt(found, f"But {few.reason}.", "Profile for long enough to take 1,000 samples.")
        return found
    if few := profiles.check_samples(summary):
        return few
    if profiles.self_share(summary, _NAME == "[unknown]") >= MIN_NATIVE_SHARE:
        return CannotTell("too much of it has no symbols")
    if profiles.unlisted_share(summary) >= MIN_SHARE:
        return profiles.ABRIDGED
    return None


def _has_leader(ranked: pl.DataFrame) -> bool:
    leaders = [*ranked.select("share", "is_native").head(2).rows(), (0, False), (0, False)]
    (share, is_native), (next_share, next_is_native) = leaders[:2]
    is_pair = is_native != next_is_native and share + next_share >= PAIR_SHARE
    stands_out = is_pair or share >= min(MIN_LEAD * next_share, MAJORITY)
    return bool(stands_out and share >= (MIN_NATIVE_SHARE if is_native else MIN_SHARE))


def _make_finding(
    summary: Summary, name: str, file: str | None, own: "kinds.profile.Portion", next_share: float
) -> Finding:
    may_be_waiting = summary.basis == "wall" and not profiles.knows_states(summary)
    caller = profiles.describe_own_caller(summary, (pl.col("name") == name) & _FILE.eq_missing(file), leaf=True)
    if not caller and not {"stacks", "edges"} & summary.tables.keys():
        caller = " This capture shows no callers. A profile with whole stacks would name them."
    whole = profiles.name_whole(summary)
    if kinds.profile.is_of_time(summary):
        cost = f"Without it the work would take up to {units.percent(own.share)} less time."
        remedy = (
            "Call it less often before making it faster. Look at its caller for a search inside a loop (use a Hash or "
            "a Set), or for a result that is worked out again each time and could be kept."
        )
    else:
        cost = f"It accounts for {units.percent(own.share)} of what this profile counts ({summary.basis})."
        remedy = "Call it less often, or have it reuse what it builds: hoist constants, and change objects in place."
    return Finding(
        id=ID,
        confidence="suspected" if may_be_waiting else "confirmed",
        title=f"{name} dominates the profile",
        evidence=f"{profiles.describe_portion(own, whole)} is in {name} itself; the next busy frame has "
        f"{units.percent(next_share)}.{caller}",
        cost=cost,
        remedy=remedy,
        share=own.share,
        subject=name,
        confirm=f"{profiles.CPU_CAPTURE}, since wall mode cannot tell work from waiting" if may_be_waiting else None,
    )


CAUSE = Cause(ID, {"profile": _detect}, names_only_a_frame=True)
