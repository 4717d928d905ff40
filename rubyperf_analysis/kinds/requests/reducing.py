"""Reduces a stream of requests in flat memory, and merges the results."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from rubyperf_analysis.kinds.base import Summary, Table, Tables, conform
from rubyperf_analysis.kinds.requests import folding, inside, slugs
from rubyperf_analysis.kinds.requests.endpoints import Endpoints
from rubyperf_analysis.kinds.requests.sampling import SAMPLED, Sampler
from rubyperf_analysis.kinds.requests.tables import (
    JOB,
    KEY,
    TABLES,
    add_status,
    count_unfinished,
    keep_counted_columns,
    keep_finished,
    reduce_batch,
)
from rubyperf_analysis.kinds.selecting import Window
from rubyperf_analysis.source.ahead import map_in_threads, run_ahead
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading

_TREND_CELLS = 100_000
_WIDEST_BIN_S = 1 << 40
_ROWS_AT_ONCE = 150_000
_PENDING_ROWS = 200_000
_SPILLS_AT_ONCE = 3
_SPILLED = ("latencies", "endpoints")


def prepare_batches(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    """Keep the chosen time, name each request's endpoint, and say which of its times stands for it."""
    endpoints = Endpoints(reading.options.group)
    window = Window(reading)
    for batch in run_ahead(batches):
        instant = pl.col("time").cast(pl.Int64) if "time" in batch.columns else pl.lit(None, pl.Int64)
        times = [name for name in ("request_s", "upstream_s") if name in batch.columns]
        latency = pl.coalesce(times) if times else pl.lit(None, pl.Float64)
        named = _add_endpoints(window.within(batch, instant, dated=True), endpoints).with_columns(latency_s=latency)
        yield _fold_slugs(named, reading.options) if reading.options.slug_places else named


def _fold_slugs(batch: pl.DataFrame, options: ReadOptions) -> pl.DataFrame:
    keys = batch.select(pl.col(KEY).cast(pl.String)).unique().filter(~pl.col("endpoint").is_in(list(options.group)))
    shown = pl.Series(slugs.fold_endpoints(tuple(keys.rows()), options.slug_places), dtype=pl.String)
    return folding.rename_endpoints(batch.cast({"endpoint": pl.String}), keys.with_columns(shown=shown))


def _add_endpoints(batch: pl.DataFrame, endpoints: Endpoints) -> pl.DataFrame:
    """Where the log names an action or a job, that is the endpoint, and the folded path is its `route`."""
    named = endpoints.add_columns(batch)
    if "action" not in batch.columns:
        return named
    has_path = pl.col("uri").is_not_null() if "uri" in batch.columns else pl.lit(False)
    return named.with_columns(
        method=pl.when(batch["method"] == JOB).then(pl.lit(JOB)).otherwise(pl.col("method").cast(pl.String)),
        endpoint=pl.coalesce(pl.col("action").cast(pl.String), pl.col("endpoint").cast(pl.String)),
        route=pl.when(has_path).then(pl.col("endpoint").cast(pl.String)),
        static=False,
    ).drop("action")


def reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    """Add up the batches of `prepare_batches`.

    Past MOST_ENDPOINTS, the rarest go to disk. They are read back at the end, so each named row is still exact.
    """
    pending: dict[str, list[pl.DataFrame]] = {name: [] for name in TABLES if name != "sampled"}
    sampler = Sampler()
    spills: list[Path] = []
    bin_s = 1

    def take_details(whole: pl.DataFrame) -> pl.DataFrame:
        if "finished" in whole.columns:
            pending["unfinished"].append(count_unfinished(whole))
        batch = add_status(keep_finished(whole))
        if reading.options.keeps_sample:
            sampler.add(batch)
        for name, table in inside.reduce_details(batch).items():
            pending[name].append(table)
        return keep_counted_columns(batch)

    with contextlib.ExitStack() as stack:
        for batch in _join_batches(map(take_details, run_ahead(batches))):
            for name, table in reduce_batch(batch, bin_s if reading.options.keeps_trend else None).items():
                pending[name].append(table)
            if not _is_crowded(pending):
                continue
            tables = _add_pending(pending)
            if tables["endpoints"].height > folding.MOST_ENDPOINTS:
                folder = (
                    spills[0].parent if spills else stack.enter_context(tempfile.TemporaryDirectory(prefix="rubyperf-"))
                )
                spills.append(Path(folder, str(len(spills))))
                tables = _spill_rare_endpoints(tables, spills[-1], reading)
            tables = _coarsen_trend(inside.bound_details(tables))
            pending, bin_s = {name: [table] for name, table in tables.items()}, tables["span"]["bin_s"][0]
        tables = _add_pending(pending, ordered=True) | {"sampled": sampler.table()}
        if spills:
            tables = _add_spills(tables, spills)
    is_grouped = pl.col("endpoint").is_in(list(reading.options.group))
    endpoints = tables["endpoints"].with_columns(grouped=is_grouped.cast(pl.Int64))
    tables["endpoints"] = _add_zero_counters(endpoints, TABLES["endpoints"])
    return _bound_tables(tables)


