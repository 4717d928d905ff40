"""Reads `perf script`, with or without call graphs and with any set of fields.

    perf record -F 999 -g -p PID -- sleep 30
    perf script > perf.txt

It groups lines into samples, whatever the batches' boundaries. `lines.py` shows the lines that it handles.
"""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.perf import events
from rubyperf_analysis.formats.perf.lines import (
    BLANK,
    HEADER,
    JUNK,
    TIME,
    Coder,
    Layout,
    infer_layout,
    is_double_spaced,
    sniff,
)
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.kinds.profile.tables import slice_lists
from rubyperf_analysis.source.ahead import ahead
from rubyperf_analysis.source.reading import FRAMING, Lines, Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head

_EVENT = pl.col("event").fill_null("")

_CODE, _TEXT = pl.col("code"), pl.col("line").cast(pl.String)
_LARGEST_CHUNK = 12 * limits.MIB
_CHUNKS_IN_A_BATCH = 4
"""Encoded lines take little room, and each batch costs 12 ms whatever its size."""
_LOOK_BACK = 2000
"""The last sample nearly always begins within this many lines of a batch's end."""


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    reading.source.largest_chunk = min(reading.source.largest_chunk, _LARGEST_CHUNK)
    start = _find_start(reading)
    layout = infer_layout(start)
    if layout.is_headless and is_double_spaced(start):
        raise reading.error("has no header lines, and blank lines within samples", "Run `perf script` without -F.")
    coder = Coder(layout)
    # Chosen from a fixed length of the file, so that the choice does not depend on how it is read.
    shown = events.choose(_count_first_events(start, layout, reading), reading)
    counts: Counter[str] = Counter()
    has_periods, has_frames = None, False
    for batch in _read_samples(reading, layout, coder):
        names = {event: _name_event(event, reading) for event in batch["event"].drop_nulls().unique()}
        batch = batch.with_columns(pl.col("event").replace(names))
        counts.update(dict(batch.group_by(_EVENT).len().iter_rows()))
        shown = events.choose(counts, reading) if shown is None else shown
        yield coder.take_names()
        if shown is None or (batch := batch.filter(_EVENT.eq(shown))).is_empty():
            continue
        if has_periods is None:
            has_periods = batch["period"][0] is not None
            reading.basis = events.basis_of(shown)
            reading.meta |= {"event": shown} if shown else {}
            reading.meta |= {"weight_unit": events.weight_unit(shown)} if has_periods else {}
        batch = _keep_alike_periods(batch, reading, has_periods=has_periods)
        has_frames = has_frames or (batch["stack"].list.len() > 0).any()
        yield _select_stacks(batch, full=reading.full)
    if not counts:
        way_out = "Check that `perf report` shows samples, and run `perf script` again without -F."
        raise NoEventsError(reading.source.name, "holds no samples", way_out)
    if shown is None or not counts[shown]:
        raise events.absent_event_error(counts, reading)
    if not has_frames:
        reading.warn("No sample names a function. Record with `perf record -g`, and run `perf script` without -F.")
    del counts[shown]
    events.warn_of_others(shown, counts, reading)
    yield pl.DataFrame({"other_samples": [counts.total()]})


