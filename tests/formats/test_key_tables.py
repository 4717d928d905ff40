"""Logs of records. Lines that are not from `captured` are synthetic, after their producer's source or manual."""

from collections import Counter

import pytest
from polars.testing import assert_frame_equal

from tests.formats.logs import captured, compact, id_of, lograge, stream_of, streams_of
from tests.helpers import refusal, summarize

AT = "2026-01-01T00:00:01.500Z"
END = "2026-01-01 00:00:01.500"
GET = {"method": "GET", "path": "/shelves/4", "status": 200}
ACTION = {"controller": "ShelvesController", "action": "show"}
RECORDS = [
    (
        "lograge",
        compact(**GET, **ACTION, duration=250.0, db=1.5, time=AT, host="web-1", user_id=18, params={"q": "x"}),
        {"action": "ShelvesController#show", "db_s": 0.0015, "server": "web-1", "field.user_id": "18"},
    ),
    (
        "lograge",
        f"[{id_of(1)}] [account=7] "
        + lograge(" time=2026-01-01 09:00:01.5 +0900 host=shop.example plan=Gold Plus ip=::1").replace("100.25", "250"),
        {
            "server": None,
            "field.domain": "shop.example",
            "field.plan": "Gold Plus",
            "field.account": "7",
            "client": "::1",
        },
    ),
    (
        "gitlab",
        compact(**GET, **ACTION, time=AT, queue_duration_s=0.008, db_count=13, db_duration_s=0.1, duration_s=0.25)[:-1]
        + ',"meta.user":"root","exception.class":"KeyError","correlation_id":"O1Sd"}',
        {"waited_s": 0.008, "queries": 13, "field.user": "root", "error": "KeyError", "request_id": "O1Sd"},
    ),
    (
        "semantic-logger",
        compact(
            host="web1.example.com",
            timestamp=AT,
            duration_ms=250.0,
            duration="250.0ms",
            named_tags={"request_id": "r1", "tenant": "acme"},
            message="Completed #show",
            payload={**ACTION, **GET, "db_runtime": 100.0},
        ),
        {"server": "web1.example.com", "request_id": "r1", "field.tenant": "acme", "db_s": 0.1},
    ),
    (
        "semantic-logger",
        f"2026-01-01 00:00:01.500000 I [9:puma srv tp 001] [{id_of(1)}] (250.0ms) ShelvesController -- Completed #show "
        '-- {:controller=>"ShelvesController", :action=>"show", :format=>"HTML", :method=>"GET", :path=>"/shelves/4", '
        ':status=>200, :view_runtime=>50.0, :db_runtime=>100.0, :status_message=>"OK"}',
        {"action": "ShelvesController#show", "pid": 9, "view_s": 0.05, "db_s": 0.1, "request_id": id_of(1)},
    ),
    (
        "semantic-logger",
        "2026-01-01 00:00:01.500000 I [9:70] (250.0ms) ShelvesController -- Completed #show -- { :db_runtime => 54.64, "
        ':method => "GET", :params => { "q" => " status: 500" }, :path => "/shelves/4", :status => 200 }',
        {"db_s": 0.05464},
    ),
    (
        "heroku",
        '2026-01-01T00:00:01.500000+00:00 heroku[router]: at=info method=GET path="/shelves/4" host=shop.example '
        'request_id=r1 fwd="203.0.113.9,10.0.0.1" dyno=web.2 connect=1ms service=250ms status=200 bytes=900',
        {"server": "web.2", "client": "203.0.113.9", "bytes": 900},
    ),
    (
        "kamal-proxy",
        compact(time=AT, msg="Request", **GET, target="0a1b:80", duration=250_000_000, resp_content_length=900),
        {"upstream": "0a1b:80", "bytes": 900},
    ),
    (
        "traefik",
        '{"DownstreamStatus":200,"Duration":250000000,"OriginDuration":240000000,"RequestMethod":"GET",'
        '"RequestPath":"/shelves/4","ServiceAddr":"10.0.0.2:80","StartUTC":"2026-01-01T00:00:01.250000123Z"}',
        {"upstream_s": 0.24, "upstream": "10.0.0.2:80"},
    ),
    (
        "thruster",
        compact(time=AT, msg="Request", **GET, dur=250, resp_content_length=900, remote_addr="203.0.113.9:4411"),
        {"client": "203.0.113.9"},
    ),
    (
        "haproxy",
        "2026-01-01T00:00:01.500+00:00 lb haproxy[7]: 203.0.113.9:5984 [01/Jan/2026:09:00:01.250] www~ rails/web1 "
        '0/40/1/209/250 200 900 - - ---- 3/2/0/0/1 0/0 "GET /shelves/4 HTTP/1.1"',
        {"waited_s": 0.04, "upstream": "web1", "retries": 1},
    ),
    (
        "aws-alb",
        "https 2026-01-01T00:00:01.500000Z app/shop/50dc 203.0.113.9:2817 10.0.0.1:80 0.000 0.250 0.000 200 200 34 366 "
        '"GET https://shop.example:443/shelves/4 HTTP/1.1" "curl/8.5.0" - -',
        {"upstream": "10.0.0.1:80", "user_agent": "curl/8.5.0"},
    ),
]


