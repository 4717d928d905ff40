import gzip
import json
import random
import re

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.formats.gvl_tracing import events as gvl_events
from rubyperf_analysis.source import stream
from tests.helpers import DATA, refusal, row, summarize
from tests.synthetic.gvl import trace_text

GVL = DATA / "gvl"
OS_VIEW = GVL / "v1-6-ruby33-os-threads-view.json"
NAMES = GVL / "unescaped-thread-names.json"


def result(text):
    summary = summarize("-", stdin=text)
    return {part: summary[part] for part in ("totals", "rows", "blame", "findings", "warnings", "skipped_lines")}


def as_json(text, wrap=lambda events: events, **style):
    return json.dumps(wrap(json.loads(text)), **style)


LAYOUTS = {
    "indented": lambda text: as_json(text, indent=2),
    "keys sorted": lambda text: as_json(text, indent="\t", sort_keys=True),
    "minified": lambda text: as_json(text, separators=(",", ":")),
    "whole numbers as floats": lambda text: json.dumps(json.loads(text, parse_int=float)),
    "lines joined": lambda text: text.replace("\n", ""),
    "one object a line": lambda text: "\n".join(json.dumps(event) for event in json.loads(text)),
    "object form": lambda text: as_json(text, lambda events: {"traceEvents": events}),
    "object form with more keys": lambda text: as_json(
        text,
        lambda events: {"displayTimeUnit": "ns", "otherData": {"by": "x"}, "traceEvents": events, "z": {"a": 1}},
        indent=1,
    ),
    "pasted": lambda text: "$ cat trace.json\n```json\n" + text.replace("\n", " \n\n    ") + "```\n$ ",
    "indented and pasted": lambda text: "```\r\n" + as_json(text, indent=2).replace("\n", "\r\n") + "\r\n```",
    "spaces collapsed": lambda text: re.sub(r"(?m)^ +", "", text).rstrip(),
    "some lines spaced": lambda text: text.replace('"running"},', '"running" },'),
}


@pytest.mark.parametrize("layout_name", LAYOUTS)
def test_layout_changes_nothing(layout_name):
    text = OS_VIEW.read_text()
    assert result(LAYOUTS[layout_name](text)) == result(text)


def test_a_minified_file_may_be_longer_than_the_line_limit(monkeypatch):
    text = OS_VIEW.read_text()
    whole = result(text)
    monkeypatch.setattr(limits, "LINE_BYTES", 5000)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 4000)
    assert result(LAYOUTS["minified"](text)) == whole


@pytest.mark.parametrize(
    "name",
    ["native-tid-reuse-ruby32.json", "fork-while-tracing-ruby34.json", "killed-cut-mid-line.json", NAMES.name],
)
@pytest.mark.parametrize("own_layout", [True, False])
def test_batch_boundaries_change_nothing(name, own_layout, monkeypatch):
    text = (GVL / name).read_text()
    text = text if own_layout else text.replace('"ts": ', '"ts":')
    whole = result(text)
    monkeypatch.setattr(stream, "CHUNK_BYTES", 997)
    monkeypatch.setattr(stream, "HEAD_BYTES", 997)
    monkeypatch.setattr(gvl_events, "_PIECE_BYTES", 997)
    assert result(text) == whole


@pytest.mark.parametrize("name", ["C:\\new\\table", '"}}, {"ph": "B"', "a: {", "ワーカー"])
def test_a_name_is_read_as_written_and_as_a_json_tool_escapes_it(name):
    changes = [(0, 1, "started_tracing"), (5, 1, "waiting")]
    assert row(result(trace_text(changes, {1: name})), tid=1)["thread_name"] == name
    rewritten = as_json(trace_text(changes, {1: "NAME"}), indent=1).replace('"NAME"', json.dumps(name))
    assert row(result(rewritten), tid=1)["thread_name"] == name


def test_unescaped_names_survive_joined_lines():
    assert result(NAMES.read_text().replace("\n", "")) == result(NAMES.read_text())