def _join_batches(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Adding up has a high fixed cost, so doing it for many rows at once takes half the time."""
    held: list[pl.DataFrame] = []
    for batch in batches:
        if held and batch.schema != held[0].schema:
            yield pl.concat(held, rechunk=True)
            held = []
        held.append(batch)
        if sum(each.height for each in held) >= _ROWS_AT_ONCE:
            yield pl.concat(held, rechunk=True)
            held = []
    if held:
        yield pl.concat(held, rechunk=True)


def _is_crowded(pending: dict[str, list[pl.DataFrame]]) -> bool:
    """A table waits until it has grown by half, so that adding up takes time in step with the input."""
    return sum(part.height for part in pending["endpoints"]) > 2 * folding.MOST_ENDPOINTS or any(
        sum(part.height for part in parts[1:]) > _PENDING_ROWS + parts[0].height // 2
        for parts in pending.values()
        if parts
    )


def _add_pending(pending: dict[str, list[pl.DataFrame]], *, ordered: bool = False) -> Tables:
    # The tables of a long log are worth two threads, and those of a single batch are not.
    each = map_in_threads if pending["latencies"][1:] else map
    names = sorted(pending, key=lambda name: -sum(part.height for part in pending[name]))
    tables = dict(
        zip(names, each(lambda name: _add_parts(name, pending[name], ordered=ordered), iter(names)), strict=True)
    )
    return {name: tables[name] for name in pending}


def _add_parts(name: str, parts: list[pl.DataFrame], *, ordered: bool = True) -> pl.DataFrame:
    """Most counters of most logs are zero throughout, and carrying them along would take most of the time."""
    spec = TABLES[name]
    if name == "endpoints" and parts:
        whole = pl.concat((part.cast(dict.fromkeys(KEY, pl.String)) for part in parts), how="diagonal_relaxed")
        whole = whole.with_columns(pl.exclude(*KEY, "bytes", *spec.highs).fill_null(0))
        used = whole.select(pl.exclude(KEY).ne_missing(0).any()).row(0, named=True) | {"count": True, "total_us": True}
        spec, parts = replace(spec, sums={key: dtype for key, dtype in spec.sums.items() if used.get(key)}), [whole]
    return spec.combine(parts, ordered=ordered)


def _add_zero_counters(table: pl.DataFrame, spec: Table) -> pl.DataFrame:
    lacking = {name: pl.lit(0, dtype) for name, dtype in spec.sums.items() if name not in table.columns}
    return conform(table.with_columns(**lacking), spec.schema).select(*spec.schema)


def _spill_rare_endpoints(tables: Tables, path: Path, reading: Reading) -> Tables:
    kept = folding.find_busiest(tables["endpoints"], folding.MOST_ENDPOINTS * 3 // 4)
    left = dict(tables)
    for name in _SPILLED:
        try:
            tables[name].join(kept, on=KEY, how="anti").write_ipc(path.with_suffix(f".{name}"), compression="lz4")
        except OSError as error:
            way_out = "Free some space, point TMPDIR elsewhere, or fold the paths with --group."
            raise reading.error(f"its many distinct paths need temporary disk space ({error})", way_out) from error
        left[name] = tables[name].join(kept, on=KEY, how="semi")
    # The trend only dates a shift, which rare endpoints cannot show.
    return left | {"trend": tables["trend"].join(kept, on=KEY, how="semi")}


def _add_spills(tables: Tables, spills: list[Path]) -> Tables:
    kept = folding.find_busiest(tables["endpoints"], folding.MOST_ENDPOINTS * 3 // 4)
    prefixes = folding.find_common_prefixes(pl.read_ipc(spills[-1].with_suffix(".endpoints"), columns=list(KEY)))
    whole = tables | {
        name: _add_parts(name, [folding.fold_table(table, kept, prefixes)])
        for name, table in tables.items()
        if name not in ("trend", "span")
    }
    for name in _SPILLED:
        for group in (spills[at : at + _SPILLS_AT_ONCE] for at in range(0, len(spills), _SPILLS_AT_ONCE)):
            parts = (folding.fold_table(pl.read_ipc(spill.with_suffix(f".{name}")), kept, prefixes) for spill in group)
            whole[name] = _add_parts(name, [whole[name], *parts], ordered=group[-1] == spills[-1])
    return whole | {
        "trend": tables["trend"].join(kept, on=KEY, how="semi", maintain_order="left"),
        "span": tables["span"].with_columns(folded=True),
    }


def _coarsen_trend(tables: Tables) -> Tables:
    """Double the trend's bins until it is small. Bins are powers of two, so the result does not depend on order."""
    if "trend" not in tables:
        return tables
    width, trend = tables["span"]["bin_s"][0] or 1, tables["trend"]
    if trend.height > _TREND_CELLS:
        # Counting the cells of a width is several times cheaper than adding them up.
        cells = trend.select("second", key=pl.struct(KEY).hash()).sort("key", "second")
        is_new_key = cells["key"].ne_missing(cells["key"].shift())
        while (is_new_key | ((cells["second"] // width).diff() != 0)).sum() > _TREND_CELLS and width <= _WIDEST_BIN_S:
            width *= 2
    if (trend["second"] % width != 0).any():
        trend = TABLES["trend"].combine([trend.with_columns(pl.col("second") // width * width)])
    return tables | {"trend": trend, "span": tables["span"].with_columns(bin_s=pl.lit(width, pl.Int64))}


def _bound_tables(tables: Tables) -> Tables:
    if tables["endpoints"].height > folding.MOST_ENDPOINTS:
        tables = folding.fold_all_but(
            tables, folding.find_busiest(tables["endpoints"], folding.MOST_ENDPOINTS * 3 // 4)
        )
    if "sampled" in tables:
        tables = tables | {"sampled": tables["sampled"].head(SAMPLED)}
    return _coarsen_trend(inside.bound_details(tables))


def merge(summaries: Sequence[Summary]) -> Tables:
    """A table that only one summary has rows in is taken as it is."""
    filled = {
        name: [each.tables[name] for each in summaries if each.tables[name].height] or [summaries[0].tables[name]]
        for name in TABLES
        if all(name in each.tables for each in summaries)
    }
    return _bound_tables(
        {name: TABLES[name].combine(parts) if parts[1:] else parts[0] for name, parts in filled.items()}
    )
