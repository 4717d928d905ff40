"""`perf script`. Real captures' counts are checked against their answers elsewhere; text written here is synthetic."""

import gzip
import re

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.formats.perf.events import find_basis
from rubyperf_analysis.source import stream
from tests.helpers import DATA, refusal, row, summarize

PERF = DATA / "perf"
SAMPLE = "ruby 7 1.000000: 1000 cpu-clock: \n\t  4005b1 leaf+0x1 (/bin/ruby)\n\t  4005c1 root+0x2 (/bin/ruby)\n\n"
SHAPES = ["dwarf-inlined.txt.gz", "fields-no-time-no-dso.txt", "source-lines.txt", "no-call-graph-fields-ip-sym.txt.gz"]
PASTES = {
    "collapsed": lambda text: re.sub(r"[ \t]+", " ", text),
    "stripped": lambda text: re.sub(r"(?m)^[ \t]+| +$", "", text).rstrip(),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
    "fenced": lambda text: "$ perf script\n```\n" + re.sub(r"(?m)^", "    ", text) + "\n```\n$ ",
}


def text_of(name):
    data = (PERF / name).read_bytes()
    return (gzip.decompress(data) if name.endswith(".gz") else data).decode()


def result(text, *args):
    summary = summarize("-", *args, stdin=text)
    return summary["totals"], summary["rows"], summary["warnings"]


@pytest.mark.parametrize("name", SHAPES)
def test_pasting_changes_nothing(name):
    text = text_of(name)
    want = result(text)
    assert want[2] == []
    for how, paste in PASTES.items():
        assert result(paste(text)) == want, how


@pytest.mark.parametrize("name", [*SHAPES, "two-events.txt"])
def test_samples_split_across_batches(name, monkeypatch):
    text = text_of(name)[:12_000].rpartition("\n")[0] + "\n"
    args = ("--event", "cpu-clock") if name == "two-events.txt" else ()
    want = result(text, *args)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 700)
    monkeypatch.setattr(stream, "HEAD_BYTES", 500)  # or the first batch would hold all that was peeked at
    assert result(text, *args) == want


def test_several_events_are_counted_together_and_shown_apart():
    summary = summarize(PERF / "two-events.txt")
    assert (summary["basis"], summary["totals"]["samples"], summary["totals"]["shown_event_samples"]) == (
        "cpu-clock",
        153,
        89,
    )
    assert row(summary, name="vm_exec_core")["self_share"] == pytest.approx(14 / 89)
    assert "--event: page-faults/period=20/ (64 samples)" in summary["warnings"][0]
    faults = summarize(PERF / "two-events.txt", "--event", "page-faults")
    assert (faults["rows"][0]["name"], faults["rows"][0]["self_samples"]) == ("heap_assign_page", 30)
    assert faults["totals"]["events"] == 64 * 20
    assert "Choose from: cpu-clock/freq=499/" in refusal("summarize", PERF / "two-events.txt", "--event", "cycles")


@pytest.mark.parametrize(
    ("event", "basis"),
    [
        ("cpu-clock:pppH", "cpu-clock"),
        ("cpu-clock/freq=499/", "cpu-clock"),
        ("cycles:uppp", "cycles:u"),
        ("cpu_core/cycles/P", "cycles"),
        ("syscalls:sys_enter_newfstatat", "syscalls:sys_enter_newfstatat"),
    ],
)
def test_how_an_event_was_sampled_is_no_part_of_its_basis(event, basis):
    assert find_basis(event) == basis


def test_shares_go_by_period_not_by_count():
    summary = summarize(PERF / "varying-period-page-faults.txt")
    found = row(summary, name="_int_malloc")
    assert (found["self_samples"], found["self_share"]) == (5, pytest.approx(250 / 1241))  # by inferno-collapse-perf


def test_cpu_time_is_the_sum_of_the_periods():
    assert summarize(PERF / "story/ruby-2.4.1-tz-unset-script.txt.gz")["totals"]["total_s"] == 0.98098098


def test_events_keep_threads_times_and_stacks():
    events = rp.read_perf(PERF / "puma-thread-names.txt.gz")
    first = events.iloc[0]
    assert (first.thread_name, first.tid, first.time_s, first.weight) == ("puma", 13547, 1657.29399, 2004008)
    assert first["stack"][-2:] == ("exc_page_fault", "do_user_addr_fault")
    assert "puma srv tp 003" in set(events.thread_name)


