"""Reads `perf script`, with or without call graphs and with any set of fields.

Each distinct line is parsed once, into a code. The codes are then grouped into samples, whatever the batches'
boundaries. `layout.py` shows the headers that begin a sample. Frames follow:

      2b6713 vm_exec_core+0xc53 (/usr/lib/libruby.so.3.4.8)
       3f9a3 msort_with_tmp+0x43 (inlined)
7f5d6e0c1a2b [JIT] block in render@app.rb:5+0x1b (/tmp/perf-13511.map)
      4005b1 std::function<void (int)>::operator()(int) const (/opt/app (deleted))
  hash.c:0
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.perf import events
from rubyperf_analysis.formats.perf.layout import TIME, TRAILING_FIELDS, Layout, infer_layout, is_double_spaced, sniff
from rubyperf_analysis.kinds.base import conform, integers
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.kinds.profile.tables import slice_lists
from rubyperf_analysis.source.ahead import run_ahead
from rubyperf_analysis.source.reading import FRAMING, Lines, Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head

_BLANK, _IGNORED, _JUNK, _HEADER = -1, -2, -3, -4
"""Each line gets a code: one of these, or a frame's id. Row n of a batch's distinct headers has _HEADER - n."""

_HEADER_FIELDS = {
    **dict.fromkeys(("thread_name", "event", "leaf", "rest"), pl.String),
    **integers("pid", "tid", "cpu", "period"),
}

_LINE = pl.col("line")
_REMEMBERED_LINES = 500_000
# `# ====` follows where another file's header was appended to a last line without its line end.
_OBJECT = r" \(((?:[^()]|\([^()]*\))*)\)(?:# =+)?$"
_OFFSET = r"\+0x[0-9a-f]+$"
_COMMENT_OR_SOURCE = r"^#|^[^ ]*(?::[0-9?]+|\[[0-9a-f]+\])(?: \((?:inlined|discriminator [0-9]+)\))*$"
# What follows the event can also hold a tracepoint's arguments or a data address, before the frame.
_LAST_FRAME = r"(?:^| )([0-9a-f]{6,16} +[^ ]+ +\([^()]+\)) $"
_ONLY_FRAME = r"^([0-9a-f]{1,16}(?: +[^ =].*)?) $"

_EVENT, _CODE, _TEXT = pl.col("event").fill_null(""), pl.col("code"), _LINE.cast(pl.String)
_LARGEST_CHUNK = 12 * limits.MIB
"""Twice this is no faster, and takes 80 MB more."""
_CHUNKS_IN_A_BATCH, _DISTINCT_LINES_IN_A_BATCH = 4, 50_000
"""Each batch costs 12 ms whatever its size. Lines take little room, unless all differ, as without call graphs."""
_LOOK_BACK = 2000
"""The last sample nearly always begins within this many lines of a batch's end."""


