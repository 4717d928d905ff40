"""The report as its reader meets it."""

import contextlib
import shutil

import pytest

from tests import awkward_names
from tests.helpers import DATA, run

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH")

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield launched
        launched.close()


@contextlib.contextmanager
def opened(browser, folder, *args):
    """Whatever a test does on the page must log no error and ask for nothing beyond the file."""
    target = folder / "report.html"
    assert run("report", *args, "-o", target).exit_code == 0
    page = browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(target.as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    yield page
    page.close()
    assert complaints == []
    assert requests == [target.as_uri()]


def pixel(chart, x, y):
    chart.scroll_into_view_if_needed()
    return chart.evaluate(
        """(chart, [x, y]) => {
            const box = chart.getBoundingClientRect(), {xaxis, yaxis} = chart._fullLayout;
            return [box.left + xaxis._offset + xaxis.d2p(x), box.top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )


def test_hover_names_the_holder_and_dragging_zooms(browser, tmp_path):
    with opened(browser, tmp_path, DATA / "gvl/story/case3-cpu-and-io.json") as page:
        chart = page.locator(".chart").first
        page.mouse.move(*pixel(chart, 2.55, 1), steps=3)
        sync_api.expect(chart.locator(".hovertext")).to_contain_text("held by puma srv tp 001")
        page.mouse.move(*pixel(chart, 2, 3))
        page.mouse.down()
        page.mouse.move(*pixel(chart, 3, 3), steps=5)
        page.mouse.up()
        sync_api.expect(chart.locator(".xtick").nth(2)).to_contain_text("2.")
        assert chart.evaluate("chart => chart.layout.xaxis.range") == pytest.approx([2, 3], abs=0.03)


def test_a_column_sorts_by_value_and_not_by_its_text(browser, tmp_path):
    with opened(browser, tmp_path, DATA / "strace/boot-load-path-long-summary.txt") as page:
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


def test_a_comparison_of_every_kind_draws_all_its_charts(browser, tmp_path):
    pairs = [
        ("unicorn-gc/paced/normal/run-1.log.gz", "unicorn-gc/paced/oob/run-1.log.gz"),
        ("strace/story/ruby-2.4.1-tz-unset-summary.txt", "strace/story/ruby-2.4.1-tz-utc-summary.txt"),
        ("gvl/story/case3-cpu-and-io.json", "gvl/story/case3-ruby34-default-timeslice.json.gz"),
        ("stackprof/story/merge-before.dump", "stackprof/story/merge-after.dump"),
        ("timings/ips-pasted-case-2-alone.txt", "timings/ips-pasted-case-3-contended.txt"),
    ]
    args = [arg for before, after in pairs for arg in (DATA / after, "--before", DATA / before)]
    with opened(browser, tmp_path, *args) as page:
        assert page.locator(".chart:has(.point)").count() == page.locator("figure").count() >= 25


def test_names_like_markup_stay_text(browser, tmp_path):
    captures = awkward_names.timeline(tmp_path), awkward_names.profile(tmp_path)
    with opened(browser, tmp_path, *captures, "--title", awkward_names.NAMES[0]) as page:
        chart = page.locator(".chart").first
        lanes, cells = chart.locator(".ytick").all_text_contents(), page.locator("td").all_text_contents()
        for name in awkward_names.NAMES:
            assert name in cells
            assert any(lane.startswith(name) for lane in lanes)
        page.mouse.move(*pixel(chart, 15, 0), steps=3)
        sync_api.expect(chart.locator(".hovertext")).to_contain_text(f"held by {awkward_names.NAMES[0]}")
        assert page.title() == page.locator("h1").inner_text() == awkward_names.NAMES[0]
        assert page.locator("img").count() == 0
        assert page.evaluate("window.broken") is None
