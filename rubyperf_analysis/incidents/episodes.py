"""When: the stretches of time in which a service was not itself.

Each request gets a score, such as the logarithm of its time over its endpoint's usual time, so that a change of mix
scores nothing. For the whole service and for each large slice, the stretch whose scores stand highest above the rest
is found by their running sum. It counts if it is large, begins or ends sharply, and stands out from how much other
stretches vary. The strongest is set aside, and the search runs again on what is left.

This misses a slow creep of under three times, and whatever lasts for the whole recording.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.incidents.parts import AT, END, IS_TROUBLED, WAITED, max_of, median_of, slice_runs
from rubyperf_analysis.incidents.period import LASTING_S, SAME_EPISODE_SHARE, Episode
from rubyperf_analysis.incidents.recording import Recording

Floats = NDArray[np.float64]
Positions = NDArray[np.intp]

MOST_EPISODES = 8
"""A service with more is never itself, and has no quiet time to compare with."""
FEWEST_REQUESTS = 40
"""In a stream. A slice needs half as many."""
SHORTEST_S, SHORTEST_SHARE = 8.0, 1 / 500
"""Threads that collide slow each other for a few seconds in any healthy service, and a long log has longer bursts."""
EXCESS_SHARE, EXCESS_OF_S = 0.05, 120.0
"""An episode adds this share of all request time, or as much as the service spends in this many seconds."""
EDGE_SHARE = 0.45
"""This much of a rise must happen right at its start or end. A daily curve reaches 0.3."""
GLARING_RATIO = 3.0
"""A smaller rise needs a sharp edge, and is taken for warming up if the recording begins with it."""
TAIL_RATIO, TAIL_MARGIN_S = 4, 0.1
"""A request is in the tail if it takes this much longer than its endpoint's median."""
HANG_RATIO, HANG_OF_MEDIAN, HANG_S = 10.0, 25.0, (1.0, 5.0)
"""A request hangs if it takes this many times its endpoint's and the service's median, the latter within bounds."""
FEWEST_HANGS, HANGS_STAND_OUT = 3, 4.0
"""A cluster of hangs has this many, and this many times the excess of the next cluster that is not told."""
SILENT_REQUESTS, SHORTEST_SILENCE_S = 30, 5.0
"""With random arrivals, a pause in which 30 requests were due comes once in 10^13."""
LONG_STATEMENT_S, SHORTEST_BUSY_S = 1.0, 5.0
"""The database is busy where statements this long follow one another for this long."""
SHARED_Z = 1.2
"""Added to the bar for a rise that all requests of a host share, because a busy machine does that now and then."""
ERRORS_Z = 1.8
"""Taken off the bar for errors, which a busy machine does not bring about."""
_EARLY_IN_GAP = 0.25
"""A request that began this early in a silence and ended after it shows a stall, and no idle time."""
_FEWEST_RUNS = 4
"""The spread of fewer runs of slots is itself mostly chance."""
_LEAST_SPELL_RATIO = 1.2
"""Among many requests a smaller rise can be certain, and still be nothing that users feel."""
_VALUES_SCANNED, _BLOCKS = 30, 4000
"""Limits on work: the costliest values of each field, and the places at which a stretch may begin or end."""
_MOST_SLOTS, _REQUESTS_IN_SLOT, _SHORTEST_SLOT_S = 720, 20, 2.0
"""The slots of time whose means show how much a healthy service varies."""
_NO_RECOVERY = 3.0
"""A log-likelihood ratio. With less, the requests after a stretch do not show that it ended."""


@dataclass(frozen=True)
class _Signal:
    name: str
    column: str
    floor: float = 0.0
    """Added before the logarithm, so that 1 ms becoming 3 ms is no news. Zero for a signal that is yes or no."""
    least_ratio: float = 5.0
    fewest: int = 8
    """Of the requests in a stretch, or for a signal that is yes or no, of those with a yes."""


_SIGNALS = (
    _Signal("latency", "latency_s", floor=0.005, least_ratio=1.4),
    _Signal("latency", "db_logged_s", floor=0.003, least_ratio=2.0),
    _Signal("latency", "queries", floor=2.0, least_ratio=1.5),
    _Signal("job delay", "delay_s", floor=1.0, least_ratio=3.0),
    _Signal("tail", "is_slow"),
    _Signal("errors", "is_troubled", fewest=4),
)


@dataclass(frozen=True)
class _Stretch:
    first: int
    stop: int
    rise: float
    z: float
    goes_on: bool


