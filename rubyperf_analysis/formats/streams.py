"""Routes the lines of a log to the programs that wrote them.

`heroku logs` holds Rails' lines, the router's and Sidekiq's, and a deploy may turn lograge on at noon. A file is read
once for each of its streams, such as the application's requests, and that takes in every producer of the stream.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError, UsageError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats import list_formats, nginx, rails
from rubyperf_analysis.formats.base import HEROKU_METRICS_SIGN, STREAMS, Format, Match
from rubyperf_analysis.formats.logs import Preparer, Producer, columns, have_words, records
from rubyperf_analysis.formats.logs.attempts import AFTERMATH_LINES
from rubyperf_analysis.formats.logs.keys import build_own_table
from rubyperf_analysis.source import wrappers
from rubyperf_analysis.source.ahead import run_ahead
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Lines, Reading
from rubyperf_analysis.source.stream import Head

_PRODUCERS = (rails.REQUESTS, *records.PRODUCERS, rails.JOBS, nginx.PRODUCER)
"""Lines are offered in this order. nginx is last, since it takes any line that has a path and a status."""
_METRICS = "heroku-metrics"
_POSTGRESQL = "LOG:  duration: "
_TRACER = Regex(r"\n-{6} -{6,} |\n[\d :.\[\]pid]*(?:read|write|futex|openat)\(")
"""A tracer's output, among which the traced program's own log may stand."""
_LONGEST_RUN_OF_REPEATS = 50
"""More lines of one producer in a row than this are no repeats of another's: the other has stopped writing."""
_NUMBER = pl.col("number")


def find_formats_in_head(head: Head, options: ReadOptions) -> list[Format]:
    """One for each stream that the start of a file shows."""
    found = _choose_formats(_find_producers_in_head(head.text, options.log_format, options.log_keys))
    return [*found, _find_metrics_format()] if found and HEROKU_METRICS_SIGN in head.text else found


def find_other_formats(reading: Reading) -> list[Format]:
    """One for each stream that a file has shown while it was read, but the one that it was read for."""
    known = {producer.name: producer for producer in _list_producers(reading.options.log_keys)}
    seen = [known[name] for name in reading.producers if name in known]
    others = _choose_formats([each for each in seen if each.stream != seen[0].stream])
    return [*others, _find_metrics_format()] if _METRICS in reading.producers else others


def _find_metrics_format() -> Format:
    return next(replace(each, stream="metrics") for each in list_formats() if each.name == _METRICS)


def _choose_formats(producers: Sequence[Producer]) -> list[Format]:
    firsts = (next((each for each in producers if each.stream == stream), None) for stream in STREAMS)
    return [_build_format(producer) for producer in firsts if producer]


@lru_cache(maxsize=4)
def _list_producers(log_keys: str | None) -> tuple[Producer, ...]:
    return (records.build_producer(build_own_table(log_keys)), *_PRODUCERS) if log_keys else _PRODUCERS


@lru_cache(maxsize=8)
def _find_producers_in_head(text: str, log_format: str | None, log_keys: str | None) -> list[Producer]:
    """What the user describes comes before what is known."""
    lines = pl.Series(text.split("\n"))
    found = []
    if log_format and (fits := nginx.fit(log_format, lines)).any():
        found, lines = [nginx.PRODUCER], lines.filter(~fits)
    others = [each for each in _list_producers(log_keys) if each not in found]
    words = set(
        pl.Series([text])
        .str.extract_many([word for each in others for word in each.words], overlapping=True)[0]
        .unique()
    )
    likely = [each for each in others if words.intersection(each.words)]
    found += _find_producers(lines, likely)
    # Beside another program, a line with a path and a status may be that program's call to some service.
    return found or ([nginx.PRODUCER] if nginx.sniff(text) else [])


def _find_producers(lines: pl.Series, producers: Sequence[Producer]) -> list[Producer]:
    found = []
    if lines.len() and producers:
        lines = lines.filter(have_words(lines, (word for producer in producers for word in producer.words)))
    for producer in producers:
        if lines.len() and producer.may_be_in(lines) and (are_own := producer.recognises(lines)).any():
            found.append(producer)
            lines = lines.filter(~are_own)
    return found


def _sniff(name: str, head: Head) -> Match:
    found = _find_producers_in_head(head.text, None, None)
    if not found or min(found, key=lambda each: STREAMS.index(each.stream)).name != name:
        return Match.NO
    match = nginx.sniff(head.text) if name == "nginx" else Match.SURE
    return min(match, Match.PLAUSIBLE) if _TRACER.search(head.text) else match


