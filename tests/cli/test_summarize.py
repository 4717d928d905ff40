import re

import pytest
from rich.cells import cell_len

import rubyperf_analysis as rp
from rubyperf_analysis.formats import list_formats
from tests.helpers import DATA, ROOT, refusal, run, summarize
from tests.synthetic.logs import line, traffic, write

LOG = DATA / "nginx/combined-rt-urt.log"


def table_of(output):
    return next(part for part in output.split("\n\n") if part.startswith("method")).splitlines()


def test_text_says_what_was_read_then_totals_then_rows():
    output = run("summarize", LOG, "--top", "3").stdout
    assert "nginx access log; 203 lines read, 0 skipped" in output
    assert "p95 80 ms" in output
    assert [each.split()[1] for each in table_of(output)[1:]] == ["/upload", "/cable", "/export", "more"]
    assert "\x1b" not in output


def test_a_terminal_gets_colour_and_whole_numbers(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "100", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    output = run("summarize", LOG, "--top", "0").stdout
    assert "\x1b[1m" in output
    assert max(map(cell_len, re.sub(r"\x1b\[[\d;]*m", "", output).splitlines()[1:])) <= 100


@pytest.mark.parametrize(
    ("name", "first"), [("count", "/products"), ("p99", "/upload"), ("errors", "/down"), ("endpoint", "(malformed)")]
)
def test_sort(name, first):
    assert summarize(LOG, "--sort", name)["rows"][0]["endpoint"] == first


def test_an_unknown_sort_lists_the_columns():
    assert "p95_s" in refusal("summarize", LOG, "--sort", "slowest")


def test_japanese_names_are_aligned():
    table = table_of(run("summarize", "-", stdin=line("/検索/結果") + line("/search")).stdout)
    assert len({cell_len(each) for each in table}) == 1


def test_text_from_a_capture_stays_text():
    log = "Processing by /[bold]<img/src=x>|*a*`b`[c](d)$e$\x07\x9b\u202e#a as HTML\nCompleted 200 OK in 5ms\n"
    assert r"/[bold]<img/src=x>|*a*`b`[c](d)$e$\x07\x9b\u202e" in run("summarize", "-", stdin=log).stdout
    assert (
        r"/\[bold\]&lt;img/src=x&gt;\|\*a\*\`b\`\[c\](d)\$e\$" in run("summarize", "-", "--markdown", stdin=log).stdout
    )


def test_warnings_go_to_standard_error_with_the_first_skipped_line():
    result = run("summarize", "-", stdin=line() + "oops\n" + line())
    assert "Skipped 1 line; the first is line 2. It reads: oops" in result.stderr
    assert "oops" not in result.stdout


def test_by_file_shows_the_odd_host_first(tmp_path):
    for host, median in enumerate((0.02, 0.021, 0.09, 0.019)):
        write(tmp_path / f"web{host}.log", traffic(host, {"/a": median}))
    rows = summarize(tmp_path, "--by", "file")["by_file"]
    assert rows[0]["file"].endswith("web2.log")
    assert [bool(each["odd"]) for each in rows] == [True, False, False, False]


def test_save_never_replaces_a_capture(tmp_path):
    log = write(tmp_path / "access.log", [line()])
    assert "left alone" in refusal("summarize", log, "--save", log)
    assert log.read_text() == line()


def test_version_and_help():
    assert rp.__version__ in run("--version").stdout
    for command in ("summarize", "compare", "report", "notebook", "check", "export"):
        assert f"  rubyperf {command}" in run(command, "--help").stdout


def test_formats_lists_each_with_its_capture_command_and_each_has_docs():
    output = run("formats").stdout
    docs = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    for format in list_formats():
        assert format.capture in output
        assert format.name in docs


@pytest.mark.parametrize("shape", ["{}{same}{same}", "{same}{same}{}"])
def test_long_names_are_cut_where_they_stay_distinct(shape):
    same = "wide_" * 18
    log = "".join(line("/" + shape.format(word, same=same)) for word in ("north", "south"))
    shown = run("summarize", "-", stdin=log).stdout
    assert ("…" in shown, "north" in shown, "south" in shown) == (True, True, True)


def test_names_stay_whole_where_cutting_them_would_not_make_the_table_fit(monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    sides = (DATA / f"incidents/redmine-1/{side}/production.log.gz" for side in ("before", "after"))
    assert "ProjectsController#show" in run("compare", *sides).stdout
