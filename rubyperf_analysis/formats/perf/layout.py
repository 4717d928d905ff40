"""Recognises `perf script`, and tells from its start which fields were asked for.

Header fields come in a fixed order, and any can be missing:

    puma srv tp 003 13547/13555 [001]  1658.082611:    2004008 cpu-clock:ppp:
    ruby 13322 cpu-clock:ppp:
    ruby 13496 [001]  1654.028141: syscalls:sys_enter_newfstatat: dfd: 0xffffff9c
                ruby 13301  1637.967242:      7ff2774f1ca3 mmap64
"""

import re
from dataclasses import dataclass
from itertools import islice, pairwise

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.source.reading import FRAMING
from rubyperf_analysis.source.stream import Head

# An id has no leading zero, which keeps `001` in the name `puma srv tp 001`.
_ID = r"(?:-1|0|[1-9][0-9]{0,9})"
_THREAD = rf"^(?:(?P<thread_name>.*?) +)??(?:(?:(?P<pid>{_ID})/)?(?P<tid>{_ID}) +)?(?:\[(?P<cpu>-?[0-9]{{3,5}})\] +)?"
_PERIOD = r"(?:(?P<period>[0-9]{1,15}) +)"
_EVENT = r"(?P<event>[A-Za-z_][^ ]*): +"
_ADDRESS_AND_SYMBOL = r"[0-9a-f]{3,16} +[^ (].*"
TIME = r"[0-9]+\.[0-9]{6}(?:[0-9]{3})?:"
TRAILING_FIELDS = r" (?:ilen: [0-9]|insn: [0-9a-f]{2}|ABI:[0-9]|IPC: [0-9]).*"
"""What -F can add after the frame: the instruction, registers, and instructions per cycle."""

# These are for lines with one space at the end and none at the start.
_TIMED_HEADER = (
    rf"{_THREAD}(?:[KUHGgMESp]{{1,3}} +)?{TIME} +{_PERIOD}?"
    rf"(?:{_EVENT}(?P<rest>.*)|(?P<leaf>[0-9a-f]+ +[^(].*|)|[0-9a-f]+ )$"
)

_LONGEST_SAMPLED_LINE = 400
_TRAILING_FIELDS = Regex(TRAILING_FIELDS)
_TIMED_LINE = Regex(rf"(?:^|\s){TIME}(?:\s+\d+)?(?:\s+(?P<event>[A-Za-z_]\S*):(?:\s|$)|\s+[0-9a-f]+(?:\s+\S|$)|$)")
_EVENT_LINE = Regex(r"(?:^|\s)[a-z_]\S*:(?:$|\s+[0-9a-f]{5,16}\s+\S)|\S\s+\d+\s+[a-z_]\w*:\w+:\s")
_ENDS_IN_OBJECT = Regex(r"(?:^|\s)[0-9a-f]{1,16}\s.*\s\((?:/.*|\[[^()]+\]|inlined)\)$")
_FRAME_START = Regex(r"[0-9a-f]{1,16}\s+[^\s\d]")
# Right-aligned in 16 columns, and with a letter, unlike a column of counts.
_PADDED_FRAME = Regex(r"[\t ](?=[ 0-9a-f]{15}[0-9a-f] [^\s\d]) +(?!0)\d*[a-f][0-9a-f]* [^\s\d]")
_ENDS_IN_SYMBOL = Regex(r"(?:^| )[0-9a-f]{3,16} [A-Za-z_\[]\S+$")
_TYPICAL_ADDRESS = Regex(r"\b(?:ffff[0-9a-f]{12}|7f[0-9a-f]{10}) \w\w")
_TIME_OR_ADDRESS = Regex(r"\.\d{6}(?:\d{3})?:|[0-9a-f]{3} [^\s\d]")

# Shares of the first lines. None is all or nothing, since source lines, messages and damage stand among them.
_OBJECTS_SHARE = 0.2
"""Of all lines. Headers and source lines name no object even where frames do."""
_EVENTS_SHARE = 0.25
"""Of the lines that are no frames. Fewer that end in a colon are prose."""
_FRAMES_SHARE = 1 / 3
"""Of all lines, for call graphs that have lost their tabs."""
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Layout:
    header: str
    """A regular expression for a sample's first line."""
    is_timed: bool = True
    has_objects: bool = True
    """Frames end in `(object)`, so one that does not was cut."""
    is_bare: bool = False
    """There is neither time nor event, so that almost any line could be a header."""
    is_headless: bool = False
    """Only a blank line stands between two call graphs."""


def _sample_lines(text: str, count: int) -> list[str]:
    """Shortened in the middle, so that no pattern here takes long."""
    lines = (_TRAILING_FIELDS.sub("", line).rstrip() for line in text.split("\n"))
    half = _LONGEST_SAMPLED_LINE // 2
    short = (line if len(line) < 2 * half else line[:half] + line[-half:] for line in lines if line)
    return list(islice((line for line in short if not line.lstrip().startswith("#")), count))


