"""The -c tables of strace and ltrace: real captures, and the same as people paste them."""

import re

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, row, summarize, summary_of

OLD = (DATA / "strace/summary-v4.26-old-total-line.txt").read_text()
TABLES = [
    "strace/summary-v4.26-old-total-line.txt",
    "strace/summary-columns-name-first.txt",
    "strace/summary-columns-no-seconds.txt",
    "strace/summary-32-bit-second-table.txt",
    "strace/pasted-from-blog.txt",
    "ltrace/summary-nested-and-nameless-row.txt",
]
PASTES = {
    "collapsed": lambda text: re.sub(r" +", " ", text),
    "tabs": lambda text: re.sub(r" +", "\t", text),
    "indented": lambda text: re.sub(r"(?m)^(.+)$", r"    \1  ", text),
    "fenced": lambda text: f"$ strace -c ruby app.rb\n```\n{text}```\n",
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "unterminated": str.rstrip,
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("name", TABLES)
def test_pasting_changes_nothing(name, paste):
    clean, pasted = summary_of(DATA / name), summarize("-", stdin=PASTES[paste]((DATA / name).read_text()))
    for key in ("format", "rows", "partial", "skipped_lines"):
        assert pasted[key] == clean[key]


@pytest.mark.parametrize("capture", sorted(DATA.glob("?trace/summary*.txt")), ids=lambda path: path.name)
def test_a_table_that_adds_up_to_its_total_is_whole(capture):
    got = summarize(capture)
    assert (got["basis"], got["partial"], got["format"]) == ("table", False, capture.parent.name)


@pytest.mark.parametrize("tool", ["strace", "ltrace"])
def test_a_table_without_a_total_is_partial(tool):
    got = summarize(DATA / tool / "pasted-from-blog.txt")
    assert got["partial"]
    assert got["skipped_lines"] == 0


def test_rows_left_out_are_noticed_from_the_total():
    lines = OLD.splitlines(keepends=True)
    got = summarize("-", stdin="".join([*lines[:4], "...\n", *lines[-2:]]))
    assert got["partial"]
    assert "20,455 calls, but the table's total says 21,478" in got["warnings"][0]


def test_a_table_without_its_header_has_the_default_columns():
    got = summarize("-", stdin=OLD.split("\n", 2)[2])
    assert (got["format"], got["totals"]["calls"], got["totals"]["errors"]) == ("strace", 21478, 264)


def test_the_echo_of_ctrl_c_may_precede_the_header():
    assert summarize("-", stdin="^C" + OLD)["skipped_lines"] == 0


def test_appended_tables_add_up_with_a_warning():
    got = summarize("-", stdin=OLD + OLD)
    assert got["totals"]["calls"] == 2 * 21478
    assert "2 tables" in got["warnings"][0]


def test_columns_left_out_are_unknown():
    assert summarize(DATA / "strace/summary-columns-no-seconds.txt")["totals"]["seconds"] is None
    assert summarize(DATA / "ltrace/summary-only-ruby-main.txt")["totals"]["errors"] is None
    assert summarize(DATA / "ltrace/summary-empty-nothing-traced.txt")["totals"]["errors"] is None


def test_a_nameless_row_is_kept():
    assert row(summarize(DATA / "ltrace/summary-nested-and-nameless-row.txt"), name="(no name)")["calls"] == 2876


@pytest.mark.parametrize(
    ("synthetic", "cause"),
    [
        ("    seconds syscall\n----------- -------\n   0.000100 read\n", "no calls column"),
        ("% time     seconds  usecs/call     calls    errors syscall\n", "holds no call"),
        (OLD + "% time     seconds  usecs/call     calls      function\n", "separate files"),
    ],
)
def test_refusals(synthetic, cause):
    assert cause in refusal("summarize", "-", stdin=synthetic)


def test_events_of_a_table_are_its_rows():
    events = rp.read_strace(DATA / "strace/summary-v4.26-old-total-line.txt")
    assert events.iloc[0][["name", "calls", "errors", "seconds"]].tolist() == ["newfstatat", 20049, 9, 0.111714]
    assert events["tid"].isna().all()
