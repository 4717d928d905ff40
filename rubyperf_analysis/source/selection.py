"""The part of a capture that a user asks for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from typing import Any, Literal

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.common.secrets import make_private_label

Aspect = Literal["time", "endpoint", "thread", "pid", "host", "field"]
Moment = datetime | float
"""A time of day with its date, or the seconds since the incident began."""
Condition = tuple[str, tuple[str, ...]]
"""A field, and the values of which it must have one."""
Where = Mapping[str, Any] | str | Sequence[str]
"""A value or a list of values for each field, or texts such as `account=7`."""

PUBLIC_FIELDS = (
    *("host", "endpoint", "route", "status", "error", "pid", "upstream", "stream", "job_queue", "wait_on"),
    *("failed", "finished", "proxied", "request_id", "file"),
)
"""The values of any other field of a request get a label in whatever is handed round."""

_FIRST_EPOCH_S = 1e9
_TIME_OF_DAY = Regex(r"\d?\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?")


@dataclass(frozen=True)
class Selection:
    since: Moment | None = None
    until: Moment | None = None
    endpoint: str | None = None
    thread: str | int | None = None
    """A name or an id."""
    pid: int | None = None
    fields: tuple[Condition, ...] = ()
    """On any other column of the request table. All must hold."""
    of_day: tuple[time | None, time | None] = (None, None)
    """A start and an end that still lack their date. They become `since` and `until` once the logs' day is known."""
    origin_us: int | None = None
    """The incident's start, from which every capture that has dates counts its seconds."""
    settled: frozenset[Condition] = frozenset()
    """The conditions for which the lines of each log have been chosen already."""

    @property
    def moments(self) -> list[Moment]:
        return [each for each in (self.since, self.until) if each is not None]

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """All that the request table can answer."""
        named = (("endpoint", self.endpoint), ("pid", self.pid))
        return (*((name, (str(value),)) for name, value in named if value is not None), *self.fields)

    @property
    def aspects(self) -> frozenset[Aspect]:
        timed: list[Aspect] = ["time"] if self.moments or any(self.of_day) else []
        threaded: list[Aspect] = [] if self.thread is None else ["thread"]
        return frozenset((*timed, *threaded, *(get_aspect(name) for name, _ in self.conditions)))

    def list_shareable_conditions(self) -> list[str]:
        """As `where` takes it, with a label for each private value."""
        conditions = (*self.conditions, *([] if self.thread is None else [("thread", (str(self.thread),))]))
        is_public = {*PUBLIC_FIELDS, "thread"}.__contains__
        return [
            f"{name}={value if is_public(name) or value.startswith(f'{name}-') else make_private_label(name, value)}"
            for name, values in conditions
            for value in values
        ]

    def describe(self) -> list[str]:
        """Phrases for a caption, such as `host web2`."""
        moments = (("since", self.since), ("until", self.until))
        window = [f"{name} {format_moment(moment)}" for name, moment in moments if moment is not None]
        return [*window, *(each.replace("=", " ", 1) for each in self.list_shareable_conditions())]

    def narrowed(self, other: "Selection") -> "Selection":
        """What both select."""
        names = ("since", "until", "endpoint", "thread", "pid")
        return replace(
            self,
            **{name: _choose_narrower(name, getattr(self, name), getattr(other, name)) for name in names},
            fields=tuple(dict.fromkeys((*self.fields, *other.fields))),
            of_day=other.of_day if any(other.of_day) else self.of_day,
        )


def get_aspect(field: str) -> Aspect:
    own: dict[str, Aspect] = {"endpoint": "endpoint", "pid": "pid", "host": "host"}
    return own.get(field, "field")


def _choose_narrower(name: str, old: Any, new: Any) -> Any:
    if old is None or new is None or old == new:
        return old if new is None else new
    try:
        return {"since": max, "until": min}[name](old, new)
    except (KeyError, TypeError):
        raise UsageError(f"This is already narrowed to {name} {old}. Select {new} from the whole capture.") from None


