"""Requests are judged endpoint by endpoint, so that a change in the traffic mix is no slowdown.

Times are those of served requests only: a fast 502 or 404 counts against the error rates and for nothing else.
"""

import math
import re
from itertools import product

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.evidence import (
    EVERY_VERDICT,
    Evidence,
    Sides,
    find_unmatched_keys,
    make_noise_columns,
    make_rate_columns,
    stack_runs,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import COUNTS
from rubyperf_analysis.kinds.requests.folding import IS_FOLD, find_slug_places, fold_for_display
from rubyperf_analysis.kinds.requests.tables import FAILED, KEY, REFUSED, SERVED
from rubyperf_analysis.loading.captures import Capture

_NOISE = 0.05
_PERCENTILES = {50: (3, 1.0), 95: (100, 1.5), 99: (500, 2.0)}
"""For each: the fewest requests that a run must have, and how much noisier than the median it is taken to be."""

_FEWEST_FOR_MEAN = 3
_FEWEST_FOR_PEER, _FASTEST_PEER_S = 5, 0.002
"""A static file or a health check is too quick to show how fast the machine is."""
_TYPICAL_PRIORITY = 4.0
"""The typical time shows a change soonest, so it gets most of an endpoint's allowance for false alarms."""
_MINOR_SHARE, _SLOW_STRETCH_VARIANCE = 0.15, 0.3
"""The few requests of an endpoint with under 15% of the time can all fall into slow stretches of a run.
So its noise gets this variance, divided by its number of requests."""
_GRAIN_S = 0.001
"""Logs round to whole milliseconds."""
_RANK_SPAN_Z = 2.0
"""A percentile's error is read from the times that lie this many standard errors of rank on either side of it."""
_LEAST_SPREAD = 0.15
"""A few equal readings do not prove that requests never vary."""
_MIX_MOVED, _MIX_MOVED_Z = 0.1, 3.5
"""A change of the traffic mix is reported if the shares that surely moved, by this many standard errors, add up to
this much.
"""
_UNMATCHED_SHARE = 0.1
"""With more of the time in endpoints that only one side has, the others cannot speak for the whole."""
_TINY_RUN_SHARE = 0.05
"""A run with under this share of its side's usual requests is left out."""
_REPLACED_RATIO = 3.0
"""New endpoints may do other work than those they replace, so only this much slower counts as a regression."""
_RUN = ("side", "run")
_KEY_AND_RUN = (*KEY, *_RUN)

_FEWEST_FOR_RENAMING, _MOST_CANDIDATES = 10, 50
"""Fewer requests give no share of the traffic to match by. Only so many of the busiest are tried in pairs."""
_SIMILAR_TRAFFIC_RATIO = 2.0
"""A renamed endpoint keeps its share of the traffic to within this ratio."""

_COUNT_NOISE = 0.03
"""Between runs, only the parameters of requests change what a request counts."""
_FEWEST_FOR_COUNTS = 3


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    places = find_slug_places(*(side.summary.tables for side in sides))
    shown = {id(run): fold_for_display(run.tables, places) for side in sides for run in side.runs}
    tiny, left_out = _find_tiny_runs(sides)
    latencies, endpoints = (
        stack_runs(sides, lambda run, name=name: shown[id(run)][name]).filter(~pl.col("run").is_in(tiny))  # type: ignore[misc]
        for name in ("latencies", "endpoints")
    )
    latencies, endpoints, renamed = _follow_renamings(latencies, endpoints)
    served = latencies.filter(pl.col("outcome") == SERVED).drop_nulls("us")
    times = _measure_times(served)
    weights = _weigh_endpoints(times)
    counts = _count_outcomes(latencies)
    timing = {"offset": _GRAIN_S / 2, "floor": policy.min_delta_s}
    percentiles = (each.with_columns(**timing) for each in _list_time_rows(times, policy))
    work = _list_count_rows(sides, endpoints)
    rows = pl.concat(
        [*percentiles, *_list_rate_rows(counts), _list_redirect_rows(endpoints), *work], how="diagonal_relaxed"
    )
    rows = rows.join(weights, on=KEY, how="left").with_columns(overall=False)
    all_counts = counts.group_by(_RUN).agg(pl.col("count", "failed").sum())
    overall = [
        _average_at_equal_mix(times, weights).with_columns(
            metric=pl.lit("mean_s"), **make_noise_columns(policy, _NOISE), **timing
        ),
        all_counts.filter(pl.col("failed").sum() > 0).with_columns(
            **make_rate_columns("error_rate", pl.col("failed"), pl.col("count"))
        ),
    ]
    unmatched_s = float(times.join(weights, on=KEY, how="anti")["sum"].sum())
    doubts = tuple(_warn_of_unlike_clocks(sides, times))
    return Evidence(
        key=KEY,
        runs=pl.concat([rows, *(each.with_columns(overall=True) for each in overall)], how="diagonal_relaxed"),
        subject="mean time at an equal traffic mix",
        members="endpoint",
        unmatched=find_unmatched_keys(counts, KEY, "count"),
        remark=_describe_mix(counts, times),
        notes=(
            "Times are of served requests only. The typical time is the geometric mean. "
            "A percentile is compared where each run has enough requests.",
        ),
        warnings=(*doubts, *left_out, *renamed, *_warn_of_min_delta(times, policy)),
        regression=_describe_slower_successors(times, policy),
        incomplete=unmatched_s > _UNMATCHED_SHARE * float(times["sum"].sum()),
        barred=EVERY_VERDICT if doubts else frozenset(),
    )


def _find_tiny_runs(sides: Sides) -> tuple[list[int], list[str]]:
    """The runs to leave out, and why: each run weighs the same, so a few lines would count as much as a whole day."""
    runs = stack_runs(
        sides, lambda run: run.tables["endpoints"].select(pl.col("count").sum(), file=pl.lit(run.files[0]))
    )
    runs = runs.with_columns(usual=pl.col("count").quantile(0.5, "higher").over("side").cast(pl.Int64))
    tiny = runs.filter(pl.col("count") < _TINY_RUN_SHARE * pl.col("usual"))
    return tiny["run"].to_list(), [
        f"{file}: left out, because {units.counted(size, 'request')} make no run beside {usual:,}."
        for file, size, usual in tiny.select("file", "count", "usual").rows()
    ]


def _measure_times(served: pl.DataFrame) -> pl.DataFrame:
    """For each endpoint and run: the mean, and each percentile with the order statistics around it."""
    by = _KEY_AND_RUN
    seconds, count, n = pl.col("s"), pl.col("count"), pl.col("n")
    ranked = served.sort(*by, "us").with_columns(
        s=pl.col("us") / 1e6, below=count.cum_sum().over(by), n=count.sum().over(by)
    )
    values = {"n": n.first(), "sum": (seconds * count).sum(), "squares": (seconds**2 * count).sum()}
    level = (seconds + _GRAIN_S / 2).log()
    values |= {"level": (level * count).sum() / n.first(), "level_squares": (level**2 * count).sum() / n.first()}
    for percent in _PERCENTILES:
        reach = _RANK_SPAN_Z * (n * percent * (100 - percent)).sqrt()
        for name, rank in (("low", n * percent - reach), ("p", n * percent), ("high", n * percent + reach + 100)):
            values[f"{name}{percent}"] = seconds.filter(pl.col("below") * 100 >= pl.min_horizontal(rank, n * 100)).min()
    return ranked.group_by(by).agg(**values).with_columns(mean=pl.col("sum") / n).sort(by)


def _weigh_endpoints(times: pl.DataFrame) -> pl.DataFrame:
    """Each endpoint's traffic, cost and part in the change, with both sides counting alike."""
    side, mean = pl.col("side"), pl.col("mean")
    sides = times.group_by(*KEY, "side").agg(pl.col("n", "sum").sum()).sort(*KEY, "side")
    sides = sides.with_columns(mean=pl.col("sum") / pl.col("n"), part=pl.col("n") / pl.col("n").sum().over("side"))
    matched = sides.filter(pl.len().over(KEY) == 2).group_by(KEY, maintain_order=True)
    both = matched.agg(traffic=pl.col("part").mean(), level=mean.mean(), step=(mean * (2 * side - 1)).sum())
    spent = pl.col("traffic") * pl.col("level")
    return both.select(
        *KEY, "traffic", cost=(spent / spent.sum()).fill_nan(0), delta=pl.col("traffic") * pl.col("step")
    )


def _estimate_variance() -> pl.Expr:
    """The variance of an endpoint's times in one run. A lone request is taken to vary by its own size."""
    n, mean = pl.col("n"), pl.col("mean")
    seen = pl.when(n > 1).then((pl.col("squares") - n * mean**2) / (n - 1)).otherwise(mean**2)
    return pl.max_horizontal(seen, (_LEAST_SPREAD * mean) ** 2)


def _list_time_rows(times: pl.DataFrame, policy: Policy) -> list[pl.DataFrame]:
    n, mean = pl.col("n"), pl.col("mean")

    def make_noise(noisier: float = 1.0) -> dict[str, pl.Expr]:
        columns = make_noise_columns(policy, _NOISE, noisier)
        is_minor = pl.col("sum").sum().over(KEY) < _MINOR_SHARE * pl.col("sum").sum()
        stretches = _SLOW_STRETCH_VARIANCE / n.mean().over(KEY) * is_minor if policy.noise is None else 0
        return columns | {"noise": (columns["noise"] ** 2 + stretches).sqrt()}

    rows = [
        times.filter(n.sum().over(*KEY, "side") >= _FEWEST_FOR_MEAN).select(
            *_KEY_AND_RUN,
            metric=pl.lit("mean_s"),
            value=mean,
            variance=_estimate_variance() / n / (mean + _GRAIN_S / 2) ** 2,
            freedom=(n - 1).clip(1),
            **make_noise(),
        ),
        # One slow request sways a mean, and whole milliseconds make a median jump. The geometric mean does neither.
        times.filter(n.min().over(KEY) >= _FEWEST_FOR_PEER).select(
            *_KEY_AND_RUN,
            metric=pl.lit("typical_s"),
            value=(pl.col("level").exp() - _GRAIN_S / 2).round(12).clip(0),
            variance=((pl.col("level_squares") - pl.col("level") ** 2) * n / (n - 1)).clip(_LEAST_SPREAD**2) / n,
            freedom=n - 1,
            **make_noise(),
            priority=_TYPICAL_PRIORITY,
            peer=mean.min().over(KEY) >= _FASTEST_PEER_S,
        ),
    ]
    for percent, (fewest, noisier) in _PERCENTILES.items():
        low, value, high = (pl.col(f"{name}{percent}") + _GRAIN_S / 2 for name in ("low", "p", "high"))
        # The order statistics give the sampling error whatever the distribution, two peaks included.
        error = pl.max_horizontal((high / low).log() / (2 * _RANK_SPAN_Z), _LEAST_SPREAD / pl.col("n").sqrt())
        rows.append(
            times.filter(pl.col("n") >= fewest).select(
                *_KEY_AND_RUN,
                metric=pl.lit(f"p{percent}_s"),
                value=f"p{percent}",
                variance=pl.max_horizontal(error**2, (_GRAIN_S / value) ** 2 / 12),
                freedom=2 * pl.col("n") * (100 - percent) / 100 - 1,
                **make_noise(noisier),
                priority=1 / noisier**2,
            )
        )
    return rows


def _average_at_equal_mix(times: pl.DataFrame, weights: pl.DataFrame) -> pl.DataFrame:
    """Each run's mean, had it seen the average traffic. A run that missed a rare endpoint gets its side's mean."""
    usual = times.group_by(*KEY, "side").agg(usual=pl.col("sum").sum() / pl.col("n").sum())
    grid = weights.join(usual, on=KEY).join(times.select(_RUN).unique(), on="side")
    everywhere = grid.join(times, on=_KEY_AND_RUN, how="left").sort(*_RUN, *KEY)
    everywhere = everywhere.with_columns(pl.col("mean").fill_null(pl.col("usual")), pl.col("n").fill_null(1))
    n, mean, traffic = pl.col("n"), pl.col("mean"), pl.col("traffic")
    level, parts = (traffic * mean).sum(), traffic**2 * _estimate_variance() / n
    return everywhere.group_by(_RUN).agg(
        value=level / traffic.sum(),
        variance=parts.sum() / (level + traffic.sum() * _GRAIN_S / 2) ** 2,
        freedom=(parts.sum() ** 2 / (parts**2 / (n - 1).clip(1)).sum()).fill_nan(None),
    )


def _count_outcomes(latencies: pl.DataFrame) -> pl.DataFrame:
    count, outcome = pl.col("count"), pl.col("outcome")
    return latencies.group_by(*_KEY_AND_RUN).agg(
        count.sum(), failed=count.filter(outcome == FAILED).sum(), refused=count.filter(outcome == REFUSED).sum()
    )


def _list_rate_rows(counts: pl.DataFrame) -> list[pl.DataFrame]:
    count, failed, refused = pl.col("count"), pl.col("failed"), pl.col("refused")
    # A path that is never served is a scanner's, and its 404s are no regression.
    return [
        counts.filter(failed.sum().over(KEY) > 0).select(
            *_KEY_AND_RUN, **make_rate_columns("error_rate", failed, count)
        ),
        counts.filter(~IS_FOLD, refused.sum().over(KEY).is_between(0, count.sum().over(KEY), closed="none")).select(
            *_KEY_AND_RUN, **make_rate_columns("client_error_rate", refused, count)
        ),
    ]


def _list_redirect_rows(endpoints: pl.DataFrame) -> pl.DataFrame:
    """More redirects are no fault, but a bounce to the login page is no gain either."""
    redirects, count = pl.col("redirects"), pl.col("count")
    sometimes = endpoints.filter(redirects.sum().over(KEY).is_between(0, count.sum().over(KEY), closed="none"))
    return sometimes.select(*_KEY_AND_RUN, **make_rate_columns("redirect_rate", redirects, count), votes=False)


def _describe_mix(counts: pl.DataFrame, times: pl.DataFrame) -> str:
    sides = counts.group_by(*KEY, "side").agg(pl.col("count").sum())
    sizes = [int(sides.filter(side=side)["count"].sum()) for side in (0, 1)]
    if not all(sizes):
        return ""
    before, after = (pl.col("count").filter(pl.col("side") == side).sum() / sizes[side] for side in (0, 1))
    shares = sides.group_by(KEY).agg(before=before, after=after).with_columns(moved=pl.col("after") - pl.col("before"))
    pooled = (pl.col("before") + pl.col("after")) / 2
    error = (pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1])).sqrt()
    size = pl.col("moved").abs()
    clear = shares.filter(size > _MIX_MOVED_Z * error).sort(size, *KEY, descending=True)
    if float(clear["moved"].abs().sum()) < _MIX_MOVED:
        return ""
    method, endpoint, was, now, _ = clear.row(0)
    remark = f"The traffic mix changed: {method} {endpoint} went from {was:.0%} to {now:.0%} of requests"
    means = times.group_by("side").agg(mean=pl.col("sum").sum() / pl.col("n").sum()).sort("side")["mean"]
    if means.len() == 2:
        remark += f", and the plain mean from {units.duration(means[0])} to {units.duration(means[1])}"
    return f"{remark}."


