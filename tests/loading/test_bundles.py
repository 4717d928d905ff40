"""Many small files are read as one, which must change no figure."""

import gzip
import shutil

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.loading import bundles
from tests.helpers import DATA, refusal, run_json, summarize
from tests.synthetic.logs import write

COPIES = bundles.FEWEST_FILES + 8


@pytest.fixture
def threads(tmp_path):
    """A real trace, dealt out as `strace -ff` would write it."""
    lines = gzip.decompress((DATA / "strace/raw-follow-tt-durations.txt.gz").read_bytes()).decode().splitlines(True)
    calls = [line.split(None, 1)[1] for line in lines[1:] if "unfinished" not in line and line.split()[2][0].isalpha()]
    for number in range(COPIES):
        (tmp_path / f"trace.{500 + number}").write_text("".join(calls[number::COPIES]))
    return tmp_path


def singly(monkeypatch, *args):
    monkeypatch.setattr(bundles, "FEWEST_FILES", 10**6)
    return summarize(*args)


def test_the_files_of_strace_ff(threads, monkeypatch):
    events = rp.read_strace(threads)
    together = summarize(threads)
    assert (len(events), events.tid.nunique()) == (together["totals"]["calls"], COPIES)
    assert together == singly(monkeypatch, threads)


def test_a_stray_line_is_named_with_its_own_file(threads):
    with (threads / "trace.510").open("a") as file:
        file.write("not a call\n")
    assert "trace.510" in summarize(threads)["warnings"][0]


def test_small_stackprof_dumps(tmp_path, monkeypatch):
    for number in range(COPIES):
        shutil.copy(DATA / f"stackprof/story/merge-{('before', 'after')[number % 2]}.dump", tmp_path / f"{number}.dump")
    together, apart = summarize(tmp_path), singly(monkeypatch, tmp_path)
    assert together["totals"]["samples"] == COPIES // 2 * (1029 + 46)
    assert [key for key in ("totals", "rows", "findings", "files", "notes") if together[key] != apart[key]] == []


def test_a_cut_dump_among_many_is_named(tmp_path):
    data = (DATA / "stackprof/story/merge-after.dump").read_bytes()
    for number in range(COPIES):
        (tmp_path / f"{number}.dump").write_bytes(data[:-200] if number == 7 else data)
    assert "/7.dump" in refusal("summarize", tmp_path)


def test_the_runs_of_small_dumps_are_read_when_they_are_needed(tmp_path):
    for number in range(COPIES):
        shutil.copy(DATA / "stackprof/story/merge-after.dump", tmp_path / f"{number}.dump")
    rows = summarize(tmp_path, "--by", "file")["by_file"]
    assert [row["samples"] for row in rows] == [46] * COPIES


def test_access_logs_keep_their_own_warnings_and_lines(tmp_path, monkeypatch):
    lines = (DATA / "nginx/combined-rt-urt.log").read_text().splitlines(True)
    for host in range(4):
        write(tmp_path / f"web{host}/access.log", [*lines[host::4][:5], *["oops\n"] * (host == 2), *lines[host::4][5:]])
    together = summarize(tmp_path), run_json("requests", tmp_path, "--top", "0")
    assert together[0]["warnings"][0].startswith(f"{tmp_path}/web2/access.log: Skipped 1 line; the first is line 6.")
    monkeypatch.setattr(bundles, "find_access_logs", lambda *_, **__: [])
    assert together == (summarize(tmp_path), run_json("requests", tmp_path, "--top", "0"))


def test_another_format_among_access_logs_is_read_as_itself(tmp_path):
    for number, name in enumerate(("nginx/combined-rt-urt.log", "strace/healthy-raw.txt", "nginx/combined-rt.log")):
        shutil.copy(DATA / name, tmp_path / f"{number}.log")
    assert [trace.format for trace in rp.load_all(tmp_path)] == ["nginx", "strace"]
