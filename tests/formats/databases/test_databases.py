"""The databases' logs and views. `staged` captures have the word MARKER in every value."""

import gzip
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from rubyperf_analysis.formats.databases import records
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.source import stream
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, row, run, short_name, summarize

POSTGRESQL, MYSQL = DATA / "postgresql", DATA / "mysql"
STAGED = [POSTGRESQL / f"staged.{suffix}.gz" for suffix in ("log", "csv", "json")]
ACTIVITY = sorted(path for path in POSTGRESQL.glob("activity*") if path.suffix != ".json")
PROCESS_LISTS = sorted(path for path in MYSQL.glob("processlist-*") if path.suffix != ".json")


def events(path):
    return gather(locate([path]), ReadOptions())[0].events()


def text_of(path):
    return gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()


def test_postgresqls_three_layouts_give_the_same_events():
    text, csv, json = map(events, STAGED)
    assert text.equals(csv) and text.equals(json)
    assert text["time"][0].replace(microsecond=0) == datetime(2026, 12, 31, 8, 12, 25, tzinfo=UTC)  # logged in JST


def test_steps_and_plans_are_one_call_that_leads_back_to_its_line():
    rows = summarize(STAGED[0])["rows"]
    assert sorted(each["count"] for each in rows) == [9, 9, 10, 10, 10]
    wanted = {"scan": "Seq Scan on orders", "action": "OrdersController#index", "caller": "app/models/order.rb:12"}
    assert wanted.items() <= rows[0].items()


def test_a_lock_wait_has_its_table_and_its_holder():
    found = events(POSTGRESQL / "lock-waits.log")
    ended = found.filter(event="lock_acquired")
    assert set(ended.select("table", "holder_pid").rows()) == {("issues", 26683)}
    assert ended["holder_query"].str.starts_with("UPDATE issues SET due_date").all()
    assert found["lock_s"].sum() == pytest.approx(ended["duration_s"].sum())
    assert summarize(POSTGRESQL / "lock-waits.log")["totals"]["lock_waits"] == 5  # in 13 records


def test_a_queue_behind_ddl_a_deadlock_and_errors():
    found = events(STAGED[0])
    ddl, reader, _ = found.filter(event="lock_wait").to_dicts()
    assert (reader["table"], reader["first_waiter_pid"]) == ("orders", ddl["pid"])
    assert found.filter(event="deadlock")["holder_query"].item() == "UPDATE orders SET note = ? WHERE id = ?"
    errors = ["deadlock", "statement_timeout", "syntax_error", "other", "constraint_violation"]
    assert found["error"].drop_nulls().to_list() == errors


def as_syslog(text, wrapper):
    """As PostgreSQL numbers the lines of an entry, and as rsyslog writes a tab."""
    lines = []
    for number, entry in enumerate(re.split(r"\n(?!\t)", text.strip())):
        pid, message = re.match(r"(?s).*?\[(\d+)\] (.*)", entry).groups()
        for part, line in enumerate(re.findall(r"[^\n]{1,80}", message), 1):
            lines.append(f"{wrapper.format(pid)} [{number}-{part}] {line.replace(chr(9), '#011')}\n")
    return "".join(lines)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: as_syslog(text, "Dec 31 08:12:25 db1 postgres[{}]:"),
        lambda text: as_syslog(text, "2026-12-31T08:12:25+00:00 app[postgres.{}]: [GREEN]"),
        lambda text: re.sub(r"(?m)^\S+ \S+ JST \[(\d+)\].*? (?=[A-Z]+:  )", r"1798704745.123 \1 ", text),
        lambda text: "$ cat pg.log\n```\n" + text.replace("\n", "\r\n").replace("\t", "    ") + "```\n",
    ],
    ids=["syslog", "heroku", "epoch", "pasted"],
)
def test_wrappers_and_prefixes_change_no_row(rewrite):
    got = summarize("-", stdin=rewrite(text_of(STAGED[0])))
    columns = ("query", "count", "total_s", "scan", "action")
    assert pl.DataFrame(got["rows"]).select(columns).equals(pl.DataFrame(summarize(STAGED[0])["rows"]).select(columns))
    assert got["skipped_lines"] == 0


def test_a_zone_with_an_ambiguous_name_gives_no_times(tmp_path):
    (log := tmp_path / "log").write_text(text_of(STAGED[0]).replace(" JST", " IST"))
    assert events(log)["time"].count() == 0
    assert "ambiguous" in summarize(log)["warnings"][0]


