"""A reloader stats every source file on every request, as Rails does in development."""

from dataclasses import replace

import polars as pl

from rubyperf_analysis.causes import call_counts as counts
from rubyperf_analysis.causes import profiles
from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Confidence, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import share_under

ID = "file-watching"
_SOURCE = r"\.(?:rb|erb|haml|slim|jbuilder|builder|ya?ml)$"
_FEWEST_FILES = 20
_CHECKS_PER_OPEN = 5
_FEWEST_CHECKS = 500
_LEAST_SHARE = 0.1
_TABLE_SHARE = 0.3
_PROFILE_SHARE = 0.05
_CHECKER = r"ActiveSupport::FileUpdateChecker#"


def _check(summary: Summary) -> Detection:
    paths = counts.paths(summary)
    outcome = _in_table(summary) if paths is None else _in_paths(summary, paths)
    return outcome or counts.blind_to(summary, counts.STATS, "stat")


def _in_paths(summary: Summary, paths: pl.DataFrame) -> Finding | None:
    sources = paths.filter(pl.col("errno").is_null(), pl.col("path").str.contains(_SOURCE))
    by_file = sources.group_by("path").agg(
        checks=pl.col("calls").filter(counts.is_call(counts.STATS)).sum(),
        opens=pl.col("calls").filter(counts.is_call(counts.OPENS)).sum(),
    )
    # Loading a file stats it too, so count only files that are checked far more often than read.
    watched = by_file.filter(pl.col("checks") >= _CHECKS_PER_OPEN * pl.col("opens").clip(1))
    checks, total = int(watched["checks"].sum()), counts.calls(summary)
    if watched.height < _FEWEST_FILES or checks < max(_FEWEST_CHECKS, _LEAST_SHARE * total):
        return None
    evidence = (
        f"{checks:,} of {total:,} system calls stat the same {watched.height:,} source files, "
        f"about {checks / watched.height:,.0f} times each."
    )
    return _finding("confirmed", evidence, checks / total)


def _in_table(summary: Summary) -> Detection:
    stats, total = counts.unexplained_stats(summary), counts.calls(summary)
    if not counts.is_system(summary) or stats < max(_FEWEST_CHECKS, _LEAST_SHARE * total):
        return None
    if stats < _TABLE_SHARE * total or not counts.walks_directories(summary):
        return counts.NO_PATHS
    found = counts.successes(summary, counts.STATS)
    evidence = (
        f"{found:,} of {total:,} system calls are stat calls that succeed, with "
        f"{counts.calls(summary, counts.LISTINGS):,} reads of directories. A table does not name the paths."
    )
    return _finding("suspected", evidence, found / total)


def _finding(confidence: Confidence, evidence: str, share: float) -> Finding:
    confirmed = confidence == "confirmed"
    return Finding(
        id=ID,
        confidence=confidence,
        title=f"Source files {'are' if confirmed else 'seem to be'} polled for changes",
        evidence=evidence,
        cost=f"{'' if confirmed else 'Up to '}{units.percent(share)} of all system calls; more as the app grows.",
        remedy=(
            "In production, check `RAILS_ENV` and set `config.enable_reloading = false` "
            "(`config.cache_classes = true` in older Rails) and `config.eager_load = true`. "
            "In development, use the listen gem with "
            "`config.file_watcher = ActiveSupport::EventedFileUpdateChecker`."
        ),
        share=share,
        confirm=None if confirmed else f"Run {counts.RAW_TRACE} while requests come, and summarize files.txt.",
    )


def _in_profile(summary: Summary) -> Detection:
    if blind := profiles.cannot_time(summary):
        return blind
    checking = share_under(summary, _CHECKER)
    if checking.share < _PROFILE_SHARE:
        return CannotTell("a profile shows only Rails' own reloader, and a raw strace shows any")
    found = _finding("confirmed", f"{profiles.amount(checking)} is in Rails' FileUpdateChecker.", checking.share)
    return replace(found, cost=f"{units.percent(checking.share)} of the time, and more as the app grows.")


CAUSE = Cause(ID, {"calls": _check, "profile": _in_profile})
