"""A host's figures from several tools, on synthetic readings."""

import itertools

import polars as pl
import pytest

from rubyperf_analysis.incidents.hosts import Readings

FIGURES = ("idle_share", "iowait_share", "steal_share", "run_queue", "cpus", "cpu_cores", "wait_cores")
SCHEMA = {
    **dict.fromkeys(("host", "file", "role", "command"), pl.String),
    **dict.fromkeys(("pid", "sample"), pl.Int64),
    **dict.fromkeys(FIGURES, pl.Float64),
}


def read(file, samples, **values):
    return [{"host": "web1", "file": file, "sample": number, **values} for number in range(samples)]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_longest_file_counts_and_two_tools_do_not_add_up(order):
    files = (
        read("vmstat", 60, idle_share=0.25),
        read("pidstat", 30, pid=7, role="web", command="puma", cpu_cores=0.5),
        read("top", 1, pid=7, role="web", command="puma", cpu_cores=0.25),
    )
    (machine,) = Readings(pl.DataFrame([row for place in order for row in files[place]], SCHEMA)).machines
    assert (machine.samples, machine.busy_share, machine.ruby_cores) == (60, 0.75, 0.5)