@pytest.mark.parametrize(("name", "line", "own"), RECORDS, ids=[each[0] for each in RECORDS])
def test_a_record_gives_its_columns(name, line, own):
    want = {"time": END, "method": "GET", "uri": "/shelves/4", "status": 200, "request_s": 0.25, **own}
    assert {format: stream.only(*want) for format, stream in streams_of([line]).items()} == {name: want}


def test_bookkeeping_measurements_and_secrets_are_no_fields():
    extra = {"level": "INFO", "cpu_s": 0.2, "redis_calls": 4, "api_token": "t", "params": {"q": "x"}, "tenant": "a"}
    events = stream_of([compact(**GET, **ACTION, format="html", duration=1.0, **extra)]).events
    assert [name for name in events.columns if name.startswith("field.")] == ["field.tenant"]


def test_a_damaged_line_or_a_value_of_another_type_spoils_no_other_record():
    sound = compact(**GET, **ACTION, duration=1.0, user_id=1)
    odd = compact(**GET, **ACTION, duration=1.0, user_id=[2], exception=["KeyError", "key not found"])
    stream = stream_of([sound, sound[:-5], odd, sound[:40]])
    assert stream.events.select("field.user_id", "error").rows() == [("1", None), ("2", "KeyError")]
    assert stream.reading.skipped_lines == 2


@pytest.mark.parametrize("chunk_bytes", [None, 130])
def test_an_error_with_line_ends_is_one_record(chunk_bytes):
    first = "method=GET path=/a controller=A action=b status=500 error='PG::Error: status=200 at"
    stream = stream_of([lograge(), first, "LINE 1", "here' duration=46.51 view=0.00"], chunk_bytes=chunk_bytes)
    assert stream.events.select("status", "request_s", "error").rows() == [
        (200, 0.10025, None),
        (500, 0.04651, "PG::Error"),
    ]


@pytest.mark.parametrize(("last", "count"), [(lograge(), 2), (lograge()[:-3], 1), (lograge()[:20], 1)])
def test_a_last_line_without_its_end_counts_if_it_is_whole(last, count):
    assert stream_of([lograge(), last], end="").events.height == count


def test_a_crashed_dyno_is_a_request_without_a_time():
    line = 'at=error code=H10 desc="App crashed" method=GET path="/" dyno= connect= service= status=503 bytes='
    assert stream_of([line]).only("error", "request_s", "status") == {"error": "H10", "request_s": None, "status": 503}


def test_sidekiq_s_failure_has_the_class_that_follows_it():
    lines = captured("jobs/sidekiq-6-text.log.gz")
    logged = Counter(line.split()[4].rstrip(":") for line in lines if " WARN: " in line and "Error: " in line)
    whole, pieces = stream_of(lines), stream_of(lines, chunk_bytes=20_011)
    assert Counter(whole.events["error"].drop_nulls()) == logged
    assert_frame_equal(pieces.events.drop("job_queue"), whole.events.drop("job_queue"))


