"""Choosing requests by field and by time. The logs are synthetic unless a test says so."""

import json

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, run, run_json, summarize
from tests.synthetic.logs import line, rails_request, write

VMSTAT = """procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu-----
 r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """A request a second for two minutes. Each sixth is of account 7, and waits a second on web2."""
    folder = tmp_path_factory.mktemp("logs")
    outer = (
        line(f"/orders/{n}", second=n, tail=f" rt={took} urt={took} rid={n:032x}")
        for n in range(10, 120)
        for took in ["1.030" if n % 6 == 1 else "0.030"]
    )
    write(folder / "lb/access.log", outer)
    for host in (1, 2):
        inner = (rails_request(n, tags=f"[account={7 if n % 6 == 1 else 1}] ") for n in range(host - 1, 120, 2))
        write(folder / f"web{host}/production.log", inner)
        write(
            folder / f"web{host}/vmstat.txt", [VMSTAT, *[f" 1 0 0 9 9 9 0 0 0 0 9 9 {host}0 0 {10 - host}0 0 0\n"] * 9]
        )
    return folder


def totals(*args):
    result = run("summarize", *args, "--json")
    assert result.exit_code == 0, result.stderr
    return {each["format"]: each["totals"] for each in map(json.loads, result.stdout.splitlines())}


def test_a_tag_narrows_the_proxy_s_log_and_a_host_its_metrics(logs):
    found = totals(logs, "--where", "account=7", "--where", "host=web2")
    assert (found["nginx"]["requests"], found["nginx"]["mean_s"], found["rails"]["requests"]) == (18, 1.03, 20)
    assert found["vmstat"]["cpu_user_share"] == pytest.approx(0.2)


def test_a_narrowed_trace_can_be_narrowed_again(logs):
    outer = rp.load_all(logs, where={"account": [7, 1], "endpoint": "OrdersController#show"})[0]
    assert len(outer.where(account=7).where(until=60).events) == 8


def test_seconds_count_from_the_incident_s_start(logs):
    found = totals(logs, "--since", "20s", "--until", "30s")
    assert found["nginx"]["requests"] == found["rails"]["requests"] == 10
    rows = run_json("requests", logs, "--since", "20s", "--until", "30s", "--show-private")["rows"]
    assert sorted(int(row["order"]) for row in rows) == list(range(21, 31))


def test_a_time_of_day_is_in_the_logs_day(tmp_path):
    log = write(tmp_path / "log", [line(second=minute * 60) for minute in range(23 * 60, 25 * 60)])
    for window, count in (
        (("--since", "23:50", "--until", "0:05"), 15),
        (("--since", "00:30"), 30),
        (("--since", "22:00"), 120),
    ):
        assert summarize(log, *window)["totals"]["requests"] == count
    assert run_json("compare", log, "--split-at", "00:00")["comparisons"][0]["runs"] == {"before": 1, "after": 1}
    days = write(tmp_path / "days", [line(second=hour * 3600) for hour in range(48)])
    assert "2026-01-02T14:05" in refusal("summarize", days, "--since", "14:05")


@pytest.mark.parametrize(
    ("selection", "says"),
    [
        (("--where", "acount=7"), "Did you mean 'account'?"),
        (("--where", "host=wbe2"), "Did you mean 'web2'?"),
        (("--where", "endpoint=/ordres/:id"), "Did you mean 'GET /orders/:id'?"),
        (("--where", "account=7", "--where", "account=8"), "No request has account=8"),
        (("--where", "account=7", "--where", "host=web1"), "all of those conditions at once"),
        (("--where", "status=5xx"), "Choose from 200"),
        (("--where", "status>=500"), "FIELD=VALUE"),
        (("--since", "500s"), "The logs run from 2026-01-01T00:00:00+00:00"),
        (("--since", "25:00"), "not a time of day"),
    ],
    ids=str,
)
def test_a_selection_of_nothing_is_refused(logs, selection, says):
    assert says in refusal("summarize", logs, *selection)


def test_groups_have_their_parts(logs):
    slow, usual = run_json("requests", logs, "--by", "account", "--since", "9s", "--show-private")["rows"]
    assert (slow["account"], slow["count"], slow["queue_mean_s"], slow["p95_s"], usual["queue_mean_s"]) == (
        "7",
        18,
        1,
        1.03,
        0,
    )


def test_private_values_show_only_in_the_terminal_and_a_label_selects(logs):
    assert "client=203.0.113.7 account=7" in run("requests", logs).stdout
    assert "203.0.113.7" not in run("requests", logs, "--markdown").stdout
    slowest = run_json("requests", logs, "--top", "1")["rows"][0]
    assert [slowest[name].split("-")[0] for name in ("client", "user_agent", "account")] == [
        "client",
        "user_agent",
        "account",
    ]
    assert run_json("requests", logs, "--where", f"account={slowest['account']}")["requests"] == 20


def test_one_customer_s_paths_stay_folded():
    """Real. The chosen requests alone would not show that `northwind` is a name."""
    shown = run("summarize", DATA / "production/pg-20/after", "--where", "project=northwind", "--markdown").stdout
    assert ("/projects/:slug/issues" in shown, "northwind" in shown) == (True, False)
