"""Names why one action got slower, from its counts, its parts, the profile and the process's CPU time."""

from dataclasses import dataclass, replace

from rubyperf_analysis.causes import external_wait, gc_pressure, n_plus_one, slow_query
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.causes.logged_queries import quoted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.explaining import details
from rubyperf_analysis.explaining.account import Account
from rubyperf_analysis.explaining.code import Growth, Profiles
from rubyperf_analysis.explaining.movement import Move, Movement
from rubyperf_analysis.kinds import series

SLOWER_CODE = "slower-code"
SLOWER_CODE_REMEDY = (
    "Read what changed in that code and in its callers, and in the data that it gets. Look for a cache that no longer "
    "hits, a list that lost its limit, or work that moved inside a loop."
)
_GC_REMEDY = (
    "Look for a new call of `GC.start` or `ObjectSpace.each_object`, for changed `RUBY_GC_*` settings, and for data "
    "that the process now keeps, which makes each major collection longer."
)
WALL_PROFILE = "Profile the slow action with stackprof, in `mode: :wall` with `raw: true`, from inside the request."
SQL_LOG = "Log the SQL for a minute, with `config.log_level = :debug` and `verbose_query_logs`."
_MOST = 0.5
_QUERYING = 0.4
_RUBY_PER_QUERY_S = 0.0003
"""The least that Active Record spends on building a query and reading its answer."""
_LITTLE, _MUCH = 0.25, 0.5
"""Of the added time, as CPU time."""
_LAYERS = {
    "orm": "Active Record",
    "database": "the database",
    "views": "rendering",
    "json": "JSON",
    "gc": "GC",
    "logging": "logging",
    "cache": "the cache",
    "http": "an HTTP client",
}


@dataclass(frozen=True)
class Named:
    finding: Finding
    """Its cost and share are filled in once all causes are known."""
    culprit: str = ""
    """The frame, template or query. Actions that share one have one cause."""
    is_own: bool = True
    """It rests on more than time, which any neighbour in the process could have taken."""


def _finding(id: str, subject: str, title: str, evidence: list[str], remedy: str, sources: tuple[str, ...]) -> Finding:
    text = " ".join(filter(None, evidence))
    return Finding(id, "confirmed", title, text, "", remedy, 0.0, subject=subject, sources=sources)


def on_growth(growth: Growth | None) -> str:
    if growth is None:
        return ""
    was = (
        ""
        if growth.was is None
        else f", up from {units.percent(growth.was)}"
        if growth.was
        else ", and was not in the earlier one"
    )
    layer = (
        f" Most of that is in {_LAYERS[growth.layer]}." if growth.layer in _LAYERS and growth.waiting < _MOST else ""
    )
    callers = f" It is called from {', from '.join(growth.callers)}." if growth.callers else ""
    return f"{growth.frame} has {units.percent(growth.now)} of the profile{was}.{layer}{callers}"


def from_growth(growth: Growth, action: str | None, evidence: list[str], sources: tuple[str, ...] = ()) -> Named:
    """What the profile alone says of a frame."""
    within = f" in {action}" if action and action != growth.frame else ""
    if growth.layer == "database":
        id, remedy, does = slow_query.ID, slow_query.REMEDY, "waits longer for the database"
    elif growth.waiting >= _MOST:
        awaited = external_wait.AWAITED.get(growth.layer, "something outside Ruby")
        id, remedy, does = external_wait.ID, external_wait.REMEDY, f"waits for {awaited}"
        evidence = [*evidence, f"The wait is in {growth.beneath}." if growth.beneath else ""]
    elif growth.querying >= _QUERYING:
        id, remedy, does = n_plus_one.ID, n_plus_one.REMEDY, "makes many more queries"
        evidence = [
            *evidence,
            f"{units.percent(growth.querying)} of its added time goes into building and sending queries.",
        ]
    else:
        id, remedy, does = SLOWER_CODE, SLOWER_CODE_REMEDY, "does more work"
    subject = ", ".join(dict.fromkeys(filter(None, (action, growth.frame))))
    title = f"{growth.located} {does}{within}"
    return Named(
        _finding(id, subject, title, [on_growth(growth), *evidence], remedy, (*sources, *growth.sources)), growth.frame
    )


