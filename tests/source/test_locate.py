"""Files, folders and globs, and what happens to those that are no captures."""

import json
import re
import shutil

import pytest

from tests.helpers import DATA, refusal, run, summarize, summarize_all

LOG = DATA / "nginx/combined-rt-urt.log"


@pytest.fixture
def hosts(tmp_path):
    for number in (1, 2, 10):
        # An exact copy would be recognised, and counted once.
        (tmp_path / f"web{number}.log").write_text(re.sub(r"(?m)^\S+", f"10.0.0.{number}", LOG.read_text()))
    return tmp_path


def test_a_folder_and_a_glob_add_up_in_natural_order(hosts):
    for path in (hosts, hosts / "web*.log"):
        summary = summarize(path)
        assert summary["totals"]["requests"] == 3 * 203
        assert summary["files"] == [str(hosts / f"web{number}.log") for number in (1, 2, 10)]


def test_a_file_named_twice_counts_once(hosts):
    assert summarize(hosts, hosts / "web1.log")["totals"]["requests"] == 3 * 203


def test_a_name_with_wildcards_is_first_taken_as_it_is(tmp_path):
    assert summarize(shutil.copy(LOG, tmp_path / "access[1].log"))["totals"]["requests"] == 203


def test_stray_files_in_a_folder_are_named_and_passed_over(hosts):
    (hosts / "notes.md").write_text("the site was slow at nine\n")
    (hosts / "web4.log").touch()
    shutil.copy(DATA / "nginx/error-log-not-access.log", hosts / "error.log")
    summary, errors = summarize_all(hosts)
    assert (summary["totals"]["requests"], errors["kind"]) == (3 * 203, "messages")
    assert [text.split(":")[0].rpartition("/")[2] for text in summary["warnings"]] == ["notes.md", "web4.log"]


@pytest.mark.parametrize("content", [b"garbage\n", bytes(range(256)) * 9, b"\x1f\x8b\x08\x00broken beyond repair"])
def test_a_damaged_sibling_fails_the_run_unless_skipped(hosts, content):
    (hosts / "web3.log").write_bytes(content)
    assert "web3.log" in (message := refusal("summarize", hosts))
    assert "--skip-unreadable" in message
    assert "web3.log" in summarize(hosts, "--skip-unreadable")["warnings"][0]


def test_a_mixed_folder_gives_a_line_for_each_format(hosts):
    shutil.copy(DATA / "strace/healthy-summary.txt", hosts)
    lines = run("summarize", hosts, "--json").stdout.splitlines()
    assert [json.loads(line)["format"] for line in lines] == ["strace", "nginx"]


def test_a_table_and_a_raw_trace_are_not_added_up():
    result = run("summarize", DATA / "strace/healthy-summary.txt", DATA / "strace/healthy-raw.txt", "--json")
    assert len(result.stdout.splitlines()) == 2
    assert "Kept apart" in result.stderr


def test_a_table_is_found_after_much_program_output():
    table = (DATA / "strace/healthy-summary.txt").read_bytes()
    chatty = summarize("-", stdin=b"processing another record\n" * 40_000 + table)
    assert chatty["totals"] == summarize("-", stdin=table)["totals"]


@pytest.mark.parametrize(
    ("content", "way_out"),
    [
        (b"", "empty"),
        (b"\n \n", "empty"),
        (b"PERFILE2h\x00\x00\x00", "perf script"),
        (b"PK\x03\x04....", "Unpack"),
        (bytes(range(256)) * 9, "binary"),
        (b"Dear diary,\n", "rubyperf formats"),
        (b'{"name": "package", "version": "1.0"}\n', "rubyperf formats"),
        ((DATA / "nginx/error-log-not-access.log").read_bytes(), "access log"),
    ],
    ids=range(8),
)
def test_what_is_no_capture_is_refused_with_the_way_out(tmp_path, content, way_out):
    (path := tmp_path / "mystery").write_bytes(content)
    assert str(path) in (message := refusal("summarize", path))
    assert way_out in message


@pytest.mark.parametrize("path", ["missing.log", "missing/*.log", ""])
def test_a_missing_path_is_refused(path):
    assert "Check the path" in refusal("summarize", path)


def test_an_option_that_would_do_nothing_is_refused():
    assert "not narrowed by time" in refusal("summarize", DATA / "strace/healthy-raw.txt", "--since", "2026-01-01")


def test_a_glob_in_a_chained_url(hosts, tmp_path_factory):
    archive = shutil.make_archive(tmp_path_factory.mktemp("archive") / "logs", "zip", hosts)
    assert summarize(f"zip://web*.log::{archive}")["totals"]["requests"] == 3 * 203
    assert "BadZipFile" in refusal("summarize", f"zip://web*.log::{LOG}")
    assert "cannot be fetched" in refusal("summarize", "nonesuch://logs")
