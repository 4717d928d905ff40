"""A case: one period beside its reference, with every view that a cause may ask for. Each is worked out once."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import polars as pl

from rubyperf_analysis.common.secrets import private_label
from rubyperf_analysis.incidents import parts
from rubyperf_analysis.incidents.database import compare_statements
from rubyperf_analysis.incidents.frames import Growth, Profiles, pair_profiles
from rubyperf_analysis.incidents.parts import AT, ENTERED, EXCESS, IS_FAILURE, IS_HIT, LEFT
from rubyperf_analysis.incidents.period import Period
from rubyperf_analysis.incidents.slices import Slice, find_costly_value, find_slices, rows_of
from rubyperf_analysis.incidents.slowdowns import (
    FEWEST_MORE_QUERIES,
    Figures,
    Neighbours,
    Slowdown,
    figures_by_endpoint,
    find_neighbours,
    find_slowdowns,
)

FAILURE_COST, LEAST_FAILURE_S = 10.0, 1.0
"""Where failures are weighed against waiting, one counts as this many usual requests, and as at least a second."""
PUBLIC_FIELDS = ("endpoint", "route", "host", "pid", "status", "error", "job_queue")
_REFERENCE_RATIO, _FEWEST_IN_REFERENCE, _MOST_IN_REFERENCE = 2, 20_000, 200_000
"""The reference is the quiet requests nearest in time: this many times the episode's, within these bounds."""
_FEWEST_OF_ACTION = 3
_NEARLY_ALL = 0.9


