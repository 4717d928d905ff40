import re
import shutil

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, capture_named, refusal, run, run_json

STORM, CALM = (capture_named(f"strace/story/ruby-2.4.1-tz-{tz}-summary") for tz in ("unset", "utc"))
PERF = capture_named("perf/story/ruby-2.5.7-tz-unset-script")
OPPOSITE = {"better": "worse", "worse": "better", "same": "same"}


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("strace/story/ruby-2.6.6-tz-unset-summary", "strace/story/ruby-2.7.2-tz-unset-summary", "better"),
        ("strace/story/ruby-2.7.2-tz-unset-summary", "strace/story/ruby-2.7.2-tz-utc-summary", "same"),
        ("strace/boot-load-path-short-summary", "strace/boot-load-path-long-summary", "worse"),
        ("strace/boot-load-path-short-summary", "strace/boot-load-path-long-raw", "worse"),
        ("ltrace/story/ruby-2.4.1-tz-unset-summary", "ltrace/story/ruby-2.4.1-tz-utc-summary", "same"),
        ("perf/story/ruby-2.5.7-tz-unset-script", "perf/story/ruby-2.5.7-tz-utc-script", "better"),
        ("perf/story/ruby-2.4.1-tz-unset-benchmark", "perf/story/ruby-2.4.1-tz-utc-benchmark", "better"),
        ("stackprof/story/merge-before.dump", "stackprof/story/merge-after.dump", "better"),
        ("gvl/story/case2-io-alone.json", "gvl/story/case3-cpu-and-io.json", "worse"),
        ("gvl/story/case3-cpu-and-io.json", "gvl/story/case4-cpu-in-ractor.json", "better"),
        ("gvl/story/case2-io-alone.json", "gvl/story/case4-cpu-in-ractor.json", "same"),
        ("gvl/story/case2-io-alone.ips", "gvl/story/case3-cpu-and-io.ips", "worse"),
    ],
)
def test_known_pairs_both_ways_round(before, after, verdict):
    assert rp.compare(capture_named(before), capture_named(after)).verdict == verdict
    assert rp.compare(capture_named(after), capture_named(before)).verdict == OPPOSITE[verdict]


@pytest.mark.parametrize("flags", [("--per", "1,500"), ("--per", "0"), ("--min-effect", "10"), ("--noise", "lots")])
def test_a_doubtful_option_is_refused(flags):
    assert re.search("Write|Give", refusal("compare", STORM, CALM, *flags))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("strace/healthy-summary", "nginx/combined.log", "kind"),
        ("strace/healthy-summary", "ltrace/story/ruby-2.4.1-tz-utc-summary", "library calls"),
        ("stackprof/story/healthy", "stackprof/object-every-allocation", "modes or events"),
        ("perf/story/ruby-2.5.7-tz-utc-script", "perf/varying-period-page-faults", "modes or events"),
    ],
)
def test_unlike_captures_are_refused_with_the_reason(before, after, reason):
    assert reason in refusal("compare", capture_named(before), capture_named(after))


def test_mixed_folders_are_paired_by_format(tmp_path):
    for side, files in (
        ("before", [STORM, PERF, DATA / "nginx/combined.log"]),
        ("after", [CALM, capture_named("perf/story/ruby-2.5.7-tz-utc-script")]),
    ):
        (tmp_path / side).mkdir()
        for file in files:
            shutil.copy(file, tmp_path / side)
    found = run_json("compare", tmp_path / "before", tmp_path / "after")
    assert [(each["format"], each["verdict"]) for each in found["comparisons"]] == [
        ("strace", "better"),
        ("perf", "better"),
    ]
    assert "not compared" in found["warnings"][0]
    assert run("compare", tmp_path / "before", tmp_path / "after", "--markdown").stdout.startswith("**Better in 2 of 2")


def test_ltrace_s_suspicion_does_not_outvote_the_capture_that_shows_the_fix():
    sides = (
        [each, capture_named(f"ltrace/story/ruby-2.4.1-tz-{tz}-summary")]
        for each, tz in ((STORM, "unset"), (CALM, "utc"))
    )
    findings = rp.compare(*sides).findings
    assert ([each.id for each in findings["gone"]], findings["remaining"]) == (["timezone-stat-storm"], [])
