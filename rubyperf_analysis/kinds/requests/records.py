"""The narrow rows that are kept of each log for the request table. A record is what one log says of one request."""

from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common.spool import Spooled
from rubyperf_analysis.kinds.base import Schema
from rubyperf_analysis.kinds.requests.tables import JOB

FIELD = "field."
"""What the column of a tag or an extra key begins with."""
_TEXTS = ("method", "route", "action", "server", "client", "user_agent", "upstream", "error", "job_queue", "wait_on")
_SECONDS = ("latency", "upstream", "upstream_header", "runtime", "waited", "wait", "db", "view", "gc")
RECORD: Schema = {
    "number": pl.Int64,
    "time": pl.Int64,
    "request_id": pl.String,
    "path": pl.String,
    **dict.fromkeys(_TEXTS, pl.Categorical()),
    **dict.fromkeys(("failed", "finished", "proxied"), pl.Boolean),
    **dict.fromkeys(("status", "retries"), pl.Int16),
    **dict.fromkeys(("pid", "bytes", "queries", "cached_queries", "allocations"), pl.Int64),
    **{f"{name}_s": pl.Float64 for name in _SECONDS},
}
"""`time` is in microseconds: the end, or the start of unfinished work. A batch has only the columns of its log."""
TEMPLATE: Schema = {
    "row": pl.UInt32,
    "template": pl.Categorical(),
    "renders": pl.Int64,
    "seconds": pl.Float64,
    "is_layout": pl.Boolean,
}
STATEMENT: Schema = {
    "row": pl.UInt32,
    "query": pl.Categorical(),
    "caller": pl.Categorical(),
    "cached": pl.Boolean,
    "seconds": pl.Float64,
}


@dataclass
class Records:
    """Of one stream of one file. In templates and statements, `row` counts its records from 0."""

    file: str
    height: int = 0
    servers: set[str] = field(default_factory=set)
    """The machines that its lines name."""
    requests: list[Spooled] = field(default_factory=list)
    templates: list[Spooled] = field(default_factory=list)
    statements: list[Spooled] = field(default_factory=list)

    def add(self, batch: pl.DataFrame) -> None:
        """Take a batch whose endpoints have been named."""
        if batch.is_empty():
            return
        self.servers.update(batch.get_column("server", default=pl.Series()).drop_nulls().unique())
        self.requests.append(Spooled(_narrow_batch(batch)))
        for column, schema, kept in (
            ("templates", TEMPLATE, self.templates),
            ("statements", STATEMENT, self.statements),
        ):
            if column in batch.columns:
                each = batch.select(column).with_row_index("row", self.height).drop_nulls().explode(column)
                each = each.drop_nulls().unnest(column).rename({"shape": "query"}, strict=False)
                kept.append(Spooled(_cast_columns(each.with_columns(seconds=(pl.col("us") / 1e6).round(9)), schema)))
        self.height += batch.height

    def extend(self, more: "Records") -> None:
        self.requests += more.requests
        for own, others in ((self.templates, more.templates), (self.statements, more.statements)):
            own += [Spooled(each.lazy.with_columns(pl.col("row") + self.height).collect()) for each in others]
        self.height += more.height


@dataclass(frozen=True, eq=False)
class RequestTable:
    """One row for each request or job of an incident, across its logs. `loading.request_table` makes it."""

    rows: pl.LazyFrame
    """In order of time. `row` is unique, and has gaps."""
    fields: tuple[str, ...]
    """Its columns of tags, extra keys, and the ids and slugs that were folded out of paths."""
    templates: pl.LazyFrame
    statements: pl.LazyFrame
    utc_offset_s: int
    origins: pl.LazyFrame = field(default_factory=pl.LazyFrame)
    """For each `row`, its `method`, its `logged_route`, and the `log` and `number` of its outer and inner records."""


def _narrow_batch(batch: pl.DataFrame) -> pl.DataFrame:
    has = set(batch.columns)
    columns = {"action": pl.col("endpoint")} if "route" in has else {"route": pl.col("endpoint")}
    if "uri" in has:
        columns["path"] = pl.col("uri").str.replace(r"\?.*", "")
    narrow = batch.with_columns(**columns)
    if signs := {"upstream", "upstream_s", "retries"} & set(narrow.columns):
        is_proxied = pl.any_horizontal(pl.col(signs).is_not_null())
        narrow = narrow.with_columns(proxied=pl.when(pl.col("method") != JOB).then(is_proxied))
    return _cast_columns(narrow, {**RECORD, **{name: pl.Categorical() for name in has if name.startswith(FIELD)}})


def _cast_columns(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Text is copied, because a piece of a line would keep the whole batch of lines in memory."""
    return frame.select(
        (pl.col(name).cast(pl.String) + "" if dtype == pl.String else pl.col(name))
        .pipe(lambda column: column.cast(pl.String) if dtype == pl.Categorical else column)  # noqa: B023
        .cast(dtype)
        for name, dtype in schema.items()
        if name in frame.columns
    )
