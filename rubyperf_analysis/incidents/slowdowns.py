"""The actions that got slower by themselves, each with the query, template or method that holds its added time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.incidents.frames import Growth
from rubyperf_analysis.incidents.parts import (
    ENTERED,
    INSIDE,
    IS_FAILURE,
    IS_TIMED,
    LEFT,
    MORE_ALLOCATIONS,
    MORE_TRAFFIC,
    median_of,
)

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

LEAST_RISE, LEAST_RISE_S, SURE_Z = 1.2, 0.002, 3.0
"""An action is slower if its median rose by this much beyond the drift, and by this many standard errors."""
TAIL_RATIO, TAIL_MARGIN_S, TAIL_SHARE = 5.0, 0.5, 0.15
"""Or if requests that take this much longer than its median are new, and hold this share of the excess."""
TAIL_RISE, ANY_RISE = 4, 1.1
"""A tail is new if it is this many times as common. A median that rose by less than the second has not moved."""
ROUTE_RATIO, ROUTE_SHARE = 1.5, 0.7
"""A route stands for its action if it rose this many times as far, and has this share of the added time."""
NEW_ACTION_RATIO, NEW_ACTION_SHARE = 5.0, 0.3
"""An action that the reference lacks counts if it takes this many mean requests, and this share of all the time."""
MORE_QUERIES, FEWEST_MORE_QUERIES = 1.5, 5
"""A request surely makes more queries if they rose by this ratio and this number. Pages vary by a few."""
ALLOCATING_SHARE = 0.1
"""Allocations account for a rise in time only if they rose by this share of it."""
WAITING_CPU_SHARE, COMPUTING_CPU_SHARE = 0.25, 0.5
"""Of the added time, as CPU time."""
GROWTH_SHARE = 0.25
"""A frame that grew by less than this part of its action's added time is a bystander."""
DETAIL_SHARE, VIEW_SHARE = 0.3, 0.25
"""A statement or template is named if it has this much of the added time, a template only if views have this much."""
INNER_TEMPLATE_SHARE = 0.6
"""A template stands for the one around it if it holds this much of that one's rise."""
FEWEST_NEIGHBOURS, SPARED_S, DELAYED_S = 8, 0.015, 0.05
"""Other threads' requests beside a slow action take this much longer if it waits, and if it holds the GVL."""
_UNEVEN_SHARE = 0.3
"""The same work seldom varies so much that its quickest quarter takes under this share of its slowest's time."""
_BEYOND_ELSEWHERE = 3
"""A delay this many times that of other requests belongs to the process, and not to the whole service."""
_BEYOND_OTHER_THREADS = 1.5
"""The other threads' allocations in the added time are an estimate, so an action must clearly exceed them."""
_LEAST_CPU_RISE = 0.3
"""A smaller rise in CPU time for each request is lost in the noise of the host's tools."""
_MORE_WORK = 1.5
"""Allocations hardly vary by chance, so with this many times as many, less proof is asked of the times."""
_SMALLEST_CROWD = 3
"""Among fewer actions, the slower one would itself be the median."""
_FEWEST_REQUESTS = 3
"""A median of fewer says nothing."""
_MOST_SLOWDOWNS, _MOST_ROUTES = 20, 4
"""Limits on work: each slowdown is put to every cause, and an action with more routes is judged only as a whole."""
_COUNTS = ("queries", "allocations")
_ENDPOINT = pl.col("endpoint")


@dataclass(frozen=True)
class Figures:
    """One request of an action. Its time is that inside the application, in seconds."""

    count: int
    mean_s: float
    median_s: float
    low_s: float
    high_s: float
    """The quartiles."""
    level: float
    spread: float
    """The mean and the variance of the times' logarithms."""
    means: dict[str, float]
    medians: dict[str, float]
    """Of each known part, and of `queries` and `allocations`."""
    alone_s: float | None
    own_allocations: float | None
    """These two are medians among requests that had their process to themselves. Ruby counts for the whole process."""

    @property
    def allocations(self) -> float:
        """The best figure at hand. Zero if the log counts none."""
        return self.own_allocations or self.medians.get("allocations", 0)

    @property
    def is_uneven(self) -> bool:
        return self.low_s < _UNEVEN_SHARE * self.high_s


