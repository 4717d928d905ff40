"""memory_profiler's report, against the figures of the gem's own objects."""

import json

import pytest

from tests.helpers import DATA, run_json, summarize

MEMORY = DATA / "memory_profiler"


@pytest.mark.parametrize("name", ["report.txt", "top-3.txt", "indexed.txt"])
def test_the_totals_are_those_of_its_own_objects(name):
    totals, want = summarize(MEMORY / name)["totals"], json.loads((MEMORY / f"{name}.answers.json").read_text())
    assert (totals["bytes"], totals["allocations"]) == (want["bytes"], want["allocations"])


def test_a_fix_shows():
    assert run_json("compare", MEMORY / "report.txt", MEMORY / "indexed.txt")["verdict"] == "better"
