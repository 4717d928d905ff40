"""Each cause beside the rival that gives much the same figures, on a synthetic service."""

import time

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA
from tests.synthetic.logs import START, write
from tests.synthetic.service import between, traffic, write_logs


def causes(folder, requests, **keys):
    return [(each.id, each.confidence) for each in rp.incident(write_logs(folder, requests, **keys)).causes]


def changed(change, **keys):
    requests = traffic(2000)
    for each in between(requests, 150, 280, **keys):
        change(each)
    return requests


def add(**amounts):
    return lambda each: vars(each).update({name: getattr(each, name) + more for name, more in amounts.items()})


def scale(**ratios):
    return lambda each: vars(each).update({name: getattr(each, name) * ratio for name, ratio in ratios.items()})


@pytest.mark.parametrize(
    ("change", "keys", "cause"),
    [
        (add(db_ms=300), {"path": "/orders"}, ("slow-query", "confirmed")),
        (add(db_ms=300, queries=200), {"path": "/orders"}, ("n-plus-one", "confirmed")),
        (scale(db_ms=6), {}, ("database-slowdown", "confirmed")),
        (add(db_ms=100), {}, ("database-slowdown", "suspected")),
        (scale(db_ms=30, view_ms=8), {"account": 7}, ("heavy-tenant", "confirmed")),
        (scale(app_ms=4, view_ms=4), {"host": "web2"}, ("bad-host", "confirmed")),
        (add(queue_ms=300), {"host": "web2"}, ("bad-host", "suspected")),
        (scale(app_ms=3, view_ms=3, db_ms=3), {}, ("cpu-starvation", "suspected")),
        (add(app_ms=400), {"path": "/orders"}, ("external-wait", "suspected")),
        (add(client_ms=900), {"path": "/search"}, ("slow-clients", "confirmed")),
    ],
)
def test_one_change_has_one_cause(tmp_path, change, keys, cause):
    assert causes(tmp_path, changed(change, **keys)) == [cause]


def test_a_wait_in_every_action_is_one_cause_and_is_priced_whole(tmp_path):
    (cause,) = rp.incident(write_logs(tmp_path, changed(add(app_ms=200)))).causes
    assert (cause.id, cause.added_s) == ("external-wait", pytest.approx(0.2, abs=0.01))


def test_async_queries_hide_no_slower_view(tmp_path):
    requests = changed(add(view_ms=150), path="/orders")
    for each in between(requests, 0, 400, path="/orders"):
        each.db_ms, each.app_ms = 300, -200
    assert "slow-query" not in dict(causes(tmp_path, requests))


def test_a_flood_is_told_from_more_traffic_from_everyone(tmp_path):
    for name, client, cause in (("one", "198.51.100.1", "noisy-client"), ("all", None, "request-queueing")):
        requests, more = traffic(2000), traffic(2600, seed=2, rate=20, first=150)
        for each in more:
            each.client = client or each.client
        for number, each in enumerate(between([*requests, *more], 150, 280)):
            each.queue_ms = 100 * (number % 9)
        assert causes(tmp_path / name, [*requests, *more]) == [(cause, "confirmed")]


def test_errors_of_a_full_pool_are_its_effect(tmp_path):
    error = "ActiveRecord::ConnectionTimeoutError (could not obtain a connection from the pool within 5.000 seconds):"
    requests = traffic(2000)
    for each in between(requests, 150, 280)[::3]:
        each.app_ms, each.status, each.last_lines = 5000, 500, [error]
    (cause,) = rp.incident(write_logs(tmp_path, requests)).causes
    assert (cause.id, cause.effects) == ("pool-exhaustion", ("error-wave",))


def vmstat(folder, first, row):
    head = (
        "procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu----- -----timestamp-----\n"
        " r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st                 UTC\n"
    )
    clock = lambda second: time.strftime("%F %T", time.gmtime(START + first + second))  # noqa: E731
    write(folder / "web2/vmstat.txt", [head, *(f"{row(second)} {clock(second)}\n" for second in range(400))])


CALM = " 1  0      0 22982532 28964 1221264    0    0     0     4  640  805 20  4 76  0  0"
STOLEN = " 9  0      0 22982532 28964 1221264    0    0     0     4  640  805 60  4  1  0 35"
SWAPPING = " 1  6 1900000   51200   400   30000 4200 5100  9000  5300 3000 4000  6 14  5 75  0"


@pytest.mark.parametrize(
    ("row", "first", "cause"),
    [(STOLEN, 0, "cpu-starvation"), (SWAPPING, 0, "memory-pressure"), (STOLEN, -30 * 86400, "bad-host")],
)
def test_a_host_s_readings_give_its_reason_unless_they_are_of_another_time(tmp_path, row, first, cause):
    vmstat(tmp_path, first, lambda second: row if 150 <= second < 280 else CALM)
    incident = rp.incident(write_logs(tmp_path, changed(scale(app_ms=4, view_ms=4, db_ms=4), host="web2")))
    assert [(each.id, each.subject) for each in (*incident.causes, *incident.standing)] == [(cause, "web2")]


@pytest.mark.parametrize(
    ("figures", "lines", "cause", "word"),
    [
        ({"queries": 850, "db_ms": 1300}, [], "n-plus-one", "850 queries"),
        ({"queries": 2, "db_ms": 3900}, [], "slow-query", "2 queries"),
        (
            {"view_ms": 5500},
            ["  Rendered orders/_row.html.erb (Duration: 55.0ms | GC: 0.0ms)"] * 100,
            "slower-code",
            "_row",
        ),
        ({"app_ms": 8000}, ["Delivered mail 77aa_1@web1.mail (7990.2ms)"], "external-wait", "mail"),
    ],
)
def test_with_no_healthy_time_one_log_at_level_info_gives_the_suspect(tmp_path, figures, lines, cause, word):
    requests = traffic(120, rate=0.1)
    for each in between(requests, 0, 1e9, path="/orders"):
        vars(each).update(figures, lines=lines)
    (found,) = rp.incident(write_logs(tmp_path, requests, ["production.log"])).causes
    assert (found.id, word in found.title + found.evidence) == (cause, True)


def test_an_incident_that_fits_no_cause_still_says_when_who_and_where(tmp_path):
    incident = rp.incident(write_logs(tmp_path, changed(add(app_ms=400), path="/orders"), ["access.log"]))
    assert incident.causes == []
    assert "GET /orders has" in incident.sentence
    assert "Next: Add the Rails log" in " ".join(repr(incident).split())


def test_ps_alone_shows_workers_that_were_replaced():
    """With GC off, Unicorn's workers 31502 and 31503 give way to 628 and 647, and those to 2076 and 2278."""
    story = DATA / "host/story"
    found = rp.incident(story / "unicorn-disable-ps.txt", before=story / "unicorn-normal-ps.txt").causes
    assert [cause.id for cause in found] == ["worker-restarts", "memory-growth"]


def test_a_profile_of_another_program_confirms_nothing_of_an_access_log():
    captures = [DATA / "stackprof/story/healthy.dump", *(DATA / "gvl/story").glob("*.access.log")]
    assert {cause.confidence for cause in rp.incident(captures).causes} == {"suspected"}


def test_figures_of_one_route_name_that_route(tmp_path):
    requests = traffic(3000)
    for each in between(requests, 0, 600, path="/users/7"):
        each.action = "Orders#index"
    for each in between(requests, 200, 400, path="/orders"):
        each.db_ms += 300
    (cause,) = rp.incident(write_logs(tmp_path, requests)).causes
    assert "a request for GET /orders." in cause.evidence