def _read(first: Producer, reading: Reading) -> Iterator[pl.DataFrame]:
    if first.name == "keys" and not reading.options.log_keys:
        raise UsageError("The format `keys` needs --log-keys, as in --log-keys 'duration=took:ms path=request.url'.")
    router = _Router(first, reading)
    is_access_log = router.present == [nginx.PRODUCER]
    batches = router.prepare(
        reading.lines(unwrap=not nginx.fits_as_it_is(reading), origins=True, split=not is_access_log)
    )
    has_ended_one = False
    for batch, following in itertools.pairwise(itertools.chain(batches, [None])):
        if batch and (events := router.read_events(batch, is_last=not following)).height:
            has_ended_one |= "finished" not in events.columns or events["finished"].fill_null(True).any()
            yield _apply_wrapper(events, reading)
    if not has_ended_one and len({each.stream for each in router.present}) < 2:
        if first is nginx.PRODUCER and reading.options.log_format:
            raise reading.error(
                "no line fits --log-format", "Copy the format from nginx.conf exactly, or leave it out."
            )
        raise NoEventsError(reading.source.name, *first.if_empty)


def _apply_wrapper(events: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    if "origin" in events.columns and reading.full:
        logged = {"server": wrappers.read_servers(events["origin"]), "pid": wrappers.read_pids(events["origin"])}
        events = columns.fill_columns(events, {name: pl.lit(each) for name, each in logged.items() if each.count()})
    return columns.add_guessed_time(events, reading).drop(columns.FROM_WRAPPER)


class _Router:
    def __init__(self, first: Producer, reading: Reading) -> None:
        self.reading, options = reading, reading.options
        self.known = _list_producers(options.log_keys)
        forced = [each for each in self.known if each.name == options.format]
        self.wanted = forced or [each for each in self.known if each.stream == first.stream]
        in_head = _find_producers_in_head(reading.source.head().text, options.log_format, options.log_keys)
        self.present = [*forced, *(each for each in in_head if each not in forced)]
        if all(each.name != first.name for each in self.present):
            self.present += [each for each in self.known if each.name == first.name]
        self.first = first
        self.readers = {each: each.reader(reading) for each in self.present if each in self.wanted}
        self.repeats = _Repeats(reading)
        if first.stream == "proxy":
            reading.meta["from_server"] = True
        reading.source.largest_chunk //= 2  # as fast here, and a log of any length takes the memory of a short one

    def prepare(self, batches: Iterator[Lines]) -> Iterator[Lines]:
        """Only the first reader is sure to be handed every line."""
        first = next(iter(self.readers.values()), None)
        if not isinstance(first, Preparer):
            return batches
        return run_ahead(replace(batch, data=None, prepared=first.prepare(batch)) for batch in batches)

    def read_events(self, batch: Lines, *, is_last: bool) -> pl.DataFrame:
        events: dict[Producer, pl.DataFrame] = {}
        self._note_producers()
        rest = self._hand_out(self._drop_cut_line(batch), self.present, events, is_last=is_last)
        if late := _find_producers(rest.frame["line"], [each for each in self.known if each not in self.present]):
            self.present += late
            self._note_producers()
            rest = self._hand_out(rest, late, events, is_last=is_last)
        if rest.frame["line"].str.contains(HEROKU_METRICS_SIGN, literal=True).any():
            self.reading.producers.append(_METRICS)
        if rest.frame["line"].str.contains(_POSTGRESQL, literal=True).any():
            self.reading.warn("This file also has statements from PostgreSQL's log. --format postgresql reads those.")
        self._skip(rest.frame)
        ranked = {each: events[each] for each in self.known if each in events}
        return self.repeats.drop_repeats(ranked, is_last=is_last)

    def _note_producers(self) -> None:
        names = (self.first.name, *(each.name for each in self.present), *self.reading.producers)
        self.reading.producers = list(dict.fromkeys(names))

    def _hand_out(
        self, lines: Lines, producers: list[Producer], events: dict[Producer, pl.DataFrame], *, is_last: bool
    ) -> Lines:
        for producer in producers:
            if producer in self.wanted:
                if producer not in self.readers:
                    self.readers[producer] = producer.reader(self.reading)
                events[producer], rest = self.readers[producer].take(lines, is_last=is_last)
            elif producer.name == "keys":
                rest = lines.frame.filter(~producer.recognises(lines.frame["line"]))
            elif producer is nginx.PRODUCER and (log_format := self.reading.options.log_format):
                rest = lines.frame.filter(~nginx.fit(log_format, lines.frame["line"]))
            else:  # only what the user describes can be mistaken for another's
                continue
            lines = Lines(rest, lines.unterminated, lines.data if rest.height == lines.frame.height else None)
        return lines

    def _drop_cut_line(self, batch: Lines) -> Lines:
        cuts = [each.cut for each in self.present if each in self.wanted and each.cut]
        if batch.unterminated and any(batch.split().frame["line"].str.contains(cut).all() for cut in cuts):
            self.reading.skip(batch.frame)
            self.reading.warn("The last line is cut short, and was left out.")
            return Lines(batch.frame.clear(), unterminated=False)
        return batch

    def _skip(self, lines: pl.DataFrame) -> None:
        """An access log holds nothing but requests, unless an application writes to the same file."""
        if self.readers.keys() == {nginx.PRODUCER} and all(each.stream == "proxy" for each in self.present):
            self.reading.skip(lines)
        elif damaged := {each.damaged for each in self.readers if each.damaged}:
            self.reading.skip(lines.filter(pl.col("line").str.contains("|".join(damaged))))


class _Repeats:
    """Counts once what two producers of one stream both log, as Rails and lograge may, or Sidekiq and Active Job."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._held: dict[Producer, pl.DataFrame] = {}

    def drop_repeats(self, events: dict[Producer, pl.DataFrame], *, is_last: bool) -> pl.DataFrame:
        """`events` has the producer that counts first."""
        if len(events) == 1:
            return next(iter(events.values()))
        pool = {each: _stack_frames([self._held.get(each, pl.DataFrame()), frame]) for each, frame in events.items()}
        pool = {producer: frame for producer, frame in pool.items() if frame.height}
        for kept, other in itertools.combinations(pool, 2):
            count = pool[other].height
            pool[kept], pool[other] = _merge_repeats(pool[kept], pool[other], is_job=kept.stream == "jobs")
            if pool[other].height < count and kept.stream != "jobs":
                self._reading.warn(
                    f"The {other.title} repeats requests of the {kept.title}, and those were counted once. "
                    f"--format {other.name} reads its lines alone."
                )
        whole = _stack_frames(list(pool.values()))
        if whole.is_empty():
            return whole
        # A reader may hold back a request's end for as many lines again.
        is_due = (whole["number"].max() > _NUMBER + 3 * AFTERMATH_LINES) | is_last
        self._held = {producer: frame.filter(~is_due) for producer, frame in pool.items()}
        return whole.filter(is_due).sort("number")


def _stack_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([frame for frame in frames if frame.height] or [pl.DataFrame()], how="diagonal_relaxed")


def _merge_repeats(kept: pl.DataFrame, other: pl.DataFrame, *, is_job: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `kept` with what only its repeats say, and `other` without those repeats.

    A repeat has the same request id. Without ids, it is one of two producers that take turns in the file.
    """
    has_ids = all("request_id" in frame.columns and frame["request_id"].count() for frame in (kept, other))
    key = "request_id" if has_ids else "action" if is_job else None
    sides = [frame.select(_NUMBER, key=pl.col(key) if key else pl.lit("")).drop_nulls() for frame in (kept, other)]
    candidates = sides[1]
    if not has_ids:
        turns = pl.concat(side.with_columns(side=at) for at, side in enumerate(sides)).sort("number")
        turns = turns.with_columns(turn=pl.col("side").rle_id().over("key"))
        takes_turns = (pl.col("turn").max().over("key") > 1) | is_job
        is_short = pl.len().over("key", "turn") <= _LONGEST_RUN_OF_REPEATS
        candidates = turns.filter(pl.col("side") == 1, takes_turns, is_short).select("number", "key")
    twins = candidates.sort("number").join_asof(
        sides[0].sort("number").with_columns(twin=_NUMBER),
        on="number",
        by="key",
        strategy="nearest",
        check_sortedness=False,
    )
    twins = twins.drop_nulls("twin").select("number", "twin")
    if key:
        extra = pl.selectors.matches(r"^(?:field\..*|failed|error|job_queue|waited_s|server|client|user_agent)$")
        logged = other.join(twins, on="number").unique("twin").select(extra.name.prefix("twin."), number="twin")
        kept = kept.join(logged, on="number", how="left", maintain_order="left")
        if {"failed", "twin.failed"} <= {*kept.columns}:
            kept = kept.with_columns(failed=pl.col("failed") | pl.col("twin.failed").fill_null(False))
        names = [name for name in logged.columns if name != "number"]
        kept = columns.fill_columns(kept, {name.removeprefix("twin."): pl.col(name) for name in names}).drop(names)
    return kept, other.join(twins, on="number", how="anti", maintain_order="left")


def _name_log(path: str) -> str:
    """access.log, access.log.1 and access.log-20260131.gz are one log."""
    return re.sub(r"(?<=log)[.-]\d[\d-]*(?:\.(?:gz|zst|xz|bz2))?$", "", path)


def _build_format(producer: Producer) -> Format:
    return Format(
        producer.name,
        "requests",
        producer.title,
        producer.capture,
        partial(_sniff, producer.name),
        partial(_read, producer),
        run_of=_name_log,
        stream=producer.stream,
    )


FORMATS = {each.name: _build_format(each) for each in (*_PRODUCERS, _list_producers("duration=a:s")[0])}
