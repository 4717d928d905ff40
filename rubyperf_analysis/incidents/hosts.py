"""What the hosts' own tools read, on the clock of the logs. Each host is judged alone, and never averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from rubyperf_analysis.incidents.parts import AT, END, RUBY_ROLES, TIME_S, mean_of
from rubyperf_analysis.kinds import series
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.readings import read_host_metrics

_CLOCK_SLACK_S = 120
"""Readings this close to a log's first or last request are still of its time."""
_HAS_CPU = pl.col("idle_share").is_not_null() | pl.col("cpu_cores").is_not_null()


@dataclass(frozen=True)
class Machine:
    """Means over one host's readings, and None where no tool says. A core is one CPU kept busy."""

    host: str | None
    samples: int
    cpus: int | None
    busy_share: float | None
    steal_share: float | None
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
    """As `read_host_metrics` gives it, with `at`, which is null without a clock."""
    of_other_times: tuple[str, ...] = ()
    """The files that were left out, because they were taken at another time than the logs."""
    _means: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict, init=False)

    @cached_property
    def by_host(self) -> dict[str | None, "Readings"]:
        hosts = self.table.partition_by("host", as_dict=True)
        return {host: Readings(rows) for (host,), rows in sorted(hosts.items(), key=lambda each: each[0][0] or "")}

    def mean(self, column: str) -> float | None:
        """Of a figure of the host as a whole."""
        values = self.table[column]
        return mean_of(values.filter(self.table["pid"].is_null())) if values.count() else None

    def list_files(self, column: str) -> list[str]:
        """The files that have a reading in this column."""
        return self.table["file"].filter(self.table[column].is_not_null()).unique(maintain_order=True).to_list()

    def measure_rate(self, counter: str) -> float | None:
        """What a counter gains each second, summed over the processes. Gaps in the readings are left out."""
        if not self.table[counter].count():
            return None
        key, timed = ("file", "pid"), self.table.drop_nulls(["at", counter]).sort("at")
        steps = timed.select(*key, gain=pl.col(counter).diff().over(key), seconds=AT.diff().over(key))
        steps = steps.filter(pl.col("gain") >= 0, pl.col("seconds") <= 2 * pl.median("seconds"))
        rates = steps.group_by(key).agg(pl.sum("gain") / pl.sum("seconds"))["gain"]
        return float(rates.sum()) if rates.len() else None

    def sum_processes(self, *roles: str, column: str = "cpu_cores") -> float | None:
        """The total of the processes of these roles, on all hosts. None if no tool lists one of them."""
        by_host: dict[str | None, dict[str, float]] = {}
        for host, file, role, _, _, mean in self._average_processes(column):
            if role in roles:
                by_file = by_host.setdefault(host, {})
                by_file[file] = by_file.get(file, 0.0) + mean
        # Two tools on one host list the same processes, so only one file counts.
        return sum(max(by_file.values()) for by_file in by_host.values()) if by_host else None

    def find_busiest(self, *roles: str) -> tuple[str, float] | None:
        """The command and the cores of the one process of these roles that uses most."""
        processes = self._average_processes("cpu_cores")
        found = sorted((cores, pid, name or "") for _, _, role, pid, name, cores in processes if role in roles)
        return (found[-1][2], found[-1][0]) if found else None

    def _average_processes(self, column: str) -> list[tuple[Any, ...]]:
        """The host, file, role, pid, command and mean of each process."""
        if column not in self._means and self.table[column].count():
            rows = self.table.select("host", "file", "role", "pid", "command", "sample", column).drop_nulls(
                ["pid", column]
            )
            # pidstat leaves an idle process out of a sample, so the divisor is the file's count of samples.
            rows = rows.with_columns(pl.n_unique("sample").over("file"))
            figures = pl.last("command"), pl.sum(column) / pl.first("sample")
            self._means[column] = rows.group_by("host", "file", "role", "pid").agg(figures).rows()
        return self._means.get(column, [])

    @cached_property
    def processes(self) -> pl.DataFrame:
        """Those that serve requests or jobs, as `list_lifetimes` gives them."""
        return list_lifetimes(self.table, pl.when(role="web").then(pl.lit("web")).when(role="jobs").then(pl.lit("job")))

    @cached_property
    def machines(self) -> list[Machine]:
        """The hosts whose CPUs some tool read."""
        return [machine for host, own in self.by_host.items() if (machine := own._describe_machine(host))]

    def _describe_machine(self, host: str | None) -> Machine | None:
        samples = self.table.filter(_HAS_CPU).group_by("file", maintain_order=True).agg(pl.n_unique("sample"))
        if samples.is_empty():
            return None
        idle, iowait, steal = (self.mean(f"{name}_share") for name in ("idle", "iowait", "steal"))
        other = self.find_busiest("other")
        return Machine(
            host,
            samples=max(samples["sample"]),
            cpus=self.table.select(pl.max("cpus")).item(),
            busy_share=None if idle is None else max(1 - idle - (iowait or 0) - (steal or 0), 0),
            steal_share=steal,
            run_queue=self.mean("run_queue"),
            ruby_cores=self.sum_processes(*RUBY_ROLES),
            ruby_wait_cores=self.sum_processes(*RUBY_ROLES, column="wait_cores"),
            database_cores=self.sum_processes("database"),
            other_cores=self.sum_processes("other"),
            busiest_other=other[0] if other else None,
            files=tuple(samples["file"]),
        )

    @cached_property
    def pools(self) -> list[series.Pool]:
        """Puma's threads, for each host."""
        if not self.table["saturated"].count():
            return []
        busy = pl.mean("busy_threads") / pl.mean("max_threads")
        figures = pl.max("max_threads"), busy, pl.mean("saturated"), pl.max("backlog"), pl.sum("observations")
        hosts = self.table.drop_nulls("saturated").group_by("host").agg(figures).sort("host")
        return [series.Pool(*row) for _, *row in hosts.rows()]


