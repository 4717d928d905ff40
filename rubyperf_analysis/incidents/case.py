"""A case: one period beside its reference, with every view that a cause may ask for. Each is worked out once."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import polars as pl

from rubyperf_analysis.common.secrets import make_private_label
from rubyperf_analysis.incidents import excess
from rubyperf_analysis.incidents.database import compare_statements
from rubyperf_analysis.incidents.frames import Growth, Profiles, pair_profiles
from rubyperf_analysis.incidents.parts import (
    AT,
    FAILURES,
    IS_FAILURE,
    IS_HIT,
    WIDESPREAD,
    max_of,
    mean_of,
    share_of_excess,
    slice_runs,
)
from rubyperf_analysis.incidents.period import Period
from rubyperf_analysis.incidents.slices import Slice, find_costly_value, find_slices, rows_of
from rubyperf_analysis.incidents.slowdowns import (
    FEWEST_MORE_QUERIES,
    Figures,
    Neighbours,
    Slowdown,
    find_neighbours,
    find_slowdowns,
    measure_endpoints,
)

FAILURE_COST, LEAST_FAILURE_S = 10.0, 1.0
"""Where failures are weighed against waiting, one counts as this many usual requests, and as at least a second."""
PUBLIC_FIELDS = ("endpoint", "route", "host", "pid", "status", "error", "job_queue")
_LOW_QUANTILE = 0.25
"""Up to here a quantile stands for requests that did not wait, which those that ran alone show too."""
_BEYOND_LONGEST = 1.1
"""The database and the application time a statement by different clocks."""
_REFERENCE_RATIO, _FEWEST_IN_REFERENCE, _MOST_IN_REFERENCE = 2, 20_000, 200_000
"""The reference is the quiet requests nearest in time: this many times the episode's, within these bounds."""
_FEWEST_OF_ACTION = 3
"""An action with fewer requests on a side has no ratio."""
_NEARLY_ALL, _UNUSUAL_RATIO = 0.9, 1.5
"""Within a slice that holds this much of the excess, a request was hit if it took this many times the usual."""
_NEW_MESSAGE_RATIO = 5
"""A pattern is new if it comes this many times as often as the reference leads one to expect."""


