"""Raw traces of strace and ltrace. Traces written out here are synthetic."""

import random
import re
import shutil
from collections import Counter

import pandas as pd
import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.api.functions import read_captures
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.formats.tracers import repeats
from rubyperf_analysis.source import stream
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, answer_for, row, summarize, text_of

pytestmark = pytest.mark.filterwarnings("ignore::rubyperf_analysis.common.errors.RubyperfWarning")

STRACES = sorted(DATA.glob("strace/raw-*.gz"))
INTERLEAVED = [
    DATA / "strace/raw-follow-to-stderr.txt.gz",
    DATA / "strace/raw-follow-tt-durations.txt.gz",
    DATA / "strace/raw-mixed-with-program-output.txt.gz",
    DATA / "ltrace/raw-error-message-splits-lines.txt.gz",
    DATA / "ltrace/raw-nested-durations.txt.gz",
]


def name_of(path):
    return path.name


def tables_of(path):
    (capture,) = read_captures(path, ReadOptions())
    return {name: table.rows() for name, table in capture.summary.tables.items()}, capture.summary.skipped_lines


@pytest.fixture
def written(tmp_path):
    def write(*lines):
        (tmp_path / "trace").write_text("\n".join(lines) + "\n")
        return tmp_path / "trace"

    return write


@pytest.mark.parametrize("capture", STRACES, ids=name_of)
def test_events_add_up_to_the_answer(capture):
    events, want = rp.read_strace(capture), answer_for(capture)["totals"]
    assert (len(events), events["errno"].count()) == (want["calls"], want["errors"])
    assert events["result"].notna().all()
    assert events["seconds"].sum() == pytest.approx(want.get("seconds", 0), abs=1e-6)


@pytest.mark.parametrize("capture", INTERLEAVED, ids=name_of)
def test_batch_boundaries_change_nothing(capture, monkeypatch, tmp_path):
    plain = tmp_path / "trace"
    plain.write_text(text_of(capture)[-9000:].split("\n", 1)[1])
    whole, events = tables_of(plain), rp.load(plain).events
    monkeypatch.setattr(stream, "CHUNK_BYTES", 256)
    monkeypatch.setattr(repeats, "HELD_LINES", 0)
    assert tables_of(plain) == whole
    pd.testing.assert_frame_equal(rp.load(plain).events, events)


@pytest.mark.parametrize("capture", [*STRACES, *DATA.glob("pathologies/*/problem.strace.gz")], ids=name_of)
def test_merging_repeats_changes_nothing(capture, monkeypatch):
    monkeypatch.setattr(repeats, "FEWEST_LINES", 10**9)
    whole = tables_of(capture)
    monkeypatch.setattr(repeats, "FEWEST_LINES", 1)
    assert tables_of(capture) == whole


def test_merging_repeats_keeps_odd_widths_and_paths_apart(written, monkeypatch):
    monkeypatch.setattr(repeats, "FEWEST_LINES", 1)
    lines = [
        '99999 10:00:00.000001 stat("/a",  <unfinished ...>',
        '100000 10:00:00.000002 stat("/b",  <unfinished ...>',
        "99999 10:00:00.000003 <... stat resumed>0x1) = 0 <0.000001>",
        "100000 10:00:00.000004 <... stat resumed>0x1) = 0 <0.000002>",
        '99999 10:00:00.000005 stat("/c",  <unfinished ...>',
        "99999 10:00:00.000006 <... stat resumed>0x1) = 0 <10.000001>",
    ]
    got = summarize(written(*lines * 10))
    assert got["totals"] == {"calls": 30, "errors": 0, "seconds": 100.00004}
    assert {each["path"]: each["calls"] for each in got["paths"]} == {"/a": 10, "/b": 10, "/c": 10}


def test_reads_and_writes_merge_by_name_and_result_whatever_their_data(written, monkeypatch):
    monkeypatch.setattr(repeats, "FEWEST_LINES", 1)
    calls = [
        'read(5, "{}", 9) = 1',
        'write(5, "{}", 1) = 1',
        'write(5, "{}) = 1", 6) = -1 EPIPE (Broken pipe)',
        'recvfrom(5, "{}", 9, 0, NULL, NULL) = 1',
        'write(6</log>, "{}", 1) = 1',
    ]
    got = summarize(written(*(f"7 {call.format(data)} <0.000001>" for data in range(10) for call in calls)))
    counts = {each["name"]: (each["calls"], each["errors"]) for each in got["rows"]}
    assert counts == {"write": (30, 10), "read": (10, 0), "recvfrom": (10, 0)}
    assert [(each["path"], each["calls"]) for each in got["paths"]] == [("/log", 10)]


