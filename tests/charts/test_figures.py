"""`.plot()`: which figure comes back, what is refused, and that names survive both libraries."""

import html
import re

import nbclient
import nbformat
import plotly.graph_objects as go
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import rubyperf_analysis as rp
from rubyperf_analysis.charts import static
from rubyperf_analysis.charts.catalog import CHARTS
from tests.helpers import DATA, run
from tests.synthetic import awkward_names

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = {
    "requests": ("unicorn-gc/paced/normal/run-1.log.gz", "unicorn-gc/paced/oob/run-1.log.gz"),
    "calls": ("strace/story/ruby-2.4.1-tz-unset-summary.txt", "strace/story/ruby-2.4.1-tz-utc-summary.txt"),
    "timeline": ("gvl/story/case3-cpu-and-io.json", "gvl/story/case3-ruby34-default-timeslice.json.gz"),
    "profile": ("stackprof/story/merge-before.dump", "stackprof/story/merge-after.dump"),
    "series": ("incidents/redmine-9/before/pidstat.txt", "incidents/redmine-9/after/pidstat.txt"),
    "queries": ("production/pg-16/before/db/postgresql.json", "production/pg-16/after/db/postgresql.json"),
    "timings": ("timings/hyperfine-two-commands.json", "timings/hyperfine-two-commands.txt"),
}


def load(kind):
    return rp.load(DATA / PAIRS[kind][0])


def texts(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("chart", CHARTS, ids=lambda chart: f"{chart.kind}-{chart.name}")
def test_every_chart_draws_both_ways_under_one_title(chart):
    before, after = (DATA / name for name in PAIRS[chart.kind])
    for subject in filter(None, [chart.alone and rp.load(before), chart.compared and rp.compare(before, after)]):
        still, interactive = subject.plot(chart.name), subject.plot(chart.name, interactive=True)
        assert isinstance(still, Figure)
        assert isinstance(interactive, go.Figure)
        assert still._repr_png_().startswith(b"\x89PNG")
        assert still.axes[0].get_xlabel() == interactive.layout.xaxis.title.text != ""
        assert still.get_suptitle().split() == html.unescape(interactive.layout.title.text.replace("<br>", " ")).split()


def test_jupyter_shows_a_figure_once_with_or_without_pyplot():
    cells = [
        f"import rubyperf_analysis as rp; trace = rp.load({str(DATA / PAIRS['calls'][0])!r}); trace.plot()",
        "import matplotlib.pyplot as plt; plt.close(plt.figure()); trace.plot()",
        "trace.plot(interactive=True)",
        f"rp.load({str(DATA / PAIRS['profile'][0])!r}).plot('flame', interactive=True)",
        *("trace", "trace.findings", "trace.findings[0]"),
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook)
    shown = [[set(output.get("data", ())) - {"text/plain"} for output in cell.outputs] for cell in notebook.cells]
    with_pictures = [[{"image/png", "application/vnd.plotly.v1+json"}], [{"image/png", "text/html"}]]
    assert shown == [[{"image/png"}]] * 2 + with_pictures + [[{"text/html"}]] * 3
    assert 'src="data:image/png' in notebook.cells[3].outputs[0].data["text/html"].partition("</iframe>")[2]


def test_a_tight_crop_keeps_the_title():
    """Jupyter crops every figure so, once pandas has plotted anything."""
    figure = load("calls").plot()
    (title,) = [text for text in figure.texts if text.get_text() == figure.get_suptitle()]
    figure.canvas.draw()
    crop = figure.get_tightbbox().transformed(figure.dpi_scale_trans).padded(1)
    assert all(crop.contains(*corner) for corner in title.get_window_extent().corners())


@pytest.mark.parametrize("chart", ["latency", "over-time"])
def test_a_narrowed_trace_is_titled_so(chart):
    log = rp.load(DATA / "nginx/story/search-gets-slower-midway.log.gz").where(endpoint="GET /search", until=20)
    figure = log.plot(chart)
    assert figure.get_suptitle().startswith("GET /search")
    assert any("Narrowed: until 20s, endpoint GET /search." in " ".join(text.split()) for text in texts(figure))


def test_a_label_at_the_left_edge_stays_there_on_a_zoom():
    (label,) = load("series").plot("memory", limit="400MB", interactive=True).layout.annotations
    assert (label.text, label.xref, label.x) == ("limit: 400 MB", "paper", 0)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("timeline", {"chart": "flame"}, "Choose from 'timeline', 'states', 'waits', 'blame'"),
        ("timeline", {"chart": "waits", "window": (0, 1)}, "does not take window. Choose from 'timeline'"),
        ("timeline", {"window": (2, 1)}, "a start and a later end"),
        ("timeline", {"window": 2}, "a start and a later end"),
        ("timeline", {"window": (100, 101)}, "outside the trace"),
        ("calls", {"colour": "red"}, "takes no colour. Its options are top, window"),
        ("profile", {"chart": "flame", "top": 3}, "does not take top.*options here are: focus, interactive"),
        ("calls", {"top": 0}, "number of rows"),
        ("calls", {"endpoint": "/"}, "no chart of this takes endpoint"),
        ("requests", {"endpoint": "/nowhere"}, "no endpoint '/nowhere'"),
    ],
)
def test_a_wrong_request_gets_the_way_out(kind, arguments, message):
    with pytest.raises(rp.UsageError, match=message):
        load(kind).plot(**arguments)


