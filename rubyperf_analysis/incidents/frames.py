"""Follows a growth in a profile down to the application's own code."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

import polars as pl

from rubyperf_analysis.comparing.profile import stabilize_name
from rubyperf_analysis.kinds.profile import (
    count_samples,
    describe_idling,
    has_callers,
    is_of_time,
    is_querying,
    list_app_stacks,
)
from rubyperf_analysis.loading.captures import Capture

WAITING_SHARE, QUERYING_SHARE = 0.5, 0.4
"""Of a frame's growth: in waiting, and in building and sending queries."""
_LEAST_IN_DATABASE = 0.01
"""Work that sends statements has at least a few samples in the database's driver."""
_FEWEST_SAMPLES = 100
"""A smaller profile is not used."""
_HELD_SHARE = 0.6
"""The part of a growth that a frame must hold to be named for it."""
_NEARLY_AS_NEW = 0.85
"""The share of a frame's samples that is growth must be this near the highest. A caller's holds old work too."""
_SURE_Z, _LEAST_RATIO = 4.0, 1.3
"""A frame grew if its samples exceed those expected by this many standard errors, and by this ratio."""
_FEWEST_IN_GROUP, _FEWEST_GROUPS = 10, 3
"""A group of stacks needs this many samples for a ratio, and the scale between two profiles needs this many groups."""
_MOST_CALLERS = 3
_NOW, _EXPECTED = pl.col("now"), pl.col("expected")
_SUMS = (_NOW.sum(), _EXPECTED.sum())


@dataclass(frozen=True)
class Growth:
    frame: str
    place: str | None
    callers: tuple[str, ...]
    """Frames of the application above it, nearest first."""
    action: str | None
    layer: str
    beneath: str | None
    waiting: float
    querying: float
    in_database: float
    """These three are parts of the frame's growth."""
    added: float
    """The growth, as a share of the later profile."""
    now: float
    was: float | None
    """The frame's share of each profile."""
    sources: tuple[str, ...]

    @property
    def nature(self) -> Literal["database", "waiting", "querying", "computing"]:
        if self.layer == "database":
            return "database"
        if self.waiting >= WAITING_SHARE:
            return "waiting"
        # Reading an association that is loaded already passes through the same frames, but sends nothing.
        return "querying" if self.querying >= QUERYING_SHARE and self.in_database > _LEAST_IN_DATABASE else "computing"

    @property
    def located(self) -> str:
        """A template's place says it all."""
        if self.place and self.place.startswith(self.frame):
            return self.place
        return f"{self.frame} ({self.place})" if self.place else self.frame


