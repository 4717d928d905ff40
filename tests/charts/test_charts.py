"""What each chart says, against figures taken from the captures by other means."""

import gzip
import math
import re
from collections import Counter

import polars as pl
import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.charts import palette, profile, timeline
from rubyperf_analysis.charts.catalog import choose_drawing
from rubyperf_analysis.charts.drawing import View
from rubyperf_analysis.charts.marks import Boxes, Dots, Label, Line
from rubyperf_analysis.common import units
from tests.helpers import DATA, answer_for

SHIFTED = DATA / "nginx/story/search-gets-slower-midway.log.gz"
STARVED = DATA / "gvl/story/case3-cpu-and-io.json"
STORM = [DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc")]
MERGE = [DATA / f"stackprof/story/merge-{side}.dump" for side in ("before", "after")]


def drawn(subject, name=None, **view):
    inner = [subject._capture] if isinstance(subject, rp.Trace) else subject._result.changes
    return choose_drawing(inner, name, View(**view))


def table(chart, name=None, sort=Boxes):
    marks = (mark for mark in chart.marks if isinstance(mark, sort) and name in (None, mark.name))
    return pl.concat(mark.table for mark in marks)


def width(boxes):
    return (boxes["x1"] - boxes["x0"]).sum()


def nearest_rank(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def test_latency_marks_exact_percentiles_and_its_bars_hold_every_request():
    chart, totals = drawn(rp.load(SHIFTED)), answer_for(SHIFTED)["totals"]
    marked = {mark.text[:3]: mark.x for mark in chart.marks if isinstance(mark, Label)}
    assert marked == {f"p{p}": pytest.approx(totals[f"p{p}_s"]) for p in (50, 95, 99)}
    bars = table(chart)
    assert bars["count"].sum() == totals["requests"]
    assert ((bars["y1"] - bars["y0"]) * (bars["x1"] / bars["x0"]).log(2)).sum() == pytest.approx(100)
    assert all(
        x0 * 1e6 < least <= most < x1 * 1e6 for x0, x1, least, most in bars["x0", "x1", "least", "most"][1:].rows()
    )


@pytest.mark.parametrize("endpoint", ["/search", "GET /search"])
def test_latency_of_one_endpoint(endpoint):
    searches = gzip.decompress(SHIFTED.read_bytes()).count(b"GET /search")
    assert table(drawn(rp.load(SHIFTED), endpoint=endpoint))["count"].sum() == searches


def test_before_and_after_get_a_panel_and_percentiles_each():
    folders = [DATA / "unicorn-gc/paced" / mode / "*.gz" for mode in ("normal", "oob")]
    chart = drawn(rp.compare(*folders))
    assert table(chart, "after")["y1"].max() < table(chart, "before")["y0"].min()
    old, new = (units.duration(nearest_rank(list(rp.read_nginx(each).latency_s), 99)) for each in folders)
    assert f"p99 {old} → {new}" in chart.title


def test_over_time_marks_the_shift_and_no_step_straddles_it():
    trace = rp.load(SHIFTED)
    chart = drawn(trace, "over-time", endpoint="/search")
    (flag,) = [mark for mark in chart.marks if isinstance(mark, Label)]
    assert trace.findings[0].at.startswith(flag.x.isoformat())
    medians = table(chart, "p50", Line).drop_nulls("y")
    assert medians.filter(pl.col("x") < flag.x)["y"].max() < medians.filter(pl.col("x") > flag.x)["y"].min()


def test_the_halves_of_a_log_stay_on_one_clock():
    trace = rp.load(SHIFTED)
    chart = drawn(rp.compare(trace, split_at=trace.findings[0].at), "over-time")
    assert [mark.text[:5] for mark in chart.marks if isinstance(mark, Label)] == ["split"]


def test_change_draws_the_comparisons_own_intervals():
    trace = rp.load(SHIFTED)
    comparison = rp.compare(trace, split_at=trace.findings[0].at)
    chart, lead = drawn(comparison, "change"), comparison.table.iloc[0]
    assert chart.y.names[0].startswith("GET /search")
    assert table(chart, "worse", Dots)["x"][0] == lead.ratio
    (whiskers,) = [mark for mark in chart.marks if isinstance(mark, Line) and mark.colour == palette.VERMILION]
    assert whiskers.table["x"][:2].to_list() == [lead.ratio_low, lead.ratio_high]


def test_app_time_and_the_rest_add_up_to_the_mean():
    log = DATA / "nginx/story/gem-server-slow-link-before.log.gz"
    chart, requests = drawn(rp.load(log), "app-time", top=1), rp.read_nginx(log)
    specs = requests[requests.endpoint == "/specs.4.8.gz"]
    app, rest = (width(mark.table) for mark in chart.marks)
    assert (app, app + rest) == pytest.approx((specs.upstream_s.mean() * 1000, specs.request_s.mean() * 1000))


def test_a_file_that_nginx_sent_itself_has_no_app_time():
    logs = [DATA / f"nginx/story/gem-server-slow-link-{side}.log.gz" for side in ("before", "after")]
    chart = drawn(rp.compare(*logs), "app-time")
    shares = [each.upstream_s.sum() / each.request_s.sum() for each in map(rp.read_nginx, logs)]
    assert [float(each) / 100 for each in re.findall(r"([\d.]+)%", chart.title)] == pytest.approx(shares, abs=0.003)
    assert any("113 requests" in note for note in chart.notes)


def test_counts_far_apart_are_all_on_the_scale_and_spelled_out():
    chart = drawn(rp.compare(*STORM))
    old, new = (re.search(r"(\d+) +\d+ newfstatat", path.read_text())[1] for path in STORM)
    assert (chart.y.names[0], chart.y.figures[0]) == ("newfstatat", f"{int(old):,} → {new}")
    assert chart.x.log
    assert table(chart, sort=Dots)["x"].is_between(chart.x.low, chart.x.high).all()


def test_zero_gets_its_own_tick_on_a_log_scale():
    chart = drawn(rp.compare(*MERGE), "frames")
    assert chart.x.ticks[0] == (table(chart, "after", Dots)["x"][0], "0")


@pytest.mark.parametrize("most_slices", [timeline.MOST_SLICES, 10])
def test_the_timeline_shows_each_states_whole_time_binned_or_not(monkeypatch, most_slices):
    monkeypatch.setattr(timeline, "MOST_SLICES", most_slices)
    chart, totals = drawn(rp.load(STARVED)), answer_for(STARVED)["totals"]
    assert ("binned" in chart.note) == (most_slices == 10)
    assert [name[:15] for name in chart.y.names[:2]] == ["puma srv tp 001", "puma srv tp 002"]
    for name, state in (("running", "running_s"), ("wants the GVL", "wants_gvl_s")):
        boxes = table(chart, name)
        area = ((boxes["x1"] - boxes["x0"]) * (boxes["y1"] - boxes["y0"])).sum() / 0.8
        assert area == pytest.approx(totals[state], rel=0.002)
    starved = table(chart, "wants the GVL").filter(
        pl.col("y0").is_between(0.5, 1.5), pl.col("x1") - pl.col("x0") > 0.01
    )
    holders = Counter(hover[-1].partition(" by ")[2][:15] for hover in starved["hover"])
    assert holders.most_common(1)[0][0] == "puma srv tp 001"


def test_a_window_clips_the_timeline():
    chart = drawn(rp.load(STARVED), window=(1.0, 1.5), top=2)
    assert (chart.x.low, chart.x.high) == (1.0, 1.5)
    assert width(table(chart)) == pytest.approx(2 * 0.5)
    assert "2 of 7 threads" in chart.note


@pytest.mark.parametrize("most_slices", [timeline.MOST_SLICES, 10])
def test_no_holder_is_named_where_there_are_several_locks(monkeypatch, most_slices):
    monkeypatch.setattr(timeline, "MOST_SLICES", most_slices)
    chart = drawn(rp.load(DATA / "gvl/two-ractors-two-threads-each-ruby34.json.gz"))
    assert not any("held" in line for hover in table(chart)["hover"] for line in hover)
    assert "cannot say who held" in chart.note


def test_a_binned_side_and_an_exact_one_share_a_timeline(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_SLICES", 1000)
    chart = drawn(rp.compare(STARVED, DATA / "gvl/story/case3-ruby34-timeslice-10ms.json.gz"))
    assert "After: " in chart.note
    assert "Before: " not in chart.note


@pytest.mark.parametrize(("name", "timeslice_s"), [("default-timeslice", 0.1), ("timeslice-10ms", 0.01)])
def test_the_wait_histogram_peaks_at_the_timeslice(name, timeslice_s):
    chart = drawn(rp.load(DATA / f"gvl/story/case3-ruby34-{name}.json.gz"), "waits")
    peak = table(chart, "share of the time waited").sort("y1").row(-1, named=True)
    assert peak["y1"] > 90
    assert peak["least"] <= timeslice_s * 1e6 <= peak["most"]


def test_blame_leads_with_the_longest_pair():
    worst = max(answer_for(STARVED)["blame"], key=lambda pair: pair["seconds"])
    chart = drawn(rp.load(STARVED), "blame")
    assert re.findall(r"\((\d+)\)", chart.title) == [str(worst["victim_tid"]), str(worst["holder_tid"])]
    assert table(chart)["x1"][0] == pytest.approx(worst["seconds"], rel=1e-4)


def test_a_flame_graph_nests_each_frame_in_its_caller(tmp_path):
    (tmp_path / "synthetic.folded").write_text("a;b;c 30\na;b 20\na;d;c 10\ne 40\n")
    boxes = table(drawn(rp.load(tmp_path / "synthetic.folded")))
    found = {(name, round(x0), round(x1), y) for name, x0, x1, y in boxes["label", "x0", "x1", "y0"].rows()}
    callers = {("all", 0, 100, 0), ("a", 0, 60, 1), ("e", 60, 100, 1), ("b", 0, 50, 2), ("d", 50, 60, 2)}
    assert found == callers | {("c", 0, 30, 3), ("c", 50, 60, 3)}


def test_a_tall_flame_graph_folds_chains_and_says_so():
    stacks = pl.DataFrame({"stack": [[*(f"middleware{n}" for n in range(200)), leaf] for leaf in "xy"], "share": 0.5})
    layout = profile.lay_out_boxes(stacks, ["share"])
    assert {node.name for node, _, _ in layout.boxes} == {"all", "middleware199", "x", "y"}
    assert "199 frames inside chains" in layout.note


def test_a_frame_that_is_gone_still_shows_in_the_differential_flame_graph():
    assert "Array#include?" in table(drawn(rp.compare(*MERGE)), "fell by half or more")["label"]
    assert "Array#include?" in table(drawn(rp.compare(*reversed(MERGE))), "doubled or more")["label"]


def test_two_runs_of_the_same_code_colour_no_frame(tmp_path):
    for name, counts in (("a", (500, 12, 1)), ("b", (530, 19, 4))):
        (tmp_path / name).write_text("main;work {}\nmain;log {}\nmain;rare {}\n".format(*counts))
    assert list(drawn(rp.compare(tmp_path / "a", tmp_path / "b")).legend) == ["no clear change"]


def test_a_chart_of_a_cut_capture_says_so():
    assert "incomplete" in drawn(rp.load(DATA / "gvl/killed-cut-mid-line.json")).note


def test_each_host_gets_a_line_of_its_own():
    chart = drawn(rp.load(DATA / "production/pg-02/during/*/pidstat.txt"), "cpu")
    assert set(chart.legend) == {"web-1", "web-2", "db"}
    assert chart.title.startswith("In web-")


def test_steady_memory_of_a_host_is_drawn_only_when_asked_for():
    path = DATA / "host/vmstat.txt"
    free, buffers, cache = map(int, path.read_text().splitlines()[-1].split()[3:6])
    memory = table(drawn(rp.load(path), "memory"), "available memory", Line)
    assert memory["y"][-1] == pytest.approx((free + buffers + cache) * 1024 / 1e6)
    assert "of all CPUs" in drawn(rp.load(path)).title


def test_requests_that_all_took_no_time_do_not_stretch_the_scale():
    logs = [DATA / f"nginx/story/gem-server-slow-link-{side}.log.gz" for side in ("before", "after")]
    chart = drawn(rp.compare(*logs), "change")
    assert chart.y.figures[chart.y.names.index("GET /gems/tiny-0.3.1.gem typical time")].endswith("→ 0 ms")
    assert chart.x.low > 0.001


def test_calls_and_times_of_statements_do_not_share_an_axis():
    sides = [DATA / f"production/pg-16/{side}/db/pg_stat_statements*" for side in ("before", "after")]
    chart = drawn(rp.compare(*sides), "queries")
    assert {figure.split()[-1] for figure in chart.y.figures} <= {"µs", "ms"}
    assert chart.x.unit == "s"
