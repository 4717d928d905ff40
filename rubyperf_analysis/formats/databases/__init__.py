"""What PostgreSQL, MySQL and MariaDB record of their own work."""

from collections.abc import Callable
from pathlib import PurePath

from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.databases import mysql, postgresql, snapshots
from rubyperf_analysis.formats.databases.grids import IsWanted, has_grid
from rubyperf_analysis.source.stream import Head


def _sniff_columns(is_wanted: IsWanted) -> Callable[[Head], Match]:
    return lambda head: Match.SURE if has_grid(head.data, is_wanted) else Match.NO


def _folder_of(path: str) -> str:
    """The snapshots at the start and the end of a run lie side by side, under any names."""
    return str(PurePath(path).parent)


FORMATS = (
    Format(
        name="postgresql",
        kind="queries",
        title="PostgreSQL log",
        capture="log_min_duration_statement = 100ms and log_lock_waits = on, in postgresql.conf",
        sniff=postgresql.sniff_text,
        read=postgresql.read_text,
    ),
    Format(
        name="postgresql-csv",
        kind="queries",
        title="PostgreSQL csvlog",
        capture="the same, with log_destination = csvlog",
        sniff=postgresql.sniff_csv,
        read=postgresql.read_csv,
    ),
    Format(
        name="postgresql-json",
        kind="queries",
        title="PostgreSQL jsonlog",
        capture="the same, with log_destination = jsonlog",
        sniff=postgresql.sniff_json,
        read=postgresql.read_json,
    ),
    Format(
        name="pg-stat-statements",
        kind="queries",
        title="pg_stat_statements",
        capture="psql --csv -c 'SELECT * FROM pg_stat_statements' > start.csv, and later > end.csv",
        sniff=_sniff_columns(snapshots.is_pg_stat_statements),
        read=snapshots.read_pg_stat_statements,
        run_of=_folder_of,
    ),
    Format(
        name="pg-stat-activity",
        kind="queries",
        title="pg_stat_activity",
        capture="psql --csv -c 'SELECT now(), pg_blocking_pids(pid), * FROM pg_stat_activity' >> activity.csv",
        sniff=_sniff_columns(snapshots.is_pg_stat_activity),
        read=snapshots.read_pg_stat_activity,
        run_of=_folder_of,
    ),
    Format(
        name="mysql-slow",
        kind="queries",
        title="MySQL slow log",
        capture="slow_query_log = 1 and long_query_time = 0.1, in my.cnf",
        sniff=mysql.sniff,
        read=mysql.read,
    ),
    Format(
        name="mysql-digests",
        kind="queries",
        title="MySQL statement digests",
        capture="mysql -e 'SELECT * FROM performance_schema.events_statements_summary_by_digest' > start.tsv",
        sniff=_sniff_columns(snapshots.is_digests),
        read=snapshots.read_digests,
        run_of=_folder_of,
    ),
    Format(
        name="mysql-processlist",
        kind="queries",
        title="MySQL process list",
        capture="(date -u; mysql -e 'SHOW FULL PROCESSLIST') >> processlist.txt",
        sniff=_sniff_columns(snapshots.is_process_list),
        read=snapshots.read_process_list,
        run_of=_folder_of,
    ),
)
