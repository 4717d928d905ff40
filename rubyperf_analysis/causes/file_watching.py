"""A reloader stats every source file on every request, as Rails does in development."""

from dataclasses import replace

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import calls, kinds, profiles
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Confidence, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "file-watching"
_SOURCE = r"\.(?:rb|erb|haml|slim|jbuilder|builder|ya?ml)$"
_FEWEST_FILES, _CHECKS_PER_OPEN = 20, 5
"""Loading a file stats it too, so this many source files must be checked this many times for each read."""
_FEWEST_CHECKS, _LEAST_SHARE = 500, 0.1
"""Of all system calls. With fewer, polling costs nothing that one would notice."""
_TABLE_SHARE, _PROFILE_SHARE = 0.3, 0.05
"""Of the calls in a table, which names no path and so needs more, and of the time in a profile."""
_CHECKER = r"ActiveSupport::FileUpdateChecker#"


def _detect(summary: Summary) -> Detection:
    paths = calls.get_paths(summary)
    outcome = _detect_in_table(summary) if paths is None else _detect_in_paths(summary, paths)
    return outcome or calls.check_coverage(summary, calls.STATS, "stat")


def _detect_in_paths(summary: Summary, paths: pl.DataFrame) -> Finding | None:
    sources = paths.filter(pl.col("errno").is_null(), pl.col("path").str.contains(_SOURCE))
    by_file = sources.group_by("path").agg(
        checks=pl.col("calls").filter(calls.is_call(calls.STATS)).sum(),
        opens=pl.col("calls").filter(calls.is_call(calls.OPENS)).sum(),
    )
    watched = by_file.filter(pl.col("checks") >= _CHECKS_PER_OPEN * pl.col("opens").clip(1))
    checks, total = int(watched["checks"].sum()), calls.count_calls(summary)
    if watched.height < _FEWEST_FILES or checks < max(_FEWEST_CHECKS, _LEAST_SHARE * total):
        return None
    evidence = (
        f"{checks:,} of {total:,} system calls stat the same {watched.height:,} source files, "
        f"about {checks / watched.height:,.0f} times each."
    )
    return _make_finding("confirmed", evidence, checks / total)


def _detect_in_table(summary: Summary) -> Detection:
    stats, total = calls.count_unexplained_stats(summary), calls.count_calls(summary)
    if not calls.is_system(summary) or stats < max(_FEWEST_CHECKS, _LEAST_SHARE * total):
        return None
    if stats < _TABLE_SHARE * total or not calls.is_walking_directories(summary):
        return calls.NO_PATHS
    found = calls.count_successes(summary, calls.STATS)
    evidence = (
        f"{found:,} of {total:,} system calls are stat calls that succeed, with "
        f"{calls.count_calls(summary, calls.LISTINGS):,} reads of directories. A table does not name the paths."
    )
    return _make_finding("suspected", evidence, found / total)


def _make_finding(confidence: Confidence, evidence: str, share: float) -> Finding:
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
        confirm=None if confirmed else f"Run {calls.RAW_TRACE} while requests come, and summarize files.txt.",
    )


def _detect_in_profile(summary: Summary) -> Detection:
    if blind := profiles.check_timed(summary):
        return blind
    checking = kinds.profile.measure_share(summary, _CHECKER)
    if checking.share < _PROFILE_SHARE:
        return CannotTell("a profile shows only Rails' own reloader, and a raw strace shows any")
    found = _make_finding(
        "confirmed", f"{profiles.describe_portion(checking)} is in Rails' FileUpdateChecker.", checking.share
    )
    return replace(found, cost=f"{units.percent(checking.share)} of the time, and more as the app grows.")


CAUSE = Cause(ID, {"calls": _detect, "profile": _detect_in_profile})
