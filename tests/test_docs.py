"""The manual's links lead somewhere, its commands and its Python run, and the output that it shows is real.

With UPDATE_DOCS=1, an output that has changed is rewritten in its page. A line of `...` stands for what is left out.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from difflib import SequenceMatcher
from itertools import combinations

import pytest

from rubyperf_analysis.causes import CAUSES
from tests.helpers import ROOT, run

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
WIDTH = 110

# The small captures that stand in for the files that the examples name.
STAND_INS = {
    "data": "data",
    "incident": "data/production/pg-03/during",
    "before/access.log": "data/incidents/shop-1/before/access.log",
    "after/access.log": "data/incidents/shop-1/after/access.log",
    "log/test.log": "data/rails/test-log-with-includes.log.gz",
    "logs/web1/access.log.gz": "data/nginx/iso8601-rt.log.gz",
    "boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "old.strace": "data/strace/story/ruby-2.4.1-tz-unset-summary.txt",
    "new.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "perf.txt": "data/perf/story/ruby-2.4.1-tz-utc-script.txt",
    "tmp/perf/boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
    "tmp/perf/requests.dump": "data/stackprof/object-every-allocation.dump",
    "traces/boot.strace": "data/strace/story/ruby-2.4.1-tz-utc-summary.txt",
}
SYNTHETIC = {
    "access.log": "".join(
        f'192.0.2.1 - - [31/Jan/2026:09:{minute}:00 +0900] "GET / HTTP/1.1" 200 5 "-" "curl" rt=0.0{minute}\n'
        for minute in range(20, 40)
    ),
    "pipes.log": "1798176353.483|0.018|200|GET|/health\n",
    "app.log": '{"took": 18, "request": {"url": "/health"}, "code": 200}\n',
    "benchmark-paste.txt": "Before\nreal\t0m2.104s\n\nAfter\nreal\t0m0.512s\n",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def name_page(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("data/**/README.md"))], ids=name_page
)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_every_page():
    assert set(DOCS.rglob("*.md")) <= {target for target, _ in links(ROOT / "README.md")}


def test_the_readme_shows_what_make_demo_runs():
    command = blocks(ROOT / "README.md", "console")[0].splitlines()[0].removeprefix("$ ")
    assert f"$(BIN)/{command}\n" in (ROOT / "Makefile").read_text()


def test_every_cause_has_an_entry_with_its_false_alarms():
    entries = {
        name: text
        for page in (DOCS / "findings").glob("*.md")
        for name, text in re.findall(r"(?ms)^## ([\w-]+)\n(.*?)(?=^## |\Z)", page.read_text())
    }
    assert set(entries) == set(CAUSES)
    assert [name for name, text in entries.items() if "**False alarms" not in text] == []
    assert [name for name in entries if f"`{name}`" not in (DOCS / "findings.md").read_text()] == []


def squeeze(text):
    return "".join(text.split())


def wrap(line):
    """As a terminal would. The rows of a table stay whole."""
    label = re.match(r"  [A-Z]\w+ +", line)
    if not label and "  " in line:
        return line
    indent = " " * len(label[0]) if label else ""
    return textwrap.fill(line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def refresh_excerpt(excerpt, printed):
    """The run of printed lines that is most like the excerpt."""
    if squeeze(excerpt) in squeeze(printed):
        return excerpt
    lines, matcher = printed.splitlines(), SequenceMatcher(b=excerpt.split(), autojunk=False)

    def likeness(chosen):
        matcher.set_seq1(" ".join(chosen).split())
        return matcher.ratio(), -len(chosen)

    best = max((lines[first:stop] for first, stop in combinations(range(len(lines) + 1), 2)), key=likeness)
    return "".join(f"{wrap(line)}\n" for line in best)


def test_an_outdated_excerpt_is_replaced_by_the_same_lines():
    printed = "Worse: 2 s.\n\nslow-query\n  Cost      It adds 7 ms to the mean request.\n\naction  total\n"
    outdated = "slow-query\n  Cost      It adds 5 ms to\n            each request.\n"
    assert refresh_excerpt(outdated, printed) == "slow-query\n  Cost      It adds 7 ms to the mean request.\n"


@pytest.mark.parametrize(
    ("page", "example"),
    [pytest.param(page, each, id=each.partition("\n")[0]) for page in PAGES for each in blocks(page, "console")],
)
def test_the_output_shown_is_real(page, example, monkeypatch):
    monkeypatch.chdir(ROOT)
    command, _, shown = example.partition("\n")
    printed = run(*shlex.split(command.removeprefix("$ rubyperf "))).stdout
    excerpts = re.split(r"(?m)^\.\.\.\n", shown)
    if os.environ.get("UPDATE_DOCS"):
        excerpts = [refresh_excerpt(each, printed) for each in excerpts]
        page.write_text(page.read_text().replace(example, f"{command}\n" + "...\n".join(excerpts)))
    assert printed
    assert re.search(".*".join(re.escape(squeeze(each)) for each in excerpts), squeeze(printed)), printed


def commands(page):
    """The arguments of each `rubyperf` line in a block of code, less any comment, pipe or redirection."""
    code = [*blocks(page, "sh"), *blocks(page, "yaml"), *re.findall(r"(?m)^    rubyperf .*\n", page.read_text())]
    return re.findall(r"(?m)^(?:    |- run: )?rubyperf (.*?)(?: +(?:#|\||>>) .*)?$", "".join(code))


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, capture in STAND_INS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(ROOT / capture)
    for name, text in SYNTHETIC.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "rubyperf.toml").write_text(blocks(DOCS / "gate.md", "toml")[0])
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("command", sorted({each for page in PAGES for each in commands(page)}))
def test_the_commands_run(command):
    # There is no cluster here, so only the options of such a command are checked. test_fleet.py starts one.
    result = run(*shlex.split(command), *["--help"] * ("--scheduler" in command))
    assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("page", [page for page in PAGES if '"data/' in "".join(blocks(page, "python"))], ids=name_page)
def test_the_python_runs(page):
    names = {}
    exec("\n".join(["import rubyperf_analysis as rp", *blocks(page, "python")]), names)
    assert "rp" in names


@pytest.mark.usefixtures("project")
def test_the_recipe_with_baselines_passes(tmp_path):
    (tmp_path / "rubyperf.toml").write_text(blocks(DOCS / "gate.md", "toml")[1])
    (tmp_path / "perf").mkdir()
    for trace in (tmp_path / "tmp/perf").iterdir():
        run("summarize", trace, "--save", f"perf/{trace.stem}.json")
    result = run("check")
    assert result.exit_code == 0, result.output


@pytest.mark.usefixtures("project")
def test_the_pytest_example_passes(tmp_path):
    (tmp_path / "test_boot.py").write_text(blocks(DOCS / "gate.md", "python")[0])
    subprocess.run([sys.executable, "-m", "pytest", "--rubyperf-update", "test_boot.py"], check=True)
    assert (tmp_path / "__rubyperf__/test_boot/test_boot.json").exists()
