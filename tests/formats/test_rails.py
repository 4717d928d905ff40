"""Rails' own log. Lines that are not from `captured` are synthetic."""

from collections import Counter

import pytest
from polars.testing import assert_frame_equal

from tests.formats.logs import captured, id_of, request, stream_of, streams_of

FAILED = "500 Internal Server Error"


def test_the_exception_after_completed_is_the_request_s_error():
    lines = captured("rails/errors-bare-untagged.log")
    after_500 = [lines[at + 2].split()[0] for at, line in enumerate(lines) if line.startswith("Completed 500")]
    assert stream_of(lines).events.filter(status=500)["error"].to_list() == after_500


def test_an_exception_finds_its_request_though_its_line_has_no_prefix():
    logger = "{}, [2026-01-01T09:00:00.100000 #{}] {:>5} -- : "
    lines = [logger.format("I", 7, "INFO") + line for line in request(status=FAILED)]
    lines += [logger.format("I", 8, "INFO") + line for line in request(status="404 Not Found")]
    lines += [logger.format("F", 7, "FATAL") + "  ", "KeyError (key not found: :a):"]
    assert stream_of(lines).column("error") == ["KeyError", None]


@pytest.mark.parametrize("name", ["error-pages-complete-twice", "workers-untagged-pair-by-pid", "debug-threads-tagged"])
def test_the_size_of_the_batches_changes_nothing(name):
    lines = captured(f"rails/{name}.log.gz")[:1500]
    whole, pieces = stream_of(lines), stream_of(lines, chunk_bytes=30_011)
    assert_frame_equal(pieces.events, whole.events, check_column_order=False)
    assert pieces.reading.warnings == whole.reading.warnings


@pytest.mark.parametrize(
    ("tags", "fields"),
    [
        ("[account=7] [tenant:acme]", {"field.account": "7", "field.tenant": "acme"}),
        ("[shop.example] [203.0.113.9] [user: Jörg]", {"field.tag1": "shop.example", "field.user": "Jörg"}),
        ("[host=web2] [session_id=c0ffee]", {"server": "web2"}),
    ],
)
def test_tags_are_fields(tags, fields):
    events = stream_of([line.replace("] ", f"] {tags} ", 1) for line in request(1)]).events
    row = events.row(0, named=True)
    assert {name: value for name, value in row.items() if name.startswith(("field.", "server"))} == fields
    assert (row["action"], row["client"], row["request_id"]) == ("ShelvesController#show", "203.0.113.9", id_of(1))


def test_a_request_that_never_completes_is_a_row_with_its_start():
    killed = request(1, "ExportsController#show")[:2]
    in_middleware = [request(2)[0], f"[{id_of(2)}] ActiveRecord::ConnectionTimeoutError (could not obtain):"]
    no_route = [request(3)[0], f'[{id_of(3)}] ActionController::RoutingError (No route matches [GET] "/x"):']
    later = [line for number in range(5, 900) for line in request(number)]
    stream = stream_of([*killed, *in_middleware, *no_route, request(4)[0], *later], chunk_bytes=60_000)
    assert stream.events.filter(finished=False).select("action", "error", "request_s").rows() == [
        ("ExportsController#show", None, None),
        ("(unknown action)", "ActiveRecord::ConnectionTimeoutError", None),
    ]
    assert str(stream.events["time"][0]) == "2026-01-01 00:00:00+00:00"
    assert "2 requests with a Started line" in stream.reading.warnings[0]


def test_a_websocket_is_no_lost_request():
    cable = ['Started GET "/cable" for ::1 at 2026-01-01 09:00:00 +0900', 'Started GET "/cable/" [WebSocket] for ::1']
    stream = stream_of([*request(), *cable])
    assert (stream.events.height, stream.reading.warnings) == (1, [])


@pytest.mark.parametrize("number", [1, None])
def test_an_error_page_is_no_second_request(number):
    lines = [*request(number, status=FAILED), *request(number, "ErrorsController#show", 5, FAILED)[1:]]
    assert stream_of([*lines, *request(number)]).column("request_s") == [0.1, 0.1]


def test_threads_that_overlap_are_named_only_if_they_are_of_one_action():
    def overlapping(other):
        return [line for pair in zip(request(), request(action=other), strict=True) for line in pair] * 10

    assert set(stream_of(overlapping("ShelvesController#show")).column("action")) == {"ShelvesController#show"}
    mixed = stream_of(overlapping("CartsController#show"))
    assert set(mixed.column("action")) == {"(unknown action)"}
    assert "log_tags" in mixed.reading.warnings[0]


