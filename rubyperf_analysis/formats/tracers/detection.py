"""Tells whether text is strace's, ltrace's or neither's."""

import re
from functools import lru_cache
from itertools import islice

from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.tracers.syntax import PREFIX, RESULT_COLUMN, SUSPENDED
from rubyperf_analysis.formats.tracers.table import DEFAULT_ROW, parse_titles
from rubyperf_analysis.source.stream import Head

_SAMPLE_LINES = 200
_LONGEST_START = 300
_SURE_CALLS = 20
"""Fewer calls amid other text may be quoted in a log or a document."""

_OPENING = rf"{PREFIX}(?:<\.\.\. (\S+) resumed>|(?:[\w.+-]+->)?([A-Za-z_][\w:.]*)(?:@[\w.+-]+)?\()"
_LTRACE_RESULT = r'\) += (?:<void>|nil|".*)(?: <[0-9.]+>)?$|<no return \.\.\.>$'
_STRACE_RESULT = r"\) += (?:-1 E[A-Z0-9]+ \(|\?)"
_LTRACE_RESULT_COLUMN = 49
"""ltrace pads a short call so that its `=` stands here, further right than strace does."""
COMMON_SYSCALLS = (
    r"(?:p?(?:read|write)(?:v|64)?|open(?:at2?)?|close|[lf]?stat(?:64|x|fs)?|(?:new)?fstatat(?:64)?|lseek|brk|ioctl"
    r"|m(?:map2?|unmap|protect|remap|advise)|f?access(?:at2?)?|readlink(?:at)?|fcntl(?:64)?|futex|rt_sig\w+|execve"
    r"|p?poll|p?select6?|epoll_\w+|clone3?|v?fork|wait4|exit(?:_group)?|(?:tg)?kill|get(?:e?[ug]id|p?pid|tid|cwd)"
    r"|getdents(?:64)?|getrandom|gettimeofday|clock_\w+|nanosleep|sched_\w+|socket|connect|accept4?|bind|listen"
    r"|(?:send|recv)(?:to|from|m?msg)|[gs]etsockopt|get(?:sock|peer)name|sendfile|pipe2?|dup[23]?|restart_syscall"
    r"|set_\w+|rseq|(?:arch_)?prctl|sigaltstack|f(?:data)?sync|flock|(?:unlink|rename|mkdir)(?:at2?)?|inotify_\w+)"
)


def sample_calls(text: str) -> list[str]:
    """The first lines that look like a call of either tracer."""
    if ") " not in text and SUSPENDED not in text:
        return []
    lines = (line.rstrip() for line in text.split("\n") if " = " in line or SUSPENDED in line)
    return list(islice((line for line in lines if _match_opening(line) and _has_ending(line)), _SAMPLE_LINES))


def _match_opening(line: str) -> re.Match[str] | None:
    return re.match(_OPENING, line[:_LONGEST_START])


def _has_ending(line: str) -> bool:
    return line.endswith(SUSPENDED) or bool(re.search(r"\) += (?:[-0-9?\"'<{]|nil)", line))


def sniff_tracer(tool: str, head: Head) -> Match:
    found, match = _identify_tracer(head.text)
    return match if found == tool else Match.NO


@lru_cache(maxsize=1)
def _identify_tracer(text: str) -> tuple[str, Match]:
    """Return `strace` or `ltrace`, and how sure that is."""
    for word, tool in (("syscall", "strace"), ("function", "ltrace")):
        if word in text and any(word in (parse_titles(line) or ()) for line in text.split("\n") if word in line):
            return tool, Match.SURE
    calls = sample_calls(text)
    ends = [line[:_LONGEST_START] for line in text.split("\n") if "+++ exited" in line] if "+++ exited" in text else []
    for status, tool in ((r"\(status [0-9]+\)", "ltrace"), ("with [0-9]+", "strace")):
        if any(re.match(rf"{PREFIX}\+\+\+ exited {status} \+\+\+", line) for line in ends):
            return tool, Match.SURE
    return _identify_by_calls(calls, text.count("\n")) if calls else _identify_by_bare_rows(text)


def _identify_by_calls(calls: list[str], lines: int) -> tuple[str, Match]:
    openings = [found for line in calls if (found := _match_opening(line))]
    match = Match.SURE if len(calls) >= min(lines / 2, _SURE_CALLS) else Match.PLAUSIBLE
    endings = [line[-_LONGEST_START:] for line in calls]
    if any(re.search(_STRACE_RESULT, ending) for ending in endings):
        return "strace", match
    if any(re.search(r"->|@[\w.+-]+\($|\bSYS_", found[0]) for found in openings):
        return "ltrace", match
    aligned = any(line.rfind("  = ") + 2 >= _LTRACE_RESULT_COLUMN for line in calls)
    if _are_mostly_syscalls([found[1] or found[2] for found in openings]) and not aligned:
        return "strace", match
    if any(re.search(_LTRACE_RESULT, ending) for ending in endings) or aligned:
        return "ltrace", match
    # Rare system calls alone, as -e trace= selects them, still have strace's padding.
    padded = any(line.rfind(" = ") + 1 >= RESULT_COLUMN for line in calls)
    return "strace", Match.PLAUSIBLE if padded and match == Match.SURE else Match.NO


def _identify_by_bare_rows(text: str) -> tuple[str, Match]:
    """A table pasted without its header, or the one line of a thread that was killed at once."""
    start = [line[:_LONGEST_START] for line in text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]]
    if "+++ killed" in text and re.match(rf"{PREFIX}\+\+\+ killed by SIG", start[0]):
        return "strace", Match.PLAUSIBLE
    names = [found[1] for line in start if (found := re.fullmatch(DEFAULT_ROW, line))]
    return "strace" if _are_mostly_syscalls(names) else "ltrace", Match.PLAUSIBLE if names else Match.NO


def _are_mostly_syscalls(names: list[str]) -> bool:
    return sum(bool(re.fullmatch(COMMON_SYSCALLS, name)) for name in names) > len(names) / 2