def sniff(head: Head) -> Match:
    lines = _sample_lines(head.text, 100)
    if not any(map(_TIME_OR_ADDRESS.search, lines)):
        return Match.NO
    collapsed = [" ".join(line.split()) for line in lines]
    for line, following in zip(collapsed, [*collapsed[1:], ""], strict=False):
        timed = _TIMED_LINE.search(line)
        if (timed or _EVENT_LINE.search(line)) and (_has_object(line) or _has_object(following)):
            return Match.SURE
        if timed and re.search(r"\d\]? $", line[: timed.start() + 1]) and (timed["event"] or timed.end() < len(line)):
            return Match.SURE
        if (timed or re.search(r"\d [a-z_]\S*:$", line)) and _FRAME_START.match(following):
            return Match.SURE
    # The output of `git log --oneline` has the shape of frames too, but neither their padding nor their addresses.
    is_likely = _PADDED_FRAME.search("\n".join(lines)) or _TYPICAL_ADDRESS.search("\n".join(collapsed))
    frames = sum(_has_object(line) or bool(is_likely and _ENDS_IN_SYMBOL.search(line)) for line in collapsed)
    return Match.PLAUSIBLE if frames >= max(2, len(lines) / 2) else Match.NO


def _has_object(line: str) -> bool:
    return line.endswith(")") and bool(_ENDS_IN_OBJECT.search(line))


def infer_layout(text: str) -> Layout:
    lines = [line for line in _sample_lines(text, 1000) if not re.match(FRAMING, line)]
    collapsed = [" ".join(line.split()) for line in lines]
    has_objects = sum(map(_has_object, collapsed)) > _OBJECTS_SHARE * len(collapsed)
    if any(map(_TIMED_LINE.search, collapsed)):
        return Layout(_TIMED_HEADER, has_objects=has_objects)
    is_padded = any("  " in line for line in lines)
    frames = [line for line in lines if _FRAME_START.match(line.lstrip())]
    others = [line for line in lines if not _FRAME_START.match(line.lstrip())]
    with_events = [line for line, short in zip(lines, collapsed, strict=True) if _EVENT_LINE.search(short)]
    if len(with_events) >= max(1, _EVENTS_SHARE * len(others)):
        starts = [re.split(r" [A-Za-z_]\S*:(?: |$)", line)[0] for line in with_events]
        period = _choose_period_pattern(starts, is_padded=is_padded)
        return Layout(rf"{_THREAD}{period}{_EVENT}(?P<rest>.*)$", is_timed=False, has_objects=has_objects)
    has_graphs = any("\t" in line for line in frames) or (len(frames) > _FRAMES_SHARE * len(lines) and _has_gaps(text))
    if has_graphs:
        header = rf"{_THREAD}{_choose_period_pattern(others, is_padded=is_padded)}$"
        is_frame = [bool(_FRAME_START.match(line)) for line in collapsed]
        headers = sum(later and not first for first, later in pairwise(is_frame))
        return Layout(header, False, has_objects, is_bare=True, is_headless=headers < min(2, _count_gaps(text) - 1))
    starts = [re.split(r" [0-9a-f]{5,16} [^\s\d]", line)[0] for line in lines]
    header = rf"{_THREAD}{_choose_period_pattern(starts, is_padded=is_padded)}(?P<leaf>{_ADDRESS_AND_SYMBOL})$"
    return Layout(header, False, has_objects, is_bare=True)


def _count_gaps(text: str) -> int:
    return len(re.findall(r"\S[ \t]*\n[ \t]*\n", text))


def _has_gaps(text: str) -> bool:
    """Blank lines that part samples, as opposed to one after every line."""
    return 1 < _count_gaps(text) < _NEARLY_ALL * len(re.findall(r"\S[ \t]*\n", text))


def is_double_spaced(text: str) -> bool:
    return not _has_gaps(text) and bool(re.search(r"\S[ \t]*\n(?:[ \t]*\n){2,9}[ \t]*[0-9a-f]", text))


def _choose_period_pattern(starts: list[str], *, is_padded: bool) -> str:
    """Without a time between them, only its ten columns tell a period from the tid after a name like `worker 1`."""
    found = [re.search(r"(?:^|\S)( +[1-9]\d*|^\d+)$", start.rstrip()) for start in starts]
    if is_padded:
        periods = sum(len(each[1]) > 10 for each in found if each)
    else:
        periods = sum(bool(re.search(r"(?:(?:^|[ /])[1-9]\d*|\]) \d+$", start.rstrip())) for start in starts)
    return _PERIOD if starts and periods >= _NEARLY_ALL * len(starts) else ""
