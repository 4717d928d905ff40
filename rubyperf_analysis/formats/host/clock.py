"""Times as these tools and `date` print them: often without a zone, a date, or either.

1798213377    15:42:24    03:42:57 PM    12/25/26 15:42:24    Fri Dec 25 15:42:23 UTC 2026    2026-12-25T15:42:54Z
"""

import re
from datetime import date
from functools import lru_cache

import polars as pl

from rubyperf_analysis.formats.databases.records import ZONE_OFFSETS_S, parse_offset_s
from rubyperf_analysis.kinds.series.tables import DAY_S
from rubyperf_analysis.source.reading import Reading

EPOCH = r"\b1[0-9]{9}(?:[0-9]{3}|[.,][0-9]+)?\b"
TIME = r"[0-9]{1,2}[:時时][0-9]{2}[:分][0-9]{2}(?:[.,][0-9]+)?秒?(?: ?[AaPp][Mm]\b)?"
_DAY = r"(?:[^\s0-9]+,? +){0,2}(?:[0-9]{1,2}\.? +(?:[^\s0-9]+ +)?)?(?:[0-9]{4},? +)?"
DATE_LINE = (
    rf"^[=#*\[ -]*(?:{EPOCH}|(?:{_DAY}|[0-9]+[./年-].{{1,20}}?){TIME}"
    rf"(?: ?[A-Z]{{1,5}}| ?[+-][0-9:]+)?(?: [0-9]{{4}})?)[=#*\] -]*$"
)
"""What `date` prints on a line of its own, between the samples of a shell loop."""
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_HOUR_S = 3600
_END_OF_SUMMER_TIME_S = (-3600, -2400)
"""How a clock moves between two samples when it is set back an hour, with samples up to 20 minutes apart."""


@lru_cache(maxsize=256)
def _count_days(text: str) -> int | None:
    """Since 1970, from a stamp less its time. None where day and month could be swapped, as in 01/02/26."""
    numbers = [int(each) for each in re.findall(r"[0-9]+", text)[:3]]
    if (month := re.search("|".join(_MONTHS), text)) and len(numbers) > 1:
        orders = {(max(numbers[:2]), _MONTHS.index(month[0]) + 1, min(numbers[:2]))}
    elif len(numbers) < 3:
        return None
    elif numbers[0] > 31:
        orders = {(numbers[0], numbers[1], numbers[2])}
    else:
        first, second, year = numbers
        orders = {(year, second, first), (year, second, first) if "." in text else (year, first, second)}
    dates = []
    for year, month_number, day in orders:
        try:
            dates.append(date(year + 2000 if year < 100 else year, month_number, day))
        except (ValueError, OverflowError):
            continue
    return (dates[0] - date(1970, 1, 1)).days if len(dates) == 1 and 1970 <= dates[0].year < 2200 else None


def _find_offset_s(text: str) -> int | None:
    """From a stamp whose time was replaced by `@`."""
    if found := re.search(r"@ ?([+-][0-9]{2}:?(?:[0-9]{2})?)\b", text):
        return parse_offset_s(found[1])
    words = re.findall(r"[A-Z]+", text.partition("@")[2])
    return next((ZONE_OFFSETS_S[word] for word in words if word in ZONE_OFFSETS_S), None)


