"""Finds which lines make up one request, among those of other threads and processes.

Lines are grouped by their writer (`prefix.hash_writers`). One writer's requests normally follow one another. Where they
overlap, as those of threads without a request id do, nothing says which `Completed` belongs to which `Processing`.
"""

from dataclasses import dataclass
from enum import IntEnum

import polars as pl

from rubyperf_analysis.formats.logs.attempts import AFTERMATH_LINES


class Role(IntEnum):
    STARTED = 0
    OPENS = 1
    """`Processing by`, or a job's `Performing`."""
    CLOSES = 2
    """`Completed`, or the end of a job."""
    RAISED = 3
    """The exception, which Rails logs after `Completed`."""
    RENDERED = 4
    QUERY = 5
    CALLER = 6
    WAITED = 7
    """A call to another service, with its time."""
    GAVE_UP = 8
    """A job's exception that `retry_on` or `discard_on` handled."""


_WAITING_LINES = 200_000
"""How many lines of unfinished requests are held for the next batch."""
_RECENT_LINES = 2_000
"""How long a `Started` line waits for its `Processing`, which a routing error never logs; and a failure for
its error page."""
_CUT_LINES = 20
"""How many lines of other threads may stand between a `Started` and its `Processing`."""
_MOST_OVERLAPPING = 0.05
"""Past this share, the requests that ran alone are no fair sample of their actions, and are not named either."""

ROLE = pl.col("role")
_AT = pl.col("at")


@dataclass(frozen=True)
class Paired:
    requests: pl.DataFrame
    """Each closing line with its position `at`, whether it is `paired`, and the messages of the lines that go with it.

    Those are `started`, `opened`, `raised`, and `earlier`: a closing line before it, with no `Started` between them.
    One that `overlaps` others `is_alike` if they are all of its action.
    """
    details: pl.DataFrame
    """The lines within those requests, in order. `closed_at` is the `at` of their request."""
    unfinished: pl.DataFrame
    """With the last batch, the first line of what never ended, with `started`, `opened` and `raised`."""


class Pairing:
    def __init__(self) -> None:
        self._waiting: list[pl.DataFrame] = []
        self._is_threaded = False
        self._given_up_to = 0

    def add_batch(self, lines: pl.DataFrame, last_number: int, *, is_last: bool) -> Paired:
        """Take the next batch, with `number`, `writer`, `role`, `head` and `message`."""
        whole = pl.concat([*self._waiting, lines], how="diagonal", rechunk=True)
        placed = _place_lines(whole.select("writer", "role", "number").with_row_index("row"))
        placed = _mark_alike(placed, whole["message"])
        # The last few requests wait for the next batch, in which their exceptions may be.
        due = last_number if is_last else max(last_number - AFTERMATH_LINES, self._given_up_to)
        ends = placed.filter(ROLE == Role.CLOSES, pl.col("number").is_between(self._given_up_to + 1, due))
        self._waiting, self._given_up_to = [whole[_find_waiting_rows(placed, due)]], due
        requests = _fetch_messages(whole, ends, ("started", "opened", "raised", "earlier")).with_columns(
            *ends.select("at", "paired", "overlaps", "is_alike", has_opening=pl.col("opened_row").is_not_null())
        )
        requests = self._doubt_shared_writers(requests)
        is_within = pl.col("closed_at").is_not_null() & ((pl.col("open") > 0) | self._is_threaded)
        inner = placed.filter(ROLE > Role.RAISED, is_within)
        details = whole.select("role", "message")[inner["row"]].with_columns(inner["closed_at"])
        if not is_last:
            return Paired(requests, details, pl.DataFrame())
        unfinished = _find_unclosed(placed, last_number)
        return Paired(requests, details, _fetch_messages(whole, unfinished, ("started", "opened", "raised")))

    def _doubt_shared_writers(self, requests: pl.DataFrame) -> pl.DataFrame:
        if not self._is_threaded and not requests["overlaps"].any():
            return requests
        shares_writer = pl.len().over("writer") > 2  # an error page makes two requests of one id
        is_ambiguous = pl.col("overlaps") & ~pl.col("is_alike")
        overlapping, shared = requests.select(is_ambiguous.sum(), shared=shares_writer.sum()).row(0)
        self._is_threaded |= overlapping > max(_MOST_OVERLAPPING * shared, 2)
        if not self._is_threaded:
            return requests
        is_doubtful = shares_writer & pl.col("overlaps").any().over("writer")
        return requests.with_columns(
            pl.col("paired", "is_alike") & ~is_doubtful, overlaps=pl.col("overlaps") | is_doubtful
        )


