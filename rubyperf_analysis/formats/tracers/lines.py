"""Sifts a trace's lines into whole lines of calls, lines of a table, and the rest.

On standard error, other output lands inside a call, whose remainder starts a later line:

    mprotect(0x7fefb298b000, 4096, PROT_NONEstrace: Process 9582 attached
    ) = 0 <0.000040>

The lines that are no calls also tell how the traced process ended:

    9564  +++ exited with 1 +++               `+++ exited (status 1) +++` in ltrace
    9564  exit_group(1) = ?                   all that -qq leaves of that
    +++ killed by SIGKILL +++
"""

import re

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.tracers import syntax
from rubyperf_analysis.formats.tracers.detection import sample_calls
from rubyperf_analysis.formats.tracers.syntax import LINE, PREFIX, SUSPENDED, Dialect, Numbered, find_thread
from rubyperf_analysis.formats.tracers.table import Tables
from rubyperf_analysis.source.reading import Lines, Reading

_INTERRUPTED = "<no return ...>"
"""ltrace can end a line so, complain, and then print the rest of the call after all."""

_ENDING = r"\+\+\+ (?:exited|killed)|--- SIG(?:INT|TERM) |exit_group\(|Process [0-9]+ attached"
"""In every line that `_Ending.take` needs."""
_EXIT = Regex(rf"{PREFIX}(?:\+\+\+ exited (?:with |\(status )|(?:SYS_)?exit_group\()([0-9]+)")
_KILL = Regex(rf"{PREFIX}\+\+\+ killed by (SIG\w+)")
_STOP = Regex(rf"{PREFIX}--- SIG(?:INT|TERM) ")
_ATTACHED = Regex(r"Process ([0-9]+) attached")
_CLEAN_ENDINGS = ("0", "130", "143", "SIGINT", "SIGTERM")
"""A server is ended with SIGINT or SIGTERM, which a shell around it reports as 130 or 143."""