def test_foreman_s_tag_pairs_lines():
    both = zip(request(), request(action="HostsController#index", ms=900), strict=True)
    lines = [
        f"2026-01-01T09:00:00 [I|app|{tag * 8}] {line}" for pair in both for tag, line in zip("ab", pair, strict=True)
    ]
    assert stream_of(lines).events.select("action", "request_s", "request_id").rows() == [
        ("ShelvesController#show", 0.1, "aaaaaaaa"),
        ("HostsController#index", 0.9, "bbbbbbbb"),
    ]


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ({"parts": "Views: 2.0ms | MongoDB: 70.0ms"}, {"db_s": 0.07, "wait_s": None}),
        ({"parts": "Searchkick: 35.5ms | ActiveRecord: 1.0ms (1 query, 0 cached)"}, {"wait_s": 0.0355, "queries": 1}),
        ({"within": ["Delivered mail 77aa_1@web1.mail (80.2ms)"]}, {"wait_s": 0.0802, "wait_on": "mail"}),
        ({"within": ["  S3 Storage (40.0ms) Uploaded file to key: a"] * 2}, {"wait_s": 0.08, "wait_on": "S3 Storage"}),
    ],
)
def test_the_time_of_other_services(given, want):
    assert stream_of(request(1, **given)).only(*want) == want


def test_a_parameter_that_quotes_a_log_line_is_no_request():
    quoted = '  Parameters: {"note"=>"[x] Completed 500 Internal Server Error in 9999ms"}'
    assert stream_of(request(1, within=[quoted])).column("status") == [200]


def test_the_same_jobs_fail_alike_under_rails_6_and_7():
    """Rails 7.2 closes an attempt that `retry_on` or `discard_on` handled with `Performed`."""
    old, new = (stream_of(captured(f"jobs/activejob-{version}.log.gz")) for version in ("6.1", "7.2"))
    assert sum(old.column("failed")) == sum(new.column("failed")) == 28
    assert Counter(old.column("error")) == Counter(new.column("error"))


@pytest.mark.parametrize(
    ("tags", "adapter"),
    [("", "SolidQueue"), ("[GoodJob] [GoodJob::Scheduler(queues=* max_threads=5)-thread-1] ", "GoodJob")],
)
def test_a_job_has_its_queue_and_its_wait(tags, adapter):
    job = f"SyncJob (Job ID: {id_of(1)}) from {adapter}(low)"
    head = f"I, [2026-01-01T00:00:05.000000 #7]  INFO -- : {tags}[ActiveJob] [SyncJob] [{id_of(1)}]"
    lines = [
        "SolidQueue-1.1.0 Claim jobs (1.2ms)  process_id: 4, size: 1",
        f"{head} Performing {job} enqueued at 2026-01-01T00:00:01.000000000Z with arguments: 1",
        f"{head} Performed {job} in 1000.0ms",
    ]
    stream = streams_of(lines)["active-job"]
    assert stream.only("action", "job_queue", "waited_s") == {"action": "SyncJob", "job_queue": "low", "waited_s": 3}
    assert not [name for name in stream.events.columns if name.startswith("field.")]
    in_another_zone = stream_of([line.replace("T00:00:05", "T09:00:05") for line in lines])
    assert in_another_zone.column("waited_s") == [None]
    beside_a_request = streams_of([*request(2), *(line.replace("T00:00:05", "T09:00:05") for line in lines)])
    assert beside_a_request["active-job"].only("time", "waited_s") == {"time": "2026-01-01 00:00:05.000", "waited_s": 3}


def test_a_job_that_is_performed_inline_is_a_part_of_its_request():
    def within_job(number):
        lines = ("Delivered mail 77aa@web1.mail (80.0ms)", '  User Load (0.4ms)  SELECT "users".* FROM "users"')
        return [f"[ActiveJob] [ReceiptJob] [{id_of(number)}] {line}" for line in lines]

    lines = request(1, within=within_job(8))
    lines[2:2] = within_job(9)  # on a thread of its own
    want = {"wait_s": 0.08, "wait_on": "mail", "queries": 1}
    assert stream_of(lines).only(*want) == want


def test_spaces_at_the_ends_of_lines_lose_no_time():
    lines = captured("rails/errors-bare-untagged.log")
    times = stream_of([f"{line}  " for line in lines]).column("time")
    assert None not in times
    assert times == stream_of(lines).column("time")
