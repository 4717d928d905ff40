import json
import statistics

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.kinds import timings
from tests.helpers import DATA, row, run, summarize

TIMINGS = DATA / "timings"


def synthetic_hyperfine(path, times):
    result = {"command": "work", "mean": statistics.mean(times), "stddev": statistics.stdev(times), "times": times}
    path.write_text(json.dumps({"results": [result | {"median": statistics.median(times), "max": max(times)}]}))
    return path


def test_merged_mean_and_spread_are_those_of_all_the_runs(tmp_path):
    few, many = [1.0, 1.2], [2.0, 2.1, 2.4, 1.9, 2.2]
    files = synthetic_hyperfine(tmp_path / "a", few), synthetic_hyperfine(tmp_path / "b", many)
    merged = row(summarize(*files), name="work")
    assert merged["mean_s"] == pytest.approx(statistics.mean(few + many))
    assert merged["stddev_s"] == pytest.approx(statistics.stdev(few + many))
    assert (merged["iterations"], merged["measurements"], merged["max_s"], merged["p50_s"]) == (7, 2, 2.4, None)
    assert summarize(*reversed(files))["rows"] == [merged]


def test_equal_readings_all_count_and_show_no_spread():
    merged = row(summarize("-", stdin="real 0.07\n" * 3), name="real")
    assert (merged["iterations"], merged["stddev_s"]) == (3, None)
    assert merged["total_s"] == pytest.approx(0.21)


def test_a_spread_that_one_part_lacks_is_unknown(tmp_path):
    text = "a 10.000 (± 0.0%) i/s - 50.000 in 5.0s\na 20.000 (± 5.0%) i/s - 100.000 in 5.0s\n"
    for name, line in zip("12", text.splitlines(True), strict=True):
        (tmp_path / name).write_text(line)
    merged = row(summarize(tmp_path), name="a")
    assert (merged["mean_s"], merged["per_second"], merged["stddev_s"]) == (pytest.approx(10 / 150), 15, None)


@pytest.mark.parametrize(
    ("capture", "stddev_s", "samples"),
    [
        ("hyperfine-two-commands.txt", 0.0053, 10),
        ("ips-2-14-compare.txt", 0.061 / 81.386, 88 // 8),
        ("ips-2-14.json", 5 / 81.38584**2, 88 // 8),
        ("wrk-latency.txt", 0.00297, None),
        ("ab-c4.txt", 0.0029, None),
        ("ab-one-request.txt", None, None),
        ("ips-2-14-slower-than-one-second.txt", None, None),
        ("time-bash.txt", None, None),
    ],
)
def test_each_measurement_keeps_its_spread_and_the_samples_behind_it(capture, stddev_s, samples):
    first = rp.load(TIMINGS / capture).events.to_dict("records")[0]
    assert (first["stddev_s"], first["samples"]) == (stddev_s and pytest.approx(stddev_s), samples)


def test_nothing_is_added_up_across_names():
    assert summarize(TIMINGS / "rack-lineprof-colour.txt")["totals"] == {}


def test_a_saved_summary_gives_the_same_rows(tmp_path):
    files = TIMINGS / "ips-2-14-compare.txt", TIMINGS / "ips-2-7-2-compare.txt"
    run("summarize", *files, "--save", tmp_path / "saved")
    assert summarize(tmp_path / "saved")["rows"] == summarize(*files)["rows"]


def test_a_saved_summary_holds_no_query_string(tmp_path):
    run("summarize", TIMINGS / "ab-c4.txt", "--save", tmp_path / "saved")
    assert "page=1" not in (tmp_path / "saved").read_text()
    assert row(summarize(tmp_path / "saved"), name=mask_secrets("/items?page=1"))["iterations"] == 200


def test_masking_keeps_names_apart_and_leaves_predicates_alone():
    first, second = mask_secrets("curl 'http://h/a?token=1' -s"), mask_secrets("curl 'http://h/a?token=2' -s")
    assert first != second
    assert "token" not in first
    assert mask_secrets(first) == first
    assert mask_secrets("Array#include?(x) on a/b") == "Array#include?(x) on a/b"


def test_a_query_is_masked_in_a_url_without_a_scheme():
    assert "secret" not in timings.mask_secrets("curl localhost:3000/a?token=secret")
    assert timings.mask_secrets("Array#include? on a list") == "Array#include? on a list"
