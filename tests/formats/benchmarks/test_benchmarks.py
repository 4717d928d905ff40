"""The benchmark and load-tool readers. Text written out here is synthetic, in each tool's layout."""

import io
import re

import pytest

from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.formats import list_formats
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head, Source
from tests.helpers import CAPTURES, DATA, answer_for, refusal, row, short_name, summarize, summary_of

TIMINGS = DATA / "timings"
READABLE = [each for each in CAPTURES if each.parent == TIMINGS and not answer_for(each).get("error")]
PASTES = {
    "fenced": lambda text: f"$ ./measure\n```\n{text}```\n$ ",
    "indented": lambda text: re.sub(r"(?m)^(.*)$", r"    \1  ", text),
    "spaced": lambda text: text.replace("\n", "\n\n"),
    "collapsed": lambda text: re.sub(r"[ \t]+", " ", text).rstrip(),
}


def text_of(name):
    return (TIMINGS / name).read_text()


def read(text):
    return summarize("-", stdin=text)


def means(text):
    return {each["name"]: each["mean_s"] for each in read(text)["rows"]}


@pytest.mark.parametrize("capture", READABLE, ids=short_name)
def test_a_paste_gives_the_same_as_the_file(capture):
    clean = summary_of(capture)
    for name, paste in PASTES.items():
        pasted = read(paste(capture.read_text()))
        for key in ("format", "rows", "totals", "skipped_lines", "partial"):
            assert pasted[key] == clean[key], (name, key)


@pytest.mark.parametrize("capture", [each for each in READABLE if each.stat().st_size < 2000], ids=short_name)
def test_a_cut_file_gives_no_figure_that_the_whole_one_lacks(capture):
    format = get_format(summary_of(capture)["format"])

    def figures(data):
        (batch,) = format.read(Reading(Source("cut", io.BytesIO(data)), ReadOptions()))
        return [
            {item for item in each.items() if item[1] is not None} for each in batch.drop("name", "code").to_dicts()
        ]

    data = capture.read_bytes()
    whole = figures(data)
    for length in range(len(data), 0, -7):
        try:
            cut = figures(data[:length])
        except CaptureError:
            continue
        assert all(part <= full for part, full in zip(cut, whole, strict=False)), length


@pytest.mark.parametrize(
    "other",
    [
        TIMINGS / "ab-c4.txt",
        TIMINGS / "wrk-latency.txt",
        TIMINGS / "ips-2-14-compare.txt",
        TIMINGS / "benchmark-bm.txt",
        DATA / "pathologies/getpid-storm/problem.strace-c.txt",
    ],
    ids=short_name,
)
def test_time_around_another_tool_does_not_take_over(other):
    assert read(other.read_text() + text_of("time-bash.txt"))["rows"] == summarize(other)["rows"]


@pytest.mark.parametrize("own", ["benchmark-bm.txt", "ips-2-14-compare.txt"])
def test_a_traced_programs_own_benchmark_does_not_take_over(own):
    table = (DATA / "pathologies/getpid-storm/problem.strace-c.txt").read_text()
    assert read(text_of(own) + table)["kind"] == "calls"


@pytest.mark.parametrize("text", ["  120 total\n", "real estate 1.50\n", "Latency is high\n", '[{"name": "ips"}]'])
def test_other_text_is_no_timing(text):
    assert not [each.name for each in list_formats() if each.kind == "timings" and each.sniff(Head.of(text.encode()))]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("real\t1m1,209s\nuser\t0m0,500s\nsys\t0m0,250s\n", 61.209),
        ("real\t0m 1.50s\nuser\t0m 0.50s\nsys\t0m 0.25s\n", 1.5),
        ("        2.07 real         0.50 user         0.25 sys\n", 2.07),
        ("0.50user 0.25system 1:02:03elapsed 0%CPU (0avgtext+0avgdata 1560maxresident)k\n", 3723),
        ("work  0.50s user 0.25s system 0% cpu 1:02:03.50 total\n", 3723.5),
    ],
)
def test_time_in_each_notation(text, seconds):
    (only,) = read(text)["rows"]
    assert (only["mean_s"], only["user_s"], only["system_s"]) == (seconds, 0.5, 0.25)


