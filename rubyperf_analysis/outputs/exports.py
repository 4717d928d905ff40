"""Hands captures over to other tools. Each export refuses what it cannot write before it gives its first byte."""

import contextlib
import io
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import polars as pl

from rubyperf_analysis import __version__
from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.kinds.profile import name_stacks
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs.writing import OutputType, make_mark_test
from rubyperf_analysis.source.reading import FRAMING

_ROWS_AT_ONCE = 100_000
# Spreadsheets pass over leading blanks, and Japanese ones take full-width signs too.
_FORMULA = r"^(?:[\s\x00-\x1f\u200b\ufeff]*[=+\-@＝＋－＠]|[\t\r\n])"

_STACKS_AT_ONCE = 5000
_NOTABLE_SHARE = 0.02

_EVENTS_AT_ONCE = 200_000
_LARGEST_TID = 2**31 - 1
_MICROSECONDS = [(pl.col(name) * 1e6).round(3).alias(key) for name, key in (("start_s", "ts"), ("duration_s", "dur"))]


@dataclass(frozen=True)
class Viewer:
    """A format that holds one kind of capture whole."""

    kind: str
    write: Callable[[Capture], Iterable[bytes]]
    caveats: Callable[[Capture], list[str]] = lambda _: []


def make_output_type(target: str, first_piece: bytes) -> OutputType:
    """An earlier CSV is known by its header. Folded stacks have no room for a mark, and look just like a capture."""
    marks = {"csv": rb"\A" + re.escape(first_piece), "parquet": rb"\APAR1.*exporter.{1,4}rubyperf"}
    mark = marks.get(target, rb'\A\{.*"exporter": ?"rubyperf')
    return OutputType(f"known to be an earlier export of this to {target}", make_mark_test(mark))


def _defuse_formulas(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(_FORMULA)).then("'" + text).otherwise(text).name.keep()


def _flatten_lists(table: pl.DataFrame) -> pl.DataFrame:
    """CSV has no lists, so a stack is joined as in folded stacks."""
    items = pl.element().cast(pl.String).fill_null("").str.replace_all(";", ":", literal=True)
    return table.with_columns(
        pl.selectors.list().list.eval(items).list.join(";"),
        (pl.selectors.categorical() | pl.selectors.enum()).cast(pl.String),
    )