@dataclass(frozen=True, eq=False)
class Slowdown:
    move: Move
    movement: Movement
    profiles: Profiles | None

    def named(self) -> Named | None:
        """None if the captures cannot tell waiting from computing."""
        growth = self._growth()
        return (
            self._more_queries(growth)
            or self._database(growth)
            or self._in_code(growth)
            or self._in_gc()
            or self._by_elimination()
        )

    def _growth(self) -> Growth | None:
        move, profiles = self.move, self.profiles
        if profiles is None:
            return None
        if profiles.was is None:
            # One profile cannot show what grew, unless most of the time that it sees is new.
            is_new = move.ratio >= 2 and (profiles.sees_waiting or self._allocates_more())
            return profiles.growth([move.name]) if is_new else None
        if not self.movement.now.roles.logs:
            return profiles.growth(None) if move is self.movement.slower[0] else None
        ratio = profiles.ratio(move.name)
        if ratio is not None and not profiles.sees_waiting and self._cpu_share(ratio) < _LITTLE / 2:
            return None
        # A callback's stack holds no action, so the actions that slowed most answer for those too.
        if move is (lead := self.movement.slower[0]):
            return profiles.growth([move.name, None])
        is_alike = move.part("app") >= _MOST and move.excess_s >= _MOST * lead.excess_s
        return profiles.growth([move.name]) or (profiles.growth([None]) if is_alike else None)

    def _accounts_for(self, growth: Growth) -> bool:
        """A frame that grew by far less than the action did is a bystander."""
        return growth.added >= _LITTLE * self._share_of_all

    @property
    def _share_of_all(self) -> float:
        return self.move.total_s / (self.movement.now.count * self.movement.now.mean_s)

    def _cpu_share(self, ratio: float) -> float:
        """At most this part of the added time is CPU time, if the action's CPU time grew by this ratio."""
        return (ratio - 1) / (self.move.ratio - 1)

    def _found(
        self, id: str, title: str, evidence: list[str], remedy: str, growth: Growth | None, culprit: str = ""
    ) -> Named:
        sources = (self.move.now.log.name, *(growth.sources if growth else ()))
        subject = ", ".join(dict.fromkeys(filter(None, (self.move.name, growth.frame if growth else ""))))
        return Named(
            _finding(id, subject, title, evidence, remedy, sources), culprit or (growth.frame if growth else "")
        )

    def _on_part(self, part: str, words: str) -> str:
        was, now = (units.duration(side.parts.get(part, 0)) for side in (self.move.was, self.move.now))
        return f"{words} went from {was} to {now} a request."

    def _on_counts(self) -> str:
        said = []
        for name in ("queries", "allocations"):
            was, now = (getattr(side, name) for side in (self.move.was, self.move.now))
            if was and now and (name == "queries" or self._allocates_more()):
                figures = [f"{each.value:,.0f}" for each in (was, now)]
                change = (
                    f"stayed at {figures[0]}" if figures[0] == figures[1] else f"went from {figures[0]} to {figures[1]}"
                )
                said.append(f"{name.capitalize()} a request {change}.")
        return " ".join(said)

    def _more_queries(self, growth: Growth | None) -> Named | None:
        move = self.move
        repeated = details.repeated_queries(move, n_plus_one.FEWEST_REPEATS / 2)
        if move.was.queries and move.now.queries:
            more = move.now.queries.value - move.was.queries.value if move.has_more_queries else 0.0
        else:
            more = sum(each.now_count for each in repeated) if move.part("db") >= _LITTLE / 2 else 0.0
        if not more or more * _RUBY_PER_QUERY_S / move.excess_s + move.part("db") < _LITTLE:
            return None
        evidence = [
            f"A request runs {quoted(each.name, each.caller)}, {each.now_count:,.0f} times"
            + ("." if each.was_count is None else f", up from {each.was_count:,.0f}.")
            for each in repeated[:2]
        ]
        who = (
            f"{growth.located} queries once for each row in {move.name}"
            if growth and growth.frame != move.name
            else f"{move.name} queries once for each row"
        )
        evidence += [self._on_counts(), "" if repeated else on_growth(growth)]
        return self._found(
            n_plus_one.ID, who, evidence, n_plus_one.REMEDY, growth, repeated[0].name if repeated else ""
        )

    def _database(self, growth: Growth | None) -> Named | None:
        move = self.move
        if move.part("db") < _MOST or (growth and growth.querying >= _QUERYING):
            return None
        query = details.slower_query(move)
        evidence = [self._on_part("db", "Database time"), self._on_counts()]
        if query:
            was = (
                ""
                if query.was_s is None
                else f", up from {units.duration(query.was_s)}"
                if query.was_count
                else ", and is new"
            )
            statement = quoted(query.name, query.caller) + ("," if query.caller else "")
            evidence.append(f"{statement} takes {units.duration(query.now_s)} a request{was}.")
        else:
            evidence.append(on_growth(growth))
        where = f", in {growth.located}" if growth and growth.frame != move.name else ""
        named = self._found(
            slow_query.ID,
            f"{move.name} waits longer for the database{where}",
            evidence,
            slow_query.REMEDY,
            growth,
            query.name if query else "",
        )
        if not (query or growth or move.now.queries) and self._allocates_more():
            why = "Many small queries would look the same, and this log does not count them."
            return replace(named, finding=doubted(named.finding, why, SQL_LOG))
        # A thread that returns from the database waits for the GVL, and Rails counts that as database time.
        return replace(named, is_own=bool(query or growth) or move.ratio >= 2)

    def _in_code(self, growth: Growth | None) -> Named | None:
        move = self.move
        template = details.slower_template(move) if move.part("view") >= _MOST / 2 else None
        evidence = [self._on_counts()]
        if template:
            was = "" if template.was_s is None else f", up from {units.duration(template.was_s)}"
            renders = ""
            if template.was_count and template.now_count >= 1.5 * template.was_count:
                renders = f" It is rendered {template.now_count:,.0f} times, up from {template.was_count:,.0f}."
            evidence.insert(0, f"{template.name} takes {units.duration(template.now_s)} a request{was}.{renders}")
        if growth and self._accounts_for(growth):
            named = from_growth(growth, move.name, evidence, (move.now.log.name,))
            if named.finding.id == n_plus_one.ID and move.now.queries and not move.has_more_queries:
                return from_growth(replace(growth, querying=0), move.name, evidence, (move.now.log.name,))
            return named
        is_computing = self._process_share() > _MUCH and not self._in_gc()
        if self._is_waiting() or not (self._allocates_more() or is_computing):
            return None
        part = max(move.now.parts, key=move.part)
        evidence.insert(
            0,
            self._on_part(
                part,
                {"view": "View time", "gc": "GC time", "db": "Database time"}.get(
                    part, "Time outside the database and views"
                ),
            ),
        )
        title = f"{template.name} does more work in {move.name}" if template else f"{move.name} does more work"
        named = self._found(SLOWER_CODE, title, evidence, SLOWER_CODE_REMEDY, None, template.name if template else "")
        if (
            move.now.queries is None
            and move.part("db") >= _LITTLE / 4
            and move.now.parts.get("db", 0) >= 1.5 * move.drift * move.was.parts.get("db", 0)
        ):
            rise = self._on_part("db", "Database time")
            why = f"{rise} That may be a query for each row, which this log does not count."
            return replace(named, finding=doubted(named.finding, why, SQL_LOG))
        return replace(named, is_own=self._allocates_more())

    def _in_gc(self) -> Named | None:
        shares = self.profiles.gc() if self.profiles else None
        if self.move.part("gc") >= _MOST:
            evidence = self._on_part("gc", "GC time")
        elif shares and shares[1] - shares[0] >= _LITTLE * self._share_of_all:
            evidence = f"GC went from {units.percent(shares[0])} to {units.percent(shares[1])} of the profile."
        else:
            return None
        title = f"{self.move.name} spends longer in garbage collection"
        return self._found(gc_pressure.ID, title, [evidence, self._on_counts()], _GC_REMEDY, None, "GC")

    def _by_elimination(self) -> Named | None:
        move = self.move
        if not self.movement.now.roles.logs:
            return None
        proof = self._is_waiting()
        if not proof and (move.now.allocations is None or move.was.allocations is None):
            return None
        part = max(move.now.parts, key=move.part)
        evidence = [
            self._on_part(part, "View time" if part == "view" else "Time outside the database and views"),
            proof,
        ]
        named = self._found(
            external_wait.ID,
            f"{move.name} waits for something other than the database",
            evidence,
            external_wait.REMEDY,
            None,
        )
        if proof and move.ratio >= 1.5:
            sources = (*named.finding.sources, *((self.profiles.now.name,) if self.profiles else ()))
            return Named(
                replace(
                    named.finding,
                    sources=sources,
                    evidence=f"{named.finding.evidence} A wall profile would name the call.",
                ),
                is_own=move.ratio >= 2,
            )
        why = "It allocates no more than before, which suggests waiting. Work in C, such as a regex, looks the same."
        return Named(doubted(named.finding, why, WALL_PROFILE), is_own=False)

    def _allocates_more(self) -> bool:
        """Ruby counts allocations for the whole process, so a longer request is charged with other threads'."""
        move, earlier = self.move, self.movement.was
        if not (move.has_more_allocations and move.was.allocations and move.now.allocations):
            return False
        each_second = sum(each.count * each.allocations.value for each in earlier.actions.values() if each.allocations)
        of_others = each_second / earlier.seconds * move.excess_s if earlier.seconds else 0
        # An action that computes allocates about as fast as it did before. One that waits gains only the others'.
        own_pace = move.was.allocations.value / max(move.was.time.value * move.drift, 1e-4) * move.excess_s
        return move.now.allocations.value - move.was.allocations.value > min(
            1.5 * of_others, _MUCH * own_pace + of_others / 2
        )

    def _is_waiting(self) -> str:
        """The evidence that the added time is not CPU time, if there is any."""
        profiles = self.profiles
        if self._process_share() > _MUCH:
            return ""
        if profiles and profiles.was and not profiles.sees_waiting and (ratio := profiles.ratio(self.move.name)):
            is_flat = self._cpu_share(ratio) < _LITTLE
            return "Its CPU time in the profile explains little of that, so it is waiting." if is_flat else ""
        if self._process_share() < _LITTLE:
            return "The process uses hardly more CPU time for a request than it did, so it is waiting."
        return ""

    def _process_share(self) -> float:
        """The part of the added time that the process spent on a CPU. NaN if that cannot be told."""
        was, now = (cpu_per_request(side) for side in (self.movement.was, self.movement.now))
        added = self.move.total_s / self.movement.now.count
        if was is None or now is None or added < 0.3 * was:
            return float("nan")
        return (now - max(self.move.drift, 1) * was) / added


def cpu_per_request(account: Account) -> float | None:
    used = (series.cores_used(series.application(each.summary)) for each in account.roles.series)
    cores = next(filter(None, used), None)
    return cores / account.rate if cores and account.rate else None
