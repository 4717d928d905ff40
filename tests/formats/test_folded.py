"""Folded stacks. The files in data/ are real; text written here is synthetic."""

import re

import rubyperf_analysis as rp
from rubyperf_analysis.common import limits
from rubyperf_analysis.kinds.profile import rank_lines
from rubyperf_analysis.source import stream
from tests.helpers import DATA, refusal, row, summarize

RBSPY = DATA / "folded/rbspy.folded"


def test_rbspy_frames_have_files_and_lines():
    summary = summarize(RBSPY)
    assert row(summary, name="fib")["file"] == "/srv/app/cpu_mix.rb"
    assert row(summary, name="(unknown) [c function]")["file"] is None
    assert rank_lines(rp.load(RBSPY)._capture.summary, "fib").select("line", "self_samples").rows() == [(2, 31)]


def test_marks_leave_names_and_equal_stacks_add_up():
    summary = summarize("-", stdin="a b;operator - (int);read_[k] 2\na b;operator - (int);read_[k] 3\na b 1\n")
    assert [(each["name"], each["file"], each["self_samples"]) for each in summary["rows"]] == [
        ("read", "[kernel]", 5),
        ("a b", None, 1),
        ("operator - (int)", None, 0),
    ]


def test_pasting_and_batches_change_nothing(monkeypatch):
    want = summarize(RBSPY)["rows"]
    pasted = "$ head -n 50\n```\n" + re.sub(r"(?m)^(.+)$", r"  \1 \n", RBSPY.read_text()) + "```"
    pasted = pasted.replace(" - ", " \N{EN DASH} ", 9)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 900)
    monkeypatch.setattr(stream, "HEAD_BYTES", 900)
    got = summarize("-", stdin=pasted)
    assert (got["rows"], got["warnings"]) == (want, [])


def test_a_line_without_a_count_is_skipped():
    summary = summarize("-", stdin="a;b 2\na;c 3\na;d")
    assert (summary["totals"]["samples"], summary["skipped_lines"]) == (5, 1)


def test_a_differential_file_is_refused():
    assert "two counts" in refusal("summarize", "-", stdin="a;b 2 5\na;c 3 1\n")


def test_a_stack_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "STACK_FRAMES", 2)
    assert "deeper than the limit" in refusal("summarize", "-", stdin="a;b;c 2\n")