@dataclass(frozen=True, eq=False)
class Case:
    now: Period
    was: Period | None = None
    """Without a reference, the case is what was wrong all along."""
    show_private: bool = False
    _ratios: dict[object, pl.DataFrame] = field(default_factory=dict, init=False)

    @property
    def noun(self) -> str:
        return "job" if self.now.stream == "job" else "request"

    def label(self, field: str, value: str) -> str:
        """How a value is shown: a client, a user agent and a field's value are private."""
        return value if self.show_private or field in PUBLIC_FIELDS else make_private_label(field, value)

    def name_value(self, field: str, value: str) -> str:
        """Such as `account=7`. A label holds the field's name already."""
        label = self.label(field, value)
        return f"{field}={value}" if label == value else label

    @property
    def is_across_recordings(self) -> bool:
        return self.was is not None and self.was.recording is not self.now.recording

    @cached_property
    def renamed(self) -> dict[str, str]:
        return excess.find_renamings(self.was.requests, self.now.requests) if self.was else {}

    @cached_property
    def reference(self) -> pl.DataFrame:
        """The requests that set what is usual, with the columns of `excess.add_usual`. Empty without a reference."""
        rows = self.was.requests if self.was else self.now.requests.clear()
        most = min(max(_FEWEST_IN_REFERENCE, _REFERENCE_RATIO * self.now.requests.height), _MOST_IN_REFERENCE)
        if (episode := self.now.within) and not self.is_across_recordings and rows.height > most:
            distance = pl.max_horizontal(episode.start - AT, AT - episode.end)
            rows = slice_runs(rows, distance.rank("ordinal") <= most)
        if self.renamed:
            rows = rows.with_columns(pl.col("endpoint").cast(pl.String).replace(self.renamed).cast(pl.Categorical))
        absent = (pl.lit(None, pl.Categorical).alias(name) for name in self.fields if name not in rows.columns)
        return excess.add_usual(rows.with_columns(absent), rows)

    @cached_property
    def drift(self) -> float:
        return excess.measure_drift(*self._successes) if self.was else 1.0

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The period's requests, with the columns of `excess.add_usual` and `excess.add_excess`."""
        is_noise = self.is_across_recordings and self.drift < WIDESPREAD
        return excess.add_excess(self._rated, self.reference, self.drift if is_noise else 1)

    @cached_property
    def _rated(self) -> pl.DataFrame:
        return excess.add_usual(self.now.requests, self.reference)

    @cached_property
    def _successes(self) -> list[pl.DataFrame]:
        """The times of the requests that did not fail, in the reference and now. `ruby_s` is outside the database."""
        columns = pl.col("endpoint", "is_failure", "is_alone", "inside_s", "db_s", "view_s", "app_s", "queries")
        ruby = pl.col("inside_s") - pl.col("db_s")
        return [rows.select(columns, ruby_s=ruby).filter(~IS_FAILURE) for rows in (self.reference, self._rated)]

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
        return max(LEAST_FAILURE_S, FAILURE_COST * (mean_of(self.rows["usual_s"]) or 0))

    @property
    def harm(self) -> pl.Expr:
        """A request's excess in seconds, with its failure."""
        return pl.col("excess_s") + self.failure_s * pl.col(f"excess {FAILURES}")

    @cached_property
    def total_harm(self) -> float:
        return float(self.rows.select(self.harm.sum()).item() or 0)

    @property
    def is_failing(self) -> bool:
        """Most of the harm is failures, and not waiting."""
        return self.excess_s < self.total_harm / 2

    @property
    def is_queued(self) -> bool:
        """Most of the added time is jobs' wait in their queue."""
        return share_of_excess(self.rows, ("delay_s",)) > 0.5

    def share_of_harm(self, rows: pl.Expr) -> float:
        own = float(self.rows.select(self.harm.filter(rows).sum()).item())
        return min(max(own, 0) / self.total_harm, 1.0) if self.total_harm > 0 else 0.0

    def means(self, column: str) -> tuple[float | None, float | None]:
        """In the reference and now."""
        return mean_of(self.reference[column]), mean_of(self.rows[column])

    @cached_property
    def slices(self) -> list[Slice]:
        fields = ("endpoint", "host", "client", *self.fields, "user_agent", "job_queue")
        costly = (find_costly_value(field, self.rows, self.reference, self.drift) for field in self.fields)
        found = find_slices(self.rows, self.reference, fields, self.harm, IS_HIT)
        return found or list(islice(filter(None, costly), 1))

    @property
    def outer_slices(self) -> list[Slice]:
        """Those of the field that tells most, without the one that lies within them."""
        return [each for each in self.slices if each.field == self.slices[0].field]

    @cached_property
    def process_count(self) -> int:
        return int(self.rows.select(pl.struct("host", "pid").n_unique()).item())

    @property
    def hit(self) -> pl.Expr:
        """The requests that the episode hit. Outside a slice that holds nearly all of it, some are slow as ever."""
        outer = self.outer_slices
        if sum(each.excess_share for each in outer) < _NEARLY_ALL:
            return IS_HIT
        if self.now.within and self.now.within.signal == "errors":
            return rows_of(outer) & IS_HIT
        is_unusual = pl.col("latency_s") > pl.max_horizontal("usual_high_s", _UNUSUAL_RATIO * pl.col("usual_s"))
        return rows_of(outer) & (IS_HIT | is_unusual.fill_null(False))

    @cached_property
    def hit_count(self) -> int:
        return int(self.rows.select(self.hit.sum()).item())

    @cached_property
    def knows_actions(self) -> bool:
        """The application logged its requests itself, and not only a proxy."""
        return any("#" in name for name in self.rows["endpoint"].unique().drop_nulls())

    @cached_property
    def knows_database(self) -> bool:
        return bool(self.rows["db_s"].count())

    @cached_property
    def knows_queue(self) -> bool:
        """If not, the time inside the application may include a queue."""
        return self.now.stream == "job" or 2 * self.rows["action_s"].count() > self.rows["latency_s"].count()

    def find_neighbours(self, chosen: pl.Expr, rows: pl.DataFrame | None = None) -> Neighbours | None:
        """How the other requests fared beside the chosen ones, among the case's own rows unless others are given."""
        rows, seconds = self.rows if rows is None else rows, self.now.seconds
        return find_neighbours(rows, chosen.fill_null(False), seconds) if seconds else None

    @cached_property
    def actions_now(self) -> dict[str, Figures]:
        return measure_endpoints(self.rows)

    @cached_property
    def actions_before(self) -> dict[str, Figures]:
        return measure_endpoints(self.reference)

    @cached_property
    def slowdowns(self) -> list[Slowdown]:
        return find_slowdowns(self) if self.was else []

    def ratios(self, column: str, quantile: float = 0.25, floor: float = 0.001) -> pl.DataFrame:
        """For each endpoint, a quantile of a column: `was`, `now`, their `ratio` and the `count` of requests.

        Threads that collide only ever add time, so the lower quartile moves only if every request is slower. Where
        few escape a collision, the requests that ran alone still tell, and so they bound it.
        """
        if (key := (column, quantile, floor)) not in self._ratios:
            value, alone = pl.col(column), pl.col(column).filter("is_alone")
            figures = {"count": value.count(), "now": value.quantile(quantile, "linear").cast(pl.Float64)}
            ratio = (pl.col("now") + floor) / (pl.col("was") + floor)
            if quantile <= _LOW_QUANTILE:
                figures["alone"] = pl.when(alone.count() >= 2).then(alone.median())
                ratio = pl.min_horizontal(ratio, (pl.col("alone") + floor) / (pl.col("alone_before") + floor))
            was, now = (rows.group_by("endpoint").agg(**figures) for rows in self._successes)
            both = now.join(was.rename({"now": "was"}), on="endpoint", suffix="_before")
            both = both.filter(pl.min_horizontal("count", "count_before") >= _FEWEST_OF_ACTION)
            self._ratios[key] = both.select("endpoint", "was", "now", "count", ratio=ratio).sort("ratio")
        return self._ratios[key]

    def usual_ratio(self, column: str, quantile: float = 0.25) -> float | None:
        """The median of `ratios`. None if no endpoint has the column on both sides."""
        return (
            self.ratios(column, quantile)["ratio"].quantile(0.5, "lower")
            if self._successes[1][column].count()
            else None
        )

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
    def length_ratio(self) -> float:
        """Turns a count in the reference into what is due in the period. Zero without a reference."""
        return (self.now.seconds or 1) / (self.was.seconds or 1) if self.was else 0.0

    @property
    def traffic(self) -> float | None:
        """The ratio of the `rates`."""
        return self.rates[1] / self.rates[0] if self.rates and self.rates[0] else None

    @cached_property
    def allocations_each_second(self) -> float:
        """What the requests of one process allocate now, going by what each of them used to."""
        if not self.now.seconds:
            return 0.0
        usual = self.actions_before
        total = sum(now.count * usual[name].allocations for name, now in self.actions_now.items() if name in usual)
        return float(total / self.now.seconds / self.process_count)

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
        databases = (each.recording.database for each in (self.now, self.was) if each)
        return self._has_totals or all(each.logs_every_statement for each in databases)

    @cached_property
    def statements(self) -> pl.DataFrame:
        """The database's own statements as `database.compare_statements` gives them, with `is_foreign`."""
        now, was = self.now, self.was
        later, *earlier = (
            each.recording.database.totals if self._has_totals else each.logged_statements
            for each in (now, was)
            if each
        )
        scale = self.rows.height / was.requests.height if was and was.requests.height else 1.0
        both = compare_statements(later, earlier[0] if was else later.clear(), scale, is_view=self._has_totals)
        # No request can have run a statement that took longer than the longest of them.
        longest_s = max_of(now.recording.requests["latency_s"])
        is_too_long = pl.col("mean_s") > _BEYOND_LONGEST * longest_s if longest_s else pl.lit(False)
        return both.with_columns(is_foreign=now.recording.database.is_foreign | is_too_long)

    @cached_property
    def service_s(self) -> float:
        """The time in the application without any queue. A proxy's log tells it only by its quicker requests."""
        if self.knows_queue:
            return self.inside_s
        return sum(each.count * each.low_s for each in self.actions_now.values()) or self.inside_s

    def classify_growth(self, growth: Growth) -> str:
        """What a frame that grew does. Where the database counts no more queries, it just does more work."""
        if growth.nature != "querying" or not (self.counts_statements and self.was):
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
            scale = max(self.length_ratio, self.rows.height / max(self.was.requests.height, 1))
            found = found.join(self.was.messages.group_by(key).len("usual"), on=key, how="left")
            found = found.filter(pl.col("count") > _NEW_MESSAGE_RATIO * scale * pl.col("usual").fill_null(0)).drop(
                "usual"
            )
        return found.sort(-pl.col("count").cast(pl.Int64), *key)

    def sources(self, *kinds: str) -> tuple[str, ...]:
        return self.now.recording.sources("requests", *kinds)
