"""Files that users have committed must stay readable. Never save these again: teach `saved.py` to read them."""

import json

import pytest

from tests.helpers import DATA, ROOT, row, run_json, summarize

FOLDER = ROOT / "tests/saved_v1"

# The figures are those of each capture's answer.
KINDS = {
    "calls": (
        "strace/story/ruby-2.4.1-tz-unset-summary.txt",
        {"calls": 401_484, "errors": 263, "seconds": 1.683841},
        ({"name": "openat"}, {"calls": 307, "errors": 207, "seconds": 0.000912}),
        {"timezone-stat-storm"},
    ),
    "profile": (
        "stackprof/story/merge-before.dump",
        {"samples": 1029, "gc_samples": 1, "missed_samples": 0},
        ({"name": "Array#include?"}, {"self_samples": 167, "total_samples": 982}),
        {"hot-frame"},
    ),
    "timeline": (
        "gvl/story/case3-cpu-and-io.json",
        {"threads": 7, "duration_s": 6.48915, "running_s": 6.204068, "wants_gvl_s": 6.476611},
        ({"tid": 15479}, {"running_s": 0.007096, "wants_gvl_s": 5.885988, "waiting_s": 0.595266}),
        {"gvl-starvation"},
    ),
    "requests": (
        "nginx/story/gem-server-loopback-before.log.gz",
        {"requests": 350, "bytes": 131_983_056, "total_s": 1.874, "p50_s": 0.004, "p95_s": 0.016, "p99_s": 0.029},
        ({"endpoint": "/specs.4.8.gz"}, {"count": 27, "total_s": 0.437, "p95_s": 0.031}),
        {"static-through-ruby", "no-keepalive", "uncompressed-responses"},
    ),
    "timings": (
        "perf/story/ruby-2.4.1-tz-unset-benchmark-bm.txt",
        {},
        ({"name": "Time.new"}, {"mean_s": 0.999480, "iterations": 1}),
        set(),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_still_gives_its_figures(kind):
    _, totals, (key, values), findings = KINDS[kind]
    path = FOLDER / f"{kind}.json"
    assert json.loads(path.read_text())["rubyperf_summary"] == 1
    summary = summarize(path)
    assert summary["kind"] == kind
    assert {name: summary["totals"][name] for name in totals} == pytest.approx(totals, abs=1e-6)
    assert {name: row(summary, **key)[name] for name in values} == pytest.approx(values, abs=1e-6)
    assert {finding["id"] for finding in summary["findings"]} == findings


@pytest.mark.parametrize("kind", KINDS)
def test_it_still_serves_as_a_baseline(kind):
    assert run_json("compare", FOLDER / f"{kind}.json", DATA / KINDS[kind][0])["verdict"] == "same"
