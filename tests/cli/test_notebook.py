"""`rubyperf notebook`. Most tests run the cells in this process, because a kernel takes seconds to start."""

import ast
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import nbformat
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from matplotlib.text import Text

from rubyperf_analysis.notebook import execution, postmortem
from tests.helpers import DATA, refusal, run

STORM, CALM = (DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc"))
SHIFT = DATA / "nginx/story/search-gets-slower-midway.log.gz"
GVL = DATA / "gvl/story/case3-cpu-and-io.json"
BOTH = ["passed", "failed"]
MARKUP = "<img src=x onerror=alert(1)> [a](b) $x$ \\(y\\) `z` '\"); open('ran', 'w') #"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path):
    with contextlib.chdir(tmp_path):
        yield


def written(*args, to="postmortem.ipynb"):
    result = run("notebook", *args, "-o", to)
    assert result.exit_code == 0, result.stderr
    notebook = nbformat.read(to, as_version=4)
    nbformat.validate(notebook)
    return notebook


def text(notebook, kind="markdown"):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == kind)


def ran(notebook, folder="."):
    """Return the cells' variables, and each gate's status, having checked it against the prose."""
    names, statuses = {"outputs": []}, []
    with contextlib.chdir(folder):
        for source in (cell.source for cell in notebook.cells if cell.cell_type == "code"):
            if isinstance(ast.parse(source).body[-1], ast.Expr):
                names["outputs"].append(eval(source, names))
                statuses += [names["outputs"][-1].status] if source.startswith("rp.try_gate(") else []
            else:
                exec(source, names)
    said = re.findall(r"the gate \*\*(\w+)", text(notebook))
    assert statuses == [{"passes": "passed", "fails": "failed"}[word] for word in said]
    return names, statuses


def folder_of(parent, name, *files):
    (parent / name).mkdir()
    for file in files:
        shutil.copy(file, parent / name)
    return name


