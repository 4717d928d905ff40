"""Each way in which a gate could pass without having checked anything."""

import shutil

import pytest

from rubyperf_analysis import RubyperfError
from tests.helpers import DATA, run
from tests.synthetic.logs import traffic, write

HEALTHY = "strace/story/ruby-2.4.1-tz-utc-summary.txt"
GEMS = "nginx/story/gem-server-loopback-after.log.gz"
PROFILE = "stackprof/story/healthy.dump"
CUT = "strace/raw-cut-mid-line.txt.gz"
NOISY = "nginx/docker-compose-prefix-with-error-lines.log"
ANY = {"max": {"calls": 10**6}}


@pytest.fixture
def refused(ruled):
    def message(trace, **keys):
        try:
            status, text = ruled(trace, **keys)
        except RubyperfError as error:
            return str(error)
        assert status == "error", text
        return text

    return message


@pytest.mark.parametrize(
    ("trace", "keys", "says"),
    [
        (HEALTHY, {}, "asserts nothing"),
        (HEALTHY, {"max": {}, "forbid": []}, "asserts nothing"),
        ([], ANY, "names no capture"),
        ("", ANY, "must be a path"),
        ("nowhere/*.txt", ANY, "no file matches"),
        (HEALTHY, {"forbids": ["hot-frame"]}, "Did you mean 'forbid'?"),
        (HEALTHY, {"forbid": ["timezone-storm"]}, "Did you mean 'timezone-stat-storm'?"),
        (HEALTHY, {"max": 5000}, "must be a table"),
        (HEALTHY, {**ANY, "allow_partial": "false"}, "must be true or false"),
        (HEALTHY, {"max": {"cals": 1}}, "Did you mean 'calls'?"),
        (HEALTHY, {"max": {"opnat.calls": 1}}, "Did you mean 'openat'?"),
        (HEALTHY, {"max": {"openat.erors": 1}}, "Did you mean 'errors'?"),
        (HEALTHY, {"max": {"openat": 1}}, "'openat' is a row"),
        (HEALTHY, {"max": {"fork.erors": 1}, "allow_absent": True}, "Did you mean 'errors'?"),
        (HEALTHY, {"max": {"fork.calls": 1}, "allow_absent": ["frok"]}, "which has no budget"),
        (HEALTHY, {"max": {"zz*.calls": 1}}, "there is no row"),
        (HEALTHY, {"max": {"p95": "1s"}}, "has no total 'p95'"),
        (HEALTHY, {"max": {"calls": "250ms"}}, "not a value in count"),
        (HEALTHY, {"max": {"calls": None}}, "not a value"),
        (HEALTHY, {"max": {"calls": True}}, "not a value"),
        (HEALTHY, {"max": {"calls": float("nan")}}, "not a value"),
        (HEALTHY, {"max": {"calls": float("inf")}}, "not a value"),
        (HEALTHY, {"max": {"calls": "9" * 400}}, "could never fail"),
        (HEALTHY, {"min": {"calls": 0}}, "could never fail"),
        (PROFILE, {"max": {"gc_share": 10}}, 'Write "10%" or 0.1'),
        (PROFILE, {"max": {"gc_share": "100%"}}, "could never fail"),
        (HEALTHY, {**ANY, "min_effect": "5%"}, "has no baseline"),
        (HEALTHY, {**ANY, "allow_new": "hot-frame"}, "has no baseline"),
        (HEALTHY, {"baseline": HEALTHY, "allow_new": "hot-fame"}, "Did you mean 'hot-frame'?"),
        (HEALTHY, {"baseline": HEALTHY, "allow_new": "hot-frame", "forbid": "hot-frame"}, "in both"),
        (HEALTHY, {**ANY, "operation": "request"}, "Give per too"),
        (GEMS, {"max": {"p95": "1s"}, "per": 100}, "per changes nothing"),
        (HEALTHY, {**ANY, "group": "/users/:id"}, "applies to request logs"),
        # Unknown is not zero.
        ("nginx/combined.log", {"max": {"p95": "1s"}}, "does not record p95"),
        ("nginx/combined.log", {"max": {"/gone.p95": "1s"}, "allow_absent": True}, "does not record"),
        ("ltrace/story/ruby-2.4.1-tz-utc-summary.txt", {"max": {"tzset.errors": 1}}, "does not record"),
        ("perf/story/ruby-2.7.2-tz-utc-script.txt", {"max": {"gc_samples": 1}}, "does not record"),
        ("gvl/v0-1-ready-resumed-suspended.json", {"max": {"gc_s": "1s"}}, "does not log GC"),
        ("nginx/format-change-untimed-to-timed.log", {"max": {"p50": "9s"}}, "have no time"),
        # Nothing in it.
        ("gvl/killed-before-first-flush-empty.json", {"max": {"wants_gvl": "1s"}}, "empty"),
        ("ltrace/summary-empty-nothing-traced.txt", ANY, "the capture is empty"),
        ("stackprof/zero-samples.dump", {"max": {"samples": 9}}, "the capture is empty"),
        (GEMS, {"max": {"requests": 9}, "until": "2001-01-01T00:00Z"}, "the selection matches nothing"),
        # Part of it missing.
        (NOISY, {"max": {"requests": 999}}, "24 of 227 lines skipped"),
        (NOISY, {"max": {"requests": 999}, "max_skipped": 23}, "the limit is 23"),
        (CUT, ANY, "incomplete"),
        ("gvl/never-stopped-ruby32.json", {"max": {"wants_gvl": "99s"}}, "incomplete"),
        # A finding that could not have shown.
        (HEALTHY, {"forbid": "gvl-starvation"}, "could not show gvl-starvation"),
        ("nginx/combined.log", {"forbid": "no-keepalive"}, "$connection_requests"),
        ("stackprof/story/merge-after.dump", {"forbid": "gc-pressure"}, "could not show gc-pressure"),
        # No comparison.
        (HEALTHY, {"baseline": "nowhere.json"}, "the baseline is missing"),
        (HEALTHY, {**ANY, "baseline": []}, "must be a path"),
        (HEALTHY, {**ANY, "baseline": ""}, "must be a path"),
        (HEALTHY, {"baseline": GEMS}, "Cannot compare"),
        (HEALTHY, {"baseline": [HEALTHY, GEMS]}, "not compared"),
        ("strace/story/ruby-2.4.1-tz-utc-raw.txt", {"baseline": CUT, "min_effect": "900%"}, "incomplete"),
        ("nginx/combined.log", {"baseline": "nginx/combined-rt.log"}, "nothing could be compared"),
        ("timings/benchmark-bm.txt", {"baseline": "timings/benchmark-measure.txt"}, "nothing could be compared"),
    ],
)
def test_is_an_error(refused, trace, keys, says):
    assert says in refused(trace, **keys)