@pytest.mark.parametrize("capture", INTERLEAVED, ids=name_of)
def test_pasting_changes_nothing(capture):
    text = text_of(capture)
    want = summarize(capture)["rows"]
    for pasted in (re.sub(" +", " ", text), re.sub(r"(?m)^(.+)$", r"    \1  \n", text), f"```\n{text}```"):
        assert summarize("-", stdin=pasted)["rows"] == want


def test_a_split_call_has_its_start_and_path_and_its_end(written):
    (event,) = rp.read_strace(
        written(
            '[pid    12] 1798176680.958450 openat(AT_FDCWD, "/srv/\\346\\227\\245 \\"x\\".rb",  <unfinished ...>',
            "[pid    13] 1798176680.958460 +++ exited with 0 +++",
            "[pid    12] 1798176681.000000 <... openat resumed>O_RDONLY) = -1 ENOENT (No such file) <0.041550>",
        )
    ).itertuples()
    assert (event.tid, event.path, event.errno, event.seconds) == (12, '/srv/日 "x".rb', "ENOENT", 0.04155)
    assert event.time == pd.Timestamp(1798176680958450, unit="us", tz="UTC")


def test_a_call_keeps_its_path_when_its_thread_loses_its_prefix(written):
    trace = written('[pid    12] stat("/a",  <unfinished ...>', "<... stat resumed>0x1) = -1 ENOENT (No such file)")
    assert summarize(trace)["paths"] == [{"name": "stat", "path": "/a", "errno": "ENOENT", "calls": 1}]


@pytest.mark.parametrize(
    ("stamps", "clock_s"),
    [
        (("23:59:59.5", "23:59:59.75", "00:00:01.0"), [86399.5, 86401]),
        (("  0.000000", "  0.250000", "  1.000000"), [0, 1.25]),
    ],
)
def test_a_time_without_a_date_is_no_datetime(written, stamps, clock_s):
    bodies = ("getpid() = 1", "--- SIGCHLD {si_signo=SIGCHLD} ---", "getpid() = 1")
    events = rp.read_strace(written(*map(" ".join, zip(stamps, bodies, strict=True))))
    assert events["clock_s"].tolist() == clock_s
    assert events["time"].isna().all()


def test_program_output_is_neither_a_call_nor_the_end_of_one(written):
    got = summarize(
        written(
            "brk(NULL)                               = 0x5558a5168000",
            "fib(10) = 55",
            'write(1, "one\\ntwo\\n", 8one',
            "two(1) = 2",
            ")               = 8",
            'write(1, "f() = -1 ENOENT (no)", 20)     = 20',
            "....[pid    12] close(3)                    = 0",
        )
    )
    assert {each["name"]: each["calls"] for each in got["rows"]} == {"write": 2, "brk": 1, "close": 1}
    assert (got["totals"]["errors"], got["skipped_lines"]) == (0, 2)


def test_descriptors_give_files_but_no_sockets(written):
    events = rp.read_strace(
        written(
            'read(5</srv/a (1) = 2.rb>, "data", 8192) = 4',
            'openat(AT_FDCWD</srv>, "a.rb", O_RDONLY) = 5</srv/a.rb>',
            'recvfrom(7<TCP:[10.0.0.1:80->10.0.0.2:5000]>, "GET /?q=1", 9, 0, NULL, NULL) = 9',
            'accept4(3<UNIX-STREAM:[1,"/run/p"]>, NULL, NULL, 0) = 8<UNIX-STREAM:[2->3,"/run/p"]>',
        )
    )
    assert events["path"].fillna("").tolist() == ["/srv/a (1) = 2.rb", "/srv/a.rb", "", ""]


def test_trace_and_table_count_once_and_keep_paths():
    trace = rp.load(DATA / "strace/trace-and-summary.txt.gz")
    assert trace.totals["calls"] == len(trace.events) == 549
    assert "/etc/ld.so.cache" in trace.paths["path"].tolist()
    assert not trace.warnings


def test_a_cut_trace_is_partial():
    assert summarize(DATA / "strace/raw-cut-mid-line.txt.gz")["partial"]


def test_an_ff_set_is_one_run_and_names_its_threads():
    files = sorted(DATA.glob("strace/raw-ff/trace.????"))
    (capture,) = read_captures(files, ReadOptions())
    assert len(capture.runs) == 1
    assert capture.totals["calls"] == sum(answer_for(file)["totals"]["calls"] for file in files)
    assert sorted(rp.read_strace(files)["tid"].unique()) == list(range(9656, 9662))