@pytest.mark.parametrize(
    ("capture", "statuses"),
    [
        (STORM, ["failed"]),
        (CALM, ["passed"]),
        (GVL, ["failed"]),
        (DATA / "stackprof/report-text.txt", ["failed"]),
        (DATA / "perf/story/timings-hyperfine.json", ["passed"]),
        (SHIFT, BOTH),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_fits_the_capture(capture, statuses):
    notebook = written(capture)
    assert "incident.plot(" in text(notebook, "code")
    assert ran(notebook)[1] == statuses
    assert ("no healthy time" in text(notebook)) == (statuses == ["failed"])


def test_an_episode_is_told_in_the_order_of_the_four_questions():
    notebook = written(DATA / "production/pg-03/during")
    assert re.findall(r"^## (.*)", text(notebook), re.MULTILINE) == [
        *("Impact", "Timeline", "Who was hit", "Where the time went", "Why", "Examples", "What to do"),
        *("The fix", "Follow-up", "Appendix"),
    ]
    assert "From 11:58:35 to 11:58:56 UTC" in notebook.cells[0].source
    assert "lasted **21 seconds**" in text(notebook)
    assert "Alert when a statement has waited for a lock" in text(notebook)
    assert len(notebook.cells) <= 30
    assert all("code" != one.cell_type or "code" != other.cell_type for one, other in pairwise(notebook.cells))
    names, statuses = ran(notebook)
    assert (names["incident"].causes[0].id, statuses) == ("database-lock", [])


def test_a_customer_is_named_only_with_show_private():
    sides = (DATA / "production/pg-20/after", "--before", DATA / "production/pg-20/before")
    notebook = written(*sides)
    outputs = ran(notebook)[0]["outputs"]
    shown = [each.findobj(Text) if isinstance(each, Figure) else getattr(each, "values", each) for each in outputs]
    assert not re.findall(r"northwind|203\.0\.113|Mozilla", json.dumps(notebook) + str(shown))
    notebook = written(*sides, "--show-private")
    assert "northwind" in notebook.cells[0].source
    assert "show_private=True" in text(notebook, "code")


def test_a_hot_frame_is_traced_to_its_line():
    code = text(written(DATA / "stackprof/story/merge-before-0-2-9.dump"), "code")
    assert "stackprof.hot_lines('Catalog::Merger#group')" in code


def test_a_mixed_folder_is_one_incident_and_its_gate_tells_the_sides_apart(tmp_path):
    for side, tz in (("before", "unset"), ("after", "utc")):
        folder_of(tmp_path, side, DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt")
        shutil.copy(DATA / f"ltrace/story/ruby-2.4.1-tz-{tz}-summary.txt", tmp_path / side / "ltrace.txt")
        (tmp_path / side / "notes.md").write_text("Deployed at noon.\n")
    assert text(written("before", to="alone.ipynb")).count("- Cost:") == 1
    notebook = written("after", "--before", "before", "--per", "100000", "--operation", "Time.new", "--noise", "3%")
    names, statuses = ran(notebook)
    assert statuses == BOTH
    assert "calls per Time.new went from 4.01" in names["incident"].sentence
    assert "noise of 3%" in repr(names["incident"].comparison)


def test_a_regression_fails_where_the_earlier_runs_pass():
    before, after = (DATA / f"unicorn-gc/saturated/{gc}/*.gz" for gc in ("normal", "oob"))
    notebook = written(after, "--before", before, "--min-effect", "20%")
    assert "min_effect='20%'" in text(notebook, "code")
    assert ran(notebook)[1] == BOTH


def test_a_budget_allows_for_unequal_numbers_of_runs(tmp_path):
    folder_of(tmp_path, "after")
    for number in range(3):
        shutil.copy(CALM, tmp_path / f"after/run-{number}.txt")
    notebook = written("after", "--before", STORM)
    assert "max = { calls = 2190 }" in text(notebook, "code")
    assert ran(notebook)[1] == BOTH


def test_a_cut_capture_is_not_said_to_pass(tmp_path):
    (tmp_path / "cut.txt").write_text("".join(CALM.read_text().splitlines(keepends=True)[:20]))
    notebook = written("cut.txt")
    assert "No gate can be suggested" in text(notebook)
    assert ran(notebook)[1] == []


def test_options_reach_only_the_captures_that_they_apply_to():
    names, _ = ran(written(SHIFT, CALM, "--since", "2026-12-25T05:28:28+00:00", "--group", "/(cart|checkout)"))
    endpoints = names["nginx"].table.groupby("endpoint")["count"].sum()
    assert endpoints["/search"] == 151
    assert "/cart" not in endpoints
    assert names["strace"].totals["calls"] == 1463


def test_paths_start_from_the_notebook_and_survive_a_move(tmp_path):
    (tmp_path / "old").mkdir()
    folder_of(tmp_path, "old/logs", CALM)
    notebook = written("old/logs", to="old/notes/new/postmortem.ipynb")
    (tmp_path / "old").rename("moved")
    assert ran(notebook, "moved/notes/new")[0]["strace"].files == [f"../../logs/{CALM.name}"]


@pytest.mark.parametrize("name", ["-", "~", "ab::c", "run[1].txt", "計測.txt"])
def test_a_file_name_is_not_taken_for_something_else(tmp_path, name):
    shutil.copy(CALM, tmp_path / name)
    names, statuses = ran(written(f"./{name}"))
    assert (names["strace"].totals["calls"], statuses) == (1463, ["passed"])


def test_many_files_get_a_glob_only_if_it_finds_no_others(tmp_path):
    files = [f"run-{number}.txt" for number in range(14)]
    for file in files:
        shutil.copy(CALM, tmp_path / file)
    assert "rp.incident('run-*.txt')" in text(written(*files), "code")
    assert len(ran(written(*files[:13], to="some.ipynb"))[0]["strace"].files) == 13


def test_a_saved_summary_of_several_formats():
    assert run("summarize", STORM, SHIFT, "--save", "saved.json").exit_code == 0
    names, statuses = ran(written("saved.json"))
    assert (names["strace"].totals["calls"], names["nginx"].totals["requests"], statuses) == (401_484, 2000, ["failed"])


def test_names_stay_text(tmp_path):
    name = MARKUP + "\n!touch ran"
    (tmp_path / name).write_text(GVL.read_text().replace("puma srv tp 002", json.dumps("$x$ " + MARKUP)[1:-1]))
    notebook = written(name, CALM)
    ran(notebook)
    assert not (tmp_path / "ran").exists()
    assert not re.search(r"^!", text(notebook, "code"), re.MULTILINE)
    why = next(cell.source for cell in notebook.cells if "&lt;img" in cell.source)
    summary = MarkdownIt().render(why)
    assert "&lt;img src=x" in summary
    assert summary.startswith('<div class="tex2jax_ignore mathjax_ignore">')
    assert not re.search(r"<img|<a ", MarkdownIt().render(text(notebook)))


def test_execute_needs_no_kernelspec_imports_no_neighbour_and_keeps_nothing_private(tmp_path, monkeypatch):
    # A synthetic log, and a kernel of the usual name that cannot start.
    line = '203.0.113.9 - - [25/Dec/2026:05:28:{:02} +0000] "GET /a?token=hunter2 HTTP/1.1" 200 5 "-" "curl" 0.01{}\n'
    lines = [line.format(n % 60, n % 10) for n in range(200)]
    (tmp_path / "access.log").write_text("".join([*lines, "junk from 203.0.113.9 ?token=hunter2\n", *lines]))
    (tmp_path / "ab.txt").write_text((DATA / "timings/ab-c4.txt").read_text().replace("page=1", "token=hunter2"))
    (tmp_path / "polars.py").write_text("open('ran', 'w')\n")
    (tmp_path / "kernels/python3").mkdir(parents=True)
    (tmp_path / "kernels/python3/kernel.json").write_text('{"argv": ["false"], "display_name": "x", "language": "x"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    present = set(tmp_path.iterdir())
    notebook = written("access.log", "ab.txt", "--before", "access.log", "--before", "ab.txt", "--execute")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert any("passed." in output.data["text/plain"] for output in outputs)
    assert not re.findall(r"hunter2|203\.0\.113", json.dumps(notebook))
    assert set(tmp_path.iterdir()) - present == {tmp_path / "postmortem.ipynb"}


@pytest.mark.skipif(os.name != "posix", reason="needs Unix sockets")
def test_the_kernel_is_reached_by_unix_sockets_or_loopback(tmp_path):
    cell = nbformat.v4.new_code_cell("import ipykernel; print(ipykernel.get_connection_info(unpack=True)['ip'])")
    execution.execute(postmortem.assemble_notebook([cell]), tmp_path)
    assert re.fullmatch(r"(/.*/socket|127\.0\.0\.1)\n", cell.outputs[0].text)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("1 / 0", "cell [1] failed with ZeroDivisionError"), ("import os; os._exit(9)", "Python died in cell [1]")],
)
def test_a_failing_cell_is_named_and_the_old_file_kept(tmp_path, monkeypatch, source, cause):
    monkeypatch.setattr(
        postmortem,
        "build_postmortem",
        lambda *_, **__: postmortem.assemble_notebook([nbformat.v4.new_code_cell(source)]),
    )
    (tmp_path / "postmortem.ipynb").write_text("mine")
    assert cause in refusal("notebook", CALM, "--execute", "--force")
    assert (tmp_path / "postmortem.ipynb").read_text() == "mine"


def test_overwrites_an_edited_notebook_only_with_force_and_gives_the_same_file_again(tmp_path):
    shutil.copy(STORM, tmp_path)
    first = written(".")
    assert written(".") == first
    notebook = tmp_path / "postmortem.ipynb"
    notebook.write_text(notebook.read_text().replace("What was changed", "Nothing was changed"))
    assert "--force" in refusal("notebook", ".")
    assert written(".", "--force") == first


@pytest.mark.parametrize(
    ("args", "way_out"),
    [
        (["-"], "Save it to a file"),
        ([CALM, "--before", "-"], "Save it to a file"),
        ([CALM, "--per", "5"], "Add --before"),
        ([CALM, "-o", "notes.txt"], ".ipynb"),
        ([CALM, "--before", SHIFT], "Capture both sides the same way"),
        (["no-such-capture"], "Check the path"),
    ],
)
def test_refuses_and_writes_nothing(tmp_path, args, way_out):
    assert way_out in refusal("notebook", *args, stdin=CALM.read_bytes())
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_during_a_cell_ends_cleanly(tmp_path):
    cell = "import os, signal, time; os.kill(os.getppid(), signal.SIGINT); time.sleep(60)"
    script = f"""
import signal, nbformat
from rubyperf_analysis.cli import main
from rubyperf_analysis.notebook import postmortem
signal.signal(signal.SIGINT, signal.default_int_handler)
notebook = postmortem.assemble_notebook([nbformat.v4.new_code_cell({cell!r})])
postmortem.build_postmortem = lambda *_, **__: notebook
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "notebook", CALM, "--execute"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "rubyperf: interrupted\n")
    assert not list(tmp_path.iterdir())


def test_a_kernel_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setattr(execution, "_KERNEL", (sys.executable, "-m", "no_such_kernel"))
    assert "No module named no_such_kernel" in refusal("notebook", CALM, "--execute")
