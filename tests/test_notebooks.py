"""The notebooks in notebooks/: they run, what is committed is clean, and their prose agrees with the data."""

import ast
import json
import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

import rubyperf_analysis as rp
from tests.helpers import DATA, ROOT, answer_for

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
SECTIONS = ["Symptom", "Evidence", "Cause", "Fix", "Verified result", "The gate"]
GATES = {"0": [1], "1": [1, 0], "2": [1, 0], "3": [1, 0], "4": [1, 0], "5": [1, 0, 1, 0], "6": [1, 0], "7": []}
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read(path):
    return nbformat.read(path, as_version=4)


def cells(notebook, kind):
    return [cell for cell in notebook.cells if cell.cell_type == kind]


def outputs(notebook):
    return [output for cell in cells(notebook, "code") for output in cell.outputs]


def printed(notebook):
    return "".join(output.get("text", "") for output in outputs(notebook))


def exit_statuses(notebook):
    return list(map(int, re.findall(r"Exit status (\d+)", printed(notebook))))


def verdicts(notebook):
    return re.findall(r"^(Better|Worse|Mixed|Same|Inconclusive|No change)\b", printed(notebook), re.MULTILINE)


def says(number, *phrases):
    (path,) = FOLDER.glob(f"{number}-*.ipynb")
    prose = " ".join(" ".join(cell.source for cell in cells(read(path), "markdown")).split())
    assert [phrase for phrase in phrases if phrase not in prose] == []


def ms(seconds):
    return f"{seconds * 1000:.3g} ms"


def mean_of_runs(folder):
    means = [answer_for(path)["rows"][0]["mean_s"] for path in (DATA / folder).glob("*.txt")]
    seconds = sum(means) / len(means)
    return ms(seconds) if seconds < 1 else f"{seconds:.3g} s"


def column(path, name, key="name"):
    return rp.load(DATA / path).table.set_index(key)[name]


def test_there_is_a_tour_and_seven_postmortems():
    assert [path.name[0] for path in NOTEBOOKS] == list(GATES)


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """One kernel runs all the notebooks, since its imports take seconds. Each starts with no variables."""
    client = NotebookClient(nbformat.v4.new_notebook(), coalesce_streams=True, shutdown_kernel="immediate")

    def run_cells(notebook):
        client.nb = notebook
        notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)

    environment = {**os.environ, "IPYTHONDIR": str(tmp_path_factory.mktemp("ipython")), "POLARS_MAX_THREADS": "1"}
    with client.setup_kernel(cwd=FOLDER, env=environment):
        yield run_cells


@each_notebook
def test_runs_to_the_verdicts_and_gates_that_are_committed(path, execute):
    committed, fresh = read(path), read(path)
    execute(fresh)
    assert exit_statuses(fresh) == exit_statuses(committed) == GATES[path.name[0]]
    assert verdicts(fresh) == verdicts(committed)
    assert verdicts(fresh) or printed(fresh) == printed(committed)
    assert [output.text for output in outputs(fresh) if output.get("name") == "stderr"] == []


