"""What the databases' readers share: records that span lines and batches, and times as databases print them."""

from collections.abc import Callable, Iterator

import polars as pl

from rubyperf_analysis.source.reading import Reading

TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"
ZONED_TIME = rf"{TIME}(?:Z| ?[+-][0-9]{{2}}(?::?[0-9]{{2}})?(?-u:\b)| [A-Z]{{3,5}}(?-u:\b))?"
_ZONES_BY_HOUR = {
    -8: "PST", -7: "MST PDT", -6: "MDT", -5: "EST", -4: "EDT", 0: "Z UTC GMT WET", 1: "WEST BST CET",
    2: "CEST EET SAST", 3: "EEST MSK", 7: "WIB", 8: "HKT AWST", 9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST",
    13: "NZDT",
}  # fmt: skip
ZONE_OFFSETS_S = {zone: hours * 3600 for hours, zones in _ZONES_BY_HOUR.items() for zone in zones.split()}
"""Only names that mean one zone: CST, CDT and IST each mean several."""

_OPEN_ROWS = 5000
"""A record with a row this near the end of a batch may go on in the next. Other sessions write between its rows."""


def keep_records_whole(
    batches: Iterator[pl.DataFrame], add_owners: Callable[[pl.DataFrame], pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Yield batches that part no record. `add_owners` adds `owner`, which the rows of one record share."""
    held = next(batches, None)
    if held is None:
        return
    for batch in batches:
        owned = add_owners(held)
        is_open = pl.col("owner").is_in(pl.col("owner").tail(_OPEN_ROWS).implode()).fill_null(False)
        if (closed := owned.filter(~is_open)).height:
            yield closed
        held = pl.concat([owned.filter(is_open).select(held.columns), batch], how="diagonal_relaxed")
    yield add_owners(held)


def parse_times(texts: pl.Series, reading: Reading) -> pl.Series:
    """From `ZONED_TIME` to UTC. A time in a zone that cannot be told is unknown."""
    zones = texts.str.replace(TIME, "").str.strip_chars()
    offsets = {zone: parse_offset_s(zone) for zone in zones.drop_nulls().unique(maintain_order=True)}
    for offset in offsets.values():
        if offset is None:
            reading.warn("Its times have no zone, or one whose name is ambiguous, so they are unknown. Log in UTC.")
        else:
            reading.meta.setdefault("utc_offset_s", offset)
    local = texts.str.extract(TIME, 0).str.replace("T", " ", literal=True)
    instants = local.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False).dt.epoch("us")
    shifts = zones.replace_strict(offsets, default=None, return_dtype=pl.Int64)
    return (instants - shifts * 1_000_000).cast(pl.Datetime("us", "UTC"))


def parse_offset_s(zone: str) -> int | None:
    """From `+09:00`, `-0330`, `+02` or a name."""
    if zone[:1] not in ("+", "-"):
        return ZONE_OFFSETS_S.get(zone)
    digits = zone[1:].replace(":", "")
    return int(f"{zone[0]}1") * (int(digits[:2]) * 3600 + int(digits[2:] or 0) * 60)