def can_hold_episodes(rows: pl.DataFrame) -> bool:
    """There must be room for one, and for quiet time beside it."""
    count, seconds = rows.select(AT.count(), seconds=AT.floor().n_unique()).row(0)
    return bool(count >= FEWEST_REQUESTS and seconds >= 2 * SHORTEST_S)


def find_episodes(recording: Recording) -> list[Episode]:
    """In order of time."""
    found: list[Episode] = []
    for stream in recording.streams:
        rows = slice_runs(recording.served(stream), AT.is_not_null())
        if can_hold_episodes(rows):
            found += _Scan(stream, _add_scores(rows, recording.slicing_fields), recording).find_episodes()
    return sorted(found, key=lambda episode: episode.start)


def _add_scores(rows: pl.DataFrame, fields: Sequence[str]) -> pl.DataFrame:
    latency, is_sound = pl.col("latency_s"), ~pl.col("is_failure")
    rows = rows.with_columns(usual_s=latency.filter(is_sound).median().over("endpoint"))
    # A request that fails at once says nothing of speed.
    is_timed = is_sound | (latency > pl.col("usual_s"))
    scores = {}
    for signal in _SIGNALS:
        if signal.floor and rows[signal.column].count():
            level = pl.when(is_timed).then((pl.col(signal.column) + signal.floor).log().cast(pl.Float32))
            usual = level.median() if signal.column == "delay_s" else level.median().over("endpoint")
            scores[f"score {signal.column}"] = level - usual
    scores["score is_slow"] = latency > TAIL_RATIO * pl.col("usual_s") + TAIL_MARGIN_S
    scores["score is_troubled"] = IS_TROUBLED
    waited = WAITED.fill_null(0)
    return rows.select("at", "end", "latency_s", "usual_s", "file", *fields, waited_s=waited, **scores)


