"""Files to which several programs write. Lines that are not from `captured` are synthetic."""

import pytest

from tests.formats.logs import captured, compact, id_of, lograge, request, stream_of, streams_of

ACCESS = '203.0.113.9 - - [01/Jan/2026:00:00:00 +0000] "GET /shelves/4 HTTP/1.1" 200 5 "-" "curl" 0.104 0.103'
THRUSTER = compact(time="2026-01-01T00:00:00Z", msg="Request", path="/shelves/4", status=200, dur=104, method="GET")
JOB = f"[ActiveJob] [SyncJob] [{id_of(9)}] Performed SyncJob (Job ID: {id_of(9)}) from Sidekiq(low) in 40000.0ms"
SIDEKIQ = "2026-01-01T00:00:00.100Z pid=7 tid=a class=SyncJob jid=b elapsed=40.1 INFO: done"
CABLE = "method= path= format= params= controller=ChatChannel action=speak status=200 duration=3.00"


def counts(lines, **options):
    return {name: stream.events.height for name, stream in streams_of(lines, **options).items()}


def test_heroku_logs_holds_the_application_and_the_router():
    streams = streams_of(captured("rails/derived-heroku.log.gz"))
    assert list(streams) == ["rails", "heroku"]
    assert streams["rails"].column("request_id") == streams["heroku"].column("request_id")


@pytest.mark.parametrize("proxy", [("nginx", ACCESS), ("thruster", THRUSTER)])
def test_each_stream_takes_its_own_lines_and_skips_none(proxy):
    lines = [f"db-1  | {text}" for text in ("ready", 'GET https://api.example/v1 200 0.120 "2026-01-01T00:00:00Z"')]
    lines += [f"web-1  | {line}" for line in (CABLE, JOB, proxy[1], *request(1))] * 3
    streams = streams_of(lines)
    assert list(streams) == ["rails", proxy[0], "active-job", "action-cable"]
    assert {(each.events.height, each.reading.skipped_lines) for each in streams.values()} == {(3, 0)}


@pytest.mark.parametrize(
    ("usual", "late", "want"),
    [
        (request(), [SIDEKIQ], {"rails": 3000, "sidekiq": 1}),
        (request(), [ACCESS], {"rails": 3000, "nginx": 1}),
        ([ACCESS], request(), {"nginx": 3000, "rails": 1}),
        ([lograge()], [CABLE], {"lograge": 3000, "action-cable": 1}),
    ],
)
def test_a_stream_that_first_shows_late_is_found(usual, late, want):
    assert counts(usual * 3000 + late) == want


@pytest.mark.parametrize("chunk_bytes", [None, 100_000])
def test_lograge_turned_on_at_noon_is_one_stream(chunk_bytes):
    stream = stream_of(request() * 2000 + [lograge()] * 30, chunk_bytes=chunk_bytes)
    assert stream.column("request_s") == [0.1] * 2000 + [0.10025] * 30


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_request_that_two_producers_log_counts_once(has_ids):
    def both(number):
        return [*request(number if has_ids else None), f"[{id_of(number)}] " * has_ids + lograge(f" user_id={number}")]

    lines = [line for number in range(600) for line in both(number)]
    stream = stream_of(lines, chunk_bytes=70_000)
    assert stream.column("request_s") == [0.1] * 600
    assert "counted once" in stream.reading.warnings[0]
    assert not has_ids or stream.column("field.user_id") == [str(number) for number in range(600)]
    assert counts(lines, format="lograge") == {"lograge": 600}


def test_a_job_that_sidekiq_and_active_job_both_log_counts_once():
    stream = stream_of([JOB, SIDEKIQ, JOB.replace("SyncJob", "AsyncJob")] * 2)
    assert stream.events.select("action", "request_s", "job_queue").rows()[:2] == [
        ("SyncJob", 40.1, "low"),
        ("AsyncJob", 40.0, "low"),
    ]
    assert stream.events.height == 4


def test_common_logger_is_read_among_unicorn_s_own_lines():
    lines = captured("production/isu-19/during/unicorn.stderr.log.gz")
    stream = streams_of(lines)["rack"]
    assert stream.column("request_s") == [float(line.split()[-1]) for line in lines if ' HTTP/1.0" ' in line]
    assert stream.reading.skipped_lines == 0


def test_a_log_format_is_taken_at_its_word():
    line = '::1 - - [01/Jan/2026:00:00:00 +0000] "GET /a HTTP/1.1" 200 5 0.2512'
    log_format = '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent $request_time'
    assert counts([line], log_format=log_format) == {"nginx": 1}


def test_an_access_log_s_bare_upstream_and_id_are_known_by_their_shape():
    tails = ["- -", f"10.0.0.1:3000, 10.0.0.2:3000 {id_of(1)}", f"10.0.0.1:3000 {id_of(2)}"]
    stream = stream_of([f"{ACCESS} {tail} account=7" for tail in tails])
    assert stream.column("upstream") == [None, "10.0.0.2:3000", "10.0.0.1:3000"]
    assert stream.column("request_id") == [None, id_of(1), id_of(2)]
    assert stream.column("field.account") == ["7"] * 3


