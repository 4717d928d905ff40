"""nginx access logs.

Each batch is cut by the layout that fitted most lines of the last. What is left over is unwrapped and gets layouts
guessed from its own lines, which is how a change of format mid-file is read. Lines handled:

    10.0.0.1 - test user [25/Dec/2026:05:25:59 +0000] "GET /a HTTP/1.1" 200 5 "-" "-" 0.030 0.001, 0.002 : 0.027
    10.0.0.1 - - [25/Dec/2026:05:25:59 +0000] "\\x16\\x03\\x01" 400 157 "-" "-" rt=0.000 urt="-"
    web-1  | time:2026-12-25T05:25:53+00:00<TAB>method:GET<TAB>uri:/a<TAB>status:200<TAB>apptime:0.019
    {"uri":"/a?q=\\x22","status":200,"response_time":,"request_time":0.000}
"""

import itertools
import re
from collections.abc import Collection

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.logs import Producer
from rubyperf_analysis.formats.logs.columns import FROM_WRAPPER, add_time, choose_clock
from rubyperf_analysis.formats.logs.records import are_records
from rubyperf_analysis.formats.nginx import columns
from rubyperf_analysis.formats.nginx.inference import CANDIDATE, infer_layout
from rubyperf_analysis.formats.nginx.layout import Layout
from rubyperf_analysis.formats.nginx.log_format import compile_log_format
from rubyperf_analysis.formats.nginx.unlabelled import Unlabelled
from rubyperf_analysis.source.reading import Lines, Reading
from rubyperf_analysis.source.text import clean_lines

_SECONDS = {"request_time": "request_s", "upstream_response_time": "upstream_s"}
_SNIFFED_LINES = 40
_LONGEST_SNIFFED = 65536
_LAYOUTS_PER_BATCH = 200
_WHOLE_TIME = Regex(r"(?:\d\.\d{3}|[ :=]-)$")
_OWN_LABELS = ("request_time", "upstream_response_time", "body_bytes_sent", "reqtime", "apptime", "urt")
_UNMISTAKABLE = (
    r'^[^"]* \[[0-9][^\[\]"]{18,34}\] "(?:[^"\\]|\\.)*" [0-9]{3} [0-9-]'
    rf"""|^(?:[^\[][^,].*)?[{{,\t ]"?(?:{"|".join(_OWN_LABELS)})"?[:=]"""
)
"""An access log's line, even among an application's: it begins as `combined` does, or has one of nginx's labels.

A line that begins with a tag or with the prefix of Ruby's logger is the application's.
"""


def sniff(text: str) -> Match:
    lines = [line.strip() for line in text.split("\n") if len(line) < _LONGEST_SNIFFED]
    marked = (line for line in lines if '] "' in line or '] \\"' in line or _has_label(line.lower()))
    tried = list(itertools.islice((line for line in marked if re.search(CANDIDATE, line)), _SNIFFED_LINES))
    if first := next((line for line in tried if infer_layout(line)), None):
        # One line among many may be a command or a statement that holds a URL.
        is_common = len(tried) == _SNIFFED_LINES or 2 * len(tried) > sum(map(bool, lines))
        is_own = re.search(_UNMISTAKABLE, first) or (
            is_common and 2 * sum(map(bool, map(infer_layout, tried))) > len(tried)
        )
        return Match.SURE if is_own else Match.PLAUSIBLE
    with_paths = [line for line in lines[:_SNIFFED_LINES] if "/" in line]
    fitting = sum(1 for line in with_paths if re.search(CANDIDATE, line) and infer_layout(line))
    return Match.PLAUSIBLE if 2 * fitting > len(with_paths) else Match.NO


def _has_label(line: str) -> bool:
    """Of a path, which every layout without a request line has."""
    return "/" in line and ("ur" in line or "req" in line or "path" in line)


def fit(log_format: str, lines: pl.Series) -> pl.Series:
    return compile_log_format(log_format).fit(lines)


