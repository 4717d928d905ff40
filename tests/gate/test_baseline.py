from tests.helpers import DATA, run

STORM, FIXED = (f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc"))
SHORT, ALSO_SHORT = (f"perf/story/ruby-2.7.2-tz-{tz}-script.txt" for tz in ("unset", "utc"))
NOT_FAILED = ("passed", "inconclusive")


def test_a_regression_fails_with_its_rows_and_finding(ruled):
    status, text = ruled(STORM, baseline=FIXED)
    assert status == "failed"
    assert all(part in text for part in ("Worse", "1,463 to 401,484", "newfstatat", "Set TZ"))


def test_an_improvement_passes(ruled):
    assert ruled(FIXED, baseline=STORM)[0] == "passed"


def test_each_check_sets_its_tolerance(ruled):
    newer = "strace/story/ruby-2.5.7-tz-utc-summary.txt"  # 1,961 calls against 1,463
    assert ruled(newer, baseline=FIXED)[0] == "failed"
    assert ruled(newer, baseline=FIXED, min_effect="60%")[0] == "passed"


def test_per_allows_for_unequal_work(ruled):
    assert ruled(STORM, baseline=FIXED, per=[1, 1000], allow_new="timezone-stat-storm")[0] == "passed"


def test_inconclusive_is_reported_and_fails_if_asked(ruled):
    status, text = ruled(SHORT, baseline=ALSO_SHORT)
    assert status == "inconclusive"
    assert "No change beyond noise" in text
    assert "--noise" not in text
    assert ruled(SHORT, baseline=ALSO_SHORT, fail_inconclusive=True)[0] == "failed"


def test_runs_of_one_build_do_not_fail(ruled):
    assert ruled("nginx/same-build/run-[123].log", baseline="nginx/same-build/run-[456].log")[0] != "failed"


def test_a_gain_on_one_endpoint_does_not_excuse_a_loss_on_another(ruled, synthetic_log):
    before = synthetic_log((200, "GET /a", 200, 0.01), (200, "GET /b", 200, 0.5), name="before.log")
    after = synthetic_log((200, "GET /a", 200, 0.1), (200, "GET /b", 200, 0.1), name="after.log")
    status, text = ruled(after, baseline=before)
    assert status == "failed"
    assert "Mixed" in text


def test_an_endpoint_that_went_unmeasured_is_pointed_out(ruled, synthetic_log):
    before = synthetic_log((200, "GET /a", 200, 0.1), (5, "GET /b", 200, 0.01), name="before.log")
    after = synthetic_log((200, "GET /a", 200, 0.1), name="after.log")
    assert "lacks 1 row of the baseline, such as GET /b" in ruled(after, baseline=before)[1]


def test_a_workload_that_lacks_much_of_the_baseline_is_no_pass(ruled, synthetic_log):
    before = synthetic_log((200, "GET /a", 200, 0.1), (25, "GET /b", 200, 0.01), name="before.log")
    after = synthetic_log((200, "GET /a", 200, 0.1), name="after.log")
    status, text = ruled(after, baseline=before)
    assert (status, "lacks 11.1% of the baseline's work, such as GET /b" in text) == ("error", True)
    for allowed in (["/b"], "GET /b", True):
        assert ruled(after, baseline=before, allow_absent=allowed)[0] in NOT_FAILED


def test_a_trace_that_is_its_own_baseline_is_no_pass(ruled):
    status, text = ruled(FIXED, baseline=FIXED)
    assert (status, "itself" in text) == ("error", True)


def rails_log(path, queries_by_action, query_ms=2.0):
    """A synthetic log in which each action has thirty requests."""
    path.write_text(
        "".join(
            f'Started GET "/{action.lower()}" for 127.0.0.1 at 2026-01-01 00:00:{second:02} +0000\n'
            f"Processing by {action}Controller#index as HTML\n"
            + f'  Item Load ({query_ms}ms)  SELECT "items".* FROM "items" WHERE "items"."id" = 7\n' * queries
            + f"Completed 200 OK in 100ms (Views: 5.0ms | ActiveRecord: {queries * query_ms:.1f}ms)\n"
            for second in range(30)
            for action, queries in queries_by_action.items()
        )
    )
    return path


def test_a_new_confirmed_problem_fails_unless_it_is_allowed(ruled, tmp_path):
    before = rails_log(tmp_path / "before.log", {"Home": 1})
    after = rails_log(tmp_path / "after.log", {"Home": 1, "Invoices": 40})
    status, text = ruled(after, baseline=before)
    assert (status, "n-plus-one is confirmed for InvoicesController#index" in text) == ("failed", True)
    assert ruled(after, baseline=before, allow_new=["n-plus-one"])[0] in NOT_FAILED
    assert ruled(after, baseline=before, allow_new=["slow-query"])[0] == "failed"


def test_a_new_suspicion_is_a_warning_and_an_old_problem_passes(ruled, tmp_path):
    before = rails_log(tmp_path / "before.log", {"Home": 1}, query_ms=0.1)
    after = rails_log(tmp_path / "after.log", {"Home": 1, "Invoices": 12}, query_ms=0.1)
    status, text = ruled(after, baseline=before)
    assert (status in NOT_FAILED, "n-plus-one is suspected" in text) == (True, True)
    before, after = (rails_log(tmp_path / name, {"Invoices": 40}) for name in ("before.log", "after.log"))
    assert ruled(after, baseline=before)[0] == "passed"


def test_a_window_of_time_does_not_apply_to_a_saved_baseline(ruled, tmp_path):
    log = "nginx/same-build/run-1.log"
    run("summarize", DATA / log, "--save", tmp_path / "saved.json")
    assert ruled(log, baseline=tmp_path / "saved.json", since="2001-01-01T00:00Z")[0] == "passed"
