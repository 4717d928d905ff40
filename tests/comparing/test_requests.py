import itertools
import re

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, run_json
from tests.synthetic.logs import line, traffic, write

RUNS = sorted((DATA / "nginx/same-build").glob("*.log"))
SHOP = {"/a": 0.05, "/b": 0.02}


@pytest.fixture
def compare(tmp_path):
    def of_runs(before, after, **options):
        sides = (("before", before), ("after", after))
        return rp.compare(
            *([write(tmp_path / f"{name}{n}", run) for n, run in enumerate(runs)] for name, runs in sides), **options
        )

    return of_runs


def test_six_runs_of_one_build_raise_no_alarm():
    traces = list(map(rp.load, RUNS))
    assert {rp.compare(*pair).verdict for pair in itertools.combinations(traces, 2)} == {"inconclusive"}
    assert rp.compare(RUNS[:3], RUNS[3:]).verdict == "inconclusive"


def test_one_endpoint_half_as_slow_again_is_caught_and_leads(compare):
    def slowed(text):
        return (
            re.sub(r"\d+\.\d{3}", lambda found: f"{float(found[0]) * 1.5:.3f}", text) if "GET /search" in text else text
        )

    runs = [path.read_text().splitlines(keepends=True) for path in RUNS]
    for before, after in itertools.pairwise(runs):
        change = compare([before], [map(slowed, after)])
        assert (change.verdict, change.table.endpoint[0]) == ("worse", "/search")


def test_one_run_a_side_states_its_assumption_and_what_would_settle_it():
    (found,) = run_json("compare", *RUNS[:2])["comparisons"]
    assert re.search(r"one of more than \d+% in GET /search, .* would have shown", found["sentence"])
    assert "assumed" in found["notes"][0]


def test_many_steady_runs_are_the_same(compare):
    runs = [traffic(seed, SHOP, 2000, hour=seed) for seed in range(28)]
    assert compare(runs[::2], runs[1::2]).verdict == "same"


def test_scatter_between_runs_widens_the_interval(compare):
    before, after = (
        [traffic(1, {"/a": median}, hour=hour) for hour, median in enumerate(side)]
        for side in ((0.02, 0.04, 0.03), (0.03, 0.06, 0.04))
    )
    assert compare(before, after).verdict == "inconclusive"


def test_a_change_of_mix_is_reported_as_such(compare):
    fast, slow = traffic(1, {"/fast": 0.01}), traffic(2, {"/slow": 0.2})
    change = compare([fast + slow[:100]], [fast[:100] + slow])
    assert change.verdict == "inconclusive"
    assert "traffic mix changed" in change.sentence


def test_fast_502s_are_no_improvement(compare):
    failing = traffic(2, {"/a": 0.02}, 300) + [line("/a", 0.001, status=502)] * 700
    change = compare([traffic(1, {"/a": 0.05})], [failing])
    assert change.verdict == "worse"
    assert change.table.loc[0, ["metric", "before", "after"]].tolist() == ["error_rate", 0, 0.7]


def test_an_endpoint_that_only_fails_is_worse(compare):
    assert compare([traffic(1, SHOP, 40)], [traffic(1, SHOP, 40, status=502)]).verdict == "worse"


def test_one_stray_error_is_no_alarm(compare):
    assert compare([traffic(1, SHOP)], [[*traffic(2, SHOP), line("/a", status=500)]]).verdict == "inconclusive"


def test_a_tenfold_change_on_five_requests_is_a_change(compare):
    assert compare([traffic(1, {"/a": 0.05}, 5)], [traffic(2, {"/a": 0.5}, 5)]).verdict == "worse"


def test_a_slower_tail_alone_is_caught(compare):
    pauses = [line("/a", 0.5)] * 60
    change = compare([traffic(1, {"/a": 0.02}, 2000)], [traffic(2, {"/a": 0.02}, 2000) + pauses])
    assert change.table.set_index("metric").verdict[["p50_s", "p99_s"]].tolist() == ["inconclusive", "worse"]


@pytest.mark.parametrize(("before", "after"), [(0.0, 0.001), (0.001, 0.002)])
def test_one_tick_of_the_log_is_no_change(compare, before, after):
    assert compare([[line(seconds=before)] * 900], [[line(seconds=after)] * 900]).verdict in ("same", "inconclusive")


def test_a_change_from_zero_has_no_ratio(compare):
    change = compare([[line(seconds=0)] * 200], [[line(seconds=0.05)] * 200])
    assert change.verdict == "worse"
    assert change.table.ratio.isna().all()


