"""The expected counts are grep's."""

from datetime import UTC, datetime

import polars as pl

from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.loading.messages import read_all_messages
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import read_options
from tests.helpers import DATA

PRODUCTION = DATA / "production"


def messages_at(path, **options):
    return read_all_messages(gather(locate(path), read_options(options)))


def counts(messages, *keys):
    return {row[:-1]: row[-1] for row in messages.drop_nulls("topic").group_by(keys).len().rows()}


def test_killed_workers_show_in_puma_s_and_nginx_s_logs():
    messages = messages_at(PRODUCTION / "pg-22/during")
    assert counts(messages, "host", "topic") == {
        ("lb", "upstream_closed"): 16,
        ("lb", "no_live_upstreams"): 123,
        ("web-1", "server_boot"): 1,
        ("web-1", "worker_boot"): 2,
        ("web-1", "worker_exit"): 6,
        ("web-2", "server_boot"): 1,
        ("web-2", "worker_boot"): 2,
        ("web-2", "worker_exit"): 5,
    }
    assert messages.filter(writer="nginx").height == 155
    assert messages.filter(writer="puma")["time"].is_null().all()
    assert messages.filter(topic="worker_exit", host="web-1")["pid"].head(2).to_list() == [30114, 30350]


def test_an_exception_has_the_time_and_pid_of_the_prefix_above_it():
    messages = messages_at(PRODUCTION / "pg-09/after")
    assert counts(messages.filter(writer="rails"), "host", "topic") == {
        ("web-1", "pool_timeout"): 9,
        ("web-2", "pool_timeout"): 13,
    }
    assert messages.filter(host="web-1").select("time", "pid", "request_id", "exception").row(0) == (
        datetime(2026, 12, 29, 12, 20, 39, 305, tzinfo=UTC),
        9767,
        "6d40e8d07c6ccba3feedf4c7316ae248",
        "ActiveRecord::ConnectionTimeoutError",
    )


def test_dalli_s_warnings_among_unicorn_s_requests():
    messages = messages_at(PRODUCTION / "isu-19/during")
    assert counts(messages, "peer", "topic") == {
        ("127.0.0.1:11211", "service_timeout"): 12,
        ("127.0.0.1:11211", "service_refused"): 6,
    }
    assert "sendagaya" not in messages.write_csv()  # the session's secret, which Dalli prints


def test_each_failure_of_a_job_is_one_message():
    messages = messages_at(PRODUCTION / "isu-20/during/sidekiq.log.gz")
    assert counts(messages, "exception", "topic") == {
        (None, "server_boot"): 1,
        ("Jobs::ServiceError", "service_refused"): 800,
        ("Mysql2::Error", "too_many_connections"): 425,
    }
    assert messages.height == 1226


def test_an_exception_that_lograge_and_rails_both_log_is_one():
    assert messages_at(DATA / "rails/lograge-keyvalue.log").height == 3


def test_an_error_log_takes_its_zone_from_the_access_log_beside_it(tmp_path):
    request = '10.0.0.1 - - [29/Dec/2026:21:00:0{} +0900] "GET / HTTP/1.1" 502 0 "-" "curl"\n'
    error = "2026/12/29 21:00:0{} [error] 7#7: *9 no live upstreams while connecting to upstream\n"
    for name, line in (("access.log", request), ("error.log", error)):
        (tmp_path / name).write_text("".join(map(line.format, range(5))))
    assert messages_at(tmp_path)["time"].min() == datetime(2026, 12, 29, 12, tzinfo=UTC)
    assert messages_at(tmp_path, since="2026-12-29T12:00:03Z").height == 2


def test_one_heroku_log_has_requests_and_messages(tmp_path):
    lines = (
        'heroku[router]: at=error code=H12 desc="Request timeout" method=GET path="/" dyno=web.2 connect=1ms '
        "service=30000ms status=503 bytes=0",
        "heroku[web.1]: source=web.1 dyno=heroku.1.ab sample#memory_total=600.00MB sample#memory_quota=512.00MB",
        "heroku[web.1]: Error R14 (Memory quota exceeded)",
    )
    (tmp_path / "log").write_text(
        "".join(f"2026-12-29T12:00:0{n}.100000+00:00 {each}\n" for n in range(3) for each in lines)
    )
    assert counts(messages_at(tmp_path), "host", "topic") == {
        ("web.1", "memory_quota"): 3,
        ("web.2", "upstream_timeout"): 3,
    }


def test_without_logs_the_table_is_empty_but_has_its_columns():
    messages = messages_at(DATA / "host/vmstat.txt")
    assert messages.filter(pl.col("topic") == "deploy").select("time", "host", "pattern").is_empty()