def test_a_cut_trace_is_partial_and_its_last_line_is_counted():
    summary = summarize(GVL / "killed-cut-mid-line.json")
    assert (summary["partial"], summary["skipped_lines"]) == (True, 1)
    assert "GvlTracing.stop" in summary["warnings"][0]


@pytest.mark.parametrize("layout_name", [None, "indented", "minified"])
def test_a_trace_cut_anywhere_gives_no_more_than_the_whole_or_is_refused(layout_name, tmp_path):
    text = (GVL / "threads-older-than-trace-open-at-end.json").read_text()
    text = LAYOUTS[layout_name](text) if layout_name else text
    for end in [*range(0, 330, 47), *random.Random(1).sample(range(330, len(text)), 8)]:
        (tmp_path / "cut").write_text(text[:end])
        try:
            assert rp.load(tmp_path / "cut", format="gvl-tracing").totals["duration_s"] <= 0.605529
        except rp.RubyperfError as error:
            assert not isinstance(error, ReaderFault)


@pytest.mark.parametrize("layout_name", [None, "indented"])
def test_a_programs_own_output_is_skipped_by_line_number(layout_name):
    text = OS_VIEW.read_text()
    lines = (LAYOUTS[layout_name](text) if layout_name else text).splitlines(keepends=True)
    at = next(index for index in range(40, 60) if lines[index - 1].rstrip().endswith("},"))
    got = result("".join([*lines[:at], "oops\n", *lines[at:]]))
    assert f"Skipped 1 line; the first is line {at + 1}." in got["warnings"][0]
    assert got["rows"] == result(text)["rows"]


def test_an_unknown_state_ends_the_one_before_and_is_skipped():
    got = result(trace_text([(0, 1, "started_tracing"), (10, 1, "dreaming"), (30, 1, "waiting"), (70, 1, "gc")]))
    assert (got["totals"]["running_s"], got["totals"]["waiting_s"], got["skipped_lines"]) == (10e-6, 40e-6, 1)


def test_a_dead_thread_counts_again_only_once_started():
    states = ["running", "died", "waiting", "waiting", "started", "wants_gvl", "running"]
    totals = result(trace_text([(10 * at, 1, state) for at, state in enumerate(states)]))["totals"]
    assert (totals["running_s"], totals["waiting_s"], totals["wants_gvl_s"]) == (10e-6, 0, 10e-6)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("fork-while-tracing-ruby32.json", "forks"),
        ("fork-while-tracing-ruby34.json", "forks"),
        ("v1-4-on-ruby33-misattributed.json", "wrong thread"),
    ],
)
def test_a_trace_that_mixes_up_threads_warns_and_blames_nobody(name, cause):
    summary = summarize(GVL / name)
    assert cause in summary["warnings"][0]
    assert (summary["blame"], summary["findings"]) == (None, [])


def test_a_second_process_in_the_file_is_not_mixed_in():
    first = OS_VIEW.read_text()
    got = result(first + gzip.decompress((GVL / "gc-heavy.json.gz").read_bytes()).decode())
    assert got["rows"] == result(first)["rows"]
    assert "several processes" in got["warnings"][0]


def test_slices_with_their_own_length_are_read():
    events = [
        {"ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": 40, "name": "running"},
        {"ph": "X", "pid": 1, "tid": 2, "ts": 10, "dur": 30.5, "name": "wants_gvl"},
    ]
    got = result(json.dumps({"traceEvents": events}))
    assert (got["totals"]["wants_gvl_s"], got["blame"][0]["seconds"], got["warnings"]) == (30.5e-6, 30e-6, [])


def test_another_tools_chrome_trace_is_refused():
    events = [{"ph": "B", "pid": 1, "tid": 1, "ts": 1, "name": "running"}, {"ph": "E", "pid": 1, "tid": 1, "ts": 9}]
    text = json.dumps({"traceEvents": events})
    assert "gvl-tracing trace;" not in refusal("summarize", "-", stdin=text)
    forced = refusal("summarize", "-", "--format", "gvl-tracing", stdin=text.replace("running", "Layout"))
    assert "no thread states" in forced