@pytest.mark.parametrize(
    ("trace", "keys"),
    [
        (HEALTHY, {"max": {"fork.calls": 0}, "allow_absent": True}),
        (HEALTHY, {"max": {"fork.calls": 0}, "allow_absent": ["fork"]}),
        (HEALTHY, {"max": {"fork.calls": 0}, "allow_absent": "fork.calls"}),
        (NOISY, {"max": {"requests": 999}, "max_skipped": 24}),
        (NOISY, {"max": {"requests": 999}, "max_skipped": "11%"}),
        (CUT, {**ANY, "allow_partial": True}),
        ("strace/summary-mixed-with-program-output.txt", ANY),
    ],
)
def test_passes_once_the_user_says_that_it_is_fine(ruled, trace, keys):
    assert ruled(trace, **keys)[0] == "passed"


def test_a_cut_capture_can_still_break_a_budget(ruled):
    assert ruled(CUT, max={"calls": 10})[0] == "failed"


def test_every_fault_is_named_at_once_beside_what_failed(refused):
    text = refused(HEALTHY, max={"cals": 1, "opnat.calls": 1, "errors": 1})
    assert all(part in text for part in ("'cals'", "'opnat'", "errors is"))


@pytest.mark.parametrize(("name", "content"), [("notes.md", "Some words.\n"), ("run-2.txt", "")])
def test_a_file_of_a_folder_that_was_not_read(ruled, refused, tmp_path, name, content):
    folder = tmp_path / "runs"
    folder.mkdir()
    shutil.copy(DATA / HEALTHY, folder / "run-1.txt")
    (folder / name).write_text(content)
    run("summarize", folder, "--save", tmp_path / "saved.json")
    assert f"{name}: a file is missing from the check" in refused(folder, **ANY)
    assert "a file is missing from the check" in refused(HEALTHY, baseline=folder)
    assert "a file is missing from the check" in refused(tmp_path / "saved.json", **ANY)
    assert ruled(folder, **ANY, skip_unreadable=True)[0] == "passed"


def test_one_empty_run_among_others(refused):
    runs = ["ltrace/story/ruby-2.4.1-tz-utc-summary.txt", "ltrace/summary-empty-nothing-traced.txt"]
    assert "summary-empty-nothing-traced.txt: the capture is empty" in refused(runs, **ANY)


def test_fast_failures_do_not_keep_a_time_budget(refused, synthetic_log):
    log = synthetic_log((99, "GET /search", 502, 0.001), (1, "GET /search", 200, 2.0))
    assert "99 of its 100 requests failed" in refused(log, max={"p95": "250ms"})


def test_a_row_that_was_folded_away_is_not_absent(refused, synthetic_log):
    rare = [(1, f"GET /page-{chr(97 + n % 26)}{chr(97 + n // 26)}", 200, 0.01) for n in range(300)]
    log = synthetic_log(*rare, (1, "GET /debug", 200, 0.001))
    assert "may be there unseen" in refused(log, max={"GET /debug.count": 0}, allow_absent=True)


@pytest.mark.parametrize("status", [404, 499])
def test_requests_that_were_not_served_keep_no_time_budget(refused, synthetic_log, status):
    assert "prove nothing" in refused(synthetic_log((100, "GET /search", status, 0.001)), max={"p95": "250ms"})


def test_a_workload_that_died_is_no_pass(refused, tmp_path):
    (tmp_path / "trace").write_text(
        (DATA / "strace/healthy-raw.txt").read_text().replace("exited with 0", "exited with 1")
    )
    assert "exited with" in refused(tmp_path / "trace", **ANY)


def test_a_renamed_endpoint_does_not_hide_its_slowdown(ruled, tmp_path):
    before = write(tmp_path / "before", traffic(1, {"/search": 0.02, "/b": 0.02}))
    after = write(tmp_path / "after", traffic(2, {"/find": 0.4, "/b": 0.02}))
    assert ruled(after, baseline=before)[0] == "failed"