def parse_selection(
    since: Moment | time | str | None = None,
    until: Moment | time | str | None = None,
    endpoint: str | None = None,
    thread: str | int | None = None,
    pid: int | None = None,
    where: Where | None = None,
) -> Selection:
    """From values as users write them."""
    for name, value, wanted, example in (
        ("endpoint", endpoint, str, "'GET /search' or 'IssuesController#index'"),
        ("thread", thread, str | int, "a thread's name or id"),
        ("pid", pid, int, "a process id"),
    ):
        if value is not None and not isinstance(value, wanted):
            raise UsageError(f"{name} is {value!r}. Give one value, such as {example}.")
    start, end = (_parse_time_of_day(each) for each in (since, until))
    moments = (
        None if isinstance(each, time) or of_day else parse_time(each)
        for each, of_day in ((since, start), (until, end))
    )
    chosen = Selection(next(moments), next(moments), endpoint, thread, pid, of_day=(start, end))
    return chosen.narrowed(_parse_where(where)) if where else chosen


def _parse_where(where: Where) -> Selection:
    values: dict[str, list[str]] = {}
    if isinstance(where, Mapping):
        for name, given in where.items():
            several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            values[str(name)] = [str(each).lower() if isinstance(each, bool) else str(each) for each in several]
            if given is None or not values[str(name)]:
                raise UsageError(f"{name} is {given!r}. Give a value, or a list of values.")
    else:
        for text in [where] if isinstance(where, str) else where:
            name, _, value = str(text).partition("=")
            if not (re.fullmatch(r"[^!<>~]+", name) and value):
                raise UsageError(f"{text!r} is no condition. Write FIELD=VALUE, such as host=web2 or status=5xx.")
            values.setdefault(name.strip(), []).append(value.strip())
    # One endpoint, thread or process narrows profiles and traces too.
    one: dict[str, Any] = {
        name: int(value) if name != "endpoint" and value.isdecimal() else value
        for name in ("endpoint", "thread", "pid")
        if len(values.get(name, ())) == 1
        for value in values.pop(name)
    }
    return replace(parse_selection(**one), fields=tuple((name, tuple(each)) for name, each in values.items()))


def _parse_time_of_day(value: Moment | time | str | None) -> time | None:
    if not isinstance(value, str) or not _TIME_OF_DAY.fullmatch(text := value.strip()):
        return value if isinstance(value, time) else None
    try:
        return time.fromisoformat(text if text[2] == ":" else f"0{text}")
    except ValueError:
        raise UsageError(f"{value!r} is not a time of day. Write it like 14:05 or 14:05:30.") from None


def parse_time(value: Moment | str | None) -> Moment | None:
    """Read ISO 8601, nginx's notation, epoch seconds or a duration. A time without an offset stays naive."""
    if value is None or isinstance(value, datetime):
        return value
    text = str(value).strip().strip("[]")
    try:
        if not isinstance(value, str) or re.fullmatch(r"\d{10}(\.\d+)?|[\d.]+ ?[a-z]+", text):
            seconds = units.parse_quantity(text, "seconds")
            return datetime.fromtimestamp(seconds, UTC) if seconds >= _FIRST_EPOCH_S else seconds
        if re.match(r"\d\d/", text):
            return datetime.strptime(text, "%d/%b/%Y:%H:%M:%S" + (" %z" if " " in text else ""))
        return datetime.fromisoformat(text)
    except (ValueError, OverflowError, UsageError):
        raise UsageError(
            f"{value!r} is not a time. Write it like 2026-01-31T09:30:00+09:00, like 09:30, or like 90s from the start."
        ) from None


def format_moment(moment: Moment) -> str:
    """As `parse_time` reads it."""
    return moment.isoformat() if isinstance(moment, datetime) else f"{moment:f}".rstrip("0").rstrip(".") + "s"