@dataclass(frozen=True, eq=False)
class Case:
    now: Period
    was: Period | None = None
    """Without a reference, the case is what was wrong all along."""
    show_private: bool = False

    @property
    def noun(self) -> str:
        return "job" if self.now.stream == "job" else "request"

    def label(self, field: str, value: str) -> str:
        """How a value is shown: a client, a user agent and a field's value are private."""
        return value if self.show_private or field in PUBLIC_FIELDS else private_label(field, value)

    def name_value(self, field: str, value: str) -> str:
        """Such as `account=7`. A label holds the field's name already."""
        label = self.label(field, value)
        return f"{field}={value}" if label == value else label

    @property
    def is_across_recordings(self) -> bool:
        return self.was is not None and self.was.recording is not self.now.recording

    @cached_property
    def renamed(self) -> dict[str, str]:
        return parts.follow_renamings(self.was.requests, self.now.requests) if self.was else {}

    @cached_property
    def reference(self) -> pl.DataFrame:
        """The requests that set what is usual, with the columns of `parts.with_usual`. Empty without a reference."""
        rows = self.was.requests if self.was else self.now.requests.clear()
        most = min(max(_FEWEST_IN_REFERENCE, _REFERENCE_RATIO * self.now.requests.height), _MOST_IN_REFERENCE)
        if (episode := self.now.within) and not self.is_across_recordings and rows.height > most:
            distance = pl.max_horizontal(episode.start - AT, AT - episode.end)
            rows = parts.slice_runs(rows, distance.rank("ordinal") <= most)
        if self.renamed:
            rows = rows.with_columns(pl.col("endpoint").cast(pl.String).replace(self.renamed).cast(pl.Categorical))
        absent = (pl.lit(None, pl.Categorical).alias(name) for name in self.fields if name not in rows.columns)
        return parts.with_usual(_with_solitude(rows.with_columns(absent)), rows)

    @cached_property
    def drift(self) -> float:
        return parts.measure_drift(self.reference, self.now.requests) if self.was else 1.0

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The period's requests, with the columns of `parts.with_usual` and `parts.with_excess`."""
        rows = parts.with_usual(_with_solitude(self.now.requests), self.reference)
        is_noise = self.is_across_recordings and self.drift < parts.WIDESPREAD
        return parts.with_excess(rows, self.reference if self.reference.height else None, self.drift if is_noise else 1)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.now.recording.fields

    @cached_property
    def inside_s(self) -> float:
        return float(self.rows["inside_s"].sum()) or 1e-9

    @cached_property
    def excess_s(self) -> float:
        return max(float(self.rows["excess_s"].sum()), 0.0)

    @cached_property
    def failure_s(self) -> float:
        return max(LEAST_FAILURE_S, FAILURE_COST * (self.rows.select(pl.mean("usual_s")).item() or 0))

    @property
    def harm(self) -> pl.Expr:
        """A request's excess in seconds, with its failure."""
        return EXCESS + self.failure_s * parts.excess_of(parts.FAILURES)

    def share_of_harm(self, rows: pl.Expr) -> float:
        own, whole = self.rows.select(self.harm.filter(rows).sum(), whole=self.harm.sum()).row(0)
        return float(min(max(own, 0) / whole, 1)) if whole > 0 else 0.0

    @cached_property
    def slices(self) -> list[Slice]:
        fields = ("endpoint", "host", "client", *self.fields, "user_agent", "job_queue")
        costly = (find_costly_value(field, self.rows, self.reference, self.drift) for field in self.fields)
        return find_slices(self.rows, self.reference, fields, self.harm, IS_HIT) or list(
            islice(filter(None, costly), 1)
        )

    @property
    def outer_slices(self) -> list[Slice]:
        """Those of the field that tells most, without the one that lies within them."""
        return [each for each in self.slices if each.field == self.slices[0].field]

    @property
    def process_count(self) -> int:
        return int(self.rows.select(pl.struct("host", "pid").n_unique()).item())

    @property
    def hit(self) -> pl.Expr:
        """The requests that the episode hit. Outside a slice that holds nearly all of it, some are slow as ever."""
        outer = self.outer_slices
        if sum(each.excess_share for each in outer) < _NEARLY_ALL:
            return IS_HIT
        is_unusual = pl.col("latency_s") > pl.max_horizontal("usual_high_s", 1.5 * pl.col("usual_s"))
        return rows_of(outer) & (
            IS_HIT | is_unusual.fill_null(False) & (self.now.within is None or self.now.within.signal != "errors")
        )

    @cached_property
    def knows_actions(self) -> bool:
        """The application logged its requests itself, and not only a proxy."""
        return bool(self.rows.select(pl.col("endpoint").unique().cast(pl.String).str.contains("#").any()).item())

    @cached_property
    def knows_database(self) -> bool:
        return bool(self.rows["db_s"].count())

    @cached_property
    def knows_queue(self) -> bool:
        """If not, the time inside the application may include a queue."""
        return self.now.stream == "job" or 2 * self.rows["action_s"].count() > self.rows["latency_s"].count()

    @staticmethod
    def timed(rows: pl.DataFrame) -> pl.DataFrame:
        """A request that fails at once says nothing of speed."""
        return rows.drop("^excess .*$", strict=False).filter(~IS_FAILURE | pl.col("is_slow"))

    def neighbours_of(self, chosen: pl.Expr) -> Neighbours | None:
        return find_neighbours(self.rows, chosen.fill_null(False), self.now.seconds) if self.now.seconds else None

    @cached_property
    def median_moves(self) -> pl.DataFrame:
        return self.ratios(pl.col("inside_s"), 0.5)

    @cached_property
    def actions_now(self) -> dict[str, Figures]:
        return figures_by_endpoint(self.timed(self.rows))

    @cached_property
    def actions_before(self) -> dict[str, Figures]:
        return figures_by_endpoint(self.timed(self.reference))

    @cached_property
    def slowdowns(self) -> list[Slowdown]:
        return find_slowdowns(self) if self.was else []

    def ratios(self, value: pl.Expr, quantile: float = 0.25, floor: float = 0.001) -> pl.DataFrame:
        """For each endpoint, a quantile of a value: `was`, `now`, their `ratio` and the `count` of requests.

        Threads that collide only ever add time, so the lower quartile moves only if every request is slower. Where
        few escape a collision, the requests that ran alone still tell, and so they bound it.
        """
        alone = value.filter("is_alone")
        was, now = (
            rows.lazy()
            .filter(~IS_FAILURE, value.is_not_null())
            .group_by("endpoint")
            .agg(
                value.quantile(quantile, "linear").cast(pl.Float64).alias(side),
                pl.when(alone.len() >= 2).then(alone.median()).alias(f"{side} alone"),
                count=pl.len(),
            )
            .filter(pl.col("count") >= _FEWEST_OF_ACTION)
            .collect()
            for side, rows in (("was", self.reference), ("now", self.rows))
        )
        ratio, of_alone = ((pl.col(f"now{it}") + floor) / (pl.col(f"was{it}") + floor) for it in ("", " alone"))
        both = now.join(was.drop("count"), on="endpoint")
        both = both.with_columns(ratio=pl.min_horizontal(ratio, of_alone) if quantile <= 0.25 else ratio)
        return both.drop("was alone", "now alone").sort("ratio")

    def usual_ratio(self, value: pl.Expr, quantile: float = 0.25) -> float | None:
        """The median of `ratios`."""
        found: float | None = self.ratios(value, quantile).select(pl.col("ratio").quantile(0.5, "lower")).item()
        return found

    @cached_property
    def rates(self) -> tuple[float, float] | None:
        """Requests a second, in the reference and now."""
        if not (self.was and self.was.seconds and self.now.seconds):
            return None
        if self.reference.height == self.was.requests.height:
            return self.reference.height / self.was.seconds, self.rows.height / self.now.seconds
        gaps = self.reference["at"].diff()
        near_s = float(gaps.filter(gaps < self.now.seconds).sum())
        return self.reference.height / max(near_s, 1e-3), self.rows.height / self.now.seconds

    @property
    def traffic(self) -> float | None:
        return self.rates[1] / self.rates[0] if self.rates and self.rates[0] else None

    @cached_property
    def allocations_each_second(self) -> float:
        """What the requests of one process allocate now, going by what each of them used to."""
        if not self.now.seconds:
            return 0.0
        usual = {
            name: was.own_allocations or was.medians.get("allocations", 0) for name, was in self.actions_before.items()
        }
        total = sum(now.count * usual.get(name, 0) for name, now in self.actions_now.items())
        return float(total / self.now.seconds / self.process_count)

    @cached_property
    def cpu_for_each_request(self) -> tuple[float | None, float | None]:
        """The CPU seconds of the processes that serve this stream, in the reference and now."""
        return (self.was.cpu_for_each_request if self.was else None), self.now.cpu_for_each_request

    @cached_property
    def profiles(self) -> Profiles | None:
        mix = {
            name: now.count / self.rows.height * self.reference.height / was.count
            for name, now in self.actions_now.items()
            if (was := self.actions_before.get(name))
        }
        earlier = self.was.recording.of_kind("profile") if self.was and self.is_across_recordings else []
        return pair_profiles(earlier, self.now.recording.of_kind("profile"), mix)

    @cached_property
    def _has_totals(self) -> bool:
        return all(each.is_whole and each.recording.database.totals.height for each in (self.now, self.was) if each)

    @cached_property
    def counts_statements(self) -> bool:
        """`statements` has every statement, and not only those over a threshold."""
        return self._has_totals or all(
            each.recording.database.logs_every_statement for each in (self.now, self.was) if each
        )

    @cached_property
    def statements(self) -> pl.DataFrame:
        """The database's own statements, those that added most time first: see `database.compare_statements`."""
        now, was = self.now, self.was
        later, earlier = (
            None if each is None else each.recording.database.totals if self._has_totals else each.logged_statements
            for each in (now, was)
        )
        assert later is not None
        scale = self.rows.height / was.requests.height if was and was.requests.height else 1.0
        longest_s = now.recording.requests.select(pl.max("latency_s")).item()
        return compare_statements(later, earlier, scale, longest_s, now.recording.database, is_view=self._has_totals)

    @cached_property
    def service_s(self) -> float:
        """The time in the application without any queue. A proxy's log tells it only by its quicker requests."""
        return (
            self.inside_s
            if self.knows_queue
            else sum(each.count * each.low_s for each in self.actions_now.values()) or self.inside_s
        )

    def nature_of(self, growth: Growth, counted: Slowdown | None = None) -> str:
        """What a frame that grew does. Where the log or the database counts no more queries, it just does more work."""
        if growth.nature != "querying" or counted:
            return (
                "computing" if counted and growth.nature == "querying" and not counted.added_queries else growth.nature
            )
        if not (self.counts_statements and self.was):
            return growth.nature
        count, was = pl.col("count"), pl.col("was_count")
        action = self.actions_now.get(growth.action or "")
        added = self.statements.filter(count >= 2 * was).select((count - was).max()).item() or 0
        return "querying" if added >= FEWEST_MORE_QUERIES * (action.count if action else 1) else "computing"

    @cached_property
    def new_messages(self) -> pl.DataFrame:
        """The patterns that are far more frequent than in the reference, commonest first."""
        key, is_timed = ["writer", "pattern"], AT.is_not_null() | self.now.is_whole
        found = (
            self.now.messages.filter(is_timed)
            .group_by(key)
            .agg(pl.col("topic", "exception", "peer").drop_nulls().sort().first(), count=pl.len(), first=AT.min())
        )
        if self.was:
            scale = max(
                (self.now.seconds or 1) / (self.was.seconds or 1), self.rows.height / max(self.was.requests.height, 1)
            )
            found = found.join(self.was.messages.group_by(key).len("usual"), on=key, how="left")
            found = found.filter(pl.col("count") > 5 * scale * pl.col("usual").fill_null(0)).drop("usual")
        return found.sort(-pl.col("count").cast(pl.Int64), *key)

    def sources(self, *kinds: str) -> tuple[str, ...]:
        return self.now.recording.sources("requests", *kinds)


def _with_solitude(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `is_alone`: no other request of its process ran at the same time."""
    if not rows["action_s"].count():
        return rows.with_columns(is_alone=False)
    is_alone = (ENTERED >= LEFT.cum_max().shift()).fill_null(True) & (LEFT <= ENTERED.shift(-1)).fill_null(True)
    is_alone = is_alone.over("host", "pid", order_by=ENTERED)
    return rows.with_columns(is_alone=is_alone & AT.is_not_null())