def measure_endpoints(rows: pl.DataFrame, key: pl.Expr = _ENDPOINT, chosen: pl.Expr = IS_TIMED) -> dict[Any, Figures]:
    """Of the chosen requests, for each value of the key. The rarest is first."""
    known = [name for name in (*INSIDE, "gc_logged_s", *_COUNTS) if rows[name].count() or name == "app_s"]
    if not rows["inside_s"].count():
        return {}
    inside, alone = pl.col("inside_s"), pl.col("counted").filter("is_alone")
    values = [pl.col(name) if name in _COUNTS else pl.col(name).fill_null(0) for name in known]
    level = (inside + 0.002).log()
    timed = rows.select(*values, "is_alone", inside.cast(pl.Float64), key=key, counted="allocations", is_chosen=chosen)
    table = (
        timed.filter("is_chosen", inside.is_not_null(), pl.col("key").is_not_null())
        .group_by("key")
        .agg(
            count=pl.len(),
            mean_s=inside.mean(),
            median_s=inside.median(),
            low_s=inside.quantile(0.25, "linear"),
            high_s=inside.quantile(0.75, "linear"),
            level=level.mean(),
            spread=level.var().fill_null(1),
            means=pl.struct(pl.col(known).cast(pl.Float64).mean()),
            medians=pl.struct(pl.col(known).median()),
            alone_s=pl.when(pl.col("is_alone").sum() >= _FEWEST_REQUESTS).then(inside.filter("is_alone").median()),
            own_allocations=pl.when(alone.count() >= _FEWEST_REQUESTS).then(alone.median()),
        )
    )
    found = {}
    for row in table.sort("count").to_dicts():
        for figure in ("means", "medians"):
            row[figure] = {name: value for name, value in row[figure].items() if value is not None}
        name = row.pop("key")
        found[name] = Figures(**row)
    return found


@dataclass(frozen=True)
class Neighbours:
    """How the other requests of a process fared, as medians of their added time."""

    count: int
    added_s: float
    """Of those that ran beside the chosen ones."""
    elsewhere_added_s: float
    """Of those that ran at other times."""
    duty: float
    """The share of the time in which one of the chosen ones ran, in the mean process that ran any."""

    @property
    def are_delayed(self) -> bool:
        return self.added_s >= max(DELAYED_S, _BEYOND_ELSEWHERE * self.elsewhere_added_s)


def find_neighbours(rows: pl.DataFrame, chosen: pl.Expr, seconds: float) -> Neighbours | None:
    is_known = pl.all_horizontal(pl.col("at", "pid", "action_s", "inside_s").is_not_null())
    added, process = pl.col("inside_s") - pl.col("usual_inside_s"), pl.struct("host", "pid").hash()
    timed = rows.select(is_known=is_known, is_chosen=chosen, added=added, process=process, began=ENTERED, left=LEFT)
    runs = timed.filter("is_known", "is_chosen").sort("began")
    if runs.is_empty():
        return None
    runs = runs.select("process", start="began", until=pl.col("left").cum_max().over("process"))
    others = timed.filter("is_known", ~pl.col("is_chosen")).sort("left")
    others = others.join_asof(runs, left_on="left", right_on="start", by="process", check_sortedness=False)
    is_beside = (others["until"] > others["began"]).fill_null(False)
    beside_s, elsewhere_s = (median_of(others["added"].filter(test)) or 0 for test in (is_beside, ~is_beside))
    busy = (pl.col("until") - pl.max_horizontal("start", pl.col("until").shift().over("process"))).clip(0).sum()
    duty = runs.select(busy / pl.n_unique("process")).item() / seconds
    return Neighbours(int(is_beside.sum()), beside_s, max(elsewhere_s, 0), duty)


@dataclass(frozen=True)
class Detail:
    """A statement or a template. The figures are for one request of the action, and None where a side logs none."""

    name: str
    caller: str | None
    was_count: float | None
    now_count: float
    was_s: float | None
    now_s: float
    added_s: float
    """Net of drift."""

    @property
    def added_count(self) -> float:
        return self.now_count - (self.was_count or 0)