@pytest.mark.parametrize(
    ("capture", "chart", "reason", "default_title"),
    [
        ("nginx/combined.log", "latency", "no timed requests", "of requests"),
        ("nginx/combined-rt.log", "app-time", "upstream_response_time", "half the requests"),
        ("stackprof/report-text.txt", "flame", "no stacks", "itself takes"),
        ("gvl/two-ractors-two-threads-each-ruby34.json.gz", "blame", "several locks", "waiting for the GVL"),
    ],
)
def test_a_chart_that_the_capture_cannot_give_is_refused_and_the_default_works(capture, chart, reason, default_title):
    trace = rp.load(DATA / capture)
    with pytest.raises(rp.RubyperfError, match=reason):
        trace.plot(chart)
    assert default_title in trace.plot().get_suptitle()


@pytest.mark.parametrize(("kind", "chart"), [("timeline", "timeline"), ("profile", "flame"), ("requests", "over-time")])
def test_a_saved_summary_gives_the_charts_that_need_no_events(tmp_path, kind, chart):
    run("summarize", DATA / PAIRS[kind][0], "--save", tmp_path / "saved.json")
    saved = rp.load(tmp_path / "saved.json")
    for subject in (saved, rp.compare(saved, DATA / PAIRS[kind][1])):
        with pytest.raises(rp.RubyperfError, match="a saved summary keeps no"):
            subject.plot(chart)
        assert subject.plot(interactive=True).data


def test_a_capture_without_rows_has_no_chart():
    with pytest.raises(rp.RubyperfError, match="no samples"):
        rp.load(DATA / "stackprof/report-text-zero-samples.txt").plot()


def test_format_picks_a_pair_of_mixed_folders():
    comparison = rp.compare(*([DATA / PAIRS[kind][side] for kind in ("calls", "profile")] for side in (0, 1)))
    assert "newfstatat" in comparison.plot(format="strace").get_suptitle()
    assert "sampled time" in comparison.plot("flame").get_suptitle()
    with pytest.raises(rp.UsageError, match="strace, stackprof"):
        comparison.plot(format="nginx")


def test_names_like_markup_or_maths_are_drawn_as_they_are(tmp_path):
    trace = rp.load(awkward_names.timeline(tmp_path))
    drawn = texts(trace.plot())
    ticks = trace.plot(interactive=True).layout.yaxis.ticktext
    assert not any(re.search("[<$]", tick) for tick in ticks)
    for name in awkward_names.NAMES:
        assert any(html.unescape(tick).startswith(name) for tick in ticks)
        assert any(text.startswith(static.spell_out_missing(name)[:20]) for text in drawn)


@pytest.mark.parametrize("chart", ["flame", "frames"])
def test_a_long_name_leaves_room_for_the_plot(tmp_path, chart):
    figure = rp.load(awkward_names.profile(tmp_path)).plot(chart)
    assert any(text.startswith("Admin::") and text.endswith("#index") for text in texts(figure))
    assert figure.axes[0].get_position().width > 0.4


def test_japanese_is_drawn_in_an_installed_font():
    if len(static.font_families()) == 1:
        pytest.skip("no CJK font is installed")
    assert "Seikyu#消費税を計算" in texts(rp.load(DATA / "stackprof/japanese-names.dump.gz").plot("frames"))


def test_without_a_japanese_font_names_are_spelled_out_and_nothing_warns(monkeypatch):
    monkeypatch.setattr(static, "font_families", lambda: ["DejaVu Sans"])
    drawn = texts(rp.load(DATA / "stackprof/japanese-names.dump.gz").plot("frames"))
    assert r"Seikyu#\u5408\u8a08\u91d1\u984d" in drawn
    assert any("code points" in text for text in drawn)