AT = "2026-01-01T00:00:01"
WRAPPERS = {
    "heroku": (f"{AT}.000000+00:00 app[web.1]: {{}}".format, "web.1"),
    "heroku-drain": (f"83 <190>1 {AT}+00:00 host app web.1 - {{}}".format, "web.1"),
    "journald": ("2026-01-01T09:00:01+0900 web1 bundle[812]: {}".format, "web1"),
    "journald-unix": ("1767225601.000000 web1 bundle[812]: {}".format, "web1"),
    "journald-json": (
        lambda text: compact(__REALTIME_TIMESTAMP="1767225601000000", _HOSTNAME="web1", MESSAGE=text),
        "web1",
    ),
    "rfc-5424": (f"<14>1 {AT}Z web1 puma 812 - - {{}}".format, "web1"),
    "fly": (f"{AT}Z app[0a1b2c3d4e5f60] ams [info]{{}}".format, "0a1b2c3d4e5f60"),
    "kubectl": (f"[pod/web-5d9/app] {AT}.000000000Z {{}}".format, "web-5d9"),
    "stern": (f"web-5d9f8b7c6d-x2x7q app {AT}.000000000Z {{}}".format, "web-5d9f8b7c6d-x2x7q"),
    "cri": (f"{AT}.000000000Z stdout F {{}}".format, None),
    "docker": (lambda text: compact(log=f"{text}\n", stream="stdout", time=f"{AT}.000000000Z"), None),
    "compose": (f"web-2  | {AT}.000000000Z {{}}".format, "web-2"),
    "kamal": (f"App Host: 192.0.2.4\n{AT}.000000000Z {{}}".format, "192.0.2.4"),
    "aws-logs-tail": (f"{AT}.000000+00:00 ecs/web/3f2a9c {{}}".format, "3f2a9c"),
    "cloudwatch": (
        lambda text: compact(logStreamName="i-0ab1", timestamp=1767225601000, message=text, ingestionTime=1),
        "i-0ab1",
    ),
    "google-cloud": (
        lambda text: compact(textPayload=text, resource={"labels": {"pod_name": "web-5d9"}}, timestamp=f"{AT}Z"),
        "web-5d9",
    ),
    "fly-json": (lambda text: compact(level="info", message=text, host="0a1b", timestamp=f"{AT}Z"), "0a1b"),
    "firelens": (lambda text: compact(container_id="0a", container_name="web", log=text, time=f"{AT}Z"), "web"),
    "cloud-foundry": (f"{AT}.00+0000 [APP/PROC/WEB/0] OUT {{}}".format, "APP/PROC/WEB/0"),
    "scalingo": ("2026-01-01 01:00:01.000 +0100 CET [web-1] {}".format, "web-1"),
    "loki": (f'{AT}Z {{{{app="shop", pod="web-5d9"}}}} {{}}'.format, "web-5d9"),
    "digital-ocean": (f"web {AT}.000000000Z {{}}".format, "web"),
    "runit": ("2026-01-01_00:00:01.00000 {}".format, None),
    "unknown": (f"shop {AT}Z web stdout\t{{}}".format, None),
    "bare-time": (f"{AT}.000Z {{}}".format, None),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("lines", [[lograge()], request(1)], ids=["lograge", "rails"])
def test_a_wrapper_gives_the_clock_and_the_server(wrapper, lines):
    wrap, server = WRAPPERS[wrapper]
    want = {"time": "2026-01-01 00:00:01.000", "server": server, "action": "ShelvesController#show"}
    assert stream_of(list(map(wrap, lines))).only(*want) == want


def test_syslog_s_time_is_the_last_resort():
    guessed = stream_of([f"Mar  5 10:00:01 web1 puma[812]: {lograge()}"])
    assert guessed.only("time")["time"].endswith("-03-05 10:00:01.000")
    assert "no year" in guessed.reading.warnings[0]
    dated = stream_of([f"Mar  5 10:00:01 web1 puma[812]: {line}" for line in request(1)])
    assert dated.only("time", "pid") == {"time": "2026-01-01 00:00:00.100", "pid": 812}


def test_a_json_formatter_s_request_id_pairs_its_lines():
    both = zip(request(), request(action="HostsController#index", ms=900), strict=True)
    lines = [compact(msg=text, request_id=id_of(at)) for pair in both for at, text in enumerate(pair)]
    streams = streams_of([*lines, THRUSTER])
    assert streams["rails"].column("action") == ["ShelvesController#show", "HostsController#index"]
    assert streams["thruster"].events.height == 1


def test_a_database_s_lines_beside_the_requests_are_mentioned():
    statement = "db-1   | 2026-01-01 00:00:00.000 UTC [27] LOG:  duration: 900.1 ms  statement: SELECT 1"
    stream = stream_of([statement, *(f"web-1  | {line}" for line in request(1))])
    assert "--format postgresql" in stream.reading.warnings[0]


def test_the_application_s_own_calls_are_no_proxy_s_log():
    call = "I, [2026-01-01T00:00:00.000000 #7]  INFO -- : GET path=/v1/charges status=200 request_time=0.300"
    assert counts([*request(1), call, "note request_time=0.3"]) == {"rails": 1}
