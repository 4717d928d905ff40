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
SCRIPT_LINE = 50_000
"""More lines than any report has before its scripts."""
FIND_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


@contextlib.contextmanager
def open_tab():
    """One tab serves many reports, since a new one costs a second to open and more to compile plotly.js."""
    if not CHROMIUM:
        pytest.skip("no chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(offline=True)
        page.set_default_timeout(120_000)
        yield page


def write_report(folder, *args):
    target = folder / "report.html"
    result = run("report", *args, "-o", target)
    assert result.exit_code == 0, result.stderr
    return target


def copy_for_reuse(report):
    """Chromium reuses the compiled plotly.js, which saves 1.3 s a page, only at the same address and line."""
    head, tag, rest = report.read_bytes().partition(b"\n<script>")
    copy = report.parent.with_name("opened-report.html")
    copy.write_bytes(head + b"\n" * (SCRIPT_LINE - head.count(b"\n")) + tag + rest)
    return copy


@contextlib.contextmanager
def open_report(page, report, width=DESKTOP, color_scheme="light", has_touch=False):
    """Whatever a test does on the page must log no error and ask for nothing beyond the file."""
    complaints, requests, address = [], [], copy_for_reuse(report).as_uri()
    listeners = {
        "console": lambda message: complaints.append(message.text) if message.type == "error" else None,
        "pageerror": lambda error: complaints.append(str(error)),
        "request": lambda request: requests.append(request.url),
    }
    with contextlib.ExitStack() as undo:
        devtools = page.context.new_cdp_session(page)
        undo.callback(devtools.detach)
        devtools.send("Emulation.setTouchEmulationEnabled", {"enabled": has_touch})
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(media="null", color_scheme=color_scheme)
        page.mouse.move(0, 0)
        for event, listener in listeners.items():
            page.on(event, listener)
            undo.callback(page.remove_listener, event, listener)
        page.goto(address)
        # Or the next test's width and colours would have this report drawn again.
        undo.callback(page.evaluate, "document.body.replaceChildren()")
        wait_until_drawn(page)
        assert page.evaluate("matchMedia('(pointer: coarse)').matches") == has_touch
        yield page
    assert complaints == []
    assert requests == [address]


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


def assert_holds_up(tab, report, widths=(PHONE, DESKTOP)):
    """With everything unfolded and in dark mode: at each width, and then on A4."""
    assert report.stat().st_size < 10_000_000
    faults = []
    with open_report(tab, report, widths[0], color_scheme="dark") as page:
        unfold(page)
        for width in widths:
            page.set_viewport_size({"width": width, "height": 900})
            wait_until_drawn(page)
            faults += [f"{width} px: {fault}" for fault in layout_faults(page)]
        lay_out_for_paper(page)
        faults += [f"A4: {fault}" for fault in layout_faults(page)]
    assert not faults, "\n".join(faults)
