import random

import pytest

from tests.helpers import DATA, findings, summarize
from tests.synthetic.gvl import scheduled, trace_text

GVL = DATA / "gvl"
STARVATION, SATURATION = "gvl-starvation", "gvl-saturation"
QUERY = (50, 1000)


def judged(*args, stdin=None):
    """The findings, and those that were neither found nor ruled out."""
    summary = summarize(*args, stdin=stdin)
    found = {finding["id"] for finding in summary["findings"]}
    return found & {STARVATION, SATURATION}, summary["not_checked"].keys() & {STARVATION, SATURATION}


def simulated(programs, **options):
    return judged("-", stdin=trace_text(scheduled(programs, **options)))[0]


@pytest.mark.parametrize(
    ("name", "timeslice"),
    [
        ("case3-cpu-and-io.json", "100 ms"),
        ("case3-ruby34-default-timeslice.json.gz", "100 ms"),
        ("case3-ruby34-timeslice-10ms.json.gz", "10 ms"),
    ],
)
def test_starvation_names_victim_holder_and_timeslice(name, timeslice):
    found = findings(GVL / "story" / name)
    assert list(found) == [STARVATION]
    evidence = found[STARVATION]["evidence"]
    assert evidence.startswith('"puma srv tp 002')
    assert f'timeslice appears to be {timeslice}. The main holder was "puma srv tp 001' in evidence
    assert ("RUBY_THREAD_TIMESLICE" in found[STARVATION]["remedy"]) == (timeslice == "100 ms")


def test_ten_cpu_requests_saturate_the_lock():
    found = findings(GVL / "story/case1-ten-cpu-requests.json.gz")
    assert list(found) == [SATURATION]
    assert found[SATURATION]["cost"].startswith("The 10 busy threads waited 50.2 s to run for 6.3 s")


@pytest.mark.parametrize(
    "name",
    [
        "story/case2-io-alone.json.gz",
        "story/case4-cpu-in-ractor.json.gz",
        "healthy-io-no-contention.json",
        "mutex-queueing-is-waiting.json",
        "single-thread-all-in-started-tracing.json",
        "puma-sigterm-never-stopped.json.gz",
        "short-lived-threads-ruby34.json",
    ],
)
def test_a_healthy_trace_rules_both_out(name):
    assert judged(GVL / name) == (set(), set())


@pytest.mark.parametrize(
    ("name", "unsure"),
    [
        ("start-then-stop.json", {STARVATION, SATURATION}),
        ("fork-while-tracing-ruby34.json", {STARVATION, SATURATION}),
        ("two-ractors-two-threads-each-ruby34.json.gz", {SATURATION}),
        ("threads-older-than-trace-open-at-end.json", {STARVATION}),
    ],
)
def test_a_trace_that_cannot_tell_says_so(name, unsure):
    assert judged(GVL / name) == (set(), unsure)


def test_a_healthy_process_does_not_hide_a_starved_one():
    found = findings(GVL / "story/case2-io-alone.json.gz", GVL / "story/case3-cpu-and-io.json")
    assert found[STARVATION]["evidence"].startswith("Seen in 1 of 2 traces, worst in number 2.")


def requests(seed, threads, query_us):
    """Rails-like work: bursts of 8 ms on average, each ending in a write and then a wait for the answer."""
    rng = random.Random(seed)

    def query():
        return [(1 + int(rng.expovariate(1 / 8000)), 20), (30, 1 + int(rng.expovariate(1 / query_us)))]

    return [[step for _ in range(200) for step in query()] for _ in range(threads)]


@pytest.mark.parametrize("seed", range(3))
def test_simulated_server_at_half_load_is_healthy_and_at_overload_saturated(seed):
    assert simulated(requests(seed, 5, 65_000)) == set()
    assert simulated(requests(seed, 3, 30_000)) == set()
    assert simulated(requests(seed, 10, 10_000)) == {SATURATION}


def test_simulated_housekeeping_beside_a_batch_job_is_no_starvation():
    assert simulated([[(30_000_000, 1)], [(50, 1_000_000)] * 27]) == set()


def test_simulated_thread_for_each_request_is_starved():
    programs = [[(10_000_000, 1)], *[[QUERY] * 3] * 20]
    assert simulated(programs, starts=[0, *range(1, 10_000_000, 500_000)]) == {STARVATION}


def test_simulated_episode_in_a_long_quiet_trace_is_found():
    assert simulated([[(3_000_000, 1)], [QUERY] * 30 + [(50, 1_000_000)] * 600]) == {STARVATION}