def test_a_job_that_never_ends_is_a_row_with_its_start():
    events = stream_of(captured("logs/delayed-job.log")).events
    assert events.filter(finished=False).select("action", "job_queue", "request_s").rows() == [
        ("KilledJob", "low", None)
    ]
    assert events.filter("failed")["error"].to_list() == ["IOError"] * 4


def test_delayed_job_s_echo_on_the_terminal_is_no_second_job():
    lines = [each for line in captured("logs/delayed-job.log")[1:] for each in (line[line.index("[Worker") :], line)]
    assert stream_of(lines).events.height == 11


@pytest.mark.parametrize(
    "lines",
    [
        [f"{AT} 13 TID-ox1 SyncJob JID-a1 INFO: fail: 1.5 sec", f"{AT} 13 TID-ox1 WARN: KeyError: key not found"],
        [
            f"INFO  {AT} pid=1 tid=f0d jid=a1 class=SyncJob elapsed=1.5: fail",
            f"INFO  {AT} pid=1 tid=f0d: key not found (KeyError)",
        ],
        [
            f"{AT} pid=1 tid=f0d class=SyncJob jid=a1 INFO: start",
            f"{AT} pid=1 tid=f0d class=SyncJob jid=a1 INFO: Retrying SyncJob in 3 seconds, due to a KeyError.",
            f"{AT} pid=1 tid=f0d class=SyncJob jid=a1 elapsed=1.5 INFO: done",
        ],
        [compact(time=AT, jid="a1", job_status="fail", duration_s=1.5, error_class="KeyError", **{"class": "SyncJob"})],
        [
            compact(
                timestamp=AT,
                message="Error performing SyncJob (Job ID: a1) to Async(low) in 1500.0ms",
                payload={
                    "event_name": "perform.active_job",
                    "job_class": "SyncJob",
                    "job_id": "a1",
                    "duration": 1500.0,
                },
                exception={"name": "KeyError"},
            )
        ],
    ],
    ids=["sidekiq-5", "sidekiq-8", "retry_on", "gitlab", "semantic-logger"],
)
def test_a_failed_attempt(lines):
    want = {"time": END, "action": "SyncJob", "request_s": 1.5, "failed": True, "error": "KeyError"}
    assert stream_of(lines).only(*want) == want


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        (compact(at=1767225601500, req={"url": "/a"}, code=503, took=250_000), "path=req.url duration=took:us time=at"),
        ('at=1767225601.5 target="/a" code=503 took=0.25s', "path=target, duration=took:ms, time=at"),
    ],
)
def test_the_user_s_own_table(line, keys):
    stream = stream_of([line], log_keys=f"{keys} status=code")
    assert stream.only("time", "uri", "request_s", "status") == {
        "time": END,
        "uri": "/a",
        "request_s": 0.25,
        "status": 503,
    }


def test_log_keys_on_the_command_line():
    log = f"{compact(worker='SyncJob', took=1500, tenant='a')}\n" * 2
    got = summarize("-", "--log-keys", "job=worker duration=took:ms", stdin=log)
    assert [(row["method"], row["endpoint"], row["total_s"]) for row in got["rows"]] == [("JOB", "SyncJob", 3)]
    assert "--log-keys" in refusal("summarize", "-", stdin=log)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("duration=took", ":ms"),
        ("durtion=took:ms", "duration"),
        ("took", "COLUMN=KEY"),
        ("path=url", "must name the duration"),
        ("duration=a:s stream=web", "application"),
    ],
)
def test_a_wrong_table_is_refused(keys, words):
    assert words in refusal("summarize", "-", "--log-keys", keys, stdin='{"took":1}\n')


@pytest.mark.parametrize("extra", [" error='KeyError: no key' user_id=7", " user_id=7 error='KeyError: the first line"])
def test_an_error_may_follow_the_duration(extra):
    want = {"error": "KeyError", "field.user_id": "7"}
    assert stream_of([lograge(extra)]).only(*want) == want
