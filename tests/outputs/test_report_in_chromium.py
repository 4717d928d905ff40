"""The report as its reader meets it."""

import itertools
import math
import re

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA
from tests.outputs.browser import (
    PHONE,
    assert_holds_up,
    layout_faults,
    open_report,
    open_tab,
    sync_api,
    unfold,
    write_report,
)
from tests.synthetic import awkward_names
from tests.synthetic.gvl import scheduled, trace_text
from tests.synthetic.logs import line, write


@pytest.fixture(scope="module")
def tab():
    with open_tab() as page:
        yield page


def opened(tab, folder, *args, **device):
    return open_report(tab, write_report(folder, *args), **device)


def pixel(chart, x, y):
    chart.scroll_into_view_if_needed()
    return chart.evaluate(
        """(chart, [x, y]) => {
            const box = chart.getBoundingClientRect(), {xaxis, yaxis} = chart._fullLayout;
            return [box.left + xaxis._offset + xaxis.d2p(x), box.top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )


def test_hover_names_the_holder_and_dragging_zooms(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "gvl/story/case3-cpu-and-io.json") as page:
        chart = page.locator(".chart").first
        page.mouse.move(*pixel(chart, 2.55, 1), steps=3)
        sync_api.expect(chart.locator(".hovertext")).to_contain_text("held by puma srv tp 001")
        page.mouse.move(*pixel(chart, 2, 3))
        page.mouse.down()
        page.mouse.move(*pixel(chart, 3, 3), steps=5)
        page.mouse.up()
        sync_api.expect(chart.locator(".xtick").nth(2)).to_contain_text("2.")
        assert chart.evaluate("chart => chart.layout.xaxis.range") == pytest.approx([2, 3], abs=0.03)


def test_a_column_sorts_by_value_and_not_by_its_text(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "strace/boot-load-path-long-summary.txt") as page:
        table = page.locator("table").first

        def sorted_by(label, column):
            table.get_by_role("button", name=label, exact=True).click()
            return table.locator(f"tbody td:nth-child({column})").all_inner_texts()

        names = sorted_by("name", 1)
        assert (names[0], names[-1]) == (min(names), max(names))
        counts = [int(text.replace(",", "")) for text in sorted_by("calls", 2)]
        assert counts == sorted(counts, reverse=True)
        table.locator("th[aria-sort]").click()
        assert table.locator("tbody td:nth-child(2)").last.inner_text() == "2,539"


def test_a_comparison_of_every_kind_holds_up_on_a_phone_and_on_paper(tab, tmp_path):
    pairs = [
        ("unicorn-gc/paced/normal/run-1.log.gz", "unicorn-gc/paced/oob/run-1.log.gz"),
        ("strace/story/ruby-2.4.1-tz-unset-summary.txt", "strace/story/ruby-2.4.1-tz-utc-summary.txt"),
        ("gvl/story/case3-cpu-and-io.json", "gvl/story/case3-ruby34-default-timeslice.json.gz"),
        ("stackprof/story/merge-before.dump", "stackprof/story/merge-after.dump"),
        ("timings/ips-pasted-case-2-alone.txt", "timings/ips-pasted-case-3-contended.txt"),
    ]
    args = [arg for before, after in pairs for arg in (DATA / after, "--before", DATA / before)]
    report = write_report(tmp_path, *args)
    assert report.read_text().count("<figure") >= 20
    assert_holds_up(tab, report, widths=[PHONE])


def test_an_incident_holds_up_on_a_phone_and_on_paper(tab, tmp_path):
    assert_holds_up(tab, write_report(tmp_path, DATA / "production/pg-22/during"))


def test_the_helper_sees_a_blank_chart_and_covered_text(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "strace/boot-load-path-long-summary.txt") as page:
        assert layout_faults(page) == []
        page.evaluate("Plotly.relayout(document.querySelector('.chart'), {height: 150})")
        page.evaluate("document.querySelectorAll('.point, .js-line').forEach(each => each.remove())")
        faults = " ".join(layout_faults(page))
        assert "nothing is drawn" in faults
        assert "overlaps" in faults


def test_names_like_markup_stay_text(tab, tmp_path):
    captures = awkward_names.timeline(tmp_path), awkward_names.profile(tmp_path)
    with opened(tab, tmp_path, *captures, "--title", awkward_names.NAMES[0]) as page:
        unfold(page)
        chart = page.locator(".chart:has(.ytick)").first
        lanes, cells = chart.locator(".ytick").all_text_contents(), page.locator("td").all_text_contents()
        for name in awkward_names.NAMES:
            assert name in cells
            assert any(lane.startswith(name) for lane in lanes)
        page.mouse.move(*pixel(chart, 15, 0), steps=3)
        sync_api.expect(chart.locator(".hovertext")).to_contain_text(f"held by {awkward_names.NAMES[0]}")
        assert page.title() == page.locator("h1").inner_text() == awkward_names.NAMES[0]
        assert page.locator("img").count() == 0
        assert page.evaluate("window.broken") is None


def sides_of(name):
    return DATA / f"incidents/{name}/after", "--before", DATA / f"incidents/{name}/before"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (sides_of("redmine-1"), ["ActivityBadge.text_for"]),
        ([DATA / "production/pg-03/during"], ["From 11:58:3", "IssuesController#update", "a lock on issues"]),
    ],
)
def test_the_first_screen_holds_the_cause_and_a_chart_with_the_headlines_figures(tab, tmp_path, args, words):
    with opened(tab, tmp_path, *args) as page:
        summary, chart = page.locator(".verdict").first.inner_text(), page.locator("figure").first
        assert [each for each in words if each not in summary] == []
        for figure in re.search(r"went from ([\d.]+ m?s) to ([\d.]+ m?s)", summary).groups():
            assert figure in chart.locator("figcaption").inner_text()
            assert figure in " ".join(chart.locator(".annotation").all_text_contents())
        assert chart.bounding_box()["y"] + chart.bounding_box()["height"] < 900
        assert page.locator("details[open]").count() == 0


def test_the_overview_keeps_its_ticks_and_lanes_on_a_zoom(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "production/pg-02/during") as page:
        chart = page.locator(".chart").first
        zoom(page, chart, "2026-12-29 12:23:07", "2026-12-29 12:23:12")
        assert sum("12:23:" in each for each in chart.locator(".xtick").all_text_contents()) >= 2
        assert [each[:5] for each in chart.locator(".annotation").all_text_contents()[:2]] == ["web-1", "web-2"]
        assert layout_faults(page) == []
        assert str(DATA) not in "".join(page.locator("summary, h1, h2, h4").all_inner_texts())


@pytest.mark.parametrize("width", [1200, 390])
def test_a_frame_of_redmine_is_found_filled_and_left(tab, tmp_path, width):
    profile = DATA / "incidents/redmine-1/after/stackprof.dump.gz"
    share = rp.load(profile).by("app").set_index("name").total_share["ActivityBadge.text_for"]
    with opened(tab, tmp_path, profile, width=width) as page:
        flame = page.locator("figure.flame").first
        flame.get_by_role("searchbox").fill("activitybadge.text_for")
        assert f"have {share:.1%} of the whole" in flame.locator("output").inner_text()
        frame = flame.locator(".match").first
        assert "app" in frame.get_attribute("class")
        frame.click()
        whole = flame.locator(".frames").bounding_box()["width"]
        assert (frame.bounding_box()["width"], frame.inner_text()) == (whole, "ActivityBadge.text_for")
        flame.get_by_role("button", name="Back to all").click()
        assert frame.bounding_box()["width"] < whole / 4


def test_a_phone_shows_whole_charts_in_the_dark_and_scrolls(tab, tmp_path):
    with opened(tab, tmp_path, *sides_of("shop-5"), width=390, color_scheme="dark", has_touch=True) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 27, 34)"
        layout = page.locator(".chart").first.evaluate("chart => chart.layout")
        assert (layout["dragmode"], layout["paper_bgcolor"], layout["width"] < 390) == (False, "#161B22", True)


def test_a_dark_page_is_drawn_light_for_the_printer_and_dark_again_after(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "strace/boot-load-path-long-summary.txt", color_scheme="dark") as page:
        page.evaluate("""window.look = () => {
            const { width, paper_bgcolor } = document.querySelector(".chart").layout;
            return [width <= 703, paper_bgcolor];
        }; addEventListener("beforeprint", () => { window.printed = look(); })""")
        page.pdf(format="A4")
        assert page.evaluate("printed") == [True, "#FFFFFF"]
        assert page.evaluate("look()") == [False, "#161B22"]


def zoom(page, chart, low, high):
    chart.evaluate("(chart, [a, b]) => Plotly.relayout(chart, {'xaxis.range[0]': a, 'xaxis.range[1]': b})", [low, high])


def test_a_log_axis_has_labels_with_their_unit_at_any_zoom(tab, tmp_path):
    with opened(tab, tmp_path, DATA / "incidents/redmine-1/after/access.log") as page:
        unfold(page)
        chart = page.locator("figure", has_text="half the requests").locator(".chart")
        for low, high in ((0.055, 0.095), (0.015, 0.16), (0.002, 0.3)):
            zoom(page, chart, math.log10(low), math.log10(high))
            labels = chart.locator(".xtick").all_text_contents()
            assert len(labels) >= 2
            assert all(low <= float(label.removesuffix("ms")) / 1000 <= high for label in labels)
            assert layout_faults(page) == []


def test_a_binned_timeline_gets_finer_on_zoom(tab, tmp_path):
    (tmp_path / "synthetic.json").write_text(trace_text(scheduled([[(300, 200)] * 6000] * 3)))
    with opened(tab, tmp_path, tmp_path / "synthetic.json") as page:
        chart = page.locator(".chart").first
        count = "chart => chart.data.reduce((sum, bars) => sum + bars.y.length, 0)"
        coarse, (start, end) = chart.evaluate(count), chart.evaluate("chart => chart.layout.xaxis.range")
        zoom(page, chart, start, start + (end - start) / 10)
        assert chart.evaluate(count) > 2 * coarse


def test_a_cut_table_holds_the_extreme_of_each_column(tab, tmp_path):
    """A synthetic log, in which the slowest request is of a cheap endpoint."""
    names = ["".join(letters) for letters in itertools.product("abcdefghijklmnopqrst", repeat=2)]
    lines = [line(f"/{name}", 0.147) for name in names for _ in range(30)] + [line("/rare", 3.11)]
    with opened(tab, tmp_path, write(tmp_path / "access.log", lines)) as page:
        unfold(page)
        table = page.locator("table", has_text="/rare")
        table.get_by_role("button", name="max", exact=True).click()
        assert "3.11 s" in table.locator("tbody tr").first.inner_text()


def test_sorting_changes_leaves_the_total_on_top(tab, tmp_path):
    before, after = (DATA / f"incidents/redmine-1/{side}/production.log.gz" for side in ("before", "after"))
    with opened(tab, tmp_path, after, "--before", before) as page:
        unfold(page)
        table = page.locator("table", has_text="(all)")
        for _ in range(2):
            table.locator("button:text-is('after')").click()
            rows = table.locator("tbody tr").all_inner_texts()
            assert "(all)" in rows[0]
            assert len(list(itertools.groupby("allocations" in row for row in rows[1:]))) == 2
