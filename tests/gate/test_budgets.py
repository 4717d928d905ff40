"""Budgets at their exact edges. The figures are those in the captures' answers, or in the tools' own tables."""

import pytest

from tests.helpers import DATA, run

STORM = "strace/story/ruby-2.4.1-tz-unset-summary.txt"
GEMS = "nginx/story/gem-server-loopback-before.log.gz"
PUMA = "gvl/story/case3-cpu-and-io.json"
MERGE = "stackprof/story/merge-before.dump"

# Synthetic: two frames of one name, in two files, which share one sample.
TWO_FILES = """\
ruby  4242 100.000000:    1000000 cpu-clock:
\t    7f0000001000 parse (/lib/a.so)
\t    550000002000 main (/bin/ruby)

ruby  4242 100.001000:    1000000 cpu-clock:
\t    7f0000001000 parse (/lib/b.so)
\t    7f0000001000 parse (/lib/a.so)
\t    550000002000 main (/bin/ruby)

ruby  4242 100.002000:    1000000 cpu-clock:
\t    7f0000001000 parse (/lib/b.so)
\t    550000002000 main (/bin/ruby)

ruby  4242 100.003000:    1000000 cpu-clock:
\t    550000002000 main (/bin/ruby)

ruby  4242 100.004000:    1000000 cpu-clock:
\t    550000002000 main (/bin/ruby)

"""


@pytest.mark.parametrize(
    ("trace", "key", "kept", "broken"),
    [
        (STORM, "calls", 401_484, 401_483),
        (STORM, "openat.errors", 207, 206),
        (STORM, "seconds", "1.7s", "1680ms"),
        (GEMS, "p95", "16ms", "15ms"),
        (GEMS, "bytes", "132MB", "131MB"),
        (GEMS, "GET /specs.4.8.gz.p95_s", 0.031, 0.030),
        (GEMS, "/specs.4.8.gz.p95", "31ms", "30ms"),
        (GEMS, "*.p95", "31ms", "30ms"),
        (MERGE, "Hash#==.self_samples", 815, 814),
        (MERGE, "Marshal.dump.self_share", "2.9%", "2.8%"),
        ("stackprof/story/gc-heavy.dump", "gc_share", "44%", 0.43),
        (PUMA, "puma srv tp 002.wants_gvl", "5.9s", "5.88s"),
        (PUMA, "puma srv tp 002 from puma.wants_gvl_s", 5.9, 5.88),
        (PUMA, "15479.wants_gvl_s", 5.9, 5.88),
        ("perf/story/ruby-2.4.1-tz-unset-benchmark-bm.txt", "Time.new.mean", "1s", "990ms"),
    ],
)
def test_a_budget_holds_up_to_its_limit(ruled, tmp_path, trace, key, kept, broken):
    run("summarize", DATA / trace, "--save", tmp_path / "saved.json")
    for source in (trace, tmp_path / "saved.json"):
        assert ruled(source, max={key: kept})[0] == "passed"
        assert ruled(source, max={key: broken})[0] == "failed"


def test_a_minimum_catches_a_workload_that_did_too_little(ruled):
    assert ruled(GEMS, min={"requests": 350})[0] == "passed"
    status, text = ruled(GEMS, min={"requests": 351})
    assert status == "failed"
    assert "requests is 350, under the minimum of 351." in text


def test_a_failure_gives_limit_value_rows_paths_and_remedy(ruled):
    _, text = ruled("strace/story/ruby-2.4.1-tz-unset-raw.txt", max={"calls": 500})
    assert text.startswith("calls is 726, over the limit of 500.")
    assert all(part in text for part in ("newfstatat", "/etc/localtime", "timezone-stat-storm", "Set TZ"))


def test_a_total_of_errors_is_blamed_on_the_rows_with_errors(ruled):
    lines = ruled(STORM, max={"errors": 1})[1].splitlines()
    assert lines[lines.index("Largest rows") + 2].startswith("openat")


def test_a_wait_is_blamed_on_the_holder(ruled):
    _, text = ruled(PUMA, max={"15479.wants_gvl": "1s"})
    assert "15478  puma srv tp 001 from puma" in text.partition("Who held the lock")[2]


