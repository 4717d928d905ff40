"""Regexp matching that dominates a profile. No profile tells one slow match from many, so it is only suspected."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import kinds, profiles
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "regexp-backtracking"
MIN_SHARE = 0.40
"""Of the profile. Routing and templates match regexps in any healthy application."""

_IS_MATCHING = profiles.NAME.str.contains(
    r"^(?:Regexp#(?:match\??|=~|===)|(?:String|Symbol)#(?:match\??|=~|scan|g?sub!?)"
    r"|StringScanner#(?:scan|skip|check|match\?|exist\?)(?:_until)?)$"
    r"|^(?:match_at|onig_search|onig_match|forward_search|stack_double|onig_is_in_code_range|onigenc_\w*is_code_ctype)"
)
_SHOWS_C = (
    (pl.col("file") == "<cfunc>")
    | profiles.IS_MARKED_NATIVE
    | pl.col("name").str.contains(
        r"^(?:vm_exec_core|(?:String|Array|Hash|Class|Integer)#(?:each|new|times|map|==|\[\]|split|include\?)$)"
    )
)


def _detect(summary: Summary) -> Detection:
    if blind := profiles.check_timed(summary):
        return blind
    frames = profiles.list_running_frames(summary)
    if isinstance(whole := profiles.sum_running_weight(summary, frames), CannotTell):
        return whole
    found = frames.filter(_IS_MATCHING).sort(-pl.col("self_weight"), "name", nulls_last=True)
    matching = kinds.profile.Portion(
        int(found["self_weight"].sum()) / whole, int(found["self_samples"].sum()), exact=True
    )
    if matching.share < MIN_SHARE:
        if summary.tables["frames"].filter(_SHOWS_C | _IS_MATCHING).is_empty():
            return CannotTell("it shows no C functions, which takes Ruby 3.1 or later, or perf with Ruby's symbols")
        return profiles.HIDDEN if matching.share + profiles.hidden_share(summary) >= MIN_SHARE else None
    of = profiles.name_whole(summary)
    return Finding(
        id=ID,
        confidence="suspected",
        title="Regexp matching dominates, as it does when a pattern backtracks",
        evidence=f"{profiles.describe_portion(matching, of)} is in regexp matching, mostly {found['name'][0]}."
        + profiles.describe_own_caller(summary, _IS_MATCHING, leaf=True),
        cost=f"Up to {units.percent(matching.share)} of the time. A match holds the GVL, and one that backtracks grows "
        "much faster than its input.",
        remedy="On Ruby 3.2+, first set `Regexp.timeout` so that a runaway match fails instead of holding its thread, "
        "and ask `Regexp.linear_time?(pattern)`. If that is true, the pattern is fine: match less often, or on less "
        "text. Otherwise, and on older Ruby, rewrite it so that text can match in only one way, with no nested repeats "
        "such as `(\\w+\\s?)*`. Do not add atomic groups on Ruby 3.2: they turn linear matching off.",
        share=matching.share,
        confirm="On your own machine, time `pattern.match?(text)` on a short text that fails to match, then on one a "
        "little longer. With backtracking, the time grows much faster than the text.",
    )


CAUSE = Cause(ID, {"profile": _detect})