def list_lifetimes(sightings: pl.DataFrame, stream: pl.Expr, end: pl.Expr = AT) -> pl.DataFrame:
    """For each `host`, `pid` and `stream`: the `count` of sightings, the first (`at`), the `last`, and the `end`."""
    seen = sightings.select("host", "pid", "at", stream=stream, end=end).drop_nulls(["pid", "at", "stream"])
    lives = seen.group_by("host", "pid", "stream").agg(AT.min(), END.max(), last=AT.max(), count=pl.len())
    return lives.cast({"host": pl.String, "pid": pl.Int64, "stream": pl.String})


def tabulate_readings(captures: Sequence[Capture]) -> pl.DataFrame:
    role, host = pl.col("role").cast(pl.String), pl.col("host")
    # vmstat does not name its host, but pidstat in the same folder does.
    folder, known = pl.col("file").str.replace(r"[^/]*$", ""), host.drop_nulls()
    return read_host_metrics(captures).with_columns(
        host.fill_null(pl.when(known.n_unique() == 1).then(known.first()).over(folder)),
        role=pl.when(pl.col("is_ruby"), role == "other").then(pl.lit("ruby")).otherwise(role),
        at=TIME_S,
    )


def keep_contemporary(table: pl.DataFrame, span: tuple[float, float] | None) -> Readings:
    """The files of readings that reach into `span`, which is from the logs' first request to their last."""
    if span is None or table.is_empty():
        return Readings(table)
    is_stray = (AT.max() < span[0] - _CLOCK_SLACK_S) | (AT.min() > span[1] + _CLOCK_SLACK_S)
    strays = table.group_by("file", maintain_order=True).agg(is_stray=is_stray).filter("is_stray")["file"]
    return Readings(table.filter(~pl.col("file").is_in(strays.implode())) if strays.len() else table, tuple(strays))
