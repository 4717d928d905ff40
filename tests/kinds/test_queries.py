"""The kind `queries`: thresholds, snapshots, and each command."""

import csv
import re
import shutil

import pytest

from tests.helpers import DATA, row, run, run_json, summarize

POSTGRESQL, MYSQL = DATA / "postgresql", DATA / "mysql"
START, END = POSTGRESQL / "statements-start.csv", POSTGRESQL / "statements-end.csv"
SLOW_LOG, LOCKS = POSTGRESQL / "pgbadger-prefix.log", POSTGRESQL / "lock-waits.log"
FULL_LOG = MYSQL / "mariadb-binary-data.log.gz"


def notes(*paths):
    return " ".join(summarize(*paths)["notes"])


def column_sum(path, name):
    with path.open() as file:
        return sum(float(each[name]) for each in csv.DictReader(file))


def test_a_log_with_a_threshold_says_so():
    assert "No statement under 23.4 ms" in notes(SLOW_LOG)
    assert "threshold" not in notes(FULL_LOG)
    assert "No statement under 23.4 ms" in notes(SLOW_LOG, LOCKS, POSTGRESQL / "nothing-slow.log")


def test_snapshots_are_subtracted_in_any_order_and_from_any_folder(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    shutil.copy(END, tmp_path / "a" / "x")
    shutil.copy(START, tmp_path / "b" / "x")
    shutil.copy(START, tmp_path / "b" / "y")
    got = summarize(tmp_path)
    assert got["totals"]["queries"] == column_sum(END, "calls") - column_sum(START, "calls")
    grown_ms = column_sum(END, "total_exec_time") - column_sum(START, "total_exec_time")
    assert got["totals"]["total_s"] == pytest.approx(grown_ms / 1000, abs=1e-5)
    assert row(got, query="COMMIT")["count"] == 9 and got["rows"][0]["p95_s"] is None


def test_snapshots_of_different_servers_or_across_a_reset_are_not_subtracted(tmp_path):
    """Synthetic: the same statements, with other figures."""
    for name, calls, total in (("a", (10, 5), (100, 70)), ("b", (12, 3), (150, 40))):
        rows = zip(("SELECT * FROM a", "SELECT * FROM b"), calls, total, strict=True)
        (tmp_path / name).write_text("query,calls,total_time\n" + "".join(f"{q},{n},{ms}\n" for q, n, ms in rows))
    assert summarize(tmp_path)["totals"]["queries"] == 30
    assert "continue no other" in notes(tmp_path)


def test_a_row_that_enters_a_top_list_is_left_out_unless_it_dwarfs_the_list():
    got = summarize(POSTGRESQL / "top-60-start.txt.gz", POSTGRESQL / "top-60-end.txt.gz")
    assert (got["rows"][0]["table"], got["rows"][0]["count"]) == ("changesets", 73)
    assert "without a LIMIT" in " ".join(got["notes"])


@pytest.mark.parametrize("paths", [[LOCKS], [START, END], [POSTGRESQL / "activity.csv"], [MYSQL / "nothing-slow.log"]])
def test_a_saved_summary_gives_the_same_figures(paths, tmp_path):
    read = summarize(*paths, "--save", tmp_path / "saved.json")
    saved = summarize(tmp_path / "saved.json")
    assert (saved["totals"], saved["rows"]) == (read["totals"], read["rows"])


def test_a_time_can_be_chosen():
    assert summarize(LOCKS, "--until", "2026-12-29T11:58:36Z")["totals"]["queries"] == 3


def test_more_calls_of_one_statement_are_worse(tmp_path):
    """Synthetic: a real table of digests, with one statement called a hundred times as often."""
    text = (MYSQL / "digests-boxed.txt").read_text()
    (after := tmp_path / "after").write_text(
        re.sub(r" 656 \| +489738002000", " 65600 | 48973800200000", text)
        .replace(" 270 |", " 269 |")
        .replace(" 626 |", " 620 |")
    )
    got = run_json("compare", MYSQL / "digests-boxed.txt", after)
    assert got["verdict"] == "worse"
    assert "SELECT * FROM users WHERE id = ? calls went from 656 to 65,600" in got["sentence"]


@pytest.mark.parametrize(
    ("before", "after", "why"),
    [(START, END, "includes the other"), (POSTGRESQL / "staged.log.gz", SLOW_LOG, "same threshold")],
)
def test_sides_that_count_different_things_give_no_verdict(before, after, why):
    got = run_json("compare", before, after)
    assert got["verdict"] == "inconclusive" and why in got["sentence"]


@pytest.mark.parametrize(
    ("trace", "budget", "status"),
    [
        (FULL_LOG, "queries = 4000", 0),
        (FULL_LOG, '"*FROM comments*.count" = 100', 1),
        (SLOW_LOG, 'max_s = "3s"', 0),
        (SLOW_LOG, 'max_s = "1s"', 1),
        (SLOW_LOG, "queries = 100", 2),  # the calls under the threshold are not in the log
    ],
)
def test_budgets(trace, budget, status, tmp_path):
    (config := tmp_path / "rubyperf.toml").write_text(f'[[check]]\ntrace = "{trace}"\nmax = {{ {budget} }}\n')
    assert run("check", "--config", config).exit_code == status


def test_a_list_of_sessions_in_a_folder_does_not_break_a_baseline(tmp_path):
    for side, name in (("before", "activity.csv"), ("after", "activity-aligned.txt")):
        (tmp_path / side).mkdir()
        shutil.copy(POSTGRESQL / name, tmp_path / side)
        shutil.copy(FULL_LOG, tmp_path / side)
    (config := tmp_path / "rubyperf.toml").write_text('[[check]]\ntrace = "after"\nbaseline = "before"\n')
    result = run("check", "--config", config)
    assert result.exit_code == 0, result.output
