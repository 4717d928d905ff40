"""Opens any report in Chromium, and lists what is wrong with its layout on a screen, on a phone and on paper."""

import contextlib
import shutil
from pathlib import Path

import pytest

from tests.helpers import run

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
DESKTOP, PHONE = 1200, 390
A4 = 703
"""Pixels between the margins."""
FIND_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


@contextlib.contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


def write_report(folder, *args):
    target = folder / "report.html"
    result = run("report", *args, "-o", target)
    assert result.exit_code == 0, result.stderr
    return target


@contextlib.contextmanager
def open_report(browser, report, width=DESKTOP, **device):
    """Whatever a test does on the page must log no error and ask for nothing beyond the file."""
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **device)
    page.set_default_timeout(120_000)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    wait_until_drawn(page)
    yield page
    page.close()
    assert complaints == []
    assert requests == [report.as_uri()]


def wait_until_drawn(page):
    """Two frames pass first, in which a resize or a toggle reaches the page's script."""
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_selector("body[data-drawn]")


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => { each.open = true; })")
    undrawn = page.locator(".chart:not(:has(.main-svg)), .frames:not(:has(div))")
    sync_api.expect(undrawn).to_have_count(0, timeout=120_000)
    wait_until_drawn(page)


def lay_out_for_paper(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4, "height": 900})
    wait_until_drawn(page)


def layout_faults(page):
    """A sentence for each chart that is blank, and each text that is cut, covered or too small."""
    return page.evaluate(FIND_FAULTS)


def assert_holds_up(browser, report, widths=(PHONE, DESKTOP)):
    """With everything unfolded and in dark mode: at each width, and then on A4."""
    assert report.stat().st_size < 10_000_000
    faults = []
    with open_report(browser, report, widths[0], color_scheme="dark") as page:
        unfold(page)
        for width in widths:
            page.set_viewport_size({"width": width, "height": 900})
            wait_until_drawn(page)
            faults += [f"{width} px: {fault}" for fault in layout_faults(page)]
        lay_out_for_paper(page)
        faults += [f"A4: {fault}" for fault in layout_faults(page)]
    assert not faults, "\n".join(faults)
