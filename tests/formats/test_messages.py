"""The lines in this file are synthetic, in the shapes that each program's source gives them."""

# ruff: noqa: E501

import random
from datetime import UTC, datetime

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.formats.messages.shapes import PHRASES, SHAPES
from rubyperf_analysis.kinds.messages import Topic
from tests.helpers import DATA, refusal, run, summarize

LOGGER = "{0[0]}, [2026-12-29T12:00:00.000000 #10] {0:>5} -- : "
WARN, ERROR, INFO = (LOGGER.format(level) for level in ("WARN", "ERROR", "INFO"))
NGINX = "2026/12/29 12:00:00 [error] 7#7: *9 "
CLIENT = ', client: VALUE, server: VALUE, request: "GET /VALUE HTTP/1.1", upstream: "http://10.0.0.1:3000/VALUE"'
HEROKU = "2026-12-29T12:00:00.000000+00:00 heroku[web.1]: "
ROUTER = '2026-12-29T12:00:00.000000+00:00 heroku[router]: at=error code={} path="/VALUE" dyno=web.2 status=503'
SIDEKIQ = "2026-12-29T12:00:00.000Z pid=10 tid=ifx WARN: "
JOURNAL = "2026-12-29T12:00:00+0000 web1 "
PASSENGER = "[ W 2026-12-29 12:00:00.1234 10/T5 age/Cor/App/Poo/AnalyticsCollection.cpp:101 ]: "

