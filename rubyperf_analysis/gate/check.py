"""What one check asks, from the keys that a config file and the fixture share."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, cast

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.comparing.policy import Policy, parse_policy
from rubyperf_analysis.source.options import Options, ReadOptions, read_options

_PATHS = ((str, os.PathLike, list, tuple), "a path, or a list of paths")
_NAMES = ((str, list, tuple, set, frozenset), "a list of names")
_TEXT = ((str,), "text")
_FLAG = ((bool,), "true or false")
_AMOUNT = ((str, int, float), "a number, or text with a unit")
_TIME = ((str, date), "a time")
_BUDGETS = ((Mapping,), "a table of names and limits")
_KEYS: dict[str, tuple[tuple[type, ...], str]] = {
    "trace": _PATHS,
    "name": _TEXT,
    "max": _BUDGETS,
    "min": _BUDGETS,
    "forbid": _NAMES,
    "baseline": _PATHS,
    "allow_new": _NAMES,
    "per": ((int, float, list, tuple), "a count, or one for the baseline and one for the trace"),
    "operation": _TEXT,
    **dict.fromkeys(("min_effect", "min_delta", "noise"), _AMOUNT),
    "fail_inconclusive": _FLAG,
    "allow_absent": ((bool, *_NAMES[0]), "true, or a list of rows"),
    "allow_partial": _FLAG,
    "max_skipped": _AMOUNT,
    **dict.fromkeys(("format", "log_format", "log_keys", "event", "runs"), _TEXT),
    "group": _NAMES,
    "where": ((Mapping, str, list, tuple), "a table of fields and values"),
    **dict.fromkeys(("since", "until"), _TIME),
    **dict.fromkeys(("timeline", "skip_unreadable"), _FLAG),
}
_TOLERANCES = ("min_effect", "min_delta", "noise", "fail_inconclusive", "allow_new")


@dataclass(frozen=True)
class Budget:
    key: str
    bound: Literal["max", "min"]
    limit: str | float
    """As written. Its unit is known only once the key is."""
    may_be_absent: bool

    @property
    def row(self) -> str:
        """Empty for a total. A column's name has no dot, so the last one divides the key."""
        return self.key.rpartition(".")[0]

    @property
    def column(self) -> str:
        return self.key.rpartition(".")[2]


@dataclass(frozen=True)
class Check:
    name: str
    folder: Path
    """Where relative paths start."""
    trace: tuple[str, ...]
    baseline: tuple[str, ...]
    budgets: tuple[Budget, ...]
    forbid: tuple[str, ...]
    allow_new: tuple[str, ...]
    """The ids of findings that the trace may show although the baseline does not."""
    allow_absent: tuple[str, ...] | Literal[True]
    policy: Policy
    options: ReadOptions
    fail_inconclusive: bool
    allow_partial: bool
    max_skipped: int | float | None
    """An int counts lines, and a float is a share of them. None is the default for the capture."""


def parse_check(keys: Mapping[str, Any], folder: Path) -> Check:
    given = _validate_keys(keys)
    trace, baseline, forbid, allow_new = (
        _parse_texts(given, key) for key in ("trace", "baseline", "forbid", "allow_new")
    )
    allow_absent = _parse_allow_absent(given)
    budgets = _parse_budgets(given, allow_absent)
    if not trace:
        raise UsageError("This check names no capture. Give it a trace.")
    if not (budgets or forbid or baseline):
        raise UsageError("This check asserts nothing, so it could never fail. Give it max, min, forbid or baseline.")
    ids = sorted(CAUSES)
    if unknown := [name for name in (*forbid, *allow_new) if name not in ids]:
        raise UsageError(f"There is no finding {unknown[0]!r}.{list_choices(unknown[0], ids)}")
    if both := [name for name in allow_new if name in forbid]:
        raise UsageError(f"{both[0]} is in both forbid and allow_new. Take it out of one.")
    if not baseline and (unused := [key for key in _TOLERANCES if given.get(key, False) is not False]):
        raise UsageError(f"{unused[0]} applies to a comparison, and this check has no baseline. Give it one.")
    if "operation" in given and "per" not in given:
        raise UsageError("operation only names what per counts. Give per too, or the budgets are not per operation.")
    reading = {key: given[key] for key in Options.__annotations__ if key in given}
    reading |= {key: str(given[key]) for key in ("since", "until") if key in given} | {
        "group": _parse_texts(given, "group")
    }
    return Check(
        name=given.get("name") or ", ".join(trace),
        folder=folder,
        trace=trace,
        baseline=baseline,
        budgets=budgets,
        forbid=forbid,
        allow_new=allow_new,
        allow_absent=allow_absent,
        policy=parse_policy(*map(given.get, ("min_effect", "min_delta", "noise", "per", "operation"))),
        options=read_options(cast(Options, reading)),
        fail_inconclusive=given.get("fail_inconclusive", False),
        allow_partial=given.get("allow_partial", False),
        max_skipped=_parse_max_skipped(given.get("max_skipped")),
    )


