"""A new kind needs its own code and its lines in three lists, and then works in every command."""

import polars as pl
import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.comparing import changes
from rubyperf_analysis.comparing.evidence import Evidence, stack_runs
from rubyperf_analysis.formats import detect
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.kinds import KINDS
from rubyperf_analysis.kinds.base import Table, combine_tables
from rubyperf_analysis.kinds.kind import Kind
from tests.helpers import run, run_json, summarize

TABLES = {"queues": Table({"name": pl.String}, {"jobs": pl.Int64})}
KIND = Kind(
    name="queues",
    columns=TABLES["queues"].schema,
    key=("name",),
    shown=("name", "jobs"),
    tables=TABLES,
    reduce=lambda batches, _: {"queues": TABLES["queues"].combine(batches)},
    merge=lambda summaries: combine_tables(TABLES, summaries),
    totals=lambda summary: {"jobs": summary.tables["queues"]["jobs"].sum()},
    rows=lambda summary: summary.tables["queues"],
    size=lambda summary: summary.tables["queues"].height,
)


def read(reading):
    rows = [line.split()[1:] for _, line in reading.numbered_lines()]
    yield pl.DataFrame(rows, ["name", "jobs"], orient="row").cast({"jobs": pl.Int64})


def evidence(sides, _):
    runs = stack_runs(sides, KIND.rows).with_columns(
        metric=pl.lit("jobs"), value="jobs", noise=0.02, overall=False, cost=1
    )
    return Evidence(("name",), runs, "jobs")


FORMAT = Format(
    "queues", "queues", "queues", "", lambda head: Match.SURE if head.text.startswith("queue ") else Match.NO, read
)


@pytest.fixture(autouse=True)
def registered(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, KIND.name, KIND)
    formats = (*detect.list_formats(), FORMAT)
    monkeypatch.setattr(detect, "list_formats", lambda: formats)
    monkeypatch.setitem(changes._EVIDENCE, KIND.name, evidence)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").write_text("queue mail 100\nqueue search 50\n")
    (tmp_path / "new").write_text("queue mail 900\nqueue search 50\n")


def test_it_is_summarised_saved_and_compared():
    assert summarize("old", "--save", "saved.json")["totals"] == {"jobs": 150}
    assert run_json("compare", "saved.json", "new")["verdict"] == "worse"
    assert run_json("explain", "new", "--before", "old")["verdict"] == "worse"
    assert rp.load("new").events["jobs"].sum() == 950


@pytest.mark.parametrize(
    "command",
    [
        ("report", "--before", "old", "-o", "out.html"),
        ("notebook", "--before", "old", "-o", "out.ipynb"),
        ("export", "--to", "csv", "-o", "out.csv"),
    ],
)
def test_it_is_written_out(command, tmp_path):
    assert run(command[0], "new", *command[1:]).exit_code == 0
    assert "900" in (tmp_path / command[-1]).read_text()


@pytest.mark.parametrize(("trace", "status"), [("old", 0), ("new", 1)])
def test_it_has_budgets(trace, status, tmp_path):
    (tmp_path / "rubyperf.toml").write_text(f'[[check]]\ntrace = "{trace}"\nmax = {{ "mail.jobs" = 200 }}\n')
    assert run("check").exit_code == status