def _find_start(reading: Reading) -> str:
    """Whole lines from where the samples begin, which can be after much other output."""
    head = reading.source.head()
    if len(head.data) == HEAD_BYTES and not sniff(head):
        data = reading.source.head_bytes(limits.SEARCH_BYTES)
        later = (Head.of(data[offset : offset + HEAD_BYTES]) for offset in range(0, len(data), HEAD_BYTES // 4))
        head = next(filter(sniff, later), head)
    return head.text.rpartition("\n")[0] or head.text


def _name_event(event: str, reading: Reading) -> str:
    """Kinds of core count together, unless the user names one."""
    return event if "/" in (reading.options.event or "") else events.merge_kinds_of_core(event)


def _count_first_events(start: str, layout: Layout, reading: Reading) -> Counter[str]:
    codes, headers = Coder(layout).code(pl.Series("line", start.split("\n")))
    if not layout.is_timed:  # without a tid, it may be a line of prose that ends in a colon
        headers = headers.with_columns(event=pl.when(pl.col("tid").is_not_null()).then("event"))
    seen = headers["event"].gather(HEADER - codes.filter(codes <= HEADER)).drop_nulls()
    return Counter(_name_event(event, reading) for event in seen)


def _keep_alike_periods(batch: pl.DataFrame, reading: Reading, *, has_periods: bool) -> pl.DataFrame:
    """Samples with and without a period cannot be weighed against each other."""
    is_alike = batch["period"].is_not_null() == has_periods
    if is_alike.all():
        return batch
    reading.warn(
        "Some samples have a period and some have none; only those like the first were read. "
        "If files were joined, name them one by one.",
        partial=True,
    )
    reading.skip(batch.filter(~is_alike))
    return batch.filter(is_alike)


def _select_stacks(batch: pl.DataFrame, *, full: bool) -> pl.DataFrame:
    time_s = pl.col("line").str.extract(f"({TIME})").str.strip_suffix(":").cast(pl.Float64).alias("time_s")
    details = (time_s, "tid", pl.col("thread_name").str.strip_chars(), "pid", "cpu") if full else ()
    return batch.select("stack", *details, samples=pl.lit(1, pl.Int64), weight="period")


def _encode_lines(reading: Reading) -> Iterator[Lines]:
    """Yield batches whose `line` is categorical. Few lines differ, so only those few are ever held as text."""
    parts: list[pl.DataFrame] = []
    for batch in reading.lines(split=False):
        if parts and (batch.unterminated or len(parts) == _CHUNKS_IN_A_BATCH):
            yield Lines(pl.concat(parts), unterminated=False)
            parts = []
        encoded = pl.col("line").cast(parts[0]["line"].dtype if parts else pl.Categorical(pl.Categories.random()))
        lines = pl.scan_lines(batch.data) if batch.data and "line" not in batch.frame.columns else batch.frame.lazy()
        parts.append(batch.frame.with_columns(lines.select(encoded).collect()))
    if parts:
        yield Lines(pl.concat(parts), batch.unterminated)


def _read_samples(reading: Reading, layout: Layout, coder: Coder) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and the fields of each header, with `stack`."""
    held = pl.DataFrame([(0, "")] * layout.is_headless, schema={"number": pl.UInt32, "line": pl.String}, orient="row")
    seen_events: set[str | None] = set()
    for batch in ahead(_encode_lines(reading)):
        if batch.unterminated and _is_cut(batch.frame["line"], layout, seen_events | _find_event(held, layout)):
            reading.warn("Ends in the middle of a line, so the capture was cut short.", partial=True)
            reading.skip(batch.frame.with_columns(_TEXT))
            continue
        lines = pl.concat([held.cast(batch.frame.schema), batch.frame])
        end = _find_last_start(lines, layout)
        if lines.height - end > 4 * limits.STACK_FRAMES:  # a frame can come with a source line, and blank lines
            end = lines.height
        held = lines[end:].with_columns(_TEXT)
        if end:
            found = _group_samples(lines[:end], reading, layout, coder)
            seen_events.update(found["event"].unique())
            yield found
    if held.height:
        yield _group_samples(held, reading, layout, coder)


def _find_last_start(lines: pl.DataFrame, layout: Layout) -> int:
    """Where the last sample begins, which the next batch may continue."""
    for tail in (lines.tail(_LOOK_BACK), lines):
        if layout.is_timed:  # spares parsing the tail twice
            is_start = tail["line"].cast(pl.String).str.contains(rf"(?:^|\s){TIME}")
        else:
            codes, _ = Coder(layout).code(tail["line"])
            is_start = codes == BLANK if layout.is_headless else codes <= HEADER
        starts = tail["number"].filter(is_start)
        if len(starts):
            return int(lines["number"].search_sorted(starts[-1]))
    return 0


def _find_event(lines: pl.DataFrame, layout: Layout) -> set[str | None]:
    return set(Coder(layout).code(lines["line"].head(1))[1]["event"])


def _is_cut(line: pl.Series, layout: Layout, seen_events: set[str | None]) -> bool:
    codes, headers = Coder(layout).code(line)
    is_closed = line.item().rstrip().endswith(")") or not layout.has_objects
    if headers.height:
        # Half a header can pass for one of another event, or with a shorter period.
        event, leaf = headers.select("event", "leaf").row(0)
        is_whole = is_closed if leaf is not None else event is not None
        return not is_whole or (bool(seen_events) and event not in seen_events and leaf is None)
    if codes.item() == JUNK:
        return not line.cast(pl.String).str.contains(FRAMING).item()
    return codes.item() >= 0 and not is_closed


def _group_samples(lines: pl.DataFrame, reading: Reading, layout: Layout, coder: Coder) -> pl.DataFrame:
    codes, headers = coder.code(lines["line"])
    is_frame, is_junk = codes >= 0, codes == JUNK
    is_header = codes == BLANK if layout.is_headless else codes <= HEADER
    # Junk where a header belongs is a damaged header: its frames must not lengthen the stack before it.
    starts = is_header | (is_junk & (codes.shift(1) == BLANK)).fill_null(False) if is_junk.any() else is_header
    places = starts.arg_true()
    frames_before = places - (~is_frame).arg_true().search_sorted(places)
    frames = codes.filter(is_frame).cast(pl.UInt32)
    depths = frames_before.shift(-1, fill_value=len(frames)) - frames_before
    if (depths > limits.STACK_FRAMES).any() or (places.is_empty() and len(frames) > limits.STACK_FRAMES):
        raise too_deep_error(reading)

    found = lines[places].with_columns(_TEXT, code=codes.gather(places), depth=depths)
    # Reversed as a whole, so that each stack is a slice with its root first.
    stacks = slice_lists(frames.reverse(), len(frames) - frames_before - depths, depths)
    found = found.with_columns(stack=stacks)
    header = pl.when(_CODE <= HEADER).then(HEADER - _CODE)
    found = found.hstack(headers.select(pl.all().gather(found.select(header).to_series())))
    is_sample = (_CODE != JUNK) & ((pl.col("depth") > 0) | pl.col("leaf").is_not_null() | _is_sure_header(layout))
    kept = found.select(is_sample).to_series()

    if is_junk.any() or not kept.all() or places.is_empty() or places[0] > 0:
        in_sample = pl.concat([pl.Series([False]), kept]).gather(starts.cum_sum())
        _skip_lines(lines.filter(is_junk | ((is_frame | is_header) & ~in_sample)).with_columns(_TEXT), reading)
    one_line = (pl.col("depth") == 0) & pl.col("leaf").is_not_null()
    if found["leaf"].count():
        leaf_alone = pl.concat_list(pl.col("leaf").cast(pl.UInt32))
        found = found.with_columns(stack=pl.when(one_line).then(leaf_alone).otherwise("stack"))
    return found.filter(kept).drop("code", "depth", "leaf")


def _is_sure_header(layout: Layout) -> pl.Expr:
    """Whether a header is sure enough to count as a sample even if perf could record no frame for it."""
    if layout.is_timed:
        return pl.lit(True)
    return pl.col("tid").is_not_null() & (pl.col("event").is_not_null() | layout.is_bare)


def _skip_lines(lines: pl.DataFrame, reading: Reading) -> None:
    if lines["line"].str.contains(r"PERF_RECORD_LOST|Processed \d+ (?:events|samples) and lost").any():
        reading.warn(events.LOST_SAMPLES, partial=True)
    reading.skip(lines)
