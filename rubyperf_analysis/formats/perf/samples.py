"""Groups the lines of `perf script` into samples, whatever the batches' boundaries."""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.formats.perf.layout import TIME, Layout
from rubyperf_analysis.formats.perf.lines import BLANK, HEADER, JUNK, Coder
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.kinds.profile.tables import look_up
from rubyperf_analysis.source.reading import FRAMING, Lines, Reading

_CODE = pl.col("code")
_LOOK_BACK = 2000


def samples(reading: Reading, layout: Layout, coder: Coder) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and the fields of each header, with `stack`."""
    held = pl.DataFrame(schema={"number": pl.UInt32, "line": pl.String})
    if layout.is_headless:
        held = pl.DataFrame([(0, "")], schema=held.schema, orient="row")
    events: set[str | None] = set()
    for batch in reading.lines():
        if batch.unterminated and _is_cut(batch, layout, events | _events_in(held, layout)):
            reading.warn("Ends in the middle of a line, so the capture was cut short.", partial=True)
            reading.skip(batch.frame)
            continue
        lines = pl.concat([held, batch.frame])
        end = _last_start(lines, layout)
        held = lines[end:]
        if held.height > 4 * limits.STACK_FRAMES:  # a frame can come with a source line, and blank lines
            end, held = lines.height, lines.clear()
        if end:
            found = _grouped(lines[:end], reading, layout, coder)
            events.update(found["event"].unique())
            yield found
    if held.height:
        yield _grouped(held, reading, layout, coder)


def _last_start(lines: pl.DataFrame, layout: Layout) -> int:
    """Where the last sample begins, which the next batch may continue."""
    for tail in (lines.tail(_LOOK_BACK), lines):
        if layout.is_timed:  # spares parsing the tail twice
            is_start = tail["line"].str.contains(rf"(?:^|\s){TIME}")
        else:
            codes, _ = Coder(layout).code(tail["line"])
            is_start = codes == BLANK if layout.is_headless else codes <= HEADER
        starts = tail["number"].filter(is_start)
        if len(starts):
            return int(lines["number"].search_sorted(starts[-1]))
    return 0


def _events_in(lines: pl.DataFrame, layout: Layout) -> set[str | None]:
    return set(Coder(layout).code(lines["line"].head(1))[1]["event"])


def _is_cut(last: Lines, layout: Layout, events: set[str | None]) -> bool:
    line = last.frame["line"]
    codes, headers = Coder(layout).code(line)
    is_closed = line.item().rstrip().endswith(")") or not layout.has_objects
    if headers.height:
        # Half a header can pass for one of another event, or with a shorter period.
        event, leaf = headers.select("event", "leaf").row(0)
        is_whole = is_closed if leaf is not None else event is not None
        return not is_whole or (bool(events) and event not in events and leaf is None)
    if codes.item() == JUNK:
        return not line.str.contains(FRAMING).item()
    return codes.item() >= 0 and not is_closed


def _grouped(lines: pl.DataFrame, reading: Reading, layout: Layout, coder: Coder) -> pl.DataFrame:
    codes, headers = coder.code(lines["line"])
    is_frame, is_junk = codes >= 0, codes == JUNK
    is_header = codes == BLANK if layout.is_headless else codes <= HEADER
    # Junk where a header belongs is a damaged header: its frames must not lengthen the stack before it.
    starts = is_header | (is_junk & (codes.shift(1) == BLANK)).fill_null(False)
    places = starts.arg_true()
    frames_before = is_frame.cum_sum().gather(places)
    frames = codes.filter(is_frame).cast(pl.UInt32)
    depths = frames_before.shift(-1, fill_value=len(frames)) - frames_before
    if (depths > limits.STACK_FRAMES).any() or (places.is_empty() and len(frames) > limits.STACK_FRAMES):
        raise too_deep_error(reading)

    found = lines[places].with_columns(code=codes.gather(places), depth=depths)
    # Reversed as a whole, so that each stack is a slice with its root first.
    stacks = _split(frames.reverse(), len(frames) - frames_before - depths, depths)
    found = found.with_columns(stack=stacks)
    header = pl.when(_CODE <= HEADER).then(HEADER - _CODE)
    found = found.hstack(headers.select(pl.all().gather(found.select(header).to_series())))
    is_sample = (_CODE != JUNK) & ((pl.col("depth") > 0) | pl.col("leaf").is_not_null() | _stands_alone(layout))
    kept = found.select(is_sample).to_series()

    if is_junk.any() or not kept.all() or places.is_empty() or places[0] > 0:
        in_sample = pl.concat([pl.Series([False]), kept]).gather(starts.cum_sum())
        _skip(lines.filter(is_junk | ((is_frame | is_header) & ~in_sample)), reading)
    one_line = (pl.col("depth") == 0) & pl.col("leaf").is_not_null()
    stack = pl.when(one_line).then(pl.concat_list(pl.col("leaf").cast(pl.UInt32))).otherwise("stack")
    return found.filter(kept).with_columns(stack=stack).drop("code", "depth", "leaf")


def _split(values: pl.Series, offsets: pl.Series, lengths: pl.Series) -> pl.Series:
    places = pl.select(pl.int_ranges(offsets, offsets + lengths, dtype=pl.UInt32)).to_series()
    return look_up(places, values)


def _stands_alone(layout: Layout) -> pl.Expr:
    """Whether a header is sure enough to count as a sample even if perf could record no frame for it."""
    if layout.is_timed:
        return pl.lit(True)
    return pl.col("tid").is_not_null() & (pl.col("event").is_not_null() | layout.is_bare)


def _skip(lines: pl.DataFrame, reading: Reading) -> None:
    if lines["line"].str.contains(r"PERF_RECORD_LOST|Processed \d+ (?:events|samples) and lost").any():
        reading.warn("perf lost samples while recording. Record again with a lower -F or a larger -m.", partial=True)
    reading.skip(lines)
