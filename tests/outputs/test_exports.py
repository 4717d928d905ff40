import csv
import gzip
import io
import itertools
import json
import shutil
import subprocess

import polars as pl
import pytest

from rubyperf_analysis.outputs.exports import _make_foldable, as_csv
from tests.helpers import DATA, refusal, run, short_name, summarize

JMETER = DATA / "timings/jmeter-default.jtl"
PERF = DATA / "pathologies/regexp-backtracking/healthy.perf.gz"
STACKPROF = DATA / "pathologies/regexp-backtracking/healthy.dump"
KILLED = DATA / "gvl/killed-cut-mid-line.json"
TRACES = [KILLED, DATA / "gvl/gc-heavy.json.gz", DATA / "gvl/fork-while-tracing-ruby34.json"]
AWKWARD_NAMES = ["a;b", "two\nlines", "worker 12", "# note", "$ x", " ", "検索"]


def export(target, *args, stdin=None):
    result = run("export", *args, "--to", target, "-o", "-", stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def own_samples(summary):
    rows = pl.DataFrame(summary["rows"], infer_schema_length=None).filter(pl.col("self_samples") > 0)
    return dict(rows.filter(pl.col("name") != "[no stack]").group_by("name").agg(pl.sum("self_samples")).rows())


def test_csv_holds_the_table_or_the_events():
    table = pl.read_csv(export("csv", JMETER).encode())
    assert dict(table.select("endpoint", "count").rows()) == {"/items": 90, "/search": 45, "/flaky": 45}
    events = pl.read_csv(export("csv", "-", "--events", stdin=JMETER.read_text()).encode())
    assert (events.height, events["request_s"].sum()) == (180, pytest.approx(4.135))
    assert events["time"][0] == "2026-12-25T05:30:42.363000+00:00"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"])
def test_no_cell_or_header_is_a_formula(text):
    table = pl.DataFrame({text: [text], "stack": [[text, "a;b"]], "number": [-1]})
    table = table.with_columns(category=pl.lit(text, pl.Categorical))
    header, values = cells(b"".join(as_csv([table])).decode())
    assert header == ["'" + text, "stack", "number", "category"]
    assert values == ["'" + text, f"'{text};a:b", "-1", "'" + text]


def test_parquet_keeps_types_and_stacks(tmp_path):
    run("export", PERF, "--to", "parquet", "--events", "-o", tmp_path / "out")
    events = pl.read_parquet(tmp_path / "out")
    assert (events["samples"].sum(), events.schema["stack"]) == (521, pl.List(pl.String))


@pytest.mark.parametrize("capture", [PERF, STACKPROF], ids=short_name)
def test_folded_stacks_read_back_with_every_sample(capture):
    original, back = summarize(capture), summarize("-", stdin=export("folded", capture))
    assert back["totals"]["samples"] == original["totals"]["samples"]
    assert own_samples(back) == own_samples(original)


def test_awkward_names_stay_one_frame_each():
    folded = "".join(f"{_make_foldable(name)};{_make_foldable(name)} 3\n" for name in AWKWARD_NAMES)
    back = summarize("-", "--format", "folded", stdin=folded)
    assert [each["self_samples"] for each in back["rows"]] == [3] * len(AWKWARD_NAMES)
    assert "worker_12;worker_12 3" in folded


@pytest.mark.skipif(not shutil.which("inferno-flamegraph"), reason="needs inferno")
def test_inferno_draws_every_sample():
    drawn = subprocess.run(["inferno-flamegraph"], input=export("folded", PERF), capture_output=True, text=True)
    assert "all (521 samples" in drawn.stdout
    assert not drawn.stderr


def test_speedscope_holds_every_sample_root_first():
    document = json.loads(export("speedscope", "-", stdin="main;a;b 3\nmain;b 2\n"))
    (profile,), frames = document["profiles"], document["shared"]["frames"]
    stacks = [[frames[id]["name"] for id in sample] for sample in profile["samples"]]
    assert list(zip(stacks, profile["weights"], strict=True)) == [(["main", "a", "b"], 3), (["main", "b"], 2)]
    assert profile["endValue"] == 5


def test_uneven_periods_are_warned_of():
    synthetic = "".join(
        f"ruby 7 1.00000{index}: {period} cycles:\n\t1 {name} (/bin/ruby)\n\n"
        for index, (name, period) in enumerate([("light", 1), ("heavy", 9)])
    )
    assert "40.0%" in run("export", "-", "--to", "folded", "-o", "-", stdin=synthetic).stderr


@pytest.mark.parametrize("capture", TRACES, ids=short_name)
def test_perfetto_is_json_without_overlaps_and_reads_back(capture):
    text = export("perfetto", capture)
    slices = [each for each in json.loads(text)["traceEvents"] if each["ph"] == "X"]
    spans = sorted((each["tid"], round(each["ts"] * 1000), round(each["dur"] * 1000)) for each in slices)
    assert all(a[0] != b[0] or a[1] + a[2] <= b[1] for a, b in itertools.pairwise(spans))
    original, back = summarize(capture), summarize("-", stdin=text)
    assert (back["totals"], back["rows"]) == (original["totals"], original["rows"])


def test_each_trace_is_a_process_of_its_own():
    events = json.loads(export("perfetto", *TRACES[:2]))["traceEvents"]
    names = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    assert names == {
        1: "Ruby threads view (killed-cut-mid-line.json, incomplete)",
        2: "Ruby threads view (gc-heavy.json.gz)",
    }


def test_tids_too_large_for_perfetto_move_into_the_names():
    trace = gzip.decompress(TRACES[1].read_bytes()).replace(b'"tid": 1,', b'"tid": 140000000000000,')
    events = json.loads(export("perfetto", "-", stdin=trace))["traceEvents"]
    assert max(each.get("tid", 0) for each in events) < 100
    assert any(each["args"]["name"].endswith("(140000000000000)") for each in events if each["ph"] == "M")


def test_a_file_is_overwritten_only_by_force_and_the_capture_never(tmp_path):
    capture, output = shutil.copyfile(JMETER, tmp_path / "in"), shutil.copyfile(JMETER, tmp_path / "out")
    assert "--force" in refusal("export", capture, "--to", "csv", "-o", output)
    assert "being read" in refusal("export", capture, "--to", "csv", "-o", capture, "--force")
    assert output.read_bytes() == capture.read_bytes() == JMETER.read_bytes()
    run("export", capture, "--to", "csv", "-o", output, "--force")
    assert output.read_text() == export("csv", JMETER)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((JMETER, "--to", "folded"), "Choose from csv, parquet"),
        ((PERF, "--to", "perfetto"), "Choose from folded, speedscope"),
        ((PERF, "--to", "folded", "--events"), "Leave it out"),
        ((PERF, JMETER, "--to", "csv"), "one at a time"),
    ],
)
def test_a_refused_export_writes_nothing(tmp_path, args, message):
    assert message in refusal("export", *args, "-o", tmp_path / "new/out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("capture", "target"), [(PERF, "speedscope"), (KILLED, "perfetto")])
def test_a_saved_summary_gives_its_table_but_no_samples(tmp_path, capture, target):
    run("summarize", capture, "--save", tmp_path / "saved")
    assert "Name the capture itself" in refusal("export", tmp_path / "saved", "--to", target, "-o", "-")
    assert len(cells(export("csv", tmp_path / "saved"))) == len(summarize(tmp_path / "saved")["rows"]) + 1