class Sifter:
    """Gives out the lines of calls, hands those of a table to `tables`, and counts the rest as skipped."""

    def __init__(self, dialect: Dialect, reading: Reading, start: str, *, is_cut: bool) -> None:
        """`start` is the trace's first lines. `is_cut` says that a screen's edge took the ends of some."""
        self.tables = Tables(dialect, reading)
        self.saw_trace = False
        self._reading = reading
        # A program can print `fib(10) = 55`. It lacks the duration or the padding that the trace's own lines have.
        sample = [line for line in sample_calls(start) if not re.search(syntax.NEVER_RETURNS, line)]
        self.first_call = sample[0] if sample else ""
        self.ending = _Ending(self.first_call or start)
        returned = [line for line in sample if not line.endswith(SUSPENDED)]
        self.is_timed = sum(bool(re.search(syntax.DURATION + "$", line)) for line in returned) > len(returned) / 2
        padded = any(line.rfind("  = ") + 2 >= syntax.RESULT_COLUMN for line in returned)
        self._shortest = syntax.RESULT_COLUMN + 2 if padded else 0
        self._opening, self._return = (
            dialect.start_pattern,
            dialect.build_end_pattern(is_timed=self.is_timed and not is_cut),
        )
        self._begun: Numbered | None = None
        """The start of a call whose remainder has not come yet."""
        self._last_odd = 0

    def keep_calls(self, batch: Lines) -> pl.DataFrame:
        """Return `number` and `line` of each call that returned or was suspended, in order."""
        lines = batch.frame
        is_usual = self.is_usual(lines)
        whole, odd = lines.filter(is_usual), lines.filter(~is_usual).select("number", "line")
        if odd.height and (mended := self._mend(odd, batch.unterminated)):
            whole = pl.concat([whole, pl.DataFrame(mended, odd.schema, orient="row")], how="diagonal").sort("number")
        self.saw_trace |= not whole.is_empty()
        return whole

    def is_usual(self, lines: pl.DataFrame) -> pl.Series:
        """Whether each line is a whole call or half of one. Keeps no state, so batches may pass side by side."""
        returns = LINE.str.contains(self._return) & (LINE.str.len_bytes() >= self._shortest)
        suspends = LINE.str.ends_with(SUSPENDED) & ~LINE.str.ends_with(_INTERRUPTED)
        return lines.select(LINE.str.contains(self._opening) & (suspends | returns)).to_series()

    def _mend(self, odd: pl.DataFrame, unterminated: bool) -> list[Numbered]:
        # Output without a line end, such as a test runner's dots, can also precede a call.
        spaced = LINE.str.replace_all("\t", " ", literal=True).str.strip_chars_end()
        odd = odd.with_columns(spaced.str.replace(r"^.*?[^ ](\[pid +[0-9]+[\]<])", "${1}"))
        for line in odd["line"].filter(odd["line"].str.contains(_ENDING)):
            self.ending.take(line)
        is_notice = odd["line"].str.contains(syntax.NOTICE)
        self.saw_trace |= is_notice.any()
        flagged = odd.filter(~is_notice).with_columns(
            opens=LINE.str.contains(self._opening),
            returns=LINE.str.contains(self._return),
            suspends=LINE.str.ends_with(SUSPENDED),
            vanishes=LINE.str.contains(syntax.NEVER_RETURNS),
            message=LINE.str.contains(syntax.MESSAGE) | (LINE == ""),
        )
        mended: list[Numbered] = []
        lost: list[Numbered] = []
        for number, line, opens, returns, suspends, vanishes, message in flagged.iter_rows():
            if ") = " in line and opens and len(line) < self._shortest and not (suspends or vanishes):
                opens = returns = False
            if self._begun and (opens or number > self._last_odd + 1):
                lost += self._abandon_begun()
            self._last_odd = number
            closes = returns or suspends or vanishes
            if closes and (opens or self._begun):
                first, start = self._begun or (number, "")
                self._begun = None
                if vanishes:
                    self.saw_trace = True
                else:
                    mended.append((first, start + line))
                    self._begun = mended[-1] if line.endswith(_INTERRUPTED) else None
            elif opens:
                self._begun = (number, line)
            elif not (message or self.tables.take(line.strip(), may_be_cut=unterminated)):
                lost.append((number, line))
        self._reading.skip(lost)
        return mended

    def _abandon_begun(self) -> list[Numbered]:
        begun, self._begun = self._begun, None
        return [begun] if begun and not begun[1].endswith(_INTERRUPTED) else []

    def finish(self) -> None:
        if lost := self._abandon_begun():
            self._reading.skip(lost)
            if self._last_odd == self._reading.lines_read and not self.tables.found:
                self._reading.warn("The trace ends in the middle of a call, so it was cut short.", partial=True)


class _Ending:
    """Follows the process that made the first call."""

    def __init__(self, first_call: str) -> None:
        self._main = find_thread(first_call)
        self._children: set[int] = set()
        self._was_stopped = self._has_ended = False
        self.died: str | None = None

    def take(self, line: str) -> None:
        if attached := _ATTACHED.search(line):
            self._children.add(int(attached[1]))
        elif not self._has_ended and self._is_main(find_thread(line)):
            self._was_stopped |= bool(_STOP.match(line))
            if end := _EXIT.match(line) or _KILL.match(line):
                self._has_ended = "+++" in line
                # After SIGINT or SIGTERM any exit status is fine, but SIGKILL means that it would not stop.
                is_fine = end[1] in _CLEAN_ENDINGS or (self._was_stopped and end.re is _EXIT.compiled)
                self.died = (
                    None if is_fine else f"{'exited with' if end.re is _EXIT.compiled else 'was killed by'} {end[1]}"
                )

    def _is_main(self, thread: int | None) -> bool:
        """On standard error a lone thread has no prefix. Among several, the first is the one never announced."""
        if self._main is not None:
            return thread in (self._main, None)
        return thread is None or (bool(self._children) and thread not in self._children)