def _write_csv_rows(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    _flatten_lists(table).with_columns(_defuse_formulas(pl.selectors.string().as_expr())).write_csv(
        buffer, include_header=False, datetime_format="%Y-%m-%dT%H:%M:%S%.6f%:z"
    )
    return buffer.getvalue()


@contextlib.contextmanager
def _spool_batches(batches: Iterable[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, Iterator[pl.DataFrame]]]:
    """Give an empty table of all columns, and the batches with those. A column may first show in the last batch."""
    with tempfile.TemporaryDirectory(prefix="rubyperf-") as folder:
        heads = []
        for number, batch in enumerate(batches):
            batch.write_ipc(Path(folder, str(number)), compression="lz4")
            heads.append(pl.DataFrame(schema=batch.schema))
        head = pl.concat(heads, how="diagonal_relaxed")
        parts = (pl.read_ipc(Path(folder, str(number)).read_bytes()) for number in range(len(heads)))
        yield head, (pl.concat([head, part], how="diagonal_relaxed") for part in parts)


def as_csv(batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. A log can name columns too."""
    with _spool_batches(batches) as (head, parts):
        yield _write_csv_rows(pl.DataFrame([head.columns], orient="row"))
        yield from (_write_csv_rows(rows) for part in parts for rows in part.iter_slices(_ROWS_AT_ONCE))


def as_parquet(batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    from pyarrow import parquet

    with _spool_batches(batches) as (head, parts), tempfile.TemporaryFile() as file:
        schema = head.to_arrow().schema.with_metadata({"exporter": "rubyperf"})
        with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            for part in filter(len, parts):
                writer.write_table(part.to_arrow())
        file.seek(0)
        yield from iter(lambda: file.read(limits.MIB), b"")


def _list_sampled_stacks(capture: Capture) -> pl.DataFrame:
    """Folded stacks and speedscope both count samples, so their totals are the profile's."""
    return name_stacks(capture.summary).filter(pl.col("samples") > 0)


def _make_foldable(name: str) -> str:
    """Folded stacks have no escapes, so whatever would read as their syntax is replaced."""
    name = make_printable(name).strip().replace(";", ":") or "[unknown]"
    # A number before the count makes a line of a differential flame graph.
    name = re.sub(r"\s(?=[-+]?[\d.]{1,40}$)", "_", name)
    return "_" + name if re.match(rf"#(?:\s|$)|{FRAMING}", name[:200]) else name


def as_folded(capture: Capture) -> Iterator[bytes]:
    stacks = _list_sampled_stacks(capture)
    changed = {
        name: safe for name in capture.summary.tables["frames"]["name"] if (safe := _make_foldable(name)) != name
    }
    names = pl.col("stack").list.eval(pl.element().replace(changed)) if changed else pl.col("stack")
    # Frames of one name in different files are one here.
    folded = stacks.group_by(names.list.join(";")).agg(pl.col("samples").sum()).sort("stack")
    for part in folded.iter_slices(_STACKS_AT_ONCE):
        yield part.select(pl.format("{} {}\n", "stack", "samples").str.join()).item().encode()


def as_speedscope(capture: Capture) -> Iterator[bytes]:
    ids: dict[tuple[str, str | None], int] = {}
    stacks = _list_sampled_stacks(capture)
    samples = [
        [ids.setdefault(frame, len(ids)) for frame in zip(names, files, strict=True)]
        for names, files in stacks.select("stack", "files").iter_rows()
    ]
    name = make_printable(PurePath(capture.name).name)
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"rubyperf@{__version__}",
        "name": name,
        "shared": {"frames": [{"name": name, **({"file": file} if file else {})} for name, file in ids]},
        "profiles": [
            {
                "type": "sampled",
                "name": f"{capture.title}, samples",
                "unit": "none",
                "startValue": 0,
                "endValue": stacks["samples"].sum(),
                "samples": samples,
                "weights": stacks["samples"].to_list(),
            }
        ],
    }
    yield json.dumps(document, separators=(",", ":")).encode() + b"\n"


def _warn_of_weights(capture: Capture) -> list[str]:
    """Where samples weigh differently, as perf's do, their counts tell another story than the summary's shares."""
    totals = capture.summary.tables["totals"].row(0, named=True)
    if not (totals["samples"] and totals["weight"]):
        return []
    by_count, by_weight = (pl.col(f"total_{amount}") / totals[amount] for amount in ("samples", "weight"))
    gap = capture.summary.tables["frames"].select((by_count - by_weight).abs().max()).item() or 0
    warning = (
        f"The export counts samples, but these weigh differently. A frame's share of it is up to {units.percent(gap)} "
        "of the whole away from the weighted share that `summarize` shows. --to csv --events keeps the weights."
    )
    return [warning] if gap >= _NOTABLE_SHARE else []


def as_perfetto(capture: Capture) -> Iterator[bytes]:
    """The Trace Event Format. Each stretch in one state is a complete event ("X"), so no cut can lose its end.

    Each file is a process of its own, because tids and clocks mean nothing outside it.
    """
    before = b'{"displayTimeUnit":"ms","otherData":{"exporter":"rubyperf"},"traceEvents":[\n'
    for trace in range(len(capture.locations)):
        for lines in _write_process(capture, trace):
            yield before + lines.rstrip(b"\n").replace(b"\n", b",\n")
            before = b",\n"
    yield b"\n]}\n"


def _write_process(capture: Capture, trace: int) -> Iterator[bytes]:
    """Yield events, one on each line."""
    location, pid = capture.locations[trace], trace + 1
    slices = replace(capture, locations=(location,)).events(("tid", "state", "start_s", "duration_s"))
    threads, traces = (capture.summary.tables[name].filter(trace=trace) for name in ("threads", "traces"))
    slices = pl.concat([slices.with_columns(pl.col("state").cast(pl.String)), _mark_ends(slices, threads, traces)])
    # Perfetto's tids have 32 bits.
    fit = threads["tid"].is_between(0, _LARGEST_TID).all()
    tids = {tid: tid if fit else index for index, tid in enumerate(threads["tid"], 1)}

    is_cut = any(each.partial for each in capture.pieces if location.name in each.files)
    title = f"Ruby threads view ({make_printable(PurePath(location.name).name)}{', incomplete' if is_cut else ''})"
    yield _write_name_event("process_name", title, pid=pid)
    for tid, name in threads.select("tid", "thread_name").iter_rows():
        if name or not fit:
            yield _write_name_event(
                "thread_name", name if fit else f"{name or 'Thread'} ({tid})", pid=pid, tid=tids[tid]
            )
    for part in slices.iter_slices(_EVENTS_AT_ONCE):
        buffer = io.BytesIO()
        tid = pl.col("tid") if fit else pl.col("tid").replace_strict(tids)
        columns = (pl.lit("X").alias("ph"), pl.lit(pid).alias("pid"), tid, *_MICROSECONDS)
        part.select(*columns, name="state").write_ndjson(buffer)
        yield buffer.getvalue()


def _mark_ends(slices: pl.DataFrame, threads: pl.DataFrame, traces: pl.DataFrame) -> pl.DataFrame:
    """Mark the end on the first thread, and on any that was in no known state, so that neither is lost."""
    end_s = (slices.select(pl.col("start_s").min()).item() or 0) + traces["duration_ns"].item() / 1e9
    marked = threads.filter((pl.int_range(pl.len()) == 0) | ~pl.col("tid").is_in(slices["tid"].unique().implode()))
    return marked.select("tid", state=pl.lit("stopped_tracing"), start_s=pl.lit(end_s), duration_s=pl.lit(0.0))


def _write_name_event(what: str, name: str, **ids: int) -> bytes:
    return json.dumps({"ph": "M", **ids, "name": what, "args": {"name": name}}, separators=(",", ":")).encode()


TABLES: dict[str, Callable[[Iterable[pl.DataFrame]], Iterable[bytes]]] = {
    "csv": as_csv,
    "parquet": as_parquet,
}
VIEWERS = {
    "folded": Viewer("profile", as_folded, _warn_of_weights),
    "speedscope": Viewer("profile", as_speedscope, _warn_of_weights),
    "perfetto": Viewer("timeline", as_perfetto),
}
