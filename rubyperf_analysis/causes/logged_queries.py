"""What the findings on queries share: each logged statement beside the action that ran it."""

import polars as pl

from rubyperf_analysis.common.findings import CannotTell
from rubyperf_analysis.common.printable import shortened
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests import inside
from rubyperf_analysis.kinds.requests.tables import KEY

NO_SQL = CannotTell("this needs a Rails log with its SQL, which `config.log_level = :debug` writes")
FEWEST_REQUESTS = 3


def with_actions(summary: Summary) -> pl.DataFrame | None:
    """`inside.queries`, with each one's share of its action's time (`of_action`) and of all the time (`of_all`)."""
    if not inside.has(summary.tables, "queries"):
        return None
    actions = summary.tables["endpoints"].select(*KEY, action_s=pl.col("total_us") / 1e6)
    rows = inside.queries(summary.tables).join(actions, on=KEY, maintain_order="left")
    rows = rows.filter(pl.col("action_s") > 0, pl.col("requests") >= FEWEST_REQUESTS)
    seconds = pl.col("total_s")
    return rows.with_columns(
        of_action=(seconds / pl.col("action_s")).clip(0, 1), of_all=(seconds / actions["action_s"].sum()).clip(0, 1)
    )


def quoted(shape: str, caller: str | None) -> str:
    return f"`{shortened(shape, 160)}`" + (f", called from {caller}" if caller else "")