@pytest.mark.parametrize("path", [*STAGED, MYSQL / "staged.log"], ids=short_name)
def test_records_that_span_batches_stay_whole(path, monkeypatch, tmp_path):
    whole = summarize(path)
    (plain := tmp_path / "log").write_text(text_of(path))
    monkeypatch.setattr(stream, "_SMALLEST_CHUNK", len(text_of(path)) // 5)
    monkeypatch.setattr(stream, "HEAD_BYTES", 4000)
    monkeypatch.setattr(records, "_OPEN_ROWS", 8)
    in_parts = summarize(plain)
    assert (in_parts["totals"], in_parts["rows"]) == (whole["totals"], whole["rows"])


@pytest.mark.parametrize("path", STAGED[1:], ids=short_name)
def test_a_record_that_is_cut_is_skipped_and_counted(path):
    text = text_of(path)
    got = summarize("-", stdin=text[: text.rindex("statement: COMMIT") + 13])
    assert (got["totals"]["queries"], got["skipped_lines"]) == (9, 1)


def test_mariadbs_waiters_end_together():
    waiters = events(MYSQL / "row-locks.log")
    assert (waiters["time"].max() - waiters["time"].min()).total_seconds() < 1.5
    assert set(waiters.select("table", "user", "database", "rows_examined").rows()) == {
        ("posts", "isuconp", "isuconp", 1)
    }


def test_mysql_8_gives_the_end_in_its_own_line(tmp_path):
    """Synthetic."""
    (log := tmp_path / "log").write_text(
        "# Time: 2026-12-29T20:50:46.200580+09:00\n# User@Host: app[app] @ localhost [127.0.0.1]  Id:   766\n"
        "# Query_time: 2.200580  Lock_time: 0.000002 Rows_sent: 1  Rows_examined: 0\n"
        "use shop;\nSET timestamp=1798545044;\nselect sleep(2.2);\n"
    )
    end = datetime(2026, 12, 29, 11, 50, 46, 200580, tzinfo=UTC)
    assert events(log).select("time", "pid", "database", "query").row(0) == (end, 766, "shop", "SELECT SLEEP(?)")


def test_binary_values_leave_pt_query_digests_fingerprints():
    got = summarize(MYSQL / "mariadb-binary-data.log.gz")
    # It has 17, of which two differ only in their backquotes.
    assert len(got["rows"]) == 16 and all(each["query"].isascii() for each in got["rows"])
    lead = row(got, query="SELECT * FROM comments WHERE post_id = ? ORDER BY created_at DESC LIMIT ?")
    assert (lead["count"], lead["total_s"]) == (541, 9.294184)


def test_digests_and_the_slow_log_agree_on_each_statement():
    logged, counted = (
        {each["query"]: (each["count"], each["rows_examined"], each["scan"]) for each in summarize(*paths)["rows"]}
        for paths in ([MYSQL / "staged.log"], [MYSQL / "digests-end.tsv", MYSQL / "digests-start.tsv"])
    )
    assert len(logged) == 6 and logged.items() <= counted.items()


@pytest.mark.parametrize("path", ACTIVITY, ids=short_name)
def test_pg_stat_activity_says_who_waits_for_whom(path):
    sessions = {each["application"]: each for each in events(path).to_dicts()}
    assert sessions["report"]["state"] == "idle in transaction" and 1 < sessions["report"]["transaction_s"] < 2
    assert sessions["puma"]["query"] == "SELECT id || note FROM orders WHERE note = ?"
    assert sessions["puma"]["holder_query"] == "ALTER TABLE orders ADD COLUMN state text"


@pytest.mark.parametrize("path", PROCESS_LISTS, ids=short_name)
def test_the_process_list_says_who_waits(path):
    waiting = events(path).filter("waits_for_lock")
    assert waiting["query"][1] == "SELECT id | ? FROM users WHERE name = ?"
    assert waiting["time"][0].replace(second=0) == datetime(2026, 12, 31, 8, 13, tzinfo=UTC)


def test_repeated_snapshots_have_their_own_times_and_a_row_lock_is_unknown():
    sessions = events(MYSQL / "row-locks-processlist.txt")
    assert (
        sessions["snapshot"].n_unique()
        == sessions["time"].n_unique()
        == text_of(MYSQL / "row-locks-processlist.txt").count("UTC")
    )
    assert sessions.filter(wait_event="Updating")["waits_for_lock"].count() == 0


@pytest.mark.parametrize("path", [*STAGED, *ACTIVITY, *PROCESS_LISTS, MYSQL / "staged.log"], ids=short_name)
def test_no_value_leaves_the_reader(path, tmp_path):
    assert "MARKER" in text_of(path)
    printed = run("summarize", path, "--json", "--save", tmp_path / "saved.json").stdout
    outputs = (printed, (tmp_path / "saved.json").read_text(), events(path).write_csv())
    assert "marker" not in "".join(outputs).lower()


@pytest.mark.parametrize(
    ("text", "totals"),
    [
        ("pid,state,query\n7,active,SELECT 1\n8,idle,COMMIT\n", {"sessions": 2}),
        (" pid | duration | query\n-----+----------+------\n   7 | 00:01:02 | SELECT 1\n(1 row)\n", {"sessions": 1}),
        ("state   | pid | query\n--------+-----+------\nactive  |   7 | SELECT 1\n(1 row)\n", {"sessions": 1}),
        ('query;calls;total_time\n"SELECT a;\nb";4;2,5\n', {"queries": 4, "total_s": 0.0025}),
        ('query\tcalls\ttotal_time\n"SELECT\n1"\t4\t2.5\nSELECT 2\t1\tNaN\n', {"queries": 4, "total_s": 0.0025}),
        ("query,calls,total_time\nSELECT 1,4,2,\nCOMMIT,1,1,\nTotal,5,3,\n", {"queries": 5}),
        ("query|calls|mean_exec_time\nSELECT a | b|4|2.5\n(1 row)\n", {"queries": 4, "total_s": 0.01}),
        (
            " total_exec_time | ncalls | query\n---+---+---\n 01:00:00.5 | 1,200 | SELECT 1\n",
            {"queries": 1200, "total_s": 3600.5},
        ),
    ],
)
def test_a_view_is_read_with_whatever_columns_were_chosen(text, totals):
    """Synthetic."""
    assert totals.items() <= summarize("-", stdin=text)["totals"].items()