@dataclass(frozen=True, eq=False)
class Slowdown:
    case: "Case"
    name: str
    was: Figures
    now: Figures
    rows: pl.Expr
    is_tail: bool = False
    """Most of the action's requests are as before, and `now` is of the others."""
    is_new: bool = False
    """The reference lacks the action, and `was` is the service's mean request."""
    route: str = ""
    """Where only one of the action's routes got slower, `was` and `now` are of that."""

    @property
    def added_s(self) -> float:
        """What one request takes beyond what it would have on this machine before."""
        return max(self.now.mean_s - self.case.drift * self.was.mean_s, self.typical_added_s / 2, 1e-6)

    @property
    def typical_added_s(self) -> float:
        return max(self.now.median_s - self.case.drift * self.was.median_s, 1e-6)

    @property
    def total_s(self) -> float:
        return self.added_s * self.now.count

    @property
    def ratio(self) -> float:
        """Of the medians, net of drift."""
        return self.now.median_s / max(self.case.drift * self.was.median_s, 1e-4)

    def share(self, *parts: str) -> float:
        """How much of the typical request's added time lies in these parts."""
        was, now = self.was.medians, self.now.medians
        rises = {part: max(now.get(part, 0) - self.case.drift * was.get(part, 0), 0) for part in INSIDE}
        return sum(rises[part] for part in parts) / max(sum(rises.values()), 1e-9)

    def part_ratio(self, part: str) -> float:
        return (self.now.medians.get(part, 0) + 0.001) / (self.was.medians.get(part, 0) + 0.001)

    @property
    def has_more_database_time(self) -> bool:
        return self.part_ratio("db_s") >= MORE_QUERIES * self.case.drift

    @property
    def largest_part(self) -> str:
        return max(INSIDE, key=self.share)

    @property
    def counts_queries(self) -> bool:
        return "queries" in self.was.medians and "queries" in self.now.medians

    @property
    def added_queries(self) -> float:
        """Zero unless the log counts surely more."""
        if not self.counts_queries:
            return 0.0
        was, now = self.was.medians["queries"], self.now.medians["queries"]
        return now - was if now >= max(MORE_QUERIES * was, was + FEWEST_MORE_QUERIES) else 0.0

    @cached_property
    def allocates_more(self) -> bool | None:
        """None if the log does not count allocations."""
        if self.was.own_allocations and self.now.own_allocations:
            return self.surely_allocates_more
        was, now = (side.medians.get("allocations") for side in (self.was, self.now))
        if not (was and now):
            return None
        # An action that computes allocates about as fast as it did. One that waits gains only the other threads'.
        of_others = self.case.allocations_each_second * self.typical_added_s
        own_pace = was / max(self.was.median_s * self.case.drift, 1e-4) * self.typical_added_s
        return now >= MORE_ALLOCATIONS * was and now - was > min(
            _BEYOND_OTHER_THREADS * of_others, (own_pace + of_others) / 2
        )

    @property
    def surely_allocates_more(self) -> bool:
        """By requests that ran alone, or by so much that no other thread could have done it."""
        least = max(MORE_ALLOCATIONS, 1 + ALLOCATING_SHARE * (self.ratio - 1))
        if self.was.own_allocations and self.now.own_allocations:
            return self.now.own_allocations >= least * self.was.own_allocations
        was, now = (side.medians.get("allocations", 0) for side in (self.was, self.now))
        return now >= least * was > 0 and now - was > 2 * self.case.allocations_each_second * self.typical_added_s

    @cached_property
    def process_cpu_share(self) -> float | None:
        """The part of the added time that the application's processes spent on a CPU, if the host's tools can tell."""
        was, now = self._reference.cpu_for_each_request, self.case.now.cpu_for_each_request
        added = self.total_s / self.case.rows.height
        if was is None or now is None or added < _LEAST_CPU_RISE * was:
            return None
        return (now - max(self.case.drift, 1) * was) / added

    @cached_property
    def profiled_cpu_share(self) -> float | None:
        """At most this part of the added time is CPU time, by a pair of CPU profiles."""
        profiles = self.case.profiles
        if (
            not profiles
            or not profiles.was
            or profiles.sees_waiting
            or not (ratio := profiles.measure_ratio(self.name))
        ):
            return None
        return (ratio - 1) / max(self.ratio - 1, 1e-3)

    @property
    def is_computing(self) -> bool:
        return (self.process_cpu_share or 0) > COMPUTING_CPU_SHARE

    @property
    def sign_of_waiting(self) -> str:
        """A sentence on why the added time is not CPU time. Empty if nothing shows that."""
        if self.is_computing:
            return ""
        if (share := self.profiled_cpu_share) is not None:
            return "Its CPU time in the profile explains little of that." if share < WAITING_CPU_SHARE else ""
        if (share := self.process_cpu_share) is not None and share < WAITING_CPU_SHARE:
            return "The process uses hardly more CPU time for a request than it did."
        return ""

    @cached_property
    def holds_gvl(self) -> bool | None:
        """By how the other threads of its process fared beside it. None if the log cannot tell."""
        beside = self.case.find_neighbours(self.rows) if self.typical_added_s >= 2 * DELAYED_S else None
        if beside is None or beside.count < FEWEST_NEIGHBOURS:
            return None
        return beside.are_delayed or (False if beside.added_s < SPARED_S else None)

    @cached_property
    def growth(self) -> Growth | None:
        """The deepest frame of the application that holds most of the added time."""
        profiles, lead = self.case.profiles, self.case.slowdowns[0]
        if profiles is None:
            return None
        if not self.case.knows_actions:
            found = profiles.find_growth(None) if self is lead and (profiles.was or self.ratio >= 2) else None
        elif profiles.was is None:
            # One profile cannot show what grew, unless most of the time that it sees is new.
            is_mostly_new = self.ratio >= 2 and (profiles.sees_waiting or self.allocates_more or self.is_computing)
            found = profiles.find_growth([self.name]) if is_mostly_new else None
        elif (share := self.profiled_cpu_share) is not None and share < WAITING_CPU_SHARE / 2:
            found = None
        elif self is lead:
            # A callback's stack holds no action, so the actions that slowed most answer for those too.
            found = profiles.find_growth([self.name, None])
        else:
            is_alike = self.share("app_s") >= 0.5 and self.added_s >= lead.added_s / 2
            found = profiles.find_growth([self.name]) or (profiles.find_growth([None]) if is_alike else None)
        is_large = found and found.added >= GROWTH_SHARE * self.total_s / self.case.inside_s
        return found if is_large or (found and found.nature == "database") else None

    @property
    def nature(self) -> str | None:
        """What the frame that grew does. Where the log counts no more queries, it just does more work."""
        if self.growth and self.growth.nature == "querying" and self.counts_queries:
            return "querying" if self.added_queries else "computing"
        return self.case.classify_growth(self.growth) if self.growth else None

    def list_repeated_statements(self, fewest: float) -> list[Detail]:
        """Those that a request runs at least this many more times than it did, most first."""
        found = (each for each in self._statements if each.added_count >= fewest)
        return sorted(found, key=lambda each: (-each.added_count, each.name))

    @property
    def slower_statement(self) -> Detail | None:
        least_s = DETAIL_SHARE * self.share("db_s") * self._mean_added_s
        found = (each for each in self._statements if each.added_s >= least_s)
        return min(found, key=lambda each: (-each.added_s, each.name), default=None)

    @cached_property
    def slower_template(self) -> Detail | None:
        """A template's time includes those within it, so the innermost that holds most of the rise is the smallest."""
        if self.share("view_s") < VIEW_SHARE:
            return None
        templates = self._compare_details(self._reference.templates, self.case.now.templates)
        least_s = max([DETAIL_SHARE * self._mean_added_s, *(INNER_TEMPLATE_SHARE * each.added_s for each in templates)])
        found = (each for each in templates if each.added_s >= least_s)
        return min(found, key=lambda each: (each.now_s, each.name), default=None)

    @cached_property
    def _statements(self) -> list[Detail]:
        return self._compare_details(self._reference.statements, self.case.now.statements)

    @property
    def _reference(self) -> "Period":
        assert self.case.was
        return self.case.was

    @property
    def _mean_added_s(self) -> float:
        return self.total_s / self.case.actions_now[self.name].count

    def _compare_details(self, earlier: pl.DataFrame, later: pl.DataFrame) -> list[Detail]:
        if later.is_empty():
            return []
        is_own = _ENDPOINT.replace(self.case.renamed) == self.name
        usual = {
            name: (count / self.was.count, seconds / self.was.count)
            for _, name, _, count, seconds in earlier.filter(is_own).rows()
        }
        requests, found = self.case.actions_now[self.name].count, []
        for _, name, caller, count, seconds in later.filter(is_own).rows():
            was_count, was_s = usual.get(name, (0.0, 0.0)) if earlier.height else (None, None)
            added_s = seconds / requests - self.case.drift * (was_s or 0)
            found.append(Detail(name, caller, was_count, count / requests, was_s, seconds / requests, added_s))
        return found


