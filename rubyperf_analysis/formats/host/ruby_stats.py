"""Puma's /stats and Ruby's GC.stat, written once in a while: as JSON, or as Ruby inspects a hash.

{"time":"2026-12-25T15:56:28Z","started_at":"2026-12-25T15:56:24Z","backlog":0,"pool_capacity":0,"max_threads":1}
{"workers":2,"worker_status":[{"pid":12360,"last_status":{"backlog":0,"pool_capacity":3,"max_threads":3}}, ...]}
{"time":"2026-12-25T15:42:54.636Z","pid":13243,"gc":{"count":42,"time":292,"heap_live_slots":173935, ...}}
1798213377 {:count=>42, :time=>292, :heap_live_slots=>173935, ...}

Writers wrap them as they please, so figures are found by their keys, however deep.
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.clock import EPOCH, TIME
from rubyperf_analysis.formats.host.lines import LINE, read_samples
from rubyperf_analysis.source.reading import Reading

_TEXT = pl.col("text")


def _spell_key(name: str) -> str:
    """The pattern of a key up to its value, in JSON or in Ruby."""
    return rf"""[{{,]\s*[":]?{name}"?\s*(?::|=>)\s*"""


def _build_signs(name: str) -> tuple[str, str]:
    """How a line with this key begins: surely a record's, and perhaps one, since another log may quote it."""
    return rf"""(?:\{{.*)?{_spell_key(name)}[0-9]|[":]?{name}"?\s*(?::|=>)\s*[0-9]+,?$""", rf".*{_spell_key(name)}[0-9]"


PUMA_SIGNS, GC_SIGNS = _build_signs("pool_capacity"), _build_signs("heap_live_slots")


def _extract_integer(name: str) -> pl.Expr:
    return _TEXT.str.extract(rf"{_spell_key(name)}([0-9]{{1,18}})\s*[,}}]").cast(pl.Int64)


def _extract_integers(name: str) -> pl.Expr:
    found = _TEXT.str.extract_all(f"{_spell_key(name)}[0-9]{{1,9}}")
    return found.list.eval(pl.element().str.extract(r"([0-9]+)$").cast(pl.Int64))


def _read_records(reading: Reading, needed: str) -> Iterator[pl.DataFrame]:
    """Yield each whole record's `text`, with its `stamp`."""
    # A record goes on in the lines of a pretty printer.
    goes_on = LINE.str.contains(r"""^(?:["}\]]|:?\w+(?:: |=>)\S+$)""") | LINE.shift().str.contains(r"[\[,]$")
    follows_date = LINE.shift().str.contains(rf"^[^{{]*(?:{TIME}|{EPOCH})[^{{]*$") & LINE.str.contains(r"^\{|^Command ")
    begins = ~(goes_on | follows_date | LINE.str.contains(r"^\{.*\}[^}]+$").shift())
    done = 0
    for lines in read_samples(reading, {"at": pl.col("number")}, begins):
        joined = lines.group_by("sample", maintain_order=True).agg(pl.col("number").first(), LINE.str.join(" "))
        # curl ends no line, so the next date or record follows at once.
        texts = LINE.str.replace_all(r"\}\s*([^\s,\]}])", "}\n${1}").str.split("\n")
        records = joined.select("number", text=texts).explode("text")
        is_whole = _TEXT.str.count_matches("{", literal=True) == _TEXT.str.count_matches("}", literal=True)
        is_record = is_whole & _TEXT.str.contains(_spell_key(needed))
        is_chatter = _TEXT.str.contains(r'^Command stats sent success$|"last_status":\s*\{\s*\}') & is_whole
        reading.skip(records.filter(~is_record & ~is_chatter).select("number", line="text"))
        records = records.filter(is_record).with_row_index("sample", done)
        done += records.height
        own = _TEXT.str.extract(
            rf"""{_spell_key("(?:time|@?timestamp|ts|at|t|date|now)")}"?({EPOCH}|[0-9]{{4}}-[^",}}]+)"""
        )
        before = _TEXT.str.extract(r"^([^{]+)")
        dated = before.str.extract(rf"((?:[0-9]{{4}}-[0-9-]+[T ]){TIME}(?: ?(?:Z|UTC|[+-][0-9:]+))?)")
        yield records.with_columns(stamp=pl.coalesce(own, dated, before))


def _count_new(pattern: str) -> pl.Expr:
    """How many matches a record has that the record before it lacks."""
    found = _TEXT.str.extract_all(pattern)
    return found.list.set_difference(found.shift()).list.len()


def read_puma(reading: Reading) -> Iterator[pl.DataFrame]:
    free, threads = _extract_integers("pool_capacity").list.sum(), _extract_integers("max_threads").list.sum()
    # A request that a worker has accepted cannot move to another worker's free thread.
    status = pl.element()
    is_stuck = status.str.contains(f"{_spell_key('backlog')}[1-9]") & status.str.contains(
        f"{_spell_key('pool_capacity')}0"
    )
    has_stuck_worker = _TEXT.str.extract_all(r"\{[^{}]*\}").list.eval(is_stuck).list.any()
    check_in = rf'{_spell_key("pid")}[0-9]+[^{{}}]*?{_spell_key("last_checkin")}"[^"]+'
    workers = _TEXT.str.count_matches(check_in)
    start = rf'{_spell_key("started_at")}"[^"]+"(?:{_spell_key("pid")}[0-9]+)?'
    previous = pl.DataFrame()
    for batch in _read_records(reading, "pool_capacity"):
        records = pl.concat([previous, batch.filter(threads > 0)], how="diagonal")
        events = records.select(
            *("sample", "stamp"),
            max_threads=threads,
            busy_threads=(threads - free).clip(0),
            saturated=(free == 0) | has_stuck_worker,
            backlog=pl.max_horizontal(
                _extract_integers("backlog").list.sum(), _extract_integers("backlog_max").list.max()
            ),
            observations=pl.when(workers > 0).then(_count_new(check_in) / workers).fill_null(1.0),
            worker_boots=_count_new(start),
        )
        yield events.slice(previous.height)
        previous = records.tail(1)


def read_gc(reading: Reading) -> Iterator[pl.DataFrame]:
    for records in _read_records(reading, "heap_live_slots"):
        # GC.stat's own `time`, in milliseconds, follows its `count`. Another may be a timestamp.
        gc_ms = _TEXT.str.extract(rf"{_spell_key('count')}[0-9]+\s*{_spell_key('time')}([0-9]{{1,9}})\s*[,}}]").cast(
            pl.Int64
        )
        yield records.select(
            *("sample", "stamp"),
            pid=_extract_integer("pid"),
            command=pl.when(_extract_integer("pid").is_not_null()).then(pl.lit("ruby")),
            gc_count=_extract_integer("count"),
            major_gc_count=_extract_integer("major_gc_count"),
            gc_s=gc_ms / 1000,
            allocations=_extract_integer("total_allocated_objects"),
            live_slots=_extract_integer("heap_live_slots"),
        )