# VALUE stands wherever a user's value can.
LINES = [
    ("[10] Puma starting in cluster mode...", "Puma starting in cluster mode", "server_boot"),
    ("[10] - Worker 1 (PID: 77) booted in 0.01s, phase: 0", "Worker booted", "worker_boot"),
    ("[10] - Worker 1 (pid: 77) booted, phase: 0", "Worker booted", "worker_boot"),
    ("[10] ! Terminating timed out worker (worker failed to check in within 60 seconds): 77", "Terminating timed out worker", "worker_timeout"),
    ("[10] ! Unable to load application: KeyError: VALUE", "Unable to load application", "worker_exit"),
    ("[10] - Starting phased worker restart, phase: 1", "Starting phased worker restart", "deploy"),
    ("[10] PumaWorkerKiller: Out of memory. 5 workers consuming total: 500 mb out of max: 450 mb. Sending TERM to pid 77 consuming 53 mb.", "Out of memory, sending TERM to a worker", "out_of_memory"),
    ('2026-12-29 12:00:00 +0000 Rack app ("GET /VALUE" - (VALUE)): #<NoMethodError: VALUE>', "NoMethodError", None),
    (ERROR + "worker=0 PID:77 timeout (61s > 60s), killing", "worker timeout, killing", "worker_timeout"),
    (ERROR + "reaped #<Process::Status: pid 77 SIGKILL (signal 9)> worker=0", "reaped a worker after SIGKILL", "worker_exit"),
    (INFO + "reaped #<Process::Status: pid 77 exit 0> worker=0", "reaped a worker that ended well", None),
    (INFO + "worker=0 ready", "worker ready", "worker_boot"),
    (ERROR + "app error: VALUE (Mysql2::Error)", "Mysql2::Error", None),
    ("2026-12-29 12:00:00 - Mysql2::Error - Lock wait timeout exceeded; VALUE:", "Mysql2::Error: lock wait timeout", "lock_timeout"),
    (PASSENGER + "Process (pid=77, group=/VALUE (production)) no longer exists! Detaching it from the pool.", "Process no longer exists", "worker_exit"),
    (PASSENGER + "[Client 1-5] Returning HTTP 503 due to: Request queue full (configured max. size: 100)", "Request queue full", "upstream_refused"),
    ("source=rack-timeout id=VALUE timeout=15000ms service=15001ms state=timed_out at=error", "Request timed_out", "request_timeout"),
    (WARN + '127.0.0.1:11211 failed (count: 0) Timeout::Error: IO timeout: {:secret=>"VALUE"}', "memcached failed: timeout", "service_timeout"),
    (NGINX + "upstream timed out (110: Connection timed out) while reading response header from upstream" + CLIENT, "upstream timed out", "upstream_timeout"),
    (NGINX + "connect() failed (111: Connection refused) while connecting to upstream" + CLIENT, "connect() to upstream failed", "upstream_refused"),
    (NGINX + "recv() failed (104: Connection reset by peer) while reading response header from upstream" + CLIENT, "upstream reset the connection", "upstream_closed"),
    (NGINX + 'limiting requests, excess: 5.5 by zone "VALUE"' + CLIENT, "limiting requests", "rate_limited"),
    (NGINX + 'open() "/srv/VALUE" failed (2: No such file or directory)' + CLIENT, "open … failed … no such file … directory", None),
    (HEROKU + "Error R14 (Memory quota exceeded)", "R14 Memory quota exceeded", "memory_quota"),
    (HEROKU + "Error R15 (Memory quota vastly exceeded)", "R15 Memory quota vastly exceeded", "out_of_memory"),
    (HEROKU + "State changed from up to crashed", "State changed from up to crashed", "worker_exit"),
    ("2026-12-29T12:00:00.000000+00:00 app[api]: Release v12 created by user VALUE", "Release created", "deploy"),
    (ROUTER.format('H10 desc="App crashed"'), "H10 App crashed", "no_live_upstreams"),
    (ROUTER.format('H12 desc="Request timeout"'), "H12 Request timeout", "upstream_timeout"),
    (ROUTER.format('H13 desc="Connection closed without response"'), "H13 Connection closed without response", "upstream_closed"),
    ("[857400.388400] Memory cgroup out of memory: Killed process 77 (ruby) total-vm:2403480kB", "Out of memory: killed ruby", "out_of_memory"),
    ("[Tue Dec 29 12:00:00 2026] Out of memory: Killed process 77 (VALUE) total-vm:1kB", "Out of memory: killed a process", "out_of_memory"),
    ("Dec 29 12:00:00 web1 kernel: [12345.678] Killed process 77 (postgres) total-vm:1kB", "Out of memory: killed postgres", "out_of_memory"),
    (JOURNAL + "systemd[1]: VALUE-puma.service: Main process exited, code=killed, status=9/KILL", "puma: main process died", "worker_exit"),
    (JOURNAL + "systemd[1]: VALUE.service: Scheduled restart job, restart counter is at 3.", "A service's restart was scheduled", None),
    ("[VALUE] ActiveRecord::Deadlocked (PG::TRDeadlockDetected: ERROR:  deadlock detected VALUE", "ActiveRecord::Deadlocked: deadlock", "deadlock"),
    ("ActiveRecord::QueryCanceled (ERROR:  canceling statement due to statement timeout VALUE", "ActiveRecord::QueryCanceled: statement timeout", "statement_timeout"),
    ("PG::ConnectionBad (FATAL:  sorry, too many clients already VALUE):", "PG::ConnectionBad: too many connections", "too_many_connections"),
    ('ActionController::RoutingError (No route matches [GET] "/deadlock detected/VALUE"):', "ActionController::RoutingError", None),
    ("Net::ReadTimeout (Net::ReadTimeout with VALUE):", "Net::ReadTimeout: timed out", "service_timeout"),
    ("method=GET path=/VALUE status=500 error='Errno::ENOSPC: VALUE' duration=1.0", "Errno::ENOSPC: no space left on device", "disk_full"),
    ('{"path":"/VALUE","status":500,"error":"KeyError: VALUE","duration":1.0}', "KeyError", None),
    ("[ActiveJob] [AJob] [VALUE] Error performing AJob (Job ID: VALUE) from Async(VALUE) in 2.5ms: IOError (VALUE):", "IOError", None),
    (SIDEKIQ + "Errno::ECONNREFUSED: Failed to open TCP connection to 10.0.0.5:443 (VALUE)", "Errno::ECONNREFUSED: could not connect", "service_refused"),
    (SIDEKIQ + "Shop::Failure: POST https://VALUE:VALUE@VALUE.example/VALUE returned 429", "Shop::Failure: rate limited", "rate_limited"),
    ('{"ts":"2026-12-29T12:00:00.000Z","pid":10,"tid":"a","lvl":"WARN","msg":"IOError: VALUE"}', "IOError", None),
    (WARN + "[VALUE] Retrying VALUE: the cache is stale for VALUE", "retrying … cache is stale …", None),
    ("2026-12-29T12:00:00 [W|app|5c81c5a1] Slow request VALUE", "slow request …", None),
    ("2026-12-29 12:00:00.948 +0100 ERROR pid=10 request_id=VALUE KeyError: VALUE", "KeyError", None),
    (WARN + "VALUE VALUE", "another warning", None),
]  # fmt: skip


def events_of(tmp_path, *lines):
    (tmp_path / "log").write_text("".join(f"{line}\n" for line in lines))
    return rp.load(tmp_path / "log", format="messages").events


@pytest.mark.parametrize(("line", "pattern", "topic"), LINES)
def test_a_line_has_its_pattern_and_topic_and_no_value(line, pattern, topic, tmp_path):
    dice = random.Random(line)
    markers = ["".join(dice.choices("qxzjkw", k=9)) for _ in range(3)]
    values = [markers[0], markers[1].capitalize(), f"{markers[2]}@example.com"]
    if topic == "worker_boot":
        values = values[:1]  # A second boot is another message.
    events = events_of(tmp_path, *(line.replace("VALUE", value) for value in values[: 2 if ".service" in line else 3]))
    assert set(events["pattern"]) == {pattern}
    assert set(events["topic"].fillna("")) == {topic or ""}
    assert not [marker for marker in markers if marker in events.to_csv().lower()]
    if " 77" in line or ":77" in line or "=77" in line:
        assert set(events["pid"]) == {77}