def _is_timed_by_upstream(capture: Capture) -> bool:
    sums = capture.summary.tables["endpoints"].select(pl.col("timed_by_upstream", "count").sum()).row(0)
    return bool(2 * sums[0] > sums[1])


def _warn_of_unlike_clocks(sides: Sides, times: pl.DataFrame) -> list[str]:
    if times["side"].n_unique() == 2 and _is_timed_by_upstream(sides[0]) != _is_timed_by_upstream(sides[1]):
        return ["One side logs request time and the other only upstream time. Log `$request_time` on both."]
    return []


def _warn_of_min_delta(times: pl.DataFrame, policy: Policy) -> list[str]:
    slowest = times.filter(side=0).select(pl.col("mean").max()).item()
    if slowest is None or policy.min_delta_s <= max(slowest, Policy.min_delta_s):
        return []
    return [
        f"--min-delta is {units.duration(policy.min_delta_s)}, and the slowest endpoint took "
        f"{units.duration(slowest)} before, so even a doubling would not count. A bare number is in seconds; for "
        "milliseconds, write it like 5ms."
    ]


def _describe_slower_successors(times: pl.DataFrame, policy: Policy) -> str:
    """Where the traffic went to other endpoints, no row has a partner, but users still wait longer."""
    lone = times.filter(pl.col("side").n_unique().over(KEY) == 1)
    gone, new = (lone.filter(side=side) for side in (0, 1))
    if min(gone["n"].sum(), new["n"].sum()) < _FEWEST_FOR_PEER:
        return ""
    was, now = (float(rows["sum"].sum()) / int(rows["n"].sum()) for rows in (gone, new))
    had, has = (int(lone.filter(side=side)["n"].sum()) / int(times.filter(side=side)["n"].sum()) for side in (0, 1))
    is_major = float(new["sum"].sum()) > _UNMATCHED_SHARE * float(times.filter(side=1)["sum"].sum())
    if not (is_major and _is_similar_traffic(had, has) and now > max(_REPLACED_RATIO * was, was + policy.min_delta_s)):
        return ""
    old, later = (" ".join(rows.sort("sum", *KEY).select(KEY).row(-1)) for rows in (gone, new))
    return (
        f"endpoints that are new, such as {later}, take {units.duration(now)} on average, and those that they seem to "
        f"replace, such as {old}, took {units.duration(was)}"
    )