@dataclass(frozen=True, eq=False)
class Profiles:
    """The later profile beside what the earlier one leads one to expect of it."""

    was: Capture | None
    now: Capture
    traffic: Mapping[str, float]
    """The ratio of each action's share of the requests."""

    @property
    def sees_waiting(self) -> bool:
        return _sees_waiting(self.now)

    @cached_property
    def _stacks(self) -> pl.DataFrame:
        """`now` and `expected` are in samples of the later profile."""
        now = _list_working_stacks(self.now).with_columns(now="samples", expected=0.0, earlier=0.0)
        if self.was is None:
            return now
        mix = pl.col("action").replace_strict(dict(self.traffic), default=1.0, return_dtype=pl.Float64)
        was = _list_working_stacks(self.was).with_columns(
            now=0.0, expected=pl.col("samples") * mix.fill_null(1), earlier="samples"
        )
        both = pl.concat([now, was])
        # Neither the lengths of the profiles nor the machine's speed are known, but most code costs what it did.
        groups = both.group_by("action", pl.col("frames").list.last(), "layer").agg(_SUMS)
        steady = groups.filter(_NOW + _EXPECTED >= _FEWEST_IN_GROUP, _NOW > 0, _EXPECTED > 0)
        scale = (steady["now"] / steady["expected"]).quantile(0.5, "lower") if steady.height >= _FEWEST_GROUPS else 1.0
        return both.with_columns(_EXPECTED * scale)

    def measure_ratio(self, action: str) -> float | None:
        """At most how the cost of one request of this action changed, beside the rest of the code."""
        now, expected = self._stacks.filter(action=action).select(_SUMS).row(0)
        return (now + self._measure_unplaced()) / expected if expected >= _FEWEST_IN_GROUP else None

    def _measure_unplaced(self) -> float:
        """The growth that any action may have caused: in callbacks, in GC, and in samples that were missed."""
        now, expected = self._stacks.filter(pl.col("action").is_null()).select(_SUMS).row(0)
        was_rate, now_rate = ((side.totals["miss_rate"] or 0) if side else 0 for side in (self.was, self.now))
        missed = float(self._stacks["now"].sum()) * (now_rate - was_rate) / max(1 - now_rate, 0.01)
        return float(max(now - expected, 0) + max(missed, 0))

    def measure_gc(self) -> tuple[float, float] | None:
        """GC's share of each profile, if it surely grew."""
        now, expected, earlier = self._stacks.filter(layer="gc").select(*_SUMS, pl.sum("earlier")).row(0)
        if self.was is None or now - expected <= _SURE_Z * math.sqrt(now + expected):
            return None
        return earlier / float(self._stacks["earlier"].sum()), now / float(self._stacks["now"].sum())

    def rank_actions(self) -> list[str | None]:
        """Those that grew most come first."""
        sums = self._stacks.group_by("action").agg(_SUMS).sort(_EXPECTED - _NOW, "action")
        return sums["action"].to_list()

    def find_growth(self, actions: Collection[str | None] | None) -> Growth | None:
        """In these actions, or anywhere. Without an earlier profile, all of the cost counts as growth."""
        stacks = self._stacks
        if actions is not None:
            stacks = stacks.filter(pl.col("action").is_in(list(actions), nulls_equal=True))
        long = stacks.with_row_index("row").with_columns(depth=pl.int_ranges(pl.col("frames").list.len()))
        long = long.explode("frames", "places", "depth").drop_nulls("frames")
        long = long.unique(["row", "frames"], keep="last", maintain_order=True)
        grown = _NOW - _EXPECTED
        frames = long.group_by("frames").agg(*_SUMS, depth=(pl.col("depth") * _NOW).sum() / _NOW.sum())
        frames = frames.filter(grown > _SURE_Z * (_NOW + _EXPECTED).sqrt(), _NOW > _LEAST_RATIO * _EXPECTED)
        frames = frames.filter(grown >= _HELD_SHARE * grown.max())
        frames = frames.filter(grown / _NOW >= _NEARLY_AS_NEW * (grown / _NOW).max())
        if frames.is_empty():
            return None
        frame = frames.sort("depth", "frames")["frames"][-1]
        return self._describe_growth(
            frame, long.filter(frames=frame), stacks.filter(pl.col("frames").list.contains(frame))
        )

    def _describe_growth(self, frame: str, own: pl.DataFrame, stacks: pl.DataFrame) -> Growth:
        grown = (_NOW - _EXPECTED).sum()

        def find_leading(rows: pl.DataFrame, column: str) -> str | None:
            found: str | None = rows.group_by(column).agg(grown).sort("now", column)[column][-1]
            return found

        def measure_share(test: str | pl.Expr) -> float:
            return min(max(float(stacks.filter(test).select(grown).item()) / total, 0), 1)

        total, layer = float(stacks.select(grown).item()), find_leading(stacks, "layer")
        path, wrappers = stacks.sort("now").select("frames", "wrappers").row(-1)
        earlier, whole = self._stacks["earlier"].sum(), float(self._stacks["now"].sum())
        return Growth(
            frame=frame,
            place=find_leading(own, "places"),
            callers=tuple(dict.fromkeys(reversed(path[wrappers or 0 : path.index(frame)])))[:_MOST_CALLERS],
            action=find_leading(stacks, "action"),
            layer=layer or "other",
            beneath=find_leading(stacks.filter(layer=layer), "beneath"),
            waiting=measure_share("is_waiting"),
            querying=measure_share("is_querying"),
            in_database=measure_share(pl.col("layer") == "database"),
            added=total / whole,
            now=float(stacks["now"].sum()) / whole,
            was=float(stacks["earlier"].sum()) / float(earlier) if earlier else None,
            sources=(self.now.name,),
        )

    def shares(self) -> pl.DataFrame:
        """`name`, `before` and `after` for each frame of the application below the middleware."""
        own = self._stacks.select(
            "now", "earlier", name=pl.col("frames").list.slice(pl.col("wrappers").fill_null(0)).list.unique()
        )
        before, after = (pl.col(side).sum() / self._stacks[side].sum() for side in ("earlier", "now"))
        return own.explode("name").drop_nulls("name").group_by("name").agg(before=before, after=after).fill_nan(None)

    def measure_waits(self) -> dict[str, float]:
        """For each action, the part of its time outside the database and GC in which it waits."""
        stacks = _list_working_stacks(self.now).filter(~pl.col("layer").is_in(["database", "gc"])).drop_nulls("action")
        samples = pl.col("samples")
        sums = stacks.group_by("action").agg(samples.sum(), waiting=samples.filter("is_waiting").sum())
        return {action: waiting / count for action, count, waiting in sums.rows() if count >= _FEWEST_IN_GROUP}


def pair_profiles(was: Sequence[Capture], now: Sequence[Capture], traffic: Mapping[str, float]) -> Profiles | None:
    """A pair of like profiles if there is one, and else a later one alone. Wall profiles come first."""
    earlier, later = (sorted(filter(_is_usable, side), key=lambda each: not _sees_waiting(each)) for side in (was, now))
    for new, old in product(later, earlier):
        if (old.summary.format, old.summary.basis) == (new.summary.format, new.summary.basis):
            return Profiles(old, new, traffic)
    return Profiles(None, later[0], traffic) if later else None


def _is_usable(profile: Capture) -> bool:
    summary = profile.summary
    weight = summary.tables["totals"]["weight"].item()
    is_large = weight and (count_samples(summary) or _FEWEST_SAMPLES) >= _FEWEST_SAMPLES
    return bool(is_large and is_of_time(summary) and has_callers(summary) and not describe_idling(summary))


def _sees_waiting(profile: Capture) -> bool:
    return profile.summary.basis in ("wall", "")


def _list_working_stacks(profile: Capture) -> pl.DataFrame:
    stacks, querying = list_app_stacks(profile.summary), is_querying(profile.summary)
    assert stacks is not None
    # Weights tell more than counts, since a long C call swallows samples. Counts tell how sure a figure is.
    samples, weight = stacks["samples"].sum() or math.sqrt(stacks["weight"].sum()), stacks["weight"].sum()
    return stacks.with_columns(
        pl.col("frames").list.eval(stabilize_name(pl.element())),
        samples=pl.col("weight") * (float(samples) / float(weight)),
        is_querying=(pl.lit(False) if querying is None else pl.lit(querying)) & (pl.col("layer") != "database"),
    ).filter(pl.col("layer") != "idle")