def test_a_value_that_rounds_to_its_limit_is_shown_in_full(ruled):
    assert "is 1.683841 s, over the limit of 1.68 s" in ruled(STORM, max={"seconds": 1.68})[1]


def test_per_divides_counts_and_leaves_shares(ruled):
    budgets = {"newfstatat.calls": 4, "newfstatat.calls_share": "99%"}
    _, text = ruled(STORM, per=100_000, operation="Time.new", max=budgets)
    assert "newfstatat.calls per Time.new is 4.00049, over the limit of 4." in text
    assert "newfstatat.calls_share is 99.6%, over" in text


def test_per_counts_the_operations_of_one_run(ruled):
    runs = [STORM, "strace/story/ruby-2.4.1-tz-utc-summary.txt"]
    assert "calls per operation is 2.01," in ruled(runs, per=100_000, max={"calls": 3})[1]
    assert "calls, added over 2 runs, is 402,947," in ruled(runs, max={"calls": 3})[1]


def test_threads_of_one_name_add_up_and_the_worst_percentile_counts(ruled):
    ractor = "gvl/story/case4-cpu-in-ractor.json.gz"
    _, text = ruled(ractor, max={"puma srv tp 002.waits": 9, "puma srv tp 002.wait_max": "200us"})
    assert "waits is 10, over the limit of 9 (2 rows together)" in text
    assert "wait_max is 241 µs, over the limit of 200 µs (worst of 2 rows)" in text


@pytest.mark.parametrize(
    ("key", "limit", "status", "says"),
    [
        ("parse.self_share", "59%", "failed", "is 60.0%"),
        ("parse.total_share", "39%", "failed", "is at least 40.0%"),
        ("parse.total_share", "80%", "passed", "is at most 80.0%"),
        ("parse.total_share", "50%", "error", "between 40.0% and 80.0%"),
        ("parse (a.so).total_share", "50%", "passed", "is 40.0%"),
        ("parse (/lib/b.so).self_samples", 1, "failed", "is 2,"),
    ],
)
def test_one_frame_name_in_two_files(ruled, tmp_path, key, limit, status, says):
    (tmp_path / "perf.txt").write_text(TWO_FILES)
    found, text = ruled(tmp_path / "perf.txt", max={key: limit})
    assert found == status
    assert says in text


def test_an_endpoint_without_a_method_covers_every_method(ruled, synthetic_log):
    log = synthetic_log((5, "GET /cart", 200, 0.01), (2, "POST /cart", 200, 0.3))
    _, text = ruled(log, max={"/cart.count": 6, "/cart.p50": "100ms", "GET /cart.p50": "100ms"})
    assert "/cart.count is 7, over" in text
    assert "/cart.p50 is 300 ms, over" in text
    assert "GET /cart.p50 is 10 ms, within" in text


def test_every_capture_of_a_mixed_folder_must_keep_the_budget(ruled):
    mixed = ["strace/story/ruby-2.4.1-tz-utc-summary.txt", "ltrace/story/ruby-2.4.1-tz-utc-summary.txt", GEMS]
    assert ruled(mixed, max={"calls": 9000, "tzset.calls": 4000, "p95": "16ms"})[0] == "passed"
    assert "calls in ltrace/story/ruby-2.4.1-tz-utc-summary.txt is 9,000, over" in ruled(mixed, max={"calls": 5000})[1]


def test_a_timeline_has_a_gc_share(ruled):
    assert ruled("gvl/gc-heavy.json.gz", max={"gc_share": "5%"})[0] == "failed"
    assert ruled(PUMA, max={"gc_share": "5%"})[0] == "passed"


def test_read_options_apply(ruled):
    assert ruled(GEMS, group="/gems/:name", max={"GET /gems/:name.count": 53})[0] == "failed"
    assert ruled(GEMS, group=["/gems/:name"], max={"GET /gems/:name.count": 54})[0] == "passed"


def test_a_bare_time_far_above_the_figure_is_an_error(ruled, synthetic_log):
    log = synthetic_log((100, "GET /a", 200, 0.02))
    for limit in (250, "250", 2):
        status, text = ruled(log, max={"p95": limit})
        assert (status, f'Write "{limit}ms"' in text) == ("error", True)
    for limit in ("250s", 1.9, 0.25):
        assert ruled(log, max={"p95": limit})[0] == "passed"
