"""Checks on Rails logs: the manual's first recipe, selections, and logs that hold more than whole requests."""

import gzip
import re

import pytest

from rubyperf_analysis import RubyperfError
from tests.helpers import DATA, ROOT, run

JOB = "[ActiveJob] [MailJob] [{0:036}] Performed MailJob (Job ID: {0:036}) from Async(default) in 900.0ms\n"


def rails_log(path, *, killed=(), jobs=0):
    """A synthetic log of two hundred requests, in which account 7 is slow."""
    lines = []
    for number in range(200):
        tags = f"[{number:032x}] [account={7 if number % 10 == 0 else 12345}]"
        clock = f"2026-01-01 00:{number // 6:02}:{number % 6}0 +0000"
        lines += [
            f'{tags} Started GET "/" for 127.0.0.1 at {clock}\n',
            f"{tags} Processing by HomeController#index as HTML\n",
        ]
        if number not in killed:
            ms = 500 if number % 10 == 0 else 20
            lines.append(f"{tags} Completed 200 OK in {ms}ms (ActiveRecord: 1.0ms (2 queries, 0 cached))\n")
    path.write_text("".join(lines + [JOB.format(number) for number in range(jobs)]))
    return path


@pytest.mark.parametrize(("log", "status"), [("test-log-with-includes", 0), ("test-log-with-n-plus-one", 1)])
def test_the_first_recipe_on_a_real_test_log(tmp_path, log, status):
    recipe = re.search(r"```toml\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)[1]
    (tmp_path / "rubyperf.toml").write_text(recipe)
    (tmp_path / "log").mkdir()
    (tmp_path / "log/test.log").write_bytes(gzip.decompress((DATA / f"rails/{log}.log.gz").read_bytes()))
    assert run("check", "--config", tmp_path / "rubyperf.toml").exit_code == status


def test_where_chooses_the_requests_and_its_error_names_no_other_value(ruled, tmp_path):
    log = rails_log(tmp_path / "production.log")
    assert ruled(log, max={"p50": "100ms"})[0] == "passed"
    for where in ({"account": 7}, "account=7", ["account=7"]):
        assert ruled(log, max={"p50": "100ms"}, where=where)[0] == "failed"
    with pytest.raises(RubyperfError, match="matches nothing") as refusal:
        ruled(log, max={"p50": "100ms"}, where={"account": 1234})
    assert "12345" not in str(refusal.value)


def test_log_keys_names_the_keys_of_the_users_own_log(ruled, tmp_path):
    log = tmp_path / "app.log"
    log.write_text('{"verb":"GET","where":"/a","code":200,"lasted":300}\n' * 30)
    keys = "method=verb path=where status=code duration=lasted:ms"
    assert "is 300 ms, over the limit" in ruled(log, max={"p95": "100ms"}, log_keys=keys)[1]


def test_killed_requests_keep_any_check_from_passing(ruled, tmp_path):
    log = rails_log(tmp_path / "production.log", killed=range(1, 100, 5))
    with pytest.raises(RubyperfError, match="20 of its 200 requests never completed"):
        ruled(log, max={"queries_per_request": 5})
    assert ruled(log, max={"queries_per_request": 5}, allow_partial=True)[0] == "passed"


def test_jobs_in_a_log_of_requests_are_judged_only_by_name(ruled, tmp_path):
    log = rails_log(tmp_path / "production.log", jobs=30)
    assert ruled(log, max={"p95": "600ms"}, min={"requests": 200})[0] == "passed"
    assert ruled(log, max={"MailJob.p95": "600ms"})[0] == "failed"
    assert ruled(log, baseline=rails_log(tmp_path / "before.log"))[0] == "passed"


def test_forbid_names_a_cause_that_only_several_captures_show(ruled):
    status, text = ruled("production/pg-02/during", forbid=["stall", "pool-exhaustion"])
    assert status == "failed"
    assert all(part in text for part in ("stall is forbidden", "web-1", "pool-exhaustion is ruled out"))


def test_a_healthy_service_rules_such_causes_out_and_a_short_log_does_not(ruled):
    assert ruled("production/pg-10/during", forbid=["stall", "noisy-client", "bad-host"])[0] == "passed"
    for name in ("stall", "bad-host"):
        status, text = ruled("rails/test-log-with-includes.log.gz", forbid=name)
        assert (status, f"could not show {name}" in text) == ("error", True)