def fits_as_it_is(reading: Reading) -> bool:
    """The user's format may itself begin like a wrapper."""
    if not (log_format := reading.options.log_format):
        return False
    head = reading.source.head()
    texts = (clean_lines(head.data).decode(), head.text)
    whole, bare = (fit(log_format, pl.Series(text.split("\n")[:_SNIFFED_LINES])).sum() for text in texts)
    return whole > bare


def _read_head_lines(reading: Reading) -> pl.Series:
    return pl.Series(reading.source.head().text.split("\n"))


def _are_requests(lines: pl.Series) -> pl.Series:
    are_own = _are_unmistakable(lines)
    tried = (line.strip() for line in lines.filter(are_own).head(_SNIFFED_LINES) if len(line) < _LONGEST_SNIFFED)
    return are_own & any(map(infer_layout, tried))


def _are_unmistakable(lines: pl.Series) -> pl.Series:
    are_own = lines.str.contains(_UNMISTAKABLE)
    return are_own & ~are_records(lines) if are_own.any() else are_own


class _Reader:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.given = compile_log_format(reading.options.log_format) if reading.options.log_format else None
        self.usual = self.given
        self.wants_all = reading.full and not reading.options.keeps_requests
        """Every field of the log, for the user's own DataFrame."""
        self.in_seconds: set[str] = set()
        self.seen: dict[Layout, Unlabelled] = {}
        self.clocks: dict[Layout, str] = {}
        """The time of one line of each layout that has given a request."""
        self.has_left_lines = False
        """Until then, the one query looks for no lists of times, which saves it a tenth."""
        self.timed: set[bool] = set()
        self.is_in_head = not reading.options.format or _are_unmistakable(_read_head_lines(reading)).any()
        """If not, the user wants another program's lines read as nginx's."""

    def take(self, lines: Lines, *, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        frames, rest = self._read_requests(lines)
        self.timed |= {"request_s" in frame.columns or "upstream_s" in frame.columns for frame in frames}
        if len(self.timed) > 1:
            self.reading.warn("The format changes within the file, and only part of it logs times.")
        if not frames:
            return pl.DataFrame(), rest
        requests = pl.concat(frames, how="diagonal_relaxed")
        if "origin" in lines.frame.columns:
            requests = requests.join(lines.frame.select("number", FROM_WRAPPER), on="number")
            if "time" not in requests.columns and requests["stamp"].count():
                requests = add_time(requests.with_columns(clock=choose_clock(requests)), self.reading)
        if self.reading.full:
            requests = requests.sort("number")
        return columns.cast_numbers(requests) if self.wants_all else requests, rest

    def _are_candidates(self, lines: pl.Series) -> pl.Series:
        if self.reading.options.format and not self.is_in_head:
            return lines.str.contains(CANDIDATE)
        if len(self.reading.producers) > 1:
            return _are_unmistakable(lines)
        return lines.str.contains(CANDIDATE) & ~are_records(lines)

    def _read_requests(self, batch: Lines) -> tuple[list[pl.DataFrame], pl.DataFrame]:
        """The requests in a frame for each layout, and the lines that are none."""
        frames: list[tuple[Layout, pl.DataFrame]] = []
        if self.usual and not batch.unterminated and (read := self._read_in_one_query(self.usual, batch)):
            frames.append((self.usual, read[0]))
            batch = Lines(read[1], unterminated=False)
        batch = batch.split()
        rest = self._read_by_steps(batch, frames) if batch.frame.height else batch.frame
        if frames and not self.given:
            self.usual = max(frames, key=lambda pair: pair[1].height)[0]
        others = (
            batch.frame.filter(pl.col("number").is_in(rest["number"].implode())) if rest.height else batch.frame.clear()
        )
        return [frame for _, frame in frames if frame.height], others

    def _read_by_steps(self, batch: Lines, frames: list[tuple[Layout, pl.DataFrame]]) -> pl.DataFrame:
        """Add to `frames`, and return the lines that are left."""
        rest = batch.frame.select("number", "line")
        is_candidate = self.given or len(self.reading.producers) == 1 or self._are_candidates(rest["line"].head(1))[0]
        if batch.unterminated and is_candidate and not self._is_whole(rest["line"][0].strip()):
            self.reading.skip(rest)
            self.reading.warn("The last line is cut short, and was left out.")
            return rest.clear()
        self.usual = self.usual or (infer_layout(rest["line"][0][: limits.MIB]) if is_candidate else None)
        if self.usual:
            requests, rest = self._read_layout(self.usual, rest, batch.data)
            frames.append((self.usual, requests))
        return (
            self._read_other_layouts(rest.with_columns(pl.col("line").str.strip_chars()), frames)
            if rest.height
            else rest
        )

    def _read_other_layouts(self, lines: pl.DataFrame, frames: list[tuple[Layout, pl.DataFrame]]) -> pl.DataFrame:
        if self.given:
            requests, rest = self._read_layout(self.given, lines)
            frames.append((self.given, requests))
            return rest
        candidates = self._are_candidates(lines["line"])
        rest, lost = lines.filter(candidates), lines.filter(~candidates)
        tried: set[Layout] = set()
        examined = 0
        while rest.height and len(tried) < _LAYOUTS_PER_BATCH:
            unseen = rest.filter(pl.col("number") > examined).iter_rows()
            guesses = ((number, infer_layout(line)) for number, line in unseen if len(line) < limits.MIB)
            examined, layout = next((pair for pair in guesses if pair[1] and pair[1] not in tried), (0, None))
            if not layout:
                break
            tried.add(layout)
            # Earlier lines too, since a scanner's request shows no shape, and yet fits.
            requests, rest = self._read_layout(layout, rest)
            frames.append((layout, requests))
        return pl.concat([lost, rest])

    def _read_layout(
        self, layout: Layout, lines: pl.DataFrame, data: bytes | None = None
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the requests of one layout, and the other lines. What the fields mean is judged on the way."""
        fields, rest = layout.cut(Lines(lines, False, data), self._choose_fields(layout))
        if fields.is_empty():
            return fields, rest
        unlabelled = self.seen.setdefault(layout, Unlabelled([each.name for each in layout.fields if each.unlabelled]))
        fields = fields if self.given else self._set_aside_unitless_times(fields)
        names, clock = unlabelled.name_columns(fields, self.reading), columns.find_clock(fields)
        plan = fields.lazy().with_columns(fits=unlabelled.check_lines())
        requests = self._type_fields(plan.rename(names), layout, clock, has_lists=True)
        if not requests["sound"].all():
            unsound = lines.join(requests.filter(~pl.col("sound")), on="number", how="semi")
            requests, rest = requests.filter("sound"), pl.concat([rest, unsound]).sort("number")
        if requests.height:
            self._note_layout(layout, fields)
            self.clocks[layout] = clock
        return requests.drop("sound"), rest

    def _read_in_one_query(self, layout: Layout, batch: Lines) -> tuple[pl.DataFrame, pl.DataFrame] | None:
        """Like `_read_layout`, once the meaning of a layout's fields is known, in two thirds of the time.

        The lines that it leaves may yet be read by `_read_layout`. None if all must be.
        """
        has_units = self.given or _SECONDS.keys() & {*layout.names} <= self.in_seconds
        if layout not in self.clocks or not has_units or sum((unlabelled := self.seen[layout]).is_time.values()) > 2:
            return None
        chosen, plan = unlabelled.chosen, layout.split(batch, self._choose_fields(layout))
        plan = plan.with_columns(pl.col("fits") & unlabelled.check_lines() & unlabelled.check_settled())
        requests = self._type_fields(
            plan.rename(unlabelled.shaped | chosen), layout, self.clocks[layout], has_lists=self.has_left_lines
        )
        sound = requests.drop_in_place("sound")
        rest = batch.frame.clear().with_columns(line=pl.lit(None, pl.String))
        if not sound.all():
            requests, rest = requests.filter(sound), batch.split().frame.filter(~sound)
        self.has_left_lines |= not rest.is_empty()
        if chosen:
            times = pl.DataFrame({name: requests[_SECONDS[variable]] for name, variable in chosen.items()})
            unlabelled.weigh_times(times, self.reading, upstream_labelled="upstream_response_time" in layout.names)
        return (requests, rest) if unlabelled.chosen == chosen else None

    def _type_fields(self, fields: pl.LazyFrame, layout: Layout, clock: str, *, has_lists: bool) -> pl.DataFrame:
        names = fields.collect_schema().names()
        typed = columns.type_fields(
            names, clock, json=layout.json, full=self.reading.full, keeps_all=self.wants_all, has_lists=has_lists
        )
        return fields.select(**typed).collect()

    def _choose_fields(self, layout: Layout) -> Collection[str]:
        return layout.names if self.wants_all else columns.choose_fields(layout, full=self.reading.full)

    def _set_aside_unitless_times(self, fields: pl.DataFrame) -> pl.DataFrame:
        """nginx writes seconds with decimals. Whole numbers are some other program's, and more likely milliseconds."""
        for name in _SECONDS.keys() & set(fields.columns) - self.in_seconds:
            if fields[name].str.contains(".", literal=True).any():
                self.in_seconds.add(name)
            elif fields[name].str.contains(r"^0*[1-9]\d*$").any():
                self.reading.warn(
                    "A field that holds times has whole numbers and no unit, so it was not used. "
                    "End its label in _ms or _us, or name it with --log-format if it is seconds."
                )
                fields = fields.rename({name: f"unitless_{name}"})
        return fields

    def _note_layout(self, layout: Layout, fields: pl.DataFrame) -> None:
        for guess in layout.guesses:
            self.reading.warn(guess)
        if not self.given and (missing := columns.list_missing(layout.names)):
            self.reading.warn(f"No field was found for {' or '.join(missing)}. If it is logged, pass --log-format.")
        if "bytes_sent" in layout.names and "body_bytes_sent" not in layout.names:
            self.reading.meta["bytes_include_headers"] = True
        for clock in ("time_local", "time_iso8601"):
            if clock not in fields.columns:
                continue
            if (offset := columns.parse_utc_offset_s(fields[clock][0])) is not None:
                self.reading.meta.setdefault("utc_offset_s", offset)
            elif "msec" not in fields.columns:
                self.reading.warn("The log's times have no offset, and were taken for UTC.")

    def _is_whole(self, line: str) -> bool:
        """Judge a last line that has no line end: pasted text lacks one too, but `0.019` cut to `0.0` still parses."""
        layout = self.given or infer_layout(line)
        if not layout:
            return not self.seen or not line[:1].strip("`$")
        known = [each for each in self.seen if each.literals == layout.literals]
        if self.seen and not known and not layout.json:
            return False
        if layout.literals[-1]:
            return True
        last = layout.names[-1]
        if last in ("request_time", *columns.TIME_LISTS) or any(self.seen[each].is_time.get(last) for each in known):
            return bool(_WHOLE_TIME.search(line))
        if last == "status":
            return line[-3:].isdigit()
        if last in ("body_bytes_sent", "bytes_sent", "request", "request_uri", "uri"):
            self.reading.warn("The last line has no line end, so its last field may be cut short.")
        return True


PRODUCER = Producer(
    "nginx",
    "nginx access log",
    "append $request_time $upstream_response_time to nginx's log_format, and reload",
    "proxy",
    words=('] "', *(label + mark for label in _OWN_LABELS for mark in '":=')),
    recognises=_are_requests,
    reader=_Reader,
    if_empty=("no line is a whole request", "Name its layout with --log-format."),
)