def _parse_stamps(stamps: pl.Series) -> pl.DataFrame:
    """For each stamp: `day_s` since midnight, and the `days` and `offset_s` that it names."""
    stamp = pl.col("stamp")
    epoch, time = (stamp.str.extract(pattern, 0).str.replace(",", ".") for pattern in (EPOCH, TIME))
    epoch = epoch.cast(pl.Float64)
    table = pl.DataFrame({"stamp": stamps.unique().drop_nulls()}).with_columns(
        epoch=pl.when(epoch > 1e11).then(epoch / 1000).otherwise(epoch),
        parts=time.str.extract_all(r"[0-9.]+").cast(pl.List(pl.Float64)),
        half=stamp.str.extract(r"(?i)[0-9] ?([ap])m\b").str.to_lowercase(),
        rest=stamp.str.replace(TIME, "@"),
    )
    # A day's stamps differ only in their times, so few are left for Python.
    rests = table.filter(pl.col("epoch").is_null())["rest"].unique().to_list()
    days, offsets = (
        pl.col("rest").replace_strict(rests, pl.Series([read(each) for each in rests], dtype=pl.Int64), default=None)
        for read in (lambda rest: _count_days(re.sub(r"@ ?[+-][0-9:]+", "", rest)), _find_offset_s)
    )
    hour, minute, second = (pl.col("parts").list.get(index, null_on_oob=True) for index in range(3))
    hour = pl.when(half="p").then(hour % 12 + 12).when(half="a").then(hour % 12).otherwise(hour)
    return table.select(
        "stamp",
        day_s=pl.coalesce((pl.col("epoch") % DAY_S).round(3), hour * 3600 + minute * 60 + second),
        days=pl.coalesce(pl.col("epoch") // DAY_S, days).cast(pl.Int64),
        offset_s=pl.when(pl.col("epoch").is_null()).then(offsets).otherwise(0).cast(pl.Int64),
    )


class Clock:
    """Turns the `stamp` of one file's events into `time`, `clock_s` and `zone_known`, batch after batch."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._latest = pl.DataFrame(schema={"day_s": pl.Float64, "days": pl.Int64, "midnights": pl.Int64})
        self._origin_s: float | None = None
        self._latest_s: float | None = None
        self._set_back_s = 0

    def place(self, events: pl.DataFrame) -> pl.DataFrame:
        events = events.join(_parse_stamps(events["stamp"]), on="stamp", how="left", maintain_order="left")
        # A banner's date is that of the first row, and top prints none.
        passed = (pl.col("day_s").forward_fill().diff() < -DAY_S / 2).fill_null(False)
        both = pl.concat([self._latest, events], how="diagonal")
        both = both.with_columns(midnights=(passed + pl.col("midnights").fill_null(0)).cum_sum().over("days"))
        events = both.slice(self._latest.height)
        self._latest = both.drop_nulls("day_s").select(self._latest.columns).tail(1)
        local_s = (pl.col("days").fill_null(0) + pl.col("midnights")) * DAY_S + pl.col("day_s")
        events = events.with_columns(at_s=local_s - pl.col("offset_s").fill_null(0))
        events = self._undo_steps_back(events)
        if self._origin_s is None and (timed := events.drop_nulls("at_s")).height:
            first = timed.row(0, named=True)
            self._origin_s = first["at_s"] - first["day_s"]
            if first["offset_s"] is not None:
                self._reading.meta["utc_offset_s"] = first["offset_s"]
        at_us = ((pl.col("at_s") * 1e3).round() * 1e3).cast(pl.Int64)
        is_dated = pl.col("days").is_not_null() & pl.col("day_s").is_not_null()
        return events.with_columns(
            time=pl.when(is_dated).then(at_us).cast(pl.Datetime("us", "UTC")),
            clock_s=(pl.col("steady_s") - (self._origin_s or 0)).round(3),
            zone_known=is_dated & pl.col("offset_s").is_not_null(),
        ).drop("stamp", "day_s", "days", "midnights", "offset_s", "at_s", "steady_s")

    def _undo_steps_back(self, events: pl.DataFrame) -> pl.DataFrame:
        """A clock without a zone stays in its first one when summer time ends. `steady_s` never goes back at all."""
        at_s = pl.col("at_s") + self._set_back_s
        step_s = at_s - at_s.forward_fill().shift().fill_null(pl.lit(self._latest_s, pl.Float64))
        is_set_back = (step_s.is_between(*_END_OF_SUMMER_TIME_S) & pl.col("offset_s").is_null()).fill_null(False)
        hours = events.select(is_set_back.cum_sum()).to_series()
        events = events.with_columns(at_s=at_s + hours * _HOUR_S)
        events = events.with_columns(steady_s=pl.col("at_s").cum_max().clip(self._latest_s))
        if (timed := events["steady_s"].drop_nulls()).len():
            self._latest_s, self._set_back_s = timed[-1], self._set_back_s + hours[-1] * _HOUR_S
        return events