def test_the_user_sets_what_matters(compare):
    sides = [traffic(1, SHOP)], [traffic(2, {"/a": 0.085, "/b": 0.02})]
    assert compare(*sides).verdict == "worse"
    assert compare(*sides, min_effect="300%").verdict == "same"
    ignored = compare(*sides, min_delta="1s")
    assert (ignored.verdict, "too small to matter" in repr(ignored)) == ("inconclusive", True)
    assert compare(*sides, noise="50%").verdict == "inconclusive"


def test_opposite_changes_are_mixed(compare):
    assert compare([traffic(1, SHOP)], [traffic(2, {"/a": 0.02, "/b": 0.05})]).verdict == "mixed"


def test_rows_that_appeared_and_vanished_are_listed(tmp_path):
    sides = (write(tmp_path / name, traffic(1, {"/a": 0.01, f"/{name}": 0.01})) for name in ("old", "new"))
    (found,) = run_json("compare", *sides, "--min-effect", "90%")["comparisons"]
    assert [found[name][0]["endpoint"] for name in ("appeared", "vanished")] == ["/new", "/old"]
    assert found["verdict"] == "inconclusive"


def test_logs_without_times_are_never_the_same(compare):
    assert compare([[line(tail="")] * 500], [[line(tail="")] * 600]).verdict == "inconclusive"
    assert rp.compare(DATA / "nginx/combined.log", DATA / "nginx/combined.log").verdict == "inconclusive"


def test_request_time_is_not_set_against_upstream_time():
    change = rp.compare(DATA / "nginx/combined-rt.log", DATA / "nginx/ltsv-apptime-only.log")
    assert change.verdict == "inconclusive"
    assert "upstream time" in change.sentence


def test_split_at_compares_the_halves_of_one_log():
    log = DATA / "nginx/story/search-gets-slower-midway.log.gz"
    found = run_json("compare", "-", "--split-at", "2026-12-25T14:28:28+09:00", stdin=log.read_bytes())
    assert found["sentence"].startswith("Worse: GET /search p50 went from 20 ms to 47 ms")
    assert "within the log" in refusal("compare", log, "--split-at", "2020-01-01T00:00Z")


def test_requests_folded_into_other_still_count(compare):
    def run(seed, slug_s):
        slugs = [line(f"/{'user' * (n % 3 + 1)}_{'xyz'[seed % 3]}{n}/repo", slug_s) for n in range(300)]
        return traffic(seed, SHOP) + slugs

    change = compare([run(seed, 0.05) for seed in range(3)], [run(seed, 0.5) for seed in range(3, 6)])
    assert (change.verdict, change.table.endpoint[0]) == ("worse", "(other)")


def test_a_rare_endpoint_that_some_runs_lack_still_counts(compare):
    def runs(report_s):
        return [traffic(seed, SHOP) + [line("/report", report_s)] * (2 if seed else 0) for seed in range(6)]

    change = compare(runs(0.1), runs(30))
    assert (change.verdict, change.table.endpoint[0]) == ("worse", "/report")
    assert change.overall.ratio[0] > 2


def test_rotated_files_are_one_run(tmp_path):
    for side, median in (("before", 0.05), ("after", 0.1)):
        write(tmp_path / side / "access.log.1", traffic(1, {"/a": median}))
        write(tmp_path / side / "access.log", [line("/a", 0.5 if side == "before" else 0.05)])
    (found,) = run_json("compare", tmp_path / "before", tmp_path / "after")["comparisons"]
    assert found["runs"] == {"before": 1, "after": 1}
    assert found["overall"][0]["ratio"] == pytest.approx(2, abs=0.05)


def test_a_file_of_a_few_lines_is_no_run(compare):
    change = compare(
        [traffic(1, SHOP), traffic(2, SHOP)], [traffic(3, SHOP), traffic(4, SHOP), [line("/a", 9)] * 3], runs="files"
    )
    assert change.overall.ratio[0] == pytest.approx(1, abs=0.05)
    assert any("left out" in each for each in change.warnings)


def test_one_host_of_three_failing_is_worse(compare):
    after = [traffic(4, SHOP), traffic(5, SHOP), traffic(6, SHOP, status=502)]
    change = compare([traffic(seed, SHOP) for seed in range(3)], after)
    assert change.verdict == "worse"
    assert "from 0.0% to 33.3%" in change.sentence


def test_fast_redirects_are_no_improvement(compare):
    change = compare([traffic(1, {"/a": 0.05})], [traffic(2, {"/a": 0.003}, status=302)])
    assert change.verdict == "inconclusive"
    assert "redirect rate went from 0.0% to 100.0%" in change.sentence


def test_splitting_rotated_files_warns_of_nothing(tmp_path):
    lines = traffic(1, SHOP)
    files = [write(tmp_path / "access.log.1", lines[:500]), write(tmp_path / "access.log", lines[500:])]
    assert rp.compare(files, split_at="2026-01-01T00:00:50Z").warnings == []
