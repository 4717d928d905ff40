"""Every capture in data/ that has an answer beside it, which another tool established.

The command line and Python each read a capture once, and all the checks share those two readings.
"""

import gzip
import random
import re
import shutil

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.api.functions import read_captures
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.diagnosis.findings import diagnose
from rubyperf_analysis.loading import saved
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import CAPTURES, answer_for, refusal, short_name, summarize_all

ROW_KEYS = {"timeline": ("tid",), "requests": ("method", "endpoint"), "series": ("pid",)}
WITH_EVENTS = set([each for each in CAPTURES if "totals" in answer_for(each)][::3])
"""Events take another reading, so a third of the captures stand for all."""


def test_the_corpus_is_there():
    assert len(CAPTURES) > 400


@pytest.mark.parametrize("path", CAPTURES, ids=short_name)
def test_a_capture_gives_its_answer_and_its_saved_summary_stands_for_it(path, tmp_path):
    want, saved_path = answer_for(path), tmp_path / "saved.json"
    options = want.get("args", ())
    # Only the thread's id that `strace -ff` adds may tell the reader anything.
    copy = tmp_path / f"input{path.suffix if path.parent.name == 'raw-ff' else ''}"
    args = (shutil.copyfile(path, copy), *options, "--save", saved_path)
    if want.get("error"):
        assert "input" in refusal("summarize", *args)
        assert [each.name for each in tmp_path.iterdir()] == ["input"]
        return
    assert_answer(summarize_all(*args)[0], want)
    captures = read_captures(path, ReadOptions(log_format=options[1] if options else None))
    text, loaded = saved_path.read_text(), read_captures(saved_path, ReadOptions())
    assert saved_text(captures) == text, "it depends on the file's name or place"
    assert saved_text(loaded) == text
    for pair in zip(loaded, captures, strict=True):
        assert_stands_for(*pair, text)
    if path in WITH_EVENTS:
        assert_events_add_up(rp.Trace(captures[0]))


@pytest.mark.parametrize("path", [each for each in CAPTURES if "unicorn" not in str(each)], ids=short_name)
def test_a_capture_cut_at_any_byte_gives_a_result_or_our_error(path, tmp_path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    draw, cut = random.Random(short_name(path)), tmp_path / "input"
    for latest_end in (400, len(data)):
        cut.write_bytes(data[: draw.randint(0, latest_end)])
        try:
            assert str(cut) in repr(rp.load(cut))
        except rp.RubyperfError as error:
            assert not isinstance(error, ReaderFault)
            assert str(cut) in str(error)


def assert_holds(got, want):
    for name, value in want.items():
        assert got[name] == (pytest.approx(value, rel=1e-3, abs=6e-5) if isinstance(value, float) else value), name


def assert_answer(got, want):
    assert got["kind"] == want.get("kind", got["kind"])
    assert_holds(got["totals"], want.get("totals", {}))
    for row in want.get("rows", ()):
        if "action" in row:  # one action under several HTTP methods
            found = [each for each in got["rows"] if each["endpoint"] == row["action"]]
            sums = {name: sum(each[name] or 0 for each in found) for name in ("count", "total_s")}
            assert_holds(sums, {name: row[name] for name in sums if name in row})
            continue
        key = {name: row[name] for name in ROW_KEYS.get(got["kind"], ("name",)) if name in row}
        found = [each for each in got["rows"] if key.items() <= each.items()]
        assert found, key
        if len(found) > 1 and "self_samples" in row:  # one name in several files: only self counts add up
            assert sum(each["self_samples"] for each in found) == row["self_samples"]
        else:
            assert_holds(found[0], row)
    blame = {(pair["victim_tid"], pair["holder_tid"]): pair["seconds"] for pair in got.get("blame") or ()}
    for pair in want.get("blame", ()):
        assert_holds({"seconds": blame.get((pair["victim_tid"], pair["holder_tid"]), 0)}, {"seconds": pair["seconds"]})
    assert got["warnings"] or not want.get("warns")


def saved_text(captures):
    return saved.dumps([each.stored(diagnose(each.summary)) for each in captures])


def assert_stands_for(loaded, capture, text):
    assert loaded.totals == capture.totals
    assert diagnose(loaded.summary).to_dict() == diagnose(capture.summary).to_dict()
    # The query strings in the names of timings are masked.
    masked = ["name"] if capture.summary.kind == "timings" else []
    assert loaded.rows.drop(masked).equals(capture.rows.drop(masked))
    if capture.summary.kind == "requests":
        assert not re.search(r"(?<![\w.-])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])|\?\w+=", text)


def assert_events_add_up(trace):
    events, totals = trace.events, trace.totals
    got, want = {
        "calls": lambda: (events.calls.sum(), totals["calls"]),
        "profile": lambda: (
            events.samples.sum(),
            trace.table.self_samples.sum()
            # stackprof counts a few samples for which it got no frame.
            if trace.format == "stackprof" or "stack" not in events or events["stack"].isna().all()
            else totals["shown_event_samples"] or totals["samples"],
        ),
        "timeline": lambda: (events.duration_s[events.state == "running"].sum(), totals["running_s"]),
        "requests": lambda: (len(events), totals["requests"]),
        "queries": lambda: (
            events["count"].fillna(1)[events.event.isin(["statement", "counter"])].sum(),
            totals["queries"] or 0,
        ),
        "series": lambda: (events["sample"].nunique(), totals["samples"]),
        "timings": lambda: (events.name.nunique(), len(trace.table)),
    }[trace.kind]()
    assert got == pytest.approx(want)
