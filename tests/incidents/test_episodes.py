"""When, on a synthetic service: ten minutes at five requests a second, unless a test says otherwise."""

import math

import pytest

import rubyperf_analysis as rp
from tests.synthetic.logs import START
from tests.synthetic.service import between, traffic, write_logs


def episodes(folder, requests):
    table = rp.incident(write_logs(folder, requests)).episodes.sort_values("start")
    seconds = lambda times: [each.timestamp() - START if each == each else None for each in times]  # noqa: E731
    return list(zip(table.signal, seconds(table.start), seconds(table.end), map(list, table.causes), strict=True))


def near(second, slack=3):
    return pytest.approx(second, abs=slack)


def slow(requests, ratio):
    for each in requests:
        each.app_ms, each.db_ms, each.view_ms = each.app_ms * ratio, each.db_ms * ratio, each.view_ms * ratio


@pytest.mark.parametrize(("ratio", "count"), [(1.3, 0), (1.7, 1)])
def test_a_rise_must_be_large(tmp_path, ratio, count):
    requests = traffic()
    slow(between(requests, 200, 300), ratio)
    assert len(episodes(tmp_path, requests)) == count


def test_a_fault_that_lasts_for_most_of_the_log_is_dated_and_goes_on(tmp_path):
    requests = traffic()
    for each in between(requests, 60, 600, path="/orders"):
        each.queries, each.db_ms = 60, each.db_ms + 80
    assert episodes(tmp_path, requests) == [("latency", near(60), None, ["n-plus-one"])]


def test_a_change_of_mix_and_a_smooth_curve_are_no_episodes(tmp_path):
    requests = [each for each in traffic(6000, rate=10) if each.path == "/search" or not 200 < each.second < 400]
    assert episodes(tmp_path / "mix", requests) == []
    requests = traffic()
    for each in requests:
        slow([each], math.exp(-0.4 * math.cos(2 * math.pi * each.second / 600)))
    assert episodes(tmp_path / "curve", requests) == []


def test_two_faults_are_two_episodes_also_where_one_lies_within_the_other(tmp_path):
    requests = traffic(8000, rate=2)
    for each in between(requests, 1000, 4000, path="/orders"):
        each.queries, each.db_ms = 60, each.db_ms + 80
    for each in between(requests, 2000, 2300, path="/search"):
        each.status, each.last_lines = 500, ["KeyError (key not found):"]
    assert episodes(tmp_path, requests) == [
        ("latency", near(1000, 10), None, ["n-plus-one"]),
        ("errors", near(2000, 10), near(2300, 10), ["error-wave"]),
    ]


def test_a_few_requests_that_end_together_are_an_episode_and_suggest_a_lock(tmp_path):
    requests = traffic()
    for each in between(requests, 300, 312, path="/orders")[::3]:
        each.db_ms = 1000 * (315 - each.second)
    assert episodes(tmp_path, requests) == [("tail", near(300), near(315), ["database-lock"])]


def test_a_silence_in_a_busy_log_is_an_episode(tmp_path):
    requests = [each for each in traffic() if not 300 < each.second < 340]
    assert episodes(tmp_path, requests) == [("throughput", near(300), near(340), [])]