def test_numbered_runs_are_no_ff_set(tmp_path):
    for number in (1, 2, 3):
        shutil.copyfile(DATA / "strace/healthy-summary.txt", tmp_path / f"run.{number}")
    assert len(read_captures(tmp_path, ReadOptions())[0].runs) == 3


def test_a_thread_that_returned_from_nothing_has_no_calls(written):
    got = summarize(written("exit(0)                                 = ?", "+++ exited with 0 +++"))
    assert (got["format"], got["basis"], got["totals"]["calls"], got["paths"]) == ("strace", "raw trace", 0, [])


def test_ltraces_own_complaint_loses_no_call():
    capture = DATA / "ltrace/raw-error-message-splits-lines.txt.gz"
    got = summarize(capture)
    assert row(got, name="read")["calls"] == text_of(capture).count("->read(")
    assert got["skipped_lines"] == 0


def test_ltrace_names_and_paths(written):
    events = rp.read_ltrace(
        written(
            'libruby.so.3.1->fopen("/etc/hosts", "r")         = 0x55',
            'SYS_readlink(0x7f88, "/usr/bin/ruby", 4096)      = 13',
            'SYS_openat(0xffffff9c, "/a/path/of/more/than/thirty-two/"..., 0) = 3',
            'strchr@libc.so.6("a"b", 34)                      = ""b"',
        )
    )
    assert events["name"].tolist() == ["fopen", "SYS_readlink", "SYS_openat", "strchr"]
    assert events["path"].fillna("").tolist() == ["/etc/hosts", "", "/a/path/of/more/than/thirty-two/...", ""]
    assert events["errors"].isna().all()


@pytest.mark.parametrize(
    "name", ["strace/raw-ff/trace.9661", "strace/summary-columns-name-first.txt", "ltrace/raw-default-filter.txt"]
)
def test_a_cut_anywhere_gives_a_result_or_a_refusal(name, tmp_path):
    data, whole = (DATA / name).read_bytes(), answer_for(DATA / name)["totals"]["calls"]
    for end in range(1, min(len(data), 500), 17):
        (tmp_path / "cut").write_bytes(data[:end])
        try:
            assert rp.load(tmp_path / "cut").events["calls"].sum() <= whole
        except rp.RubyperfError as error:
            assert not isinstance(error, ReaderFault)


def synthetic_waits(seed):
    """Threads that open, read and close descriptors in turns, and the long waits that they had on each file."""
    draw, lines, waits, files, pending = random.Random(seed), [], Counter(), {}, {}
    for step in range(1500):
        tid = draw.choice((101, 102, 103))
        prefix, fd = f"{tid}   10:00:00.{step:06} ", tid - 96
        if tid in pending:
            lines.append(prefix + pending.pop(tid))
            continue
        is_long = draw.random() < 0.03
        if fd not in files:
            files[fd] = draw.choice(("/a", "/b", "/c"))
            name, arguments, result = "openat", f'AT_FDCWD, "{files[fd]}", O_RDONLY', fd
        elif draw.random() < 0.5:
            name, arguments, result = "close", fd, 0
            del files[fd]
        else:
            name, arguments, result = "read", f"{fd}, 0x7ffd, 8", 8
            waits[files[fd]] += is_long
        ending = f") = {result} <{0.02 if is_long else 0.00001:.6f}>"
        if draw.random() < 0.5:
            pending[tid], ending = f"<... {name} resumed>{ending}", " <unfinished ...>"
        lines.append(f"{prefix}{name}({arguments}{ending}")
    return [*lines, *(f"{tid}   10:00:01.000000 {rest}" for tid, rest in pending.items())], +waits


@pytest.mark.parametrize("fewest_lines", [1, 10**9])
@pytest.mark.parametrize("chunk_bytes", [20_000, 10**6])
def test_a_long_wait_is_for_the_file_that_its_descriptor_then_had(fewest_lines, chunk_bytes, written, monkeypatch):
    monkeypatch.setattr(repeats, "FEWEST_LINES", fewest_lines)
    monkeypatch.setattr(repeats, "HELD_LINES", 0)
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(stream, "HEAD_BYTES", 5000)
    lines, waits = synthetic_waits(seed=1)
    assert len(waits) == 3
    assert {each["peer"]: each["waits"] for each in summarize(written(*lines))["waits"]} == waits