@pytest.mark.parametrize(
    ("header", "thread", "tid", "weight"),
    [
        ("worker 1 13547 cpu-clock: ", "worker 1", 13547, 1),
        ("worker 1 13547    2004008 cpu-clock: ", "worker 1", 13547, 2004008),
        ("a: [b] 2 5/6 [001] U  1.000000: 3 cycles: ", "a: [b] 2", 6, 3),
        ("dd 12 1.000000000: cycles: ", "dd", 12, 1),
        ("処理 12/13 ", "処理", 13, 1),
    ],
)
def test_headers_are_read_from_the_right(header, thread, tid, weight, tmp_path):
    (tmp_path / "perf.txt").write_text(f"{header}\n\t          4005b1 main (/bin/ruby)\n\n" * 3)
    events = rp.read_perf(tmp_path / "perf.txt")
    assert events[["thread_name", "tid", "weight", "name"]].values.tolist() == [[thread, tid, weight, "main"]] * 3


def test_frames_with_awkward_names():
    frames = [
        "a1 inner+0x1 (inlined)",
        "a1 std::function<void (int)>::operator()(int) const+0x1 (/opt/app (deleted))",
        "b2 renamed+0x1 (inlined)",
        "c3 [JIT] block in render@app.rb:5+0x1b (/tmp/perf-13511.map)",
        "d4 [unknown] ([unknown])",
    ]
    _, rows, _ = result("ruby 7 1.000000: cycles: \n" + "".join(f"\t{frame}\n" for frame in frames))
    assert {(each["name"], each["file"]) for each in rows} == {
        ("inner", "/opt/app (deleted)"),
        ("std::function<void (int)>::operator()(int) const", "/opt/app (deleted)"),
        ("renamed", None),
        ("[JIT] block in render@app.rb:5", "/tmp/perf-PID.map"),
        ("[unknown]", None),
    }


def test_frames_under_a_damaged_header_join_no_other_stack():
    summary = summarize("-", stdin=SAMPLE + "ruby 7 1.0\n\t  4005d1 stray+0x1 (/bin/ruby)\n\n" + SAMPLE)
    assert [each["name"] for each in summary["rows"]] == ["leaf", "root"]
    assert (summary["totals"]["samples"], summary["skipped_lines"]) == (2, 2)


def test_a_message_inside_a_stack_does_not_end_it():
    summary = summarize("-", stdin=SAMPLE.replace("\t  4005c1", "add debug symbols for this\n\t  4005c1"))
    assert (row(summary, name="root")["total_samples"], summary["skipped_lines"]) == (1, 1)


def test_lost_samples_are_reported_and_records_are_no_samples():
    summary = summarize("-", stdin=SAMPLE + "ruby 7 1.100000: PERF_RECORD_LOST lost 5\n" + SAMPLE)
    assert (summary["totals"]["samples"], summary["partial"]) == (2, True)


def test_a_cut_at_any_byte_invents_no_frame_event_or_period(tmp_path):
    for end in range(len(SAMPLE), 2 * len(SAMPLE), 2):
        (tmp_path / "cut").write_text((SAMPLE * 2)[:end])
        trace = rp.load(tmp_path / "cut")
        assert set(trace.table.name) == {"leaf", "root"}, end
        assert trace.totals["total_s"] == pytest.approx(trace.totals["samples"] * 1e-6), end


@pytest.mark.parametrize("name", ["fields-no-time-no-dso.txt", "no-call-graph.txt.gz", "header.txt.gz"])
def test_a_cut_capture_is_read_or_refused(name, tmp_path):
    text = text_of(name)
    for end in (*range(1, 160, 13), 1700, 1900):
        (tmp_path / "cut").write_text(text[:end])
        try:
            assert rp.load(tmp_path / "cut", format="perf").totals["samples"] > 0
        except rp.RubyperfError as error:
            assert not isinstance(error, ReaderFault), end


def test_merging_equals_reading_the_whole(tmp_path):
    text = text_of("dwarf-inlined.txt.gz")
    middle = text.index("\n\n", len(text) // 2)
    (tmp_path / "a").write_text(text[: middle + 1])
    (tmp_path / "b").write_text(text[middle:])
    assert summarize(tmp_path)["rows"] == result(text)[1]


@pytest.mark.parametrize("chunk_bytes", [100, 10_000])
def test_a_stack_past_the_limit_is_refused(chunk_bytes, monkeypatch):
    monkeypatch.setattr(limits, "STACK_FRAMES", 5)
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk_bytes)
    assert "deeper than the limit" in refusal("summarize", "-", stdin=SAMPLE + "\t  4005c1 root (/bin/ruby)\n" * 40)