def spell_flags_as_keys(text: str) -> str:
    """Advice from reading and comparing names command line flags, which a check spells as keys."""
    return re.sub(r"(?<![\w-])--([a-z][\w-]*)", _spell_as_key, text)


def _spell_as_key(flag: re.Match[str]) -> str:
    key = flag[1].replace("-", "_")
    return f"`{key}`" if key in (*Options.__annotations__, *_TOLERANCES, "per") else flag[0]


def _validate_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in keys.items():
        if key not in _KEYS:
            raise UsageError(f"A check has no key {key!r}.{list_choices(key, _KEYS)}")
        types, wanted = _KEYS[key]
        if value is not None and (not isinstance(value, types) or (isinstance(value, bool) and bool not in types)):
            raise UsageError(f"{key} is {value!r}, and must be {wanted}.")
    return {key: value for key, value in keys.items() if value is not None}


def _parse_texts(given: Mapping[str, Any], key: str) -> tuple[str, ...]:
    value = given.get(key, ())
    values = [value] if isinstance(value, str | os.PathLike) else value
    # An unset variable or a glob that matched nothing must not switch a comparison off.
    is_empty_baseline = key == "baseline" and key in given and not values
    if is_empty_baseline or not all(isinstance(each, str | os.PathLike) and each for each in values):
        raise UsageError(f"{key} is {value!r}, and must be {_KEYS[key][1]}.")
    texts = [os.fspath(each) for each in values]
    return tuple(sorted(texts) if isinstance(value, set | frozenset) else dict.fromkeys(texts))


def _parse_allow_absent(given: Mapping[str, Any]) -> tuple[str, ...] | Literal[True]:
    if isinstance(flag := given.get("allow_absent"), bool):
        return flag or ()
    return _parse_texts(given, "allow_absent")


def _parse_budgets(given: Mapping[str, Any], allow_absent: tuple[str, ...] | Literal[True]) -> tuple[Budget, ...]:
    allow_all = allow_absent is True
    allowed = () if allow_absent is True else allow_absent
    bounds: tuple[Literal["max", "min"], ...] = ("max", "min")
    budgets = tuple(
        Budget(key, bound, limit, allow_all or key in allowed or key.rpartition(".")[0] in allowed)
        for bound in bounds
        for key, limit in _flatten_budgets(given.get(bound, {}))
    )
    rows = [budget.row for budget in budgets if budget.row]
    stray = [name for name in allowed if name not in {*rows, *(budget.key for budget in budgets)}]
    if stray and "baseline" not in given:
        raise UsageError(f"allow_absent names {stray[0]!r}, which has no budget.{list_choices(stray[0], rows)}")
    return budgets


def _flatten_budgets(budgets: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `openat.errors = 400` as a table within the table."""
    for key, limit in budgets.items():
        if isinstance(limit, Mapping) and limit:
            yield from _flatten_budgets(limit, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", limit


def _parse_max_skipped(given: str | float | None) -> int | float | None:
    if given is None:
        return None
    value = units.parse_quantity(given, "share")
    return value if "%" in str(given) or 0 < value < 1 else int(value)
