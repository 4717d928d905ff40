"""Verdicts on real runs of one build, on a machine that drifts."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rubyperf_analysis as rp
from tests.helpers import DATA
from tests.synthetic.logs import traffic, write

DRIFTING = sorted((DATA / "nginx/same-build-drifting").glob("*.log"))
QUIET = {"same", "inconclusive"}


def slowed(path, target, factor, marker=""):
    def scaled(line):
        return re.sub(r"(?<=[ =])\d+\.\d{3}\b", lambda found: f"{float(found[0]) * factor:.3f}", line)

    return write(target, (scaled(line) if marker in line else line for line in path.read_text().splitlines(True)))


def test_a_drifting_machine_is_no_change():
    assert len(DRIFTING) == 6
    verdicts = {rp.compare(*pair).verdict for pair in itertools.combinations(map(rp.load, DRIFTING), 2)}
    assert verdicts <= QUIET


@pytest.mark.parametrize("name", ["production.log.gz", "stackprof.dump.gz"])
def test_runs_of_one_build_of_redmine_are_no_change(name):
    runs = [rp.load(DATA / f"incidents/redmine-{number}/before/{name}") for number in (1, 2, 3, 4, 5, 9)]
    assert {rp.compare(*pair).verdict for pair in itertools.pairwise(runs)} <= QUIET


def test_one_slower_endpoint_shows_through_the_drift(tmp_path):
    for before, after in itertools.pairwise(DRIFTING):
        change = rp.compare(before, slowed(after, tmp_path / "after.log", 2.5, "/wiki/"))
        assert change.verdict == "worse"
        assert "/wiki/" in change.table.endpoint[0]


def test_everything_far_slower_is_a_change(tmp_path):
    assert rp.compare(DRIFTING[0], slowed(DRIFTING[1], tmp_path / "after.log", 3)).verdict == "worse"


@settings(max_examples=8, deadline=None)
@given(factor=st.floats(1, 50))
def test_a_run_that_is_worse_still_never_undoes_a_regression(factor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    medians = [0.05, 0.05, 0.05, 0.1, 0.1, 0.1 * factor]
    runs = [
        write(folder / f"{n}.log", traffic(n, {"/a": each, "/b": 0.02}, 400, hour=n)) for n, each in enumerate(medians)
    ]
    assert rp.compare(runs[:3], runs[3:5]).verdict == rp.compare(runs[:3], runs[3:]).verdict == "worse"


def test_more_queries_are_worse_whatever_the_clock_says():
    change = rp.compare(*(DATA / f"incidents/shop-1/{side}/production.log.gz" for side in ("before", "after")))
    queries = change.table.set_index(["endpoint", "metric"]).loc["OrdersController#index", "queries"]
    assert (round(queries.before), round(queries.after), queries.verdict) == (3, 61, "worse")