def test_some_message_has_each_topic():
    assert {each.topic for each in (*SHAPES, *PHRASES)} - {None} == set(Topic)


def test_ordinary_lines_that_quote_an_error_are_no_messages(tmp_path):
    events = events_of(
        tmp_path,
        INFO + '  Parameters: {"text"=>"Error R14 (Memory quota exceeded)"}',
        INFO + "Completed 500 Internal Server Error in 5ms",
        "  Blog::Post Load (0.3ms)  SELECT 'PG::Error (no)'",
        "  Blog::Post (0.3ms)  SELECT 1",
        "source=rack-timeout id=1 timeout=15000ms service=3ms state=completed",
        '10.0.0.1 - - [29/Dec/2026:12:00:00 +0000] "GET /Puma starting in single mode HTTP/1.1" 400 0',
        ERROR + "/srv/app/lib/a.rb:3:in `block in call'",
        "Causes:",
        "KeyError (no such key)",
    )
    assert events.empty


def test_the_peer_is_the_address_without_credentials_or_path(tmp_path):
    events = events_of(
        tmp_path,
        NGINX + 'upstream prematurely closed connection, client: 1.2.3.4, upstream: "http://unix:/run/puma.sock:/a"',
        SIDEKIQ + "Redis::CannotConnectError: Error connecting to redis://user:1234@cache.internal:6379/0",
    )
    assert list(events["peer"]) == ["unix:/run/puma.sock", "cache.internal:6379"]


def test_heroku_names_the_dyno_and_the_time(tmp_path):
    events = events_of(tmp_path, HEROKU + "Error R14 (Memory quota exceeded)", ROUTER.format("H12"))
    assert list(events["host"]) == ["web.1", "web.2"]
    assert set(events["time"]) == {datetime(2026, 12, 29, 12, tzinfo=UTC)}


def test_syslog_names_the_host_and_the_time(tmp_path):
    events = events_of(tmp_path, "Dec 29 12:00:00 web1 kernel: [1.234567] Out of memory: Killed process 77 (ruby)")
    assert (events["host"][0], f"{events['time'][0]:%m-%d %H:%M}") == ("web1", "12-29 12:00")


@pytest.mark.parametrize(("next_clock", "is_timed"), [("12:00:10", True), ("12:00:11", False)])
def test_a_line_without_a_clock_is_timed_only_between_close_neighbours(next_clock, is_timed, tmp_path):
    later = INFO.replace("12:00:00", next_clock)
    events = events_of(tmp_path, INFO + "one", "[10] - Worker 1 (PID: 77) booted in 0.0s, phase: 0", later + "two")
    assert list(events["time"].notna()) == [is_timed]


def test_no_value_reaches_a_shared_output(tmp_path):
    unwrapped = [line for line, _, _ in LINES if line.startswith((NGINX, WARN, ERROR, "[10]"))]
    (tmp_path / "error.log").write_text("".join(line.replace("VALUE", "qxzmarker") + "\n" for line in unwrapped))
    found = summarize(tmp_path / "error.log", "--format", "messages", "--save", tmp_path / "saved.json")
    assert found["totals"]["messages"] == len(unwrapped)
    assert run("report", tmp_path / "error.log", "-o", tmp_path / "report.html").exit_code == 0
    assert "qxzmarker" not in f"{found}{(tmp_path / 'saved.json').read_text()}{(tmp_path / 'report.html').read_text()}"


@pytest.mark.parametrize(
    ("server", "topics"),
    [
        (
            "puma",
            {"server_boot": 1, "worker_boot": 4, "worker_exit": 2, "worker_timeout": 1, "deploy": 1, "server_stop": 1},
        ),
        ("unicorn", {"server_boot": 1, "worker_boot": 3, "worker_timeout": 1, "worker_exit": 1, "server_stop": 1}),
    ],
)
def test_a_real_server_whose_workers_are_killed(server, topics):
    events = rp.load(DATA / f"messages/{server}-workers-killed.log").events
    assert dict(events["topic"].value_counts()) == topics
    assert list(events["exception"].dropna()) == ["KeyError"]


def test_requests_in_an_unknown_layout_are_not_taken_for_messages(tmp_path):
    (tmp_path / "log").write_text(f"{WARN}slow\n" + "took a while to GET the page\n" * 5)
    assert "--log-format" in refusal("summarize", tmp_path / "log")