class _Scan:
    """The search within one stream."""

    def __init__(self, stream: str, rows: pl.DataFrame, recording: Recording) -> None:
        self.stream, self.rows, self.recording = stream, rows, recording
        self.first, self.last = rows.select(AT.min(), last=AT.max()).row(0)
        span, total_s = self.last - self.first, float(rows["latency_s"].sum())
        self.shortest_s = max(SHORTEST_S, SHORTEST_SHARE * span)
        self.least_excess_s = total_s * min(EXCESS_SHARE, EXCESS_OF_S / span)
        # The more places a stretch could lie in, the higher chance alone reaches.
        self.least_z = 2.5 + math.sqrt(2 * math.log(rows.height))
        self.slots = max(min(_MOST_SLOTS, rows.height // _REQUESTS_IN_SLOT, int(span / _SHORTEST_SLOT_S)), 8)

    def find_episodes(self) -> list[Episode]:
        shifts = self._merge(list(self._find_shifts()))
        for outer in [each for each in shifts if each.seconds >= LASTING_S]:
            others = (~each.rows for each in shifts if each is not outer and not each.holds(outer))
            found = self._list_candidates(slice_runs(self.rows, pl.all_horizontal(outer.rows, *others)))
            inner = max(found.values(), key=lambda each: each.strength, default=None)
            shifts += [inner] if inner and outer.holds(inner) else []
        return self._merge([*shifts, *self._find_hangs(), *self._find_silences(), *self._find_busy_database()])

    def _find_shifts(self) -> Iterator[Episode]:
        """The strongest stretch, then the strongest in what is left, and so on."""
        rows, uncut = self.rows, None
        for _ in range(MOST_EPISODES):
            if rows.height < FEWEST_REQUESTS or not (found := self._list_candidates(rows)):
                return
            uncut = uncut or found
            key = max(found, key=lambda each: found[each].strength)
            best = found[key]
            # What was set aside may have taken a piece of this one with it.
            if (whole := uncut.get(key)) and whole.overlap(best) >= SAME_EPISODE_SHARE * best.seconds:
                best = replace(best, start=min(whole.start, best.start), end=max(whole.end, best.end))
            if best.seconds < LASTING_S:
                touching = (each for each in found.values() if each.seconds < LASTING_S and each.overlap(best) > 0)
                alike = [each for each in touching if each.strength >= best.strength / 2 or each.signal != best.signal]
                best = reduce(_join, alike, best)
            yield best
            rows = slice_runs(rows, ~best.rows)

    def _merge(self, episodes: list[Episode]) -> list[Episode]:
        for one, other in combinations(episodes, 2):
            if not one.is_separate_from(other, self.shortest_s):
                return self._merge([_join(one, other) if e is one else e for e in episodes if e is not other])
        return episodes

    def _list_candidates(self, rows: pl.DataFrame) -> dict[tuple[str, str, object], Episode]:
        """By the signal's column, and the slice's field and value."""
        at, end, waited = (rows[name].to_numpy() for name in ("at", "end", "waited_s"))
        slices = dict(self._list_slices(rows))
        found = {}
        for signal in _SIGNALS:
            if (name := f"score {signal.column}") not in rows.columns:
                continue
            scores = rows[name].cast(pl.Float64).to_numpy()
            is_known = ~np.isnan(scores)
            has_gaps = not is_known.all()
            for (field, value), members in slices.items():
                own = members[is_known[members]] if has_gaps else members
                if not (stretch := self._judge(signal, scores[own], at, waited, own)):
                    continue
                inside = own[stretch.first : stretch.stop]
                is_shared = field in ("", "host") or _measure_rise_of_others(scores, inside, members) > stretch.rise / 2
                if signal.name != "errors" and is_shared and stretch.z < self.least_z + SHARED_Z:
                    continue
                start, last = float(at[inside[0]]), max(float(end[inside].max()), self.last * stretch.goes_on)
                episode = Episode(self.stream, start, last, signal.name, stretch.goes_on, stretch.z)
                found[signal.column, field, value] = episode
        return found

    def _list_slices(self, rows: pl.DataFrame) -> Iterator[tuple[tuple[str, object], Positions]]:
        """The positions of all rows, and of those with each of the costliest values of each field."""
        yield ("", None), np.arange(rows.height, dtype=np.intp)
        numbered = rows.with_row_index("position")
        for field in self.recording.slicing_fields:
            if not rows[field].count():
                continue
            groups = numbered.group_by(field).agg("position", pl.sum("waited_s"))
            is_part = pl.col("position").list.len().is_between(FEWEST_REQUESTS // 2, rows.height - 1)
            groups = groups.filter(is_part, pl.col(field).is_not_null())
            largest = groups.top_k(_VALUES_SCANNED, by=["waited_s", pl.col("position").list.first()])
            for value, positions in zip(largest[field], largest["position"], strict=True):
                yield (field, value), positions.to_numpy().astype(np.intp)

    def _judge(
        self, signal: _Signal, scores: Floats, at: Floats, waited: Floats, positions: Positions
    ) -> _Stretch | None:
        """The highest stretch of one slice's scores, if it is an episode. The cheapest tests come first."""
        if scores.size < FEWEST_REQUESTS // 2 or (not signal.floor and scores.sum() < signal.fewest):
            return None
        if not (bounds := _find_highest_stretch(scores)):
            return None
        first, stop = bounds
        is_errors = signal.name == "errors"
        if not is_errors and at[positions[stop - 1]] - at[positions[first]] < self.shortest_s:
            return None
        inside, outside = scores[first:stop], np.concatenate([scores[:first], scores[stop:]])
        rise = float(inside.mean() - outside.mean()) if outside.size >= signal.fewest else 0.0
        if rise <= 0 or (inside.size if signal.floor else inside.sum()) < signal.fewest:
            return None
        ratio = math.exp(1.5 * rise) if signal.floor else float(inside.mean() / max(outside.mean(), 1e-9))
        if ratio < signal.least_ratio:
            return None
        spread = max(float(np.var(outside)), 1e-3)
        variance = max(_measure_variance_of_runs(outside, scores.size // self.slots), spread)
        if signal.floor:
            z = rise / math.sqrt(variance * (1 / inside.size + 1 / outside.size))
        else:
            z = math.sqrt(2 * _compare_rates(inside, outside) * spread / variance)
        if z < self.least_z - ERRORS_Z * is_errors:
            return None
        if signal.floor:
            ratio = min(ratio, math.exp(np.median(inside) - np.median(outside)))
        times = waited[positions]
        usual_s = (times.sum() - times[first:stop].sum()) / outside.size
        if ratio < signal.least_ratio or (not is_errors and (times[first:stop] - usual_s).sum() < self.least_excess_s):
            return None
        middle = float(inside.mean()) - rise / 2
        noise = variance if signal.floor else float(inside.mean())
        began, ended = (
            float((middle - part).sum()) * rise / noise >= _NO_RECOVERY for part in (scores[:first], scores[stop:])
        )
        is_sharp = _measure_edge(scores, first, stop) >= EDGE_SHARE * rise
        if not is_errors and not (began and is_sharp) and (ratio < GLARING_RATIO or not signal.floor):
            return None
        return _Stretch(first, stop, rise, z, goes_on=not ended)

    @cached_property
    def _hanging(self) -> pl.DataFrame:
        median = median_of(self.rows["latency_s"]) or 0
        least = min(max(HANG_OF_MEDIAN * median, HANG_S[0]), HANG_S[1])
        return self.rows.filter(pl.col("latency_s") >= pl.max_horizontal(least, HANG_RATIO * pl.col("usual_s")))

    def _find_hangs(self) -> Iterator[Episode]:
        """A few requests that take far longer than any others, as behind a lock. They are too few for statistics."""
        if self._hanging.height < FEWEST_HANGS:
            return
        is_new = (AT - END.cum_max().shift() > SHORTEST_S).fill_null(True)
        clusters = (
            self._hanging.group_by(is_new.cum_sum())
            .agg(start=AT.min(), end=END.max(), count=pl.len(), excess_s=pl.sum("latency_s"))
            .sort("excess_s", "start", descending=True)
            .drop("at")
        )
        sizes = [*clusters["excess_s"].head(MOST_EPISODES // 2 + 1), 0.0][: MOST_EPISODES // 2 + 1]
        kept = max((n for n, (a, b) in enumerate(pairwise(sizes), 1) if a >= HANGS_STAND_OUT * b), default=0)
        found = [
            (Episode(self.stream, start, end, "tail", goes_on=end >= self.last), excess_s / count)
            for start, end, count, excess_s in clusters.head(kept).rows()
            if count >= FEWEST_HANGS and excess_s >= 2 * self.least_excess_s
        ]
        rest = self.rows.filter(True, *(~episode.rows for episode, _ in found))["latency_s"].drop_nulls()
        if rest.len() >= FEWEST_REQUESTS:
            yield from (episode for episode, mean_s in found if mean_s >= GLARING_RATIO * (rest.quantile(0.99) or 0))

    def _find_silences(self) -> Iterator[Episode]:
        """Nothing completes where much was due. On one host or among jobs, some work must also have been waiting."""
        ended = self.rows.select("at", "end", "file", "host", "latency_s").drop_nulls("latency_s").sort("end")
        around, gap = 2 * SILENT_REQUESTS, END.shift(-1) - END
        pace = pl.max_horizontal(END - END.shift(around), END.shift(-around - 1) - END.shift(-1), 1e-3) / around
        was_waiting = AT.cum_min(reverse=True).shift(-1) < END + _EARLY_IN_GAP * gap
        # A pause between two files is one between two recordings.
        is_within_file = END.max().over("file") > END
        is_surrounded = END.shift(around).is_not_null() & END.shift(-around - 1).is_not_null()
        is_long = (gap >= SHORTEST_SILENCE_S) & (gap >= SILENT_REQUESTS * pace)
        for rows in (ended, *(ended.partition_by("host") if ended["host"].n_unique() > 1 else ())):
            if (max_of(rows["end"].diff()) or 0) < SHORTEST_SILENCE_S:
                continue
            is_outage = was_waiting | is_within_file if rows is ended and self.stream == "web" else was_waiting
            silences = rows.select("end", gap=gap, found=is_long & is_surrounded & is_outage).filter("found")
            if silences.height <= MOST_EPISODES // 2:
                yield from (Episode(self.stream, at, at + gap_s, "throughput") for at, gap_s, _ in silences.rows())

    def _find_busy_database(self) -> Iterator[Episode]:
        """The database's log says when to look, so a far smaller rise is enough to show that requests suffered."""
        long = self.recording.database.events.filter(END - AT >= LONG_STATEMENT_S).sort("at")
        name = "score db_logged_s" if "score db_logged_s" in self.rows.columns else "score latency_s"
        if long.is_empty() or name not in self.rows.columns:
            return
        is_new = (AT - END.cum_max().shift() > SHORTEST_BUSY_S).fill_null(True)
        spells = long.group_by(is_new.cum_sum().alias("spell")).agg(AT.min(), END.max())
        spells = spells.filter(END - AT >= SHORTEST_BUSY_S).top_k(MOST_EPISODES, by=END - AT)
        for _, start, end in spells.rows():
            episode = Episode(self.stream, max(start, self.first), end, "latency", goes_on=end >= self.last)
            scores = (self.rows.select(pl.col(name).filter(test))[name] for test in (episode.rows, ~episode.rows))
            inside, outside = (each.drop_nulls().to_numpy() for each in scores)
            if min(inside.size, outside.size) < FEWEST_REQUESTS // 2:
                continue
            rise = float(inside.mean() - outside.mean())
            z = rise / math.sqrt(max(float(np.var(outside)), 1e-3) * (1 / inside.size + 1 / outside.size))
            is_user_facing = z >= 2 + math.sqrt(2 * math.log(1 + spells.height)) and rise >= math.log(
                _LEAST_SPELL_RATIO
            )
            if is_user_facing or self._hanging.filter(episode.rows).height >= FEWEST_HANGS - 1:
                yield episode


def _join(one: Episode, other: Episode) -> Episode:
    """It keeps the signal of the first."""
    start, end = min(one.start, other.start), max(one.end, other.end)
    return replace(one, start=start, end=end, goes_on=one.goes_on or other.goes_on)


def _measure_rise_of_others(scores: Floats, inside: Positions, members: Positions) -> float:
    """How the requests outside a slice fared during its stretch."""
    others = scores.copy()
    others[members] = np.nan
    during = others[inside[0] : inside[-1] + 1]
    counts = int((~np.isnan(during)).sum()), int((~np.isnan(others)).sum())
    if not 0 < counts[0] < counts[1]:
        return 0.0
    return float(np.nansum(during) / counts[0] - (np.nansum(others) - np.nansum(during)) / (counts[1] - counts[0]))


def _find_highest_stretch(scores: Floats) -> tuple[int, int] | None:
    """The run of scores that differs most from the rest. Each guess at its level is refined to the midpoint."""
    size = scores.size
    edges = np.linspace(0, size, min(size, _BLOCKS) + 1).astype(np.intp)
    counts = edges.astype(np.float64)
    sums = np.concatenate([[0.0], np.cumsum(np.add.reduceat(scores, edges[:-1]))])
    sums -= scores.mean() * counts
    best, found = 0.0, None
    reached: dict[tuple[int, int], int] = {}
    for above in (0.0, 0.05, 0.5):
        for step in range(3):
            running = sums - above * counts
            stop = int((running - np.minimum.accumulate(running)).argmax())
            first = int(running[: stop + 1].argmin())
            count, excess = int(edges[stop] - edges[first]), float(sums[stop] - sums[first])
            # Refining a stretch that was reached before would lead to the same ones again.
            if not 0 < count < size or reached.get((first, stop), step + 1) <= step:
                break
            reached[first, stop], above = step, (excess / count - excess / (size - count)) / 2
            if (contrast := excess / math.sqrt(count * (size - count))) > best:
                best, found = contrast, (int(edges[first]), int(edges[stop]))
    return found


def _measure_variance_of_runs(scores: Floats, length: int) -> float:
    """The variance of one score that would give runs of scores their spread. Neighbours are slow together."""
    runs = scores.size // max(length, 1)
    if length < 2 or runs < _FEWEST_RUNS:
        return 0.0
    means = scores[: runs * length].reshape(runs, length).mean(axis=1)
    means = means - means.mean()
    spread = float(means @ means)
    alike = min(max(float(means[1:] @ means[:-1]) / max(spread, 1e-12), 0.0), 0.5)
    return length * spread / (runs - 1) * (1 + alike) / (1 - alike)


def _compare_rates(inside: Floats, outside: Floats) -> float:
    """The log-likelihood ratio of two rates against one."""

    def sum_likelihood(hits: float, count: int) -> float:
        return sum(each * math.log(each / count) for each in (hits, count - hits) if each > 0)

    hits = float(inside.sum()), float(outside.sum())
    separately = sum_likelihood(hits[0], inside.size) + sum_likelihood(hits[1], outside.size)
    return max(separately - sum_likelihood(sum(hits), inside.size + outside.size), 0.0)


def _measure_edge(scores: Floats, first: int, stop: int) -> float:
    """The larger of the steps at a stretch's two ends."""
    width = max((stop - first) // 8, min(stop - first, _REQUESTS_IN_SLOT))
    pairs = (
        (scores[first : first + width], scores[max(first - width, 0) : first]),
        (scores[stop - width : stop], scores[stop : stop + width]),
    )
    return max(float(near.mean() - far.mean()) for near, far in pairs if far.size)