def _is_similar_traffic(had: float, has: float) -> bool:
    return max(had, has) <= _SIMILAR_TRAFFIC_RATIO * min(had, has)


def _follow_renamings(latencies: pl.DataFrame, endpoints: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Give the earlier side's renamed endpoints their new names, so that a new name cannot hide a slowdown.

    One endpoint continues another if only it has the same method, a like share of the traffic, and all the words of
    the other's name or the other way round, as `/v2/search` has of `/search`.
    """
    served = latencies.filter(~IS_FOLD, outcome=SERVED).group_by(*KEY, "side").agg(pl.col("count").sum())
    shares = served.with_columns(share=pl.col("count") / pl.col("count").sum().over("side"))
    lone = shares.filter(pl.len().over(KEY) == 1, pl.col("count") >= _FEWEST_FOR_RENAMING)
    gone, new = (lone.filter(side=side).top_k(_MOST_CANDIDATES, by=["count", *KEY]).to_dicts() for side in (0, 1))
    pairs = [
        (old["method"], old["endpoint"], later["endpoint"])
        for old, later in product(gone, new)
        if old["method"] == later["method"]
        and _is_similar_traffic(old["share"], later["share"])
        and _is_same_page(old["endpoint"], later["endpoint"])
    ]
    names = pl.DataFrame(pairs, dict.fromkeys((*KEY, "name"), pl.String), orient="row")
    names = names.filter(pl.len().over(KEY) == 1, pl.len().over("method", "name") == 1).sort(KEY)

    def rename(table: pl.DataFrame) -> pl.DataFrame:
        name = pl.when(side=0).then(pl.coalesce("name", "endpoint")).otherwise("endpoint")
        return table.join(names, on=KEY, how="left").with_columns(endpoint=name).drop("name")

    warnings = [f"{method} {name} is taken to be {old} under a new name." for method, old, name in names.rows()]
    return rename(latencies), rename(endpoints), warnings


def _is_same_page(old: str, new: str) -> bool:
    one, other = (set(re.findall(r"\w+", name)) - {f"v{number}" for number in range(10)} for name in (old, new))
    return bool(one and other) and (one <= other or other <= one)


def _list_count_rows(sides: Sides, endpoints: pl.DataFrame) -> list[pl.DataFrame]:
    """What a Rails log counts for each request. No machine changes these, so they can settle what times cannot."""
    # Ruby counts allocations for the whole process, so a request is charged for those of other threads too.
    overlap = abs(math.log((1 + _measure_concurrency(sides[1])) / (1 + _measure_concurrency(sides[0]))))
    rows = []
    for name, floor in COUNTS.items():
        known = pl.col(f"{name}_known")
        mean = pl.col(name) / known
        rows.append(
            endpoints.filter(known >= _FEWEST_FOR_COUNTS).select(
                *_KEY_AND_RUN,
                metric=pl.lit(name),
                value=mean,
                variance=(pl.col(f"{name}_squares") / known - mean**2).clip(0) / (known - 1) / (mean + floor / 2) ** 2,
                freedom=known - 1,
                noise=pl.lit(_COUNT_NOISE + (overlap / 2 if name == "allocations" else 0)),
                floor=floor,
                offset=floor / 2,
                priority=0.25,
                votes=False,
            )
        )
    return rows


def _measure_concurrency(side: Capture) -> float:
    """The requests that were in progress, on average."""
    spans = (found for run in side.runs if side.kind.span and (found := side.kind.span(run)))
    length_us = sum(span[1] - span[0] for span in spans)
    return float(side.summary.tables["endpoints"]["total_us"].sum()) / length_us if length_us else 0.0
