"""Each require tries one directory of $LOAD_PATH after another, so boot costs gems times files."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import calls
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Confidence, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "load-path-search"
_FEWEST_MISSES, _MISSES_PER_HIT, _LEAST_SHARE = 500, 5, 0.1
"""Any boot misses a few files. A search misses this many, for each file found, and as a share of all calls."""
# Ruby opens each candidate; RubyGems stats them.
_LOOKUPS = f"{calls.OPENS}|{calls.STATS}"


def _detect(summary: Summary) -> Detection:
    outcome = _detect_in_table(summary) if calls.get_paths(summary) is None else _detect_in_paths(summary)
    return outcome or calls.check_coverage(summary, calls.OPENS, "open")


def _is_search(misses: int, hits: int, summary: Summary) -> bool:
    return misses >= max(_FEWEST_MISSES, _MISSES_PER_HIT * hits, _LEAST_SHARE * calls.count_calls(summary))


def _detect_in_paths(summary: Summary) -> Finding | None:
    sources = summary.tables["suffixes"].drop_nulls("suffix")
    missed = calls.is_call(_LOOKUPS) & (pl.col("errno") == "ENOENT")
    misses = int(sources.filter(missed)["calls"].sum())
    hits = int(sources.filter(calls.is_call(calls.OPENS), pl.col("errno").is_null())["calls"].sum())
    if not _is_search(misses, hits, summary):
        return None
    evidence = f"{misses:,} lookups of .rb and .so files failed with ENOENT, against {hits:,} opens that found one."
    return _make_finding("confirmed", evidence, misses, summary)


def _detect_in_table(summary: Summary) -> Detection:
    if calls.is_system(summary) and summary.tables["calls"]["errors"].has_nulls():
        return CannotTell("the table has no errors column")
    misses, hits = calls.count_failures(summary, _LOOKUPS), calls.count_successes(summary, calls.OPENS)
    if not _is_search(misses, hits, summary):
        return None
    evidence = f"{misses:,} open and stat calls failed, against {hits:,} files opened. A table does not name the files."
    return _make_finding("suspected", evidence, misses, summary)


def _make_finding(confidence: Confidence, evidence: str, misses: int, summary: Summary) -> Finding:
    confirmed, share = confidence == "confirmed", misses / calls.count_calls(summary)
    confirm = "Run `strace -f -e trace=%file -o files.txt COMMAND` on the boot, and summarize files.txt."
    return Finding(
        id=ID,
        confidence=confidence,
        title=f"require {'searches' if confirmed else 'seems to search'} a long $LOAD_PATH for each file",
        evidence=evidence,
        cost=f"{units.percent(share)} of all system calls, and more with each gem that is added.",
        remedy=(
            "Use Bootsnap, which caches where each file is, and keep its cache between boots. Load your own files "
            "with `require_relative` or Zeitwerk, and drop unused gems. In Rails, if nothing calls `require` on files "
            "under app/, set `config.add_autoload_paths_to_load_path = false` (the default from `load_defaults 7.1`)."
        ),
        share=share,
        confirm=None if confirmed else confirm,
    )


CAUSE = Cause(ID, {"calls": _detect})
