"""What one log of requests needs from its neighbours: a rotation cuts requests in two, and a copy repeats them.

Each file is still read on its own, so that a cluster can share the files out. It holds back the few halves at its two
ends, and leaves a sample of its request ids. Both are settled once the files are gathered.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl

from rubyperf_analysis.kinds.base import Schema, Span, Tables, conform
from rubyperf_analysis.kinds.requests import reducing
from rubyperf_analysis.kinds.requests.records import Records
from rubyperf_analysis.kinds.requests.tables import JOB, UNKNOWN_ACTION
from rubyperf_analysis.source.locate import Edit, Location
from rubyperf_analysis.source.reading import Reading

IDS: Schema = {"number": pl.Int64, "id": pl.UInt64, "uri": pl.UInt64, "time": pl.Int64}
SAME_REQUEST_US = 60_000_000
"""Records with one id and path that end further apart are of two requests, as when a test is run again."""
_EDGE_REQUESTS = 1000
"""No more requests than this run on one host at the moment of a rotation."""
_ONE_ID_IN = 16
"""An overlap of a hundred requests in the middle of a log then shows in all but 2 of 1,000 cases."""
_GRACE_US = 2_000_000
"""Beside the log's longest request: a start may be logged in whole seconds."""
_WITHOUT_CLOCK = 16
"""In a log without a clock, so many of the last unfinished requests are taken to be cut off by its end."""
_NUMBER = pl.col("number")
_IS_UNFINISHED = ~pl.col("finished").fill_null(True)


@dataclass
class Leftovers:
    """What the reading of one log leaves beside its summary."""

    records: Records | None
    halves: list[pl.DataFrame] = field(default_factory=list)
    """Requests whose start or end the file lacks. They are in neither its summary nor its records."""
    ids: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=IDS))
    """Of the finished requests at both ends, and of a sample between that is chosen by hash."""
    extent: tuple[Span | None, int] | None = None
    """The time and the number of its requests, if it was read as one with other files and so shares their tables."""

    def note_ids(self, batch: pl.DataFrame) -> None:
        if "request_id" in batch.columns:
            at = pl.int_range(pl.len())
            is_kept = (pl.col("id") % _ONE_ID_IN == 0) | (at < _EDGE_REQUESTS) | (at >= pl.len() - _EDGE_REQUESTS)
            self.ids = pl.concat([self.ids, hash_ids(batch)]).filter(is_kept)

    def note(self, batch: pl.DataFrame) -> None:
        """Take this file's part of a prepared batch of several files."""
        self.note_ids(batch)
        if self.records:
            self.records.add(batch)
        span, count = self.extent or (None, 0)
        times = batch.get_column("time", default=pl.Series()).cast(pl.Int64)
        ends = [each for each in (*(span or ()), times.min(), times.max()) if isinstance(each, int)]
        self.extent = (min(ends), max(ends)) if ends else None, count + batch.height


def reduce(batches: Iterator[pl.DataFrame], reading: Reading, location: Location) -> tuple[Tables, Leftovers]:
    kept = Leftovers(Records(location.name) if reading.options.keeps_requests else None)
    batches = apply_edits(batches, location)
    if location.has_siblings:
        batches = _note_ids(batches if location.mended else _hold_back_halves(batches, kept), kept)
    return reducing.reduce(_note_records(reducing.prepare_batches(batches, reading), kept), reading), kept


def apply_edits(batches: Iterator[pl.DataFrame], location: Location) -> Iterator[pl.DataFrame]:
    """A reader's batches, as the other files of the incident have changed them."""
    batches = _mark_overdue(batches)
    chosen = location.chosen.numbers if location.chosen else None
    if not (location.mended or location.repeated or chosen is not None):
        yield from batches
        return
    added = location.mended.added if location.mended else None
    for batch in batches:
        if location.mended:
            batch = batch.filter(~_NUMBER.is_in(location.mended.dropped.implode()))
        if added is not None:
            batch, added = pl.concat([added, batch], how="diagonal_relaxed").sort("number"), None
        if location.repeated:
            batch = batch.filter(~_NUMBER.is_in(location.repeated.dropped.implode()))
        yield batch if chosen is None else batch.filter(_NUMBER.is_in(chosen.implode()))