def _mark_alike(placed: pl.DataFrame, messages: pl.Series) -> pl.DataFrame:
    """Where all the requests that overlap each other are of one action, as in a load test, each of them is of that."""
    if not placed.select(((ROLE == Role.CLOSES) & pl.col("overlaps")).any()).item():
        return placed.with_columns(is_alike=False)
    opens = ROLE == Role.OPENS
    ends_overlap = (ROLE == Role.CLOSES) & (pl.col("open") == 0)
    overlap = (ends_overlap.shift(fill_value=False) | (pl.col("first") == _AT)).cum_sum()
    actions = messages.gather(placed["row"]).str.split_exact(" ", 2).struct[2]
    marked = placed.with_columns(overlap=overlap, action=pl.when(opens).then(actions))
    is_alike = pl.col("overlaps") & (pl.col("action").drop_nulls().n_unique().over("overlap") == 1)
    first_opened = pl.col("row").filter(opens).first().over("overlap")
    return marked.with_columns(
        is_alike=is_alike, opened_row=pl.col("opened_row").fill_null(pl.when(is_alike).then(first_opened))
    )


def _fetch_messages(whole: pl.DataFrame, placed: pl.DataFrame, names: tuple[str, ...]) -> pl.DataFrame:
    messages = {name: whole["message"].gather(placed[f"{name}_row"]) for name in names}
    return whole[placed["row"]].with_columns(**messages)


def _find_unclosed(placed: pl.DataFrame, last_number: int) -> pl.DataFrame:
    """A `Started` alone is also left by a mounted Rack application, so it counts only with an exception.

    Or at the very end, where a rotation may have cut the request.
    """
    opens = ROLE == Role.OPENS
    is_writers_last = (pl.col("first").shift(-1) != pl.col("first")).fill_null(True)
    is_cut = is_writers_last & (pl.col("number") + _CUT_LINES > last_number)
    is_alone = (ROLE == Role.STARTED) & (pl.col("raised_row").is_not_null() | is_cut)
    return placed.filter(pl.col("closed_at").is_null(), opens | is_alone).with_columns(
        started_row=pl.when(opens).then("started_row").otherwise("row"), opened_row=pl.when(opens).then("row")
    )


def _place_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Sort by writer, and say of each line what came before and after it from the same one."""
    writer = pl.col("writer")
    ordered = lines.sort("writer", maintain_order=True).with_row_index("at")
    # Running extremes over the whole batch are several times faster than windows over each writer.
    ordered = ordered.with_columns(first=(_AT * writer.ne_missing(writer.shift())).cum_max())
    first = pl.col("first")

    def latest(role: Role) -> pl.Expr:
        at = pl.when(role == ROLE).then(_AT).forward_fill().shift()
        return pl.when(at >= first).then(at)

    opens, closes = ROLE == Role.OPENS, ROLE == Role.CLOSES
    closed_at = pl.when(closes).then(_AT).backward_fill()
    marked = ordered.with_columns(
        started_at=latest(Role.STARTED),
        opened_at=latest(Role.OPENS),
        last_closed_at=latest(Role.CLOSES),
        closed_at=pl.when(first.gather(closed_at) == first).then(closed_at),
    )
    opened_at, last_closed_at = pl.col("opened_at"), pl.col("last_closed_at")
    is_open = (opened_at > last_closed_at).fill_null(opened_at.is_not_null())
    # Measured from the lowest depth still to come, so that a request that was killed does not stay open for ever.
    depth = (opens.cast(pl.Int64) - closes).cum_sum() + first.cast(pl.Int64) * (1 << 32)
    marked = marked.with_columns(is_open=is_open, open=depth - depth.cum_min(reverse=True))
    is_open = pl.col("is_open")
    overlaps = is_open & (is_open.gather(opened_at) | (pl.col("open") > 0))
    return marked.with_columns(
        overlaps=overlaps | (~is_open & (opened_at > 0) & overlaps.gather(last_closed_at)).fill_null(False),
        paired=is_open & ~overlaps,
        started_row=pl.col("row").gather("started_at"),
        opened_row=pl.when(is_open).then(pl.col("row").gather(opened_at)),
        earlier_row=pl.when(~(pl.col("started_at") > last_closed_at).fill_null(False)).then(
            pl.col("row").gather(last_closed_at)
        ),
        raised_row=pl.when((ROLE.shift(-1) == Role.RAISED) & (first.shift(-1) == first)).then(pl.col("row").shift(-1)),
    )


def _find_waiting_rows(placed: pl.DataFrame, due: int) -> pl.Series:
    """The rows of requests that have not ended by line `due`, and the outline of recent ones."""
    number = pl.col("number")
    is_to_come = (number.gather(pl.col("closed_at")) > due).fill_null(True)
    is_running = is_to_come & (pl.col("is_open") | (ROLE == Role.OPENS))
    is_recent = (ROLE <= Role.RAISED) & (number + _RECENT_LINES > due)
    began_one = _AT.is_in(pl.col("started_at").filter(is_running).implode())
    raised_at_once = (ROLE == Role.STARTED) & is_to_come & pl.col("raised_row").is_not_null()
    needed = is_running | is_recent | began_one | raised_at_once | raised_at_once.shift(fill_value=False)
    return placed.filter(needed)["row"].sort().tail(_WAITING_LINES)