def find_slowdowns(case: "Case") -> list[Slowdown]:
    """Those that added most time come first."""
    found = {each.name: each for each in (*_find_new_actions(case), *_find_tails(case), *_find_shifts(case))}
    return sorted(found.values(), key=lambda each: (-each.total_s, each.name))[:_MOST_SLOWDOWNS]


def _find_shifts(case: "Case") -> Iterator[Slowdown]:
    """An action is judged whole, and then in each of its routes, since a page may be slower while its JSON is not."""
    candidates = [(name, "", case.actions_before.get(name), now) for name, now in case.actions_now.items()]
    if routes := _measure_routes(case.rows):
        usual = _measure_routes(case.reference)
        candidates += [(*key, usual.get(key), now) for key, now in routes.items()]
    found: dict[str, Slowdown] = {}
    for name, route, was, now in candidates:
        if was is None or min(was.count, now.count) < _FEWEST_REQUESTS:
            continue
        rows = (_ENDPOINT == name) & (pl.col("route") == route if route else True)
        slowdown = Slowdown(case, name, was, now, rows, route=route)
        whole = found.get(name)
        is_sharper = not whole or (
            slowdown.ratio >= ROUTE_RATIO * whole.ratio and slowdown.total_s >= ROUTE_SHARE * whole.total_s
        )
        if is_sharper and _is_slower(slowdown):
            found[name] = slowdown
    yield from found.values()


