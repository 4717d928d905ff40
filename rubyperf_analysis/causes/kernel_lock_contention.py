"""Cores that spin on a kernel lock under a system call, instead of working."""

import re

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import kinds, profiles
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "kernel-lock-contention"
MIN_SHARE, SURE_SHARE = 0.10, 0.20
"""Taking a free lock costs something too, so below the second only time on the waiting path proves contention."""
_NAMED_SHARE = 0.02
"""A system call is named if this share of the profile spins under it."""

_WAITING = r"^(?:_*(?:native_|pv_)?queued_(?:spin|read|write)_lock_slowpath|osq_lock|(?:mutex|rwsem)_spin_on_owner)"
# Not the unlocks: a timer that fired while interrupts were off is charged to `_raw_spin_unlock_irqrestore`.
_SPINNING = rf"{_WAITING}|^(?:_|__|do_)raw_(?:spin|read|write)_lock|^_spin_lock|^_*ticket_spin_lock"
_CALL = r"^(?:__(?:x64|ia32|arm64|s390x?|riscv|se|do)_(?:compat_)?sys|sys|SyS|SYSC)_([a-z0-9_]+)"
_IN_A_CALL = rf"{_CALL}|^(?:do_syscall_|entry_SYSCALL|system_call|el0_svc|invoke_syscall)"
_IN_KERNEL = rf"{_IN_A_CALL}|{_SPINNING}|page_fault$"
_TIME_EVENT = r"^$|^no event count|clock|cycles"
_CAPTURE = "`sudo perf record -F 999 -g -p PID -- sleep 30; sudo perf script > perf.txt`, under the same load"

_REMEDIES = {
    r"stat|open|access|readlink": "Processes are walking the same path at once. Find it with "
    "`timeout -s INT 10 strace -f -e trace=%file -p PID`, and stop repeating the call: for /etc/localtime set TZ, and "
    "for anything else cache the result.",
    r"flock|fcntl": "Processes are locking the same file. Give each its own, or take the lock less often.",
    r"futex": "Threads are queueing on the same lock. Run fewer threads in each process, and more processes if "
    "need be.",
    r"accept|epoll": "Workers are competing for one socket or poll set. Run no more workers than there are cores to "
    "serve them.",
    r"write": "If processes write to the same file or pipe, such as a log, buffer the writes or give each its own.",
    r"": "Find what the processes share with `timeout -s INT 10 strace -f -y -p PID`, and make that call less often or "
    "share less.",
}
"""By the pattern of the system call's name."""


def _detect(summary: Summary) -> Detection:
    if reason := _explain_blindness(summary):
        return CannotTell(reason)
    frames = summary.tables["frames"]
    whole = summary.tables["totals"]["weight"].item()
    locks = frames.filter(pl.col("name").str.contains(_SPINNING))
    is_small = locks.select(pl.max_horizontal("total_weight", "self_weight").sum()).item() < MIN_SHARE * whole
    is_absent = is_small and "branches" not in summary.tables
    spinning = (
        kinds.profile.Portion(0, 0, exact=False) if is_absent else kinds.profile.measure_share(summary, _SPINNING)
    )
    if spinning.share < MIN_SHARE:
        return profiles.ABRIDGED if spinning.share + profiles.unlisted_share(summary) >= MIN_SHARE else None
    in_calls = kinds.profile.measure_share(summary, _IN_A_CALL, _SPINNING)
    if in_calls.share >= MIN_SHARE:
        return _make_finding(summary, in_calls)
    if in_calls.exact and (summary.tables["stacks"]["stack"].list.len() > 1).any():
        return None
    return Finding(
        id=ID,
        confidence="suspected",
        title="Cores spin on a kernel lock",
        evidence=f"{profiles.describe_portion(spinning)} is in kernel spin locks, but the capture does not show under "
        "which system call.",
        cost=_describe_cost(spinning),
        remedy=_REMEDIES[""],
        share=spinning.share,
        confirm=_CAPTURE,
    )


def _explain_blindness(summary: Summary) -> str | None:
    name, file = pl.col("name"), pl.col("file")
    is_kernel = name.str.contains(_IN_KERNEL) | (file.str.contains(r"^\[kernel|vmlinux") & (name != "[unknown]"))
    if summary.tables["frames"].filter(is_kernel).is_empty() or not summary.tables["totals"]["weight"].item():
        return "it shows no kernel functions, which takes perf run as root"
    if not re.search(_TIME_EVENT, summary.basis):
        return f"it samples {summary.basis}, not time"
    if (samples := kinds.profile.count_samples(summary)) is not None and samples < profiles.MIN_SAMPLES:
        return f"it has fewer than {profiles.MIN_SAMPLES} samples"
    return None


def _make_finding(summary: Summary, spinning: "kinds.profile.Portion") -> Finding:
    calls = _list_calls(summary)
    where = calls[0][0] if calls else "a system call"
    by_call = ", ".join(f"{units.percent(share)} under {call}" for call, share in calls[:3])
    waiting = kinds.profile.measure_share(summary, _IN_A_CALL, _WAITING)
    is_sure = spinning.share >= SURE_SHARE or waiting.share >= MIN_SHARE / 2
    amount = profiles.describe_portion(spinning)
    return Finding(
        id=ID,
        confidence="confirmed" if is_sure else "suspected",
        title=f"Cores spin on a kernel lock under {where}",
        evidence=f"{amount} is in kernel spin locks under system calls{f': {by_call}' if calls else ''}."
        + (f" {units.percent(waiting.share)} is on the path taken only when a lock is held." if waiting.share else ""),
        cost=_describe_cost(spinning),
        remedy=next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, where)),
        share=spinning.share,
        confirm=None if is_sure else f"{_CAPTURE}, with one worker and with all: contention grows with the workers",
    )


def _list_calls(summary: Summary) -> list[tuple[str, float]]:
    """The system calls with spinning under them, worst first."""
    least = _NAMED_SHARE * summary.tables["totals"]["weight"].item()
    call = pl.col("name").str.extract(_CALL).str.replace(r"^new((?:f|l)?stat)$", "$1")
    frames = summary.tables["frames"].filter(pl.col("total_weight").fill_null(least) >= least)
    names = frames.select(call.drop_nulls().unique().sort()).to_series()
    shares = [(name, kinds.profile.measure_share(summary, call == name, _SPINNING).share) for name in names]
    return sorted((each for each in shares if each[1] >= _NAMED_SHARE), key=lambda each: -each[1])


def _describe_cost(spinning: "kinds.profile.Portion") -> str:
    return f"{units.percent(spinning.share)} of the sampled CPU time does no work, and more cores would waste more."


CAUSE = Cause(ID, {"profile": _detect})
