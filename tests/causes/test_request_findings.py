from datetime import datetime

import pytest

from tests.helpers import DATA, findings, summarize
from tests.synthetic.logs import START, line, traffic

STORY = DATA / "nginx/story"


def test_the_gem_server_has_three_causes_before_and_none_after():
    before = findings(STORY / "gem-server-loopback-before.log.gz")
    assert before.keys() == {"static-through-ruby", "uncompressed-responses", "no-keepalive"}
    # zcat | grep -cE 'uri:\S+\.(gem|gz)\s'
    assert "113 of 113" in before["static-through-ruby"]["evidence"]
    assert "content_encoding" in before["uncompressed-responses"]["confirm"]
    assert findings(STORY / "gem-server-loopback-after.log.gz") == {}


def test_a_slow_link_stays_slow_when_nginx_sends_the_files():
    assert findings(STORY / "gem-server-slow-link-after.log.gz").keys() == {"slow-clients"}


def test_slow_clients_and_their_healthy_twin():
    assert findings(DATA / "pathologies/slow-clients/problem.log.gz").keys() == {"slow-clients"}
    assert findings(DATA / "pathologies/slow-clients/healthy.log.gz") == {}


def test_retries_are_told_from_internal_redirects():
    # grep -cE 'urt="[^"]*, '
    assert findings(DATA / "nginx/kv-rt-uct-uht-urt.log")["upstream-retries"]["evidence"].startswith("10 of")


@pytest.mark.parametrize("run", range(1, 7))
def test_a_healthy_log_has_no_findings_and_names_the_fields_to_add(run):
    summary = summarize(DATA / f"nginx/same-build/run-{run}.log")
    assert summary["findings"] == []
    assert "$connection_requests" in summary["not_checked"]["no-keepalive"]


def test_a_log_too_small_to_judge_has_no_findings():
    assert findings("-", stdin=line("/app.css", tail=" 1.000 0.001, 0.002") * 30) == {}


def test_connecting_to_the_upstream_each_time_is_suspected():
    found = findings("-", stdin=line(tail=" rt=0.020 uct=0.004 urt=0.020") * 100)["no-keepalive"]
    assert (found["confidence"], found["share"]) == ("suspected", 0.2)


def test_the_shift_in_one_endpoint_is_dated():
    found = findings(STORY / "search-gets-slower-midway.log.gz")["latency-shift"]
    assert found["title"].startswith("GET /search got slower")
    assert found["at"] == "2026-12-25T05:28:28+00:00"


def shifted(slow):
    usual, slowed = (traffic(seed, {"/a": median, "/b": 0.01}, 3000) for seed, median in ((1, 0.02), (2, 0.06)))
    return "".join((slowed if slow(number // 10) else usual)[number] for number in range(3000))


@pytest.mark.parametrize(("start", "end"), [(200, 300), (120, 170)])
def test_a_lasting_or_passing_slowdown_is_dated(start, end):
    found = findings("-", stdin=shifted(lambda second: start <= second < end))["latency-shift"]
    assert abs(datetime.fromisoformat(found["at"]).timestamp() - START - start) <= 1


@pytest.mark.parametrize("slow", [lambda second: second < 60, lambda second: second == 150], ids=["warm-up", "hiccup"])
def test_what_is_no_shift(slow):
    assert findings("-", stdin=shifted(slow)) == {}


def test_a_change_of_mix_is_no_shift():
    cheap, dear = traffic(1, {"/cheap": 0.005}, 2000), traffic(2, {"/dear": 0.2}, 2000)
    log = (dear[n] if n % 10 < (1 if n < 1000 else 8) else cheap[n] for n in range(2000))
    assert findings("-", stdin="".join(log)) == {}


def test_the_costliest_of_several_steps_is_reported():
    stages = [traffic(seed, {"/a": median}, 3000) for seed, median in enumerate((0.05, 0.08, 2))]
    found = findings("-", stdin="".join(stages[n // 1000][n] for n in range(3000)))["latency-shift"]
    assert datetime.fromisoformat(found["at"]).timestamp() == START + 200


@pytest.mark.parametrize("status", [499, 504])
def test_a_shift_into_timeouts_is_a_shift(status):
    log = traffic(1, {"/a": 0.05})[:500] + traffic(2, {"/a": 30}, status=status)[500:]
    assert datetime.fromisoformat(findings("-", stdin="".join(log))["latency-shift"]["at"]).timestamp() == START + 50
