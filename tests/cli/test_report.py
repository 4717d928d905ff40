import html
import re
import shutil

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.outputs.blocks import Paragraph
from rubyperf_analysis.outputs.report import Section, render_report
from tests.helpers import DATA, refusal, run

STRACE = DATA / "strace/story/ruby-2.4.1-tz-unset-summary.txt"
STARVED = DATA / "gvl/story/case3-cpu-and-io.json"


def storm(folder, tz):
    folder.mkdir()
    for tool, pattern in (("strace", "summary.txt"), ("ltrace", "summary.txt"), ("perf", "dwarf-script.txt*")):
        shutil.copy(min((DATA / tool / "story").glob(f"ruby-2.4.1-tz-{tz}-{pattern}")), folder / tool)
    return folder


def content(page):
    """Without plotly.js, which holds every word and number that a test might look for."""
    return page[page.index("<main>") : page.index("</main>")]


def written(*args, stdin=None):
    result = run("report", *args, "-o", "-", stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return content(result.stdout)


def test_one_storm_in_three_captures_is_one_finding(tmp_path):
    page = written(storm(tmp_path / "incident", "unset"))
    assert page.count('class="finding') == page.count("timezone-stat-storm, confirmed") == 1
    assert re.search(r"Suspected from \S+strace, \S+ltrace, and confirmed by \S+perf\.", page)
    evidence = [page.index(text) for text in ("of the profile is in stat", "401,484 system calls", "calls are tzset")]
    assert page.index('class="verdict') < min(evidence) < max(evidence) < page.index("<figure")


def test_a_fix_leads_with_the_verdict_and_ltrace_does_not_keep_the_finding_alive(tmp_path):
    page = written(storm(tmp_path / "after", "utc"), "--before", storm(tmp_path / "before", "unset"))
    assert page.index("Better") < page.index("Fixed: ") < page.index("<figure")
    assert "Remedy" not in page
    assert 'class="finding' not in page


def test_policy_options_reach_the_comparison_and_need_one():
    fixed = STRACE.with_name("ruby-2.4.1-tz-utc-summary.txt")
    assert "per Time.new" in written(fixed, "--before", STRACE, "--per", "100000", "--operation", "Time.new")
    assert "Add --before" in refusal("report", fixed, "--per", "100", "-o", "-")


def test_another_file_than_a_report_is_overwritten_only_by_force_and_a_capture_never(tmp_path):
    capture, target = shutil.copy(STRACE, tmp_path / "calls.txt"), tmp_path / "report.html"
    assert run("report", tmp_path, "-o", target).exit_code == 0
    first = target.read_bytes()
    assert run("report", tmp_path, "-o", target).exit_code == 0
    target.write_text("<p>Somebody's own page</p>")
    assert "--force" in refusal("report", capture, "-o", target)
    assert run("report", capture, "-o", target, "--force").exit_code == 0
    assert target.read_bytes() == first
    assert "one of the files being read" in refusal("report", capture, "-o", capture, "--force")
    assert capture.read_bytes() == STRACE.read_bytes()


def test_bad_input_leaves_no_file(tmp_path):
    assert "perf script" in refusal("report", DATA / "perf/binary-perf.data", "-o", tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_standard_input_gives_the_charts_that_read_twice():
    assert "Busy threads come first" in written("-", stdin=STARVED.read_bytes())


@pytest.mark.parametrize("compared", [False, True])
def test_addresses_and_query_strings_appear_only_when_asked_for(tmp_path, compared):
    line = '203.0.113.9 - - [31/Jan/2026:09:30:0{} +0900] "GET /search?token=hunter2 HTTP/1.1" 200 5 "-" "-" 0.010\n'
    (tmp_path / "access.log").write_text("".join(map(line.format, range(9))) + "odd line from 198.51.100.7\n")
    load_test = (DATA / "timings/wrk-latency.txt").read_text().replace("/items", "/items?key=swordfish")
    (tmp_path / "wrk.txt").write_text(load_test)
    args = [tmp_path, *["--before", tmp_path] * compared]
    private = ["203.0.113.9", "198.51.100.7", "hunter2", "swordfish"]
    usual, asked = written(*args), written(*args, "--show-private")
    assert [text for text in private if text in usual] == []
    assert [text for text in private if text in asked] == private
    assert "1 skipped" in usual


def test_several_sections_share_one_file_and_outlive_their_captures(tmp_path):
    gone = rp.load(shutil.copy(STARVED, tmp_path))._capture
    (tmp_path / STARVED.name).unlink()
    sections = [
        Section("test_a", build_incident([gone]), lead=[Paragraph("Over budget")]),
        Section("test_b", build_incident([rp.load(STRACE)._capture])),
    ]
    page = render_report("Failed checks", sections)
    assert page.count("* plotly.js v") == 1
    text = html.unescape(content(page))
    assert text.index("Over budget") < text.index("gvl-starvation") < text.index("<h2>test_b")
    assert "No 'timeline' chart can be drawn" in text