def _mark_overdue(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Unfinished work is overdue if it ran for longer than any other before the log ended. It is in the last batch."""
    last_us = longest_us = seen = 0
    for batch in batches:
        if "number" not in batch.columns:
            batch = batch.with_row_index("number", seen + 1)
        batch, seen = batch.with_columns(batch["number"].cast(pl.Int64)), seen + batch.height
        if "action" in batch.columns or "finished" in batch.columns:
            timed = conform(batch, {"time": pl.Int64, "request_s": pl.Float64})
            last, longest_s = timed.select(pl.col("time", "request_s").max().fill_null(0)).row(0)
            last_us, longest_us = max(last_us, last), max(longest_us, round(longest_s * 1e6))
            if "finished" in batch.columns and "overdue" not in batch.columns:
                is_early = pl.lit(timed["time"] < last_us - longest_us - _GRACE_US)
                is_among_many = _IS_UNFINISHED.cum_sum(reverse=True) > _WITHOUT_CLOCK
                batch = batch.with_columns(overdue=_IS_UNFINISHED & is_early.fill_null(is_among_many))
        yield batch


def _hold_back_halves(batches: Iterator[pl.DataFrame], kept: Leftovers) -> Iterator[pl.DataFrame]:
    for index, batch in enumerate(batches):
        is_half = pl.lit(False)
        if "finished" in batch.columns:
            is_half |= _IS_UNFINISHED & (_IS_UNFINISHED.cum_sum(reverse=True) <= _EDGE_REQUESTS)
        if index == 0 and {"action", "uri", "method"} <= set(batch.columns):
            lacks_start = (pl.col("action") == UNKNOWN_ACTION) | pl.col("uri").is_null() & pl.col("method").is_null()
            is_half |= (lacks_start & (pl.int_range(pl.len()) < _EDGE_REQUESTS)).fill_null(False)
        if (halves := batch.filter(is_half)).height:
            kept.halves.append(halves)
            batch = batch.filter(~is_half)
        yield batch


def hash_ids(batch: pl.DataFrame) -> pl.DataFrame:
    if "request_id" not in batch.columns:
        return pl.DataFrame(schema=IDS)
    known = conform(batch, {"request_id": pl.String, "uri": pl.String, "time": pl.Int64, "finished": pl.Boolean})
    hashed = known.select(
        _NUMBER.cast(pl.Int64), "time", "finished", "request_id", pl.col("uri").hash(), id=pl.col("request_id").hash()
    )
    return hashed.filter(~_IS_UNFINISHED, pl.col("request_id").is_not_null()).select(*IDS)


def _note_ids(batches: Iterator[pl.DataFrame], kept: Leftovers) -> Iterator[pl.DataFrame]:
    for batch in batches:
        kept.note_ids(batch)
        yield batch


def _note_records(batches: Iterator[pl.DataFrame], kept: Leftovers) -> Iterator[pl.DataFrame]:
    for batch in batches:
        if kept.records is not None:
            kept.records.add(batch)
        yield batch


def find_repeats(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    """The later log's ids that the earlier has too. An id that a log has twice is a client's, and proves nothing."""
    keys = ["id", "uri"]
    candidates = earlier.filter(pl.col("id").is_in(later["id"].implode()))
    pairs = later.unique(keys, keep="none").join(candidates, on=keys)
    return pairs.filter(((pl.col("time") - pl.col("time_right")).abs() <= SAME_REQUEST_US).fill_null(True))


@dataclass(frozen=True)
class Rotation:
    """One file of a log."""

    log: object
    span: Span | None
    kept: Leftovers


def mend_rotations(files: Sequence[Rotation]) -> list[Edit]:
    """For each file, what takes the place of its halves. A request counts in the file in which it ended."""
    ordered = sorted(range(len(files)), key=lambda at: (str(files[at].log), files[at].span or (0, 0)))
    follows = {new: old for old, new in pairwise(ordered) if files[old].log == files[new].log and files[old].span}
    parts = [half.with_columns(file=at) for at, file in enumerate(files) for half in file.kept.halves]
    keys = {"request_id": pl.String, "pid": pl.Int64, "thread": pl.String, "finished": pl.Boolean, "method": pl.String}
    halves = pl.concat(parts, how="diagonal_relaxed")
    keyed = conform(halves, keys).with_row_index("half").with_columns(id=pl.col("request_id").hash())
    starts, ends = keyed.filter(_IS_UNFINISHED), keyed.filter(~_IS_UNFINISHED)
    has_id = pl.col("request_id").is_not_null()
    by_id = ends.filter(has_id).join(starts.filter(has_id), on="id").filter(pl.col("file") != pl.col("file_right"))
    # Without ids, only a thread's last start can go with its one end in the next file.
    writer = ["file", "pid", "thread"]
    earlier = pl.col("file").replace_strict(follows, default=-1, return_dtype=pl.Int32)
    by_writer = (
        ends.filter(~has_id)
        .with_columns(earlier)
        .unique(writer, keep="none")
        .join(starts.filter(~has_id).unique(writer, keep="last"), on=writer, nulls_equal=True)
    )
    pairs = pl.concat([each.select("half", "half_right") for each in (by_id, by_writer)]).sort("half")
    pairs = pairs.unique("half", maintain_order=True).unique("half_right", maintain_order=True)
    # A job's last line says all of it, so its end is no half.
    ended = pl.concat([file.kept.ids.head(_EDGE_REQUESTS).select("id", other=at) for at, file in enumerate(files)])
    whole = starts.filter(has_id, method=JOB).join(ended, on="id").filter(pl.col("file") != pl.col("other"))
    used = pl.concat([pairs["half"], pairs["half_right"], whole["half"]])
    rest = halves.filter(~keyed["half"].is_in(used.implode()))
    mended = pl.concat([_join_halves(halves[pairs["half"]], halves[pairs["half_right"]]), rest], how="diagonal_relaxed")
    return [Edit(halves.filter(file=at)["number"], mended.filter(file=at).drop("file")) for at in range(len(files))]


def _join_halves(ends: pl.DataFrame, starts: pl.DataFrame) -> pl.DataFrame:
    def whole(name: str) -> pl.Expr:
        end, start = pl.col(name), pl.lit(starts[name])
        if name == "action":
            return pl.when(end != UNKNOWN_ACTION).then(end).otherwise(start.fill_null(end))
        if name == "time":
            return end.fill_null(start + pl.duration(microseconds=(pl.col("request_s") * 1e6).cast(pl.Int64)))
        if isinstance(ends.schema[name], pl.List):
            return pl.coalesce(end.list.concat(start), end, start)
        return end.fill_null(start)

    return ends.with_columns(whole(name).alias(name) for name in ends.columns if name not in ("finished", "overdue"))
