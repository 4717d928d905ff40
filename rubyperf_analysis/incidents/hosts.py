"""What the hosts' own tools read, on the clock of the logs. Each host is judged alone, and never averaged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rubyperf_analysis.kinds import series
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.readings import readings_of

_CLOCK_SLACK_S = 120
"""Readings this close to a log's first or last request are still of its time."""
_RUBY_ROLES = ("web", "jobs", "ruby")
"""`ruby` is a process whose name does not tell what it serves."""


@dataclass(frozen=True)
class Machine:
    """Means over one host's readings, and None where no tool says. A core is one CPU kept busy."""

    host: str | None
    samples: int
    cpus: int | None
    busy_share: float | None
    steal_share: float | None
    iowait_share: float | None
    run_queue: float | None
    ruby_cores: float | None
    ruby_wait_cores: float | None
    """The time in which Ruby's processes were ready to run, and had no CPU."""
    database_cores: float | None
    other_cores: float | None
    busiest_other: str | None
    files: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Readings:
    table: pl.DataFrame
    """As `readings_of` gives it, with `at`, which is null without a clock."""
    of_other_times: tuple[str, ...] = ()
    """The files that were left out, because they were taken at another time than the logs."""

    def where(self, test: pl.Expr) -> "Readings":
        return replace(self, table=self.table.filter(test))

    def by_host(self) -> Iterator[tuple[str | None, "Readings"]]:
        for (host,), rows in self.table.sort("host", maintain_order=True).group_by("host", maintain_order=True):
            yield host, Readings(rows)

    def mean(self, column: str) -> float | None:
        """Of a figure of the host as a whole."""
        found: float | None = self.table.filter(pl.col("pid").is_null()).select(pl.mean(column)).item()
        return found

    def gain_each_second(self, counter: str) -> float | None:
        """Of a counter of each process, over all of them. Gaps in the readings are left out."""
        key, seconds = ("file", "pid"), pl.col("at").diff()
        steps = (
            self.table.drop_nulls(["at", counter])
            .sort("at")
            .select(*key, gain=pl.col(counter).diff().over(key), seconds=seconds.over(key))
        )
        steps = steps.filter(pl.col("gain") >= 0, pl.col("seconds") <= 2 * pl.median("seconds"))
        rates = steps.group_by(key).agg(pl.sum("gain") / pl.sum("seconds"))["gain"]
        return float(rates.sum()) if rates.len() else None

    def cores(self, *roles: str, column: str = "cpu_cores") -> float | None:
        """Used by the processes of these roles, on all hosts together. None if no tool lists one of them."""
        by_file = (
            self._by_process(column).filter(pl.col("role").is_in(roles)).group_by("host", "file").agg(pl.sum("cores"))
        )
        return float(by_file.group_by("host").agg(pl.max("cores"))["cores"].sum()) if by_file.height else None

    def busiest(self, *roles: str) -> tuple[str, float] | None:
        """The command and the cores of the one process of these roles that uses most."""
        rows = self._by_process("cpu_cores").filter(pl.col("role").is_in(roles)).sort("cores", "pid")
        return rows.select("command", "cores").row(-1) if rows.height else None

    def _by_process(self, column: str) -> pl.DataFrame:
        # pidstat leaves an idle process out of a sample, so the divisor is the file's count of samples.
        rows = self.table.drop_nulls(["pid", column]).with_columns(samples=pl.col("sample").n_unique().over("file"))
        return rows.group_by("host", "file", "role", "pid").agg(
            pl.last("command"), cores=pl.sum(column) / pl.first("samples")
        )

    def machines(self) -> list[Machine]:
        return [own._machine(host) for host, own in self.by_host() if own.table.select(_SAYS_CPU.any()).item()]

    def _machine(self, host: str | None) -> Machine:
        idle, iowait, steal = (self.mean(f"{name}_share") for name in ("idle", "iowait", "steal"))
        other = self.busiest("other")
        return Machine(
            host,
            samples=self.table.filter(_SAYS_CPU).group_by("file").agg(pl.n_unique("sample"))["sample"].to_list()[0],
            cpus=self.table.select(pl.max("cpus")).item(),
            busy_share=None if idle is None else max(1 - idle - (iowait or 0) - (steal or 0), 0),
            steal_share=steal,
            iowait_share=iowait,
            run_queue=self.mean("run_queue"),
            ruby_cores=self.cores(*_RUBY_ROLES),
            ruby_wait_cores=self.cores(*_RUBY_ROLES, column="wait_cores"),
            database_cores=self.cores("database"),
            other_cores=self.cores("other"),
            busiest_other=other[0] if other else None,
            files=tuple(self.table.filter(_SAYS_CPU)["file"].unique(maintain_order=True)),
        )

    def pools(self) -> dict[str | None, series.Pool]:
        """Puma's threads on each host."""
        found = {}
        for host, own in self.where(pl.col("saturated").is_not_null()).by_host():
            busy = pl.mean("busy_threads") / pl.mean("max_threads")
            figures = own.table.select(
                pl.max("max_threads"), busy, pl.mean("saturated"), pl.max("backlog"), pl.sum("observations")
            ).row(0)
            found[host] = series.Pool(*figures)
        return found


_SAYS_CPU = pl.col("idle_share").is_not_null() | pl.col("cpu_cores").is_not_null()


def read_hosts(captures: Sequence[Capture], span: tuple[float, float] | None) -> Readings:
    """`span` is from the logs' first request to their last."""
    at, role = pl.col("at"), pl.col("role").cast(pl.String)
    role = pl.when(pl.col("is_ruby"), role == "other").then(pl.lit("ruby")).otherwise(role)
    table = readings_of(captures).with_columns(role=role, at=pl.col("time").dt.epoch("us") / 1e6)
    # vmstat does not name its host, but pidstat beside it does.
    host, folder = pl.col("host"), pl.col("file").str.replace(r"[^/]*$", "")
    named = host.drop_nulls()
    table = table.with_columns(host.fill_null(pl.when(named.n_unique() == 1).then(named.first()).over(folder)))
    if span is None:
        return Readings(table)
    is_stray = ((at.max() < span[0] - _CLOCK_SLACK_S) | (at.min() > span[1] + _CLOCK_SLACK_S)).fill_null(False)
    strays = table.filter(is_stray.over("file"))["file"].unique(maintain_order=True)
    return Readings(table.filter(~pl.col("file").is_in(strays.implode())), tuple(strays))
