"""ruby-prof's reports, against the figures of the gem's own objects."""

import json

import pytest

from tests.helpers import DATA, refusal, row, run_json, summarize

PROF = DATA / "ruby_prof"


def answers(path):
    return json.loads(path.with_name(path.name + ".answers.json").read_text())


@pytest.mark.parametrize("path", [*sorted(PROF.glob("flat*.txt")), PROF / "graph.txt"], ids=lambda path: path.name)
def test_ruby_prof_gives_the_shares_of_its_own_objects(path):
    summary = summarize(path)
    for name, share in answers(path)["self_shares"].items():
        assert row(summary, name=name)["self_share"] == pytest.approx(share, abs=0.01)


def test_a_fix_shows():
    assert run_json("compare", PROF / "flat.txt", PROF / "flat-indexed.txt")["verdict"] == "better"


def test_time_is_not_compared_with_allocations():
    assert "modes or events" in refusal("compare", PROF / "flat.txt", PROF / "flat-allocations.txt")
