"""Mends a trace that was copied from a screen too narrow for it.

futex(0x5004, FUTEX_WAIT_PRIVATE, 7, NULL) = -1 ETIMEDOUT (Connection tim           cut at the edge

newfstatat(AT_FDCWD, "/etc/localtime", {st_mode=S_IFREG|0644, st_size=114           wrapped there, or at a space
, ...}, 0) = 0

Such a trace is a paste, and short, so it is mended line by line.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.tracers import syntax
from rubyperf_analysis.formats.tracers.detection import COMMON_SYSCALLS
from rubyperf_analysis.formats.tracers.syntax import CUT, PREFIX, SUSPENDED, Dialect, Numbered, find_thread
from rubyperf_analysis.source.reading import FRAMING

_WIDTHS = range(60, 300)
_SAMPLE_LINES = 1000
_BROKEN_ALIKE_SHARE = 0.8
"""A screen breaks lines all in one way. The few others were broken by the program's own output."""
_HARD_WRAP_SHARE = 0.9
"""If fewer of the broken lines reach the very edge, the screen wrapped them at spaces."""
_CUT_DURATION = Regex(r" <[0-9.]*$")
_CUT_RESULT = Regex(r"\) += (?:(?P<failure>-1?$|-1 ?E?[A-Z0-9_]*$|\? E\w*$)|(?P<errno>(?:-1|\?) E\w+) .*$|[^\"]*$)")


class _Grammar:
    def __init__(self, dialect: Dialect) -> None:
        self.opens = re.compile(dialect.start_pattern).match
        self.returns = re.compile(f"{dialect.build_end_pattern(is_timed=False)}|{syntax.NEVER_RETURNS}").search
        # Wrapping can put `htons(53), ...` at the start of a line, so not every name will do.
        own = rf"{COMMON_SYSCALLS}\(|<\.\.\. |--- |\+\+\+ "
        self.begins = re.compile(rf"{PREFIX}(?:{own})|\s*(?:\[pid |[0-9][0-9:.]+ +(?:[0-9:.]+ +)?[\w>.-]+[@(])").match

    def is_whole(self, line: str) -> bool:
        return line.endswith(SUSPENDED) or bool(self.returns(line) or re.match(syntax.NOTICE, line))


@dataclass(frozen=True)
class Screen:
    grammar: _Grammar
    width: int
    wraps: bool
    at_spaces: bool

    def mend(self, lines: Iterable[Numbered]) -> Iterator[Numbered]:
        return self._join_wrapped(lines) if self.wraps else self._close_cut(lines)

    def _join_wrapped(self, lines: Iterable[Numbered]) -> Iterator[Numbered]:
        start, text, last = 0, "", ""
        for number, line in lines:
            if text and self._is_continuation(text, last, line):
                # Copying drops the space at which a line broke.
                gap = self.at_spaces or len(last) < self.width
                text += f" {line}" if gap and not last.endswith(" ") else line
            else:
                if text:
                    yield start, text
                start, text = number, line
            last = line
        if text:
            yield start, text

    def _is_continuation(self, text: str, last: str, line: str) -> bool:
        grammar = self.grammar
        if not line.strip() or grammar.begins(line) or not (grammar.opens(text) or grammar.begins(text)):
            return False
        if not grammar.is_whole(text.rstrip()):
            return True
        return _is_overflowing(last, line, self.width) and not (grammar.opens(line) or re.match(FRAMING, line))

    def _close_cut(self, lines: Iterable[Numbered]) -> Iterator[Numbered]:
        """A call that lost its end returned, unless it resumes later. So it is held until its thread's next line."""
        held: dict[int | None, Numbered] = {}
        for number, line in lines:
            line, thread = line.rstrip(), find_thread(line.lstrip())
            if earlier := held.pop(thread, None):
                yield earlier[0], earlier[1] + (syntax.UNFINISHED if "resumed>" in line else f") = {CUT}")
            if len(line) < self.width - 1 or not self.grammar.opens(line) or self.grammar.is_whole(line):
                yield number, line
            elif self.grammar.is_whole(timeless := _CUT_DURATION.sub("", line)):
                yield number, timeless
            elif result := _CUT_RESULT.search(line):
                known = f"{result['errno']} ()" if result["errno"] else f"-1 {CUT}" if result["failure"] else CUT
                yield number, f"{line[: result.start()]}) = {known}"
            elif not re.match(rf"{PREFIX}exit(?:_group)?\(", line):
                held[thread] = number, line + ('..."' if len(re.findall(r'(?<!\\)"', line)) % 2 else "")
        yield from ((number, f"{line}) = {CUT}") for number, line in held.values())


def _is_overflowing(line: str, following: str, width: int) -> bool:
    return len(line.rstrip()) + 1 + len(following.lstrip().partition(" ")[0]) >= width


def find_narrow_screen(dialect: Dialect, text: str) -> Screen | None:
    """None for a trace whose lines are whole, or are broken only by other output."""
    grammar = _Grammar(dialect)
    lines = list(islice(chain(text.split("\n", _SAMPLE_LINES), [""]), _SAMPLE_LINES))
    calls = [(line, following) for line, following in pairwise(lines) if grammar.opens(line[: _WIDTHS.stop])]
    width = max((len(line.rstrip()) for line, _ in calls), default=0)
    if width not in _WIDTHS:
        return None
    broken = [(line, following) for line, following in calls if not grammar.is_whole(line.rstrip())]
    at_edge = sum(len(line.rstrip()) >= width - 1 for line, _ in broken)
    continued = [pair for pair in broken if pair[1].strip() and not grammar.begins(pair[1])]
    wrapped = sum(_is_overflowing(*pair, width) for pair in continued)
    is_interrupted = any("race: Process" in line for line, _ in continued)  # by the tracer's own message
    if wrapped and wrapped >= _BROKEN_ALIKE_SHARE * len(broken) and not is_interrupted:
        return Screen(grammar, width, wraps=True, at_spaces=at_edge < _HARD_WRAP_SHARE * len(broken))
    is_cut = at_edge >= max(2, _BROKEN_ALIKE_SHARE * len(broken))
    return Screen(grammar, width, wraps=False, at_spaces=False) if is_cut else None