@each_notebook
def test_committed_outputs_are_small_static_and_clean(path):
    notebook = read(path)
    nbformat.validate(notebook)
    code = cells(notebook, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not [each for each in outputs(notebook) if each.output_type == "error" or each.get("name") == "stderr"]
    types = {name for output in outputs(notebook) for name in output.get("data", {})}
    assert types == {"text/plain", "text/html", "image/png"}
    assert not any(cell.metadata for cell in notebook.cells)
    assert path.stat().st_size < 350_000
    for output in outputs(notebook):
        output.get("data", {}).pop("image/png", None)
    assert not re.findall(r"<script|site-packages|(?<![\w.])/(?:home|Users|root|work|tmp)/", json.dumps(notebook))


@each_notebook
def test_uses_only_the_public_api_and_links_to_files_that_exist(path):
    notebook = read(path)
    source = "\n".join(cell.source for cell in cells(notebook, "code"))
    attributes = [node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert not [name for name in attributes if name.startswith("_")]
    assert re.findall(r".*rubyperf_analysis.*", source) == ["import rubyperf_analysis as rp"]
    for cell in cells(notebook, "markdown"):
        assert all((FOLDER / link).exists() for link in re.findall(r"\]\((?!https:)([^)]+)\)", cell.source))


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_postmortem_runs_from_symptom_to_gate(path):
    prose = "\n".join(cell.source for cell in cells(read(path), "markdown"))
    assert re.findall(r"^## (.*)", prose, re.MULTILINE) == SECTIONS
    assert "### Beside the published figures" in prose or "This incident was staged" in prose


def loop_s(ruby, tz):
    return column(f"perf/story/ruby-{ruby}-tz-{tz}-benchmark-bm.txt", "mean_s").item()


def stats(ruby, tz):
    return column(f"strace/story/ruby-{ruby}-tz-{tz}-summary.txt", "calls")["newfstatat"]


def test_figures_of_the_storm():
    slow, fast = loop_s("2.4.1", "unset"), loop_s("2.4.1", "utc")
    under_stat = column("perf/story/ruby-2.4.1-tz-unset-report.txt", "total_share")["__GI___fstatat64"]
    localtime = rp.load(DATA / "strace/story/ruby-2.4.1-tz-unset-raw.txt").paths.iloc[0]
    says(
        1,
        f"| 1.03 s | {ms(slow)} |",
        f"| 136 ms | {ms(fast)} |",
        f"{slow / fast:.0f} times as fast",
        f"{under_stat:.1%} of the profile",
        f"{localtime['calls']} calls ask after `{localtime['path']}`",
        f"from {stats('2.4.1', 'unset'):,} calls to {stats('2.4.1', 'utc')}",
    )


def test_figures_across_ruby_versions():
    each = [round((stats(ruby, "unset") - stats(ruby, "utc")) / 1e5) for ruby in ("2.4.1", "2.5.7", "2.6.6", "2.7.2")]
    first, second, third = (loop_s(ruby, "unset") for ruby in ("2.4.1", "2.6.6", "2.7.2"))
    process = column("perf/story/timings-hyperfine.json", "mean_s")
    says(
        2,
        "{}, {}, {} and {} for each".format(*each),
        f"| 387 ms | {ms(second)} |",
        f"| 162 ms | {ms(third)} |",
        f"| about 3x | {first / second:.1f}x |",
        f"| 2.4x | {second / third:.1f}x |",
        f"{ms(process['ruby-2.7.2-tz-unset'])} without `TZ`, and {ms(process['ruby-2.7.2-tz-utc'])} with it",
    )


def test_figures_of_unicorn():
    logs = {
        (load, gc): rp.read_nginx(DATA / f"unicorn-gc/{load}/{gc}/*.log.gz").astype({"gc_count": int, "rss_kb": int})
        for load in ("paced", "saturated")
        for gc in ("normal", "oob", "disable-oob")
    }
    mean = {key: log["latency_s"].mean() for key, log in logs.items()}
    ratio = {(load, gc): f"{value / mean[load, 'normal']:.3g}x" for (load, gc), value in mean.items()}
    peak = {key: f"{log['rss_kb'].max() / 1024:.0f} MiB" for key, log in logs.items()}
    met = logs["paced", "normal"].query("gc_count > 0")
    rounds = logs["saturated", "oob"].groupby("source")["latency_s"].mean()
    assert not any(log["gc_count"].any() for (_, gc), log in logs.items() if gc != "normal")
    says(
        3,
        f"{len(met)} of 3,000 requests met one, and spent {ms(met['runtime_s'].mean())}",
        f"from {ms(mean['saturated', 'normal'])} to {ms(mean['saturated', 'disable-oob'])}",
        "goes from {} to {}".format(*(mean_of_runs(f"unicorn-gc/ab/{gc}") for gc in ("normal", "disable-oob"))),
        f"| 0.93x | {ratio['paced', 'oob']} | {ratio['saturated', 'oob']} |",
        f"| 0.46x | {ratio['paced', 'disable-oob']} | {ratio['saturated', 'disable-oob']} |",
        f"from {peak['paced', 'normal']} to about {peak['paced', 'oob']}",
        f"| {peak['paced', 'disable-oob']} | {peak['saturated', 'disable-oob']} |",
        f"{ms(rounds.iloc[0])} in the first round and {ms(rounds.iloc[-1])} in the last",
    )


def test_figures_of_the_gvl():
    cases = ("case2-io-alone", "case3-cpu-and-io", "case4-cpu-in-ractor", "case3-ruby34-timeslice-10ms")
    done = [column(f"gvl/story/{case}.ips.txt", "iterations").item() for case in cases]
    median = [column(f"gvl/story/{case}.access.log", "p50_s", "endpoint")["/mysql_sleep"] for case in cases]
    starved, freed = (
        rp.load(DATA / "gvl/story" / name).totals["wants_gvl_s"] for name in (f"{cases[1]}.json", f"{cases[2]}.json.gz")
    )
    says(
        4,
        f"| 18 | {done[0]} |",
        f"| 2 | {done[1]} |",
        f"| 19 | {done[2]} |",
        f"{median[1] / median[0]:.0f} times as slow",
        f"turn {ms(median[0])} into {median[1]} s",
        f"back at {ms(median[2])}",
        f"to {ms(median[3])}. That is still twice",
        f"{starved:.3g} s of waiting becomes {ms(freed)}",
    )


def test_figures_of_the_gem_server():
    def means(link, endpoint):
        logs = (f"nginx/story/gem-server-{link}-{side}.log.gz" for side in ("before", "after"))
        return " to ".join(ms(column(log, "mean_s", "endpoint")[endpoint]) for log in logs)

    after = rp.read_nginx(DATA / "nginx/story/gem-server-loopback-after.log.gz")
    slow, fast = (rp.load(DATA / f"stackprof/story/merge-{side}.dump").totals for side in ("before", "after"))
    assert 15 < slow["total_s"] / fast["total_s"] < 30
    says(
        5,
        f"rises from {means('loopback', '/api/v1/dependencies')}",
        f"goes from {means('slow-link', '/specs.4.8.gz')}",
        f"Ruby sees {after['upstream_s'].count()} requests",
        f"{(after['connection_requests'] == 1).sum()} connections do the work",
        f"{column('stackprof/report-text.txt', 'self_share')['Hash#==']:.1%} of the samples",
        f"makes {column('timings/rack-lineprof-colour.txt', 'calls')['app/before/catalog.rb:13']:,} calls",
        f"{slow['total_s']:.3g} s becomes {ms(fast['total_s'])}",
        "{} becomes {}".format(*(mean_of_runs(f"timings/story/merge-{side}") for side in ("before", "after"))),
        f"{slow['samples']:,} samples become {fast['samples']}",
    )


def test_figures_of_redmine():
    before, after = (
        column(f"incidents/redmine-1/{side}/production.log.gz", "mean_s", "endpoint")["IssuesController#index"]
        for side in ("before", "after")
    )
    shares = rp.load(DATA / "incidents/redmine-1/after/stackprof.dump.gz").by("app").set_index("name")["total_share"]
    says(6, f"from {ms(before)} to {ms(after)}", f"has {shares['ActivityBadge.text_for']:.1%} of the profile")


def test_figures_of_the_lock():
    """The figures are those of PostgreSQL's own lines, and of its view of the sessions."""
    said = " ".join(printed(read(FOLDER / "7-lock-at-night.ipynb")).split())
    log = (DATA / "production/pg-03/during/db/postgresql-15-main.log").read_text()
    waits = [float(ms) / 1000 for ms in re.findall(r"acquired ShareLock .* after ([\d.]+) ms", log)]
    assert f"{len(waits)} statements on issues waited for up to {max(waits):.1f} s, behind pid 26683." in said
    assert "Pid 26683 is the user ops in psql. It is idle in transaction" in said
