"""What the runs of two sides say of themselves: which are hosts, whether they took turns, and which is odd.

Logs that were written side by side come from machines that drift apart, so each is evidence of its own.
"""

import math
from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.text import find_shared_ends
from rubyperf_analysis.comparing.evidence import Evidence, Sides
from rubyperf_analysis.comparing.results import IS_RATE

_FEWEST_FOR_ODD = 3
_ODD_RATIO, _ODD_DEVIATIONS = 2.0, 6.0
"""A run is odd if it is this far from its side's median, both as a ratio and in the side's median deviations."""


def split_by_host(sides: Sides) -> Sides | None:
    """Return the sides with a run for each host, if each side is one run of several hosts."""
    if not all(len(side.layout) == 1 and len(side.layout[0]) > 1 for side in sides):
        return None
    return replace(sides[0], runs=sides[0].parts[0]), replace(sides[1], runs=sides[1].parts[0])


def level_hosts(runs: pl.DataFrame, key: tuple[str, ...], hosts: Sides) -> pl.DataFrame:
    """A host that is always slower than the others is no noise, so take each host's own level out of its times.

    What scatter is left is that of the hosts' changes. The geometric mean of each side stays as it was.
    """
    before, after = (_name_hosts([run.files[0] for run in side.runs]) for side in hosts)
    host = pl.col("run").replace_strict(dict(enumerate([*before, *after])))
    row = (*key, "metric", "overall")
    level = (pl.col("value") + pl.col("offset")).log()
    is_pair = pl.col("metric").str.ends_with("_s") & (pl.col("side").n_unique().over(*row, "host") == 2)
    earlier = pl.col("earlier")
    return (
        runs.with_columns(host=host)
        .with_columns(earlier=pl.when(is_pair).then(level.filter(pl.col("side") == 0).first().over(*row, "host")))
        .with_columns(value=pl.coalesce((level - earlier + earlier.mean().over(row)).exp() - pl.col("offset"), "value"))
        .drop("host", "earlier")
    )


def _name_hosts(files: list[str]) -> list[str]:
    """What is left of each path without the start and the end that all of them share."""
    start, end = find_shared_ends(files)
    return [file.removeprefix(start).removesuffix(end) for file in files]


def have_alternated(sides: Sides) -> bool:
    """Each side has a run that began after one of the other side had ended."""
    span = sides[0].kind.span
    before, after = ([found for run in side.runs if span and (found := span(run))] for side in sides)
    return all(
        any(late[0] >= early[1] for late in one for early in other) for one, other in ((before, after), (after, before))
    )


def describe_odd_runs(sides: Sides, evidence: Evidence) -> list[str]:
    """Name each run that is far from the others of its side."""
    names = [run.files[0] if run.files else "A run" for side in sides for run in side.runs]
    usable = evidence.runs.filter(~IS_RATE, pl.col("value") > 0)
    whole = usable.filter("overall") if usable["overall"].any() else usable
    figures = whole.filter(pl.col("metric") == pl.col("metric").first()).with_columns(level=pl.col("value").log())
    off = pl.col("level") - pl.col("level").median().over(*evidence.key, "side")
    levels = figures.with_columns(off=off).group_by("side", "run").agg(pl.col("off").median()).sort("run")
    size = pl.col("off").abs()
    odd = levels.filter(
        pl.len().over("side") >= _FEWEST_FOR_ODD,
        size > math.log(_ODD_RATIO),
        size > _ODD_DEVIATIONS * size.median().over("side"),
    )
    return [
        f"{names[run]} stands apart, at {units.number(float(f'{math.exp(off):.2g}'))}x the usual run "
        "of its side. Find out what happened in it, or leave it out."
        for _, run, off in odd.rows()
    ]