def test_different_commands_in_a_pasted_session_are_not_averaged():
    assert means("$ time curl a\n3.195 total\n$ time curl b\n1.661 total\n") == {
        "real (time curl a)": 3.195,
        "real (time curl b)": 1.661,
    }
    assert means("$ time curl a\n3.000 total\n$ time curl a\n1.000 total\n") == {"real (part 1)": 3, "real (part 2)": 1}


def test_benchmark_label_that_touches_its_first_column():
    assert means("sort 200123.000000   1.000000 124.000000 (125.500000)\n") == {"sort 200": 125.5}


def test_a_rehearsal_alone_is_refused():
    assert "only the rehearsal" in refusal("summarize", "-", stdin=text_of("benchmark-bmbm.txt").split("\n\n")[0])


def test_ips_confidence_interval_is_not_taken_for_a_spread():
    only = row(read("mul  5.996M (± 0.6%) i/s -  30.068M in   5.020666s\n   with 95.0% confidence\n"), name="mul")
    assert (only["per_second"], only["stddev_s"]) == (5_996_000, None)


def test_ips_without_total_time():
    assert row(read("a  202.060  (± 22.8%) i/s -  816.000"), name="a")["iterations"] == 816


def test_ips_rate_that_lost_its_bracket():
    assert means(text_of("ips-pasted-case-4-garbled.txt")) == {"mysql_sleep": pytest.approx(1 / 0.937)}


def test_ips_warns_when_rate_and_clock_part():
    assert "far slower" in read(text_of("ips-pasted-case-3-contended.txt"))["warnings"][0]
    assert not read(text_of("ips-pasted-case-2-alone.txt"))["warnings"]


@pytest.mark.parametrize("name", ["ips-2-14.json", "hyperfine-named.json"])
def test_cut_json_gives_its_whole_results(name):
    cut = read(text_of(name)[:-60])
    assert cut["partial"]
    assert len(cut["rows"]) == len(read(text_of(name))["rows"]) - 1


def test_ab_counts_overlapping_failures_once():
    assert row(read(text_of("ab-keepalive-failures.txt")), name="/flaky")["errors"] == 10


def test_ab_differing_lengths_are_no_errors():
    summary = read(re.sub("Non-2xx.*\n", "", text_of("ab-keepalive-failures.txt")))
    assert summary["rows"][0]["errors"] == 0
    assert "10 responses" in summary["warnings"][0]


def test_ab_percentiles():
    (only,) = read(text_of("ab-c4-percentiles.csv"))["rows"]
    figures = [only[key] for key in ("p50_s", "p95_s", "p99_s", "max_s", "mean_s", "iterations")]
    assert figures == [0.010886, 0.015199, 0.016288, 0.019851, None, None]


def test_a_cut_gnuplot_file_says_that_the_slowest_are_lost():
    assert "slowest" in read(text_of("ab-c4-gnuplot.tsv")[:-10])["warnings"][0]


def test_several_reports_in_one_file():
    assert means(text_of("ab-c4.txt") + text_of("ab-one-request.txt")) == {
        "/items?page=1": 0.010956,
        "/search": 0.056455,
    }
    assert sorted(means(text_of("wrk-latency.txt") + text_of("wrk-errors.txt")).values()) == [0.00332, 0.01036]


def test_lineprof_keeps_source_and_calls_and_adds_up_requests():
    summary = read(text_of("rack-lineprof-colour.txt") + 'Started GET "/"\n' + text_of("rack-lineprof-pasted.txt"))
    line = row(summary, name="app/before/catalog.rb:13")
    assert (line["mean_s"], line["total_s"], line["iterations"], line["calls"]) == (1.3008, 2.6016, 2, 842400)
    assert line["source"] == "bucket << item unless bucket.include?(item)"
    assert summary["skipped_lines"] == 1