class _Coder:
    """Gives each line its code, and remembers the codes of frames from batch to batch."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._known = pl.DataFrame(schema={"line": pl.String, "code": pl.Int32})
        self._ids: dict[tuple[str, str | None], int] = {}
        self._taken = 0

    def take_names(self) -> pl.DataFrame:
        """The frames that were given an id since the last call."""
        names, self._taken = list(islice(self._ids, self._taken, None)), len(self._ids)
        return pl.DataFrame(names, schema={"name": pl.String, "file": pl.String}, orient="row")

    def assign_codes(self, lines: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Return a code for each line, and the distinct headers, in which `leaf` is a frame's id."""
        if self._known.height > _REMEMBERED_LINES:
            self._known = self._known.clear()
        if lines.dtype == pl.String:
            lines = lines.cast(pl.Categorical(pl.Categories.random()))
        keys = lines.to_physical().rechunk()
        firsts = keys.arg_unique()
        distinct = pl.DataFrame({"key": keys.gather(firsts), "line": lines.gather(firsts).cast(pl.String)})
        distinct = distinct.join(self._known, on="line", how="left", maintain_order="left")
        new = distinct.filter(pl.col("code").is_null())
        # Without their times, few headers differ.
        texts = new["line"].str.replace(TIME, "0.000000:") if self._layout.is_timed else new["line"]
        parsed, headers = self._parse(texts.unique(maintain_order=True))
        new = new.with_columns(texts.to_frame("text").join(parsed, on="text", maintain_order="left")["code"])
        self._known = pl.concat([self._known, new.filter(pl.col("code") >= _BLANK).drop("key")], rechunk=True)
        coded = pl.concat([distinct.drop_nulls("code"), new])
        size = coded.select(pl.col("key").max() + 1).item() or 0
        by_key = pl.zeros(size, pl.Int32, eager=True).scatter(coded["key"], coded["code"])
        return by_key.gather(keys), headers

    def _parse(self, texts: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
        lines = pl.DataFrame({"text": texts, "line": texts}).with_columns(
            _LINE.str.replace_all("\t", " ", literal=True).str.replace(TRAILING_FIELDS, "").str.strip_chars(),
            is_tabbed=_LINE.str.contains("^ *\t"),
        )
        headers = self._parse_headers(lines)
        others = lines.join(headers, on="text", how="anti", maintain_order="left")
        is_frame = others.select(self._is_frame()).to_series()
        frames, rest = others.filter(is_frame), others.filter(~is_frame)
        code = pl.when(_LINE == "").then(_BLANK).when(_LINE.str.contains(_COMMENT_OR_SOURCE)).then(_IGNORED)
        parts = [
            headers.select("text", code=_HEADER - pl.int_range(pl.len(), dtype=pl.Int32)),
            frames.select("text", code=self._number_frames(frames["line"])),
            rest.select("text", code=code.otherwise(_JUNK).cast(pl.Int32)),
        ]
        leaves = headers["leaf"].drop_nulls().unique(maintain_order=True)
        leaf = pl.col("leaf").replace_strict(leaves, self._number_frames(leaves), default=None, return_dtype=pl.Int32)
        return pl.concat(parts), headers.with_columns(leaf).drop("text", "rest")

    def _parse_headers(self, lines: pl.DataFrame) -> pl.DataFrame:
        layout = self._layout
        lines = lines.filter(~_LINE.str.starts_with("#"), ~_LINE.str.contains("PERF_RECORD_", literal=True))
        if layout.is_timed:
            lines = lines.filter(_LINE.str.contains("0.000000:", literal=True))
        elif "<leaf>" not in layout.header and layout.is_bare:
            lines = lines.filter(~self._is_frame(), ~_LINE.str.contains(_COMMENT_OR_SOURCE), _LINE != "")
        fields = lines.select("text", (_LINE + " ").str.extract_groups(f"(?P<whole>{layout.header})")).unnest("line")
        fields = conform(fields.drop_nulls("whole").drop("whole"), _HEADER_FIELDS)
        rest = pl.coalesce("rest", "leaf")
        # With `-F addr` and no event, the data address stands where a period would. It is mostly 0.
        fields = fields.with_columns(pl.when((pl.col("period") > 0) | pl.col("event").is_not_null()).then("period"))
        fields = fields.with_columns(leaf=pl.coalesce(rest.str.extract(_LAST_FRAME), rest.str.extract(_ONLY_FRAME)))
        if layout.is_timed or layout.is_bare:
            return fields
        # Not a header: `1234 LazyCompile: parse (/tmp/perf-1.map)`.
        has_thread = pl.col("thread_name").is_not_null() & pl.col("tid").is_not_null()
        return fields.filter(has_thread | (pl.col("rest") == "") | pl.col("leaf").is_not_null())

    def _is_frame(self) -> pl.Expr:
        """As strict as the layout allows, because `add this` begins with a hexadecimal number too."""
        if self._layout.has_objects:
            frame, after_tab = r"^[0-9a-f]{1,16} .*(?:\)(?:# =+)?|\+0x[0-9a-f]+)$", r"^[0-9a-f]{1,16} +[^ 0-9]"
        else:
            frame = r"^(?:[a-f]*[0-9][0-9a-f]*|[a-f]{8,16}) +(?:[^ 0-9\[]|\[[^0-9])|^[a-f]+ [^ 0-9][^ ]*$"
            after_tab = r"^[0-9a-f]{1,16}(?:$| +[^ 0-9])"
        return _LINE.str.contains(frame) | (pl.col("is_tabbed") & _LINE.str.contains(after_tab))

    def _number_frames(self, lines: pl.Series) -> pl.Series:
        if lines.is_empty():
            return pl.Series("id", dtype=pl.Int32)
        ids = [self._ids.setdefault(key, len(self._ids)) for key in _parse_frames(lines).iter_rows()]
        return pl.Series("id", ids, pl.Int32)


def _parse_frames(lines: pl.Series) -> pl.DataFrame:
    parts = lines.str.splitn(" ", 2).struct.rename_fields(["address", "text"]).struct.unnest()
    text = " " + pl.col("text").fill_null("")
    parts = parts.with_columns(file=text.str.extract(_OBJECT), name=text.str.replace(_OBJECT, "").str.strip_chars())
    name, file = pl.col("name").str.replace(_OFFSET, ""), pl.col("file").str.replace(_OFFSET, "")
    parts = parts.with_columns(
        name=pl.when(name != "").then(name).otherwise(pl.lit(events.UNKNOWN)),
        # Forked workers each have a map of the same JIT code.
        file=pl.when(file != "inlined").then(file.str.replace(r"/perf-[0-9]+\.map$", "/perf-PID.map")),
        run=pl.col("address").rle_id(),
    )
    # An inlined function lies in the object of the one that encloses it, which follows with the same address.
    next_named_run = pl.when(pl.col("file").is_not_null()).then("run").backward_fill()
    enclosing = pl.when(next_named_run == pl.col("run")).then(pl.col("file").backward_fill())
    return parts.select("name", file=pl.when(enclosing != events.UNKNOWN).then(enclosing))


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    reading.source.largest_chunk = min(reading.source.largest_chunk, _LARGEST_CHUNK)
    start = _find_start(reading)
    layout = infer_layout(start)
    if layout.is_headless and is_double_spaced(start):
        raise reading.error("has no header lines, and blank lines within samples", "Run `perf script` without -F.")
    coder = _Coder(layout)
    # Chosen from a fixed length of the file, so that the choice does not depend on how it is read.
    shown = events.choose_event(_count_first_events(start, layout, reading), reading)
    counts: Counter[str] = Counter()
    has_periods, has_frames = None, False
    for batch in _read_samples(reading, layout, coder):
        names = {event: _name_event(event, reading) for event in batch["event"].drop_nulls().unique()}
        batch = batch.with_columns(pl.col("event").replace(names))
        counts.update(dict(batch.group_by(_EVENT).len().iter_rows()))
        shown = events.choose_event(counts, reading) if shown is None else shown
        yield coder.take_names()
        if shown is None or (batch := batch.filter(_EVENT.eq(shown))).is_empty():
            continue
        if has_periods is None:
            has_periods = batch["period"][0] is not None
            reading.basis = events.find_basis(shown)
            reading.meta |= {"event": shown} if shown else {}
            reading.meta |= {"weight_unit": events.find_weight_unit(shown)} if has_periods else {}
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
    codes, headers = _Coder(layout).assign_codes(pl.Series("line", start.split("\n")))
    if not layout.is_timed:  # without a tid, it may be a line of prose that ends in a colon
        headers = headers.with_columns(event=pl.when(pl.col("tid").is_not_null()).then("event"))
    seen = headers["event"].gather(_HEADER - codes.filter(codes <= _HEADER)).drop_nulls()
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
    """Make `line` categorical, so that only distinct lines are held as text. It saves a third of the reading."""
    parts: list[pl.DataFrame] = []
    for batch in reading.lines(split=False):
        if batch.unterminated:
            yield from [Lines(pl.concat(parts), unterminated=False), batch] if parts else [batch]
            parts = []
            continue
        encoded = pl.col("line").cast(parts[0]["line"].dtype if parts else pl.Categorical(pl.Categories.random()))
        lines = pl.scan_lines(batch.data) if batch.data and "line" not in batch.frame.columns else batch.frame.lazy()
        parts.append(batch.frame.with_columns(lines.select(encoded).collect()))
        if len(parts) == _CHUNKS_IN_A_BATCH or (parts[-1]["line"].to_physical() > _DISTINCT_LINES_IN_A_BATCH).any():
            yield Lines(pl.concat(parts), unterminated=False)
            parts = []
    if parts:
        yield Lines(pl.concat(parts), unterminated=False)


def _read_samples(reading: Reading, layout: Layout, coder: _Coder) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and the fields of each header, with `stack`."""
    held = pl.DataFrame([(0, "")] * layout.is_headless, schema={"number": pl.UInt32, "line": pl.String}, orient="row")
    seen_events: set[str | None] = set()
    for batch in run_ahead(_encode_lines(reading)):
        if batch.unterminated and _is_cut(batch.frame["line"], layout, seen_events | _find_event(held, layout)):
            reading.warn("Ends in the middle of a line, so the capture was cut short.", partial=True)
            reading.skip(batch.frame)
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
            codes, _ = _Coder(layout).assign_codes(tail["line"])
            is_start = codes == _BLANK if layout.is_headless else codes <= _HEADER
        starts = tail["number"].filter(is_start)
        if len(starts):
            return int(lines["number"].search_sorted(starts[-1]))
    return 0


def _find_event(lines: pl.DataFrame, layout: Layout) -> set[str | None]:
    return set(_Coder(layout).assign_codes(lines["line"].head(1))[1]["event"])


def _is_cut(line: pl.Series, layout: Layout, seen_events: set[str | None]) -> bool:
    codes, headers = _Coder(layout).assign_codes(line)
    is_closed = line.item().rstrip().endswith(")") or not layout.has_objects
    if headers.height:
        # Half a header can pass for one of another event, or with a shorter period.
        event, leaf = headers.select("event", "leaf").row(0)
        is_whole = is_closed if leaf is not None else event is not None
        return not is_whole or (bool(seen_events) and event not in seen_events and leaf is None)
    if codes.item() == _JUNK:
        return not line.str.contains(FRAMING).item()
    return codes.item() >= 0 and not is_closed


def _group_samples(lines: pl.DataFrame, reading: Reading, layout: Layout, coder: _Coder) -> pl.DataFrame:
    codes, headers = coder.assign_codes(lines["line"])
    is_frame, is_junk = codes >= 0, codes == _JUNK
    is_header = codes == _BLANK if layout.is_headless else codes <= _HEADER
    # Junk where a header belongs is a damaged header: its frames must not lengthen the stack before it.
    starts = is_header | (is_junk & (codes.shift(1) == _BLANK)).fill_null(False) if is_junk.any() else is_header
    places = starts.arg_true()
    frames_before = places - (~is_frame).arg_true().search_sorted(places)
    frames = codes.filter(is_frame).cast(pl.UInt32)
    depths = frames_before.shift(-1, fill_value=len(frames)) - frames_before
    if (depths > limits.STACK_FRAMES).any() or (places.is_empty() and len(frames) > limits.STACK_FRAMES):
        raise too_deep_error(reading)

    # Reversed as a whole, so that each stack is a slice with its root first.
    stacks = slice_lists(frames.reverse(), len(frames) - frames_before - depths, depths)
    found = lines[places].with_columns(_TEXT, code=codes.gather(places), depth=depths, stack=stacks)
    header = pl.when(_CODE <= _HEADER).then(_HEADER - _CODE)
    found = found.hstack(headers.select(pl.all().gather(found.select(header).to_series())))
    is_sample = (_CODE != _JUNK) & ((pl.col("depth") > 0) | pl.col("leaf").is_not_null() | _is_sure_header(layout))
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