def _measure_routes(rows: pl.DataFrame) -> dict[tuple[str, str], Figures]:
    """By endpoint and route, for the endpoints that have several routes."""
    key = ["endpoint", "route"]
    counts = rows.group_by(key).agg(count=IS_TIMED.sum()).drop_nulls().filter(pl.col("count") >= _FEWEST_REQUESTS)
    varied = counts.filter(pl.len().over("endpoint").is_between(2, _MOST_ROUTES)).select(key).with_row_index("number")
    if varied.is_empty():
        return {}
    numbers = rows.select(key).join(varied, on=key, how="left", maintain_order="left")["number"]
    return {varied.row(number)[1:]: each for number, each in measure_endpoints(rows, pl.lit(numbers)).items()}


def _is_slower(slowdown: Slowdown) -> bool:
    case, was, now = slowdown.case, slowdown.was, slowdown.now
    has_more_work = slowdown.added_queries or (was.own_allocations or math.inf) * _MORE_WORK < (
        now.own_allocations or 0
    )
    error = math.sqrt(max(was.spread, 1e-4) / was.count + max(now.spread, 1e-4) / now.count)
    if (now.level - was.level - math.log(case.drift)) / error < (SURE_Z / 2 if has_more_work else SURE_Z):
        return False
    if slowdown.ratio < LEAST_RISE or slowdown.typical_added_s < LEAST_RISE_S or now.median_s < ANY_RISE * was.median_s:
        return False
    if has_more_work:
        return True
    if was.alone_s and now.alone_s:
        # If it is as quick as ever when it has the process to itself, other threads took the time.
        return now.alone_s >= ANY_RISE * case.drift * was.alone_s
    # More traffic slows every action, and in a proxy's log so does any queue. One must stand out from that crowd.
    crowd = case.ratios("inside_s", 0.5)
    if crowd.height < _SMALLEST_CROWD or (case.knows_queue and (case.traffic or 1) < MORE_TRAFFIC):
        return True
    added_s, ratio = crowd.select((pl.col("now") - pl.col("was")).quantile(0.25), pl.median("ratio")).row(0)
    is_beyond = not case.knows_queue or slowdown.ratio * case.drift >= LEAST_RISE * ratio
    return bool(slowdown.typical_added_s >= 2 * added_s and is_beyond)


def _find_tails(case: "Case") -> Iterator[Slowdown]:
    is_extreme = pl.col("inside_s") > TAIL_RATIO * max(case.drift, 1) * pl.col("usual_inside_s") + TAIL_MARGIN_S
    extremes = case.rows.filter(is_extreme)
    if extremes.height < _FEWEST_REQUESTS:
        return
    rates = dict(case.reference.group_by("endpoint").agg(is_extreme.mean()).rows())
    whole_s = case.rows.select(pl.sum_horizontal(f"excess {part}" for part in INSIDE).clip(0).sum()).item()
    for name, now in measure_endpoints(extremes, chosen=pl.lit(True)).items():
        was = case.actions_before.get(name)
        if was is None or now.count < _FEWEST_REQUESTS or name not in case.actions_now:
            continue
        slowdown = Slowdown(case, name, was, now, (_ENDPOINT == name) & is_extreme, is_tail=True)
        if (
            now.count > TAIL_RISE * rates[name] * case.actions_now[name].count
            and slowdown.total_s >= TAIL_SHARE * whole_s
        ):
            yield slowdown


def _find_new_actions(case: "Case") -> Iterator[Slowdown]:
    for name, now in case.actions_now.items():
        is_large = now.count >= _FEWEST_REQUESTS and now.count * now.mean_s >= NEW_ACTION_SHARE * case.inside_s
        if is_large and name not in case.actions_before:
            usual = measure_endpoints(case.reference, pl.lit("all"), ~IS_FAILURE).get("all")
            if usual and now.median_s >= NEW_ACTION_RATIO * usual.mean_s:
                yield Slowdown(case, name, usual, now, _ENDPOINT == name, is_new=True)
