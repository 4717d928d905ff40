"""What PostgreSQL, MySQL and MariaDB record of their own work."""

from pathlib import PurePath

from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.databases import mysql, snapshots
from rubyperf_analysis.formats.databases import postgresql as pg
from rubyperf_analysis.formats.databases.grids import IsWanted, has_grid
from rubyperf_analysis.kinds.base import Reader
from rubyperf_analysis.source.stream import Head

_LOG = "log_min_duration_statement = 100ms and log_lock_waits = on, in postgresql.conf"
_LOG_AS = "the same, with log_destination = "
_SLOW_LOG = "slow_query_log = 1 and long_query_time = 0.1, in my.cnf"
_VIEW_CAPTURES = {
    "pg-stat-statements": "psql --csv -c 'SELECT * FROM pg_stat_statements' > start.csv, and later > end.csv",
    "pg-stat-activity": "psql --csv -c 'SELECT now(), pg_blocking_pids(pid), * FROM pg_stat_activity' >> activity.csv",
    "mysql-digests": "mysql -e 'SELECT * FROM performance_schema.events_statements_summary_by_digest' > start.tsv",
    "mysql-processlist": "(date -u; mysql -e 'SHOW FULL PROCESSLIST') >> processlist.txt",
}


def _declare_view(name: str, title: str, is_wanted: IsWanted, read: Reader) -> Format:
    def sniff(head: Head) -> Match:
        return Match.SURE if has_grid(head.data, is_wanted) else Match.NO

    # The snapshots at the start and the end of a run lie in one folder, under any names.
    return Format(
        name, "queries", title, _VIEW_CAPTURES[name], sniff, read, run_of=lambda path: str(PurePath(path).parent)
    )


FORMATS = (
    Format("postgresql", "queries", "PostgreSQL log", _LOG, pg.sniff_text, pg.read_text),
    Format("postgresql-csv", "queries", "PostgreSQL csvlog", f"{_LOG_AS}csvlog", pg.sniff_csv, pg.read_csv),
    Format("postgresql-json", "queries", "PostgreSQL jsonlog", f"{_LOG_AS}jsonlog", pg.sniff_json, pg.read_json),
    _declare_view("pg-stat-statements", "pg_stat_statements", snapshots.is_statements, snapshots.read_statements),
    _declare_view("pg-stat-activity", "pg_stat_activity", snapshots.is_activity, snapshots.read_activity),
    Format("mysql-slow", "queries", "MySQL slow log", _SLOW_LOG, mysql.sniff, mysql.read),
    _declare_view("mysql-digests", "MySQL statement digests", snapshots.is_digests, snapshots.read_digests),
    _declare_view("mysql-processlist", "MySQL process list", snapshots.is_process_list, snapshots.read_process_list),
)
