"""Real logs, and real logs rewritten into the other layouts and wrappers."""

import gzip
import json
import re

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.source import reading, stream
from tests.formats.logs import streams_of
from tests.helpers import DATA, answer_for, refusal, row, summarize
from tests.synthetic.logs import line

LOG = DATA / "nginx/combined-rt-urt.log"
LINES = LOG.read_text().splitlines()
RIGHT = answer_for(LOG)["totals"]
FORMAT = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent" $request_time $upstream_response_time'
)


def totals(lines, *args):
    found = summarize("-", *args, stdin="\n".join(lines) + "\n")["totals"]
    return {name: found[name] for name in RIGHT}


def with_tail(template):
    return [re.sub(r'(?<=") ([\d.]+) ([^"]+)$', template, each) for each in LINES]


WRAPPERS = {
    "CRI": lambda each: f"2026-12-25T05:25:53.508123417Z stdout F {each}",
    "syslog on the wire": lambda each: f"<190>Dec  5 05:25:53 web01 nginx: {each}",
    "journalctl": lambda each: f"Dec 25 05:25:53 web01 nginx[812]: {each}",
    "rsyslog": lambda each: f"2026-12-25T05:25:53.508123+09:00 web01 nginx: {each}",
    "compose with timestamps": lambda each: f"shop_web_1  | 2026-12-25T05:25:53.508123417Z {each}",
    "kubectl": lambda each: f"[pod/web-5d9/nginx] {each}",
    "json-file": lambda each: json.dumps({"log": each + "\n", "stream": "stdout"}),
    "indented": lambda each: f"    {each}  ",
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("log", ["combined-rt-urt.log", "ltsv-isucon.log", "json-unquoted-upstream.log"])
def test_every_layout_under_every_wrapper(wrapper, log):
    assert totals(map(WRAPPERS[wrapper], (DATA / "nginx" / log).read_text().splitlines())) == RIGHT


@pytest.mark.parametrize(
    "template",
    [
        r" \2 \1",
        r' "-" \1 \2',
        r' \1 "\2" .',
        r' "10.0.0.1, 10.0.0.2" request_time=\1 upstream_response_time=\2',
        r" 512 \1 \2 3.25",
    ],
)
def test_request_time_is_told_from_upstream_time_without_a_format(template):
    assert totals(with_tail(template)) == RIGHT


def test_a_late_sign_of_the_order_of_times_is_owned_up_to(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 300_000)
    summary = summarize("-", stdin="".join([line(tail=" 0.011 0.010")] * 4000 + [line(tail=" - 5.000")]))
    assert summary["totals"]["max_s"] == 5
    assert "--log-format" in summary["warnings"][0]


@pytest.mark.parametrize(
    "given",
    [
        FORMAT,
        f"log_format timed '{FORMAT}';",
        f"log_format timed escape=default '{FORMAT[:42]}' # client\n    '{FORMAT[42:]}';\n",
        'log_format timed "{}";'.format(FORMAT.replace('"', '\\"')),
        FORMAT.replace("$status", "${status}"),
    ],
)
@pytest.mark.parametrize("wrapper", [str, WRAPPERS["CRI"], WRAPPERS["json-file"]])
def test_log_format_as_string_or_directive(given, wrapper):
    assert totals(map(wrapper, LINES), "--log-format", given) == RIGHT


def test_a_log_format_may_begin_like_a_wrapper():
    log = "2026-12-25T05:25:53+00:00 GET /a 200 0.250\n"
    summary = summarize("-", "--log-format", "$time_iso8601 $request_method $uri $status $request_time", stdin=log)
    assert row(summary, endpoint="/a")["total_s"] == 0.25


@pytest.mark.parametrize(
    ("given", "cause"), [("main", "single quotes"), ("$status|$request_time", "no line fits"), ("$host", "none of")]
)
def test_a_wrong_log_format_is_refused(given, cause):
    assert cause in refusal("summarize", LOG, "--log-format", given)


def test_json_that_jq_has_rewritten():
    text = gzip.decompress((DATA / "nginx/json-nested.log.gz").read_bytes()).decode(errors="replace")
    assert totals(json.dumps(json.loads(each), sort_keys=True) for each in text.split("\n") if each) == RIGHT


def test_a_user_agent_cannot_pose_as_a_time():
    log = line(tail=" rt=0.010").replace("curl/8", "x rt=7.000 y")
    assert summarize("-", stdin=log)["totals"]["total_s"] == 0.01


def test_two_lines_torn_into_one_are_skipped():
    summary = summarize("-", stdin=line() + line()[:-4] + line() + line())
    assert (summary["totals"]["requests"], summary["skipped_lines"]) == (2, 1)
    assert "line 2" in summary["warnings"][0]


@pytest.mark.parametrize("cut", range(2, 14))
def test_a_cut_time_is_never_read_as_a_shorter_one(cut):
    whole = line(seconds=12.345)
    summary = summarize("-", stdin=whole + whole[:-cut])
    assert (summary["totals"]["requests"], summary["totals"]["total_s"]) == (1, 12.345)
    assert summary["warnings"]


@pytest.mark.parametrize("value", ["nan", "inf", "-1.000", "1e99", "fast"])
def test_a_time_that_is_no_time_is_skipped(value):
    summary = summarize("-", stdin="".join(f"uri:/a\tstatus:200\treqtime:{each}\n" for each in ("0.500", value)))
    assert (summary["totals"]["total_s"], summary["skipped_lines"]) == (0.5, 1)


@pytest.mark.parametrize("label", ["upstream_s", "latency_s", "endpoint", "number", "time", "retries"])
def test_a_label_may_be_named_like_one_of_our_columns(label, tmp_path):
    (log := tmp_path / "log").write_text(f"uri:/a\tstatus:200\t{label}:text\n")
    request = rp.read_nginx(log).iloc[0]
    assert (request.endpoint, request.dropna().tolist().count("text")) == ("/a", 1)


def test_a_damaged_minor_field_is_unknown_and_loses_no_request(tmp_path):
    (log := tmp_path / "log").write_text(line(tail=' rt=0.036 uht="0.03=7" urt="0.037"'))
    requests = rp.read_nginx(log)
    assert (requests.request_s.tolist(), requests.upstream_header_s.isna().tolist()) == ([0.036], [True])


def test_milliseconds_are_told_by_their_label():
    assert summarize("-", stdin='{"path":"/a","status":200,"duration_ms":250}\n')["totals"]["total_s"] == 0.25


def test_a_log_without_times_has_none():
    summary = summarize(DATA / "nginx/combined.log")
    assert summary["totals"]["total_s"] is summary["totals"]["p99_s"] is summary["rows"][0]["mean_s"] is None


def test_events_keep_times_apart_and_sum_retries():
    requests = rp.read_nginx(DATA / "nginx/kv-rt-uct-uht-urt.log")
    first = requests[requests.endpoint == "/retry"].iloc[0]
    assert (first.request_s, first.upstream_s, first.upstream_header_s, first.retries) == (0.026, 0.026, 0.024, 1)
    assert requests[requests.endpoint == "/static/app.css"].upstream_s.isna().all()
    assert "test user" in set(requests.user.dropna())


def test_numeric_fields_of_one_s_own_are_numbers():
    assert str(rp.read_nginx(DATA / "unicorn-gc/paced/oob/run-1.log.gz").rss_kb.dtype) == "Int64"


def test_other_fields_are_kept_as_columns():
    requests = rp.read_nginx(DATA / "nginx/ltsv-isucon.log")
    assert requests.iloc[1][["client", "host", "runtime_s"]].tolist() == ["127.0.0.1", "app.example.test", 0.000035]
    assert requests.cache.isna().all()
    ingress = rp.read_nginx(DATA / "nginx/ingress-nginx.log.gz").iloc[1]
    assert (ingress.request_length, ingress.proxy_upstream_name) == (96, "default-shop-3000")


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ('"$request_method $uri$is_args$args $server_protocol"', '"GET /users/7?a=1 HTTP/1.1"'),
        ('"$request_method $uri$is_args$args"', '"GET /users/7"'),
        ("$request_method $scheme://$host$request_uri", "GET https://shop.test/users/7?a=1"),
        ("$request_method $host:$server_port$uri", "GET shop.test:443/users/7"),
    ],
)
def test_variables_with_nothing_between_them(template, text):
    summary = summarize("-", "--log-format", f"$status {template} $request_time", stdin=f"200 {text} 0.250\n")
    assert row(summary, method="GET", endpoint="/users/:id")["total_s"] == 0.25


@pytest.mark.parametrize("tail", [" rt_ms=250", " response_time_ms=250", " apptime_us=250000", " request_time:0.250"])
def test_other_ways_to_label_a_time(tail):
    assert summarize("-", stdin=line(tail=tail))["totals"]["total_s"] == 0.25


def test_whole_numbers_are_not_taken_for_seconds():
    summary = summarize("-", stdin='{"path":"/a","status":200,"response_time":250}\n')
    assert summary["totals"]["total_s"] is None
    assert "no unit" in summary["warnings"][0]


@pytest.mark.parametrize(
    "text",
    [
        "method=GET path=/feed format=html controller=FeedsController action=show status=200 duration=150.25",
        '{"method":"GET","path":"/","controller":"FeedsController","action":"show","status":200,"duration":1.5}',
        'at=info method=GET path="/orders/1" dyno=web.1 connect=1ms service=50ms status=200 bytes=100',
    ],
)
def test_lograge_and_the_router_of_heroku_are_not_claimed(text):
    assert "nginx" not in streams_of([text])


def test_the_id_that_the_application_answered_with_comes_first(tmp_path):
    tails = (' request_id=ours sent_http_x_request_id="theirs" runtime=0.012345', " req_id=- runtime=-")
    (log := tmp_path / "log").write_text("".join(line(tail=tail) for tail in tails))
    requests = rp.read_nginx(log)
    assert (requests.request_id[0], requests.runtime_s[0]) == ("theirs", 0.012345)
    assert requests.iloc[1][["request_id", "runtime_s"]].isna().all()


@pytest.fixture
def small_batches(monkeypatch):
    """From the second batch on, lines go through one query and are not split first, as in a large log."""
    monkeypatch.setattr(reading, "_LEAST_UNSPLIT_BYTES", 0)
    return lambda: monkeypatch.setattr(stream, "CHUNK_BYTES", 16_000)


@pytest.mark.parametrize(
    "name",
    [
        "combined.log",
        "combined-rt-urt.log",
        "custom-urt-then-rt.log.gz",
        "main-xff.log.gz",
        "ltsv-isucon.log",
        "kv-rt-uct-uht-urt.log",
        "json-default-escape.log.gz",
        "iso8601-rt.log.gz",
        "format-change-untimed-to-timed.log",
        "docker-compose-prefix-with-error-lines.log",
    ],
)
def test_batches_change_no_request(name, small_batches):
    log = DATA / "nginx" / name
    whole = summarize(log)
    small_batches()
    parts = summarize(log)
    assert (parts["totals"], parts["rows"]) == (whole["totals"], whole["rows"])


@pytest.mark.parametrize(
    ("tail", "added"),
    [
        ("04 0.104", {"requests": 0, "skipped_lines": 1, "total_s": 0, "upstream_s": 0}),
        ("0.700 0.200, 0.300", {"requests": 1, "skipped_lines": 0, "total_s": 0.7, "upstream_s": 0.5}),
        ("0.700 -", {"requests": 1, "skipped_lines": 0, "total_s": 0.7, "upstream_s": 0}),
        ("0.700 0.2x", {"requests": 0, "skipped_lines": 1, "total_s": 0, "upstream_s": 0}),
    ],
)
def test_an_odd_time_in_a_later_batch(tail, added, small_batches, tmp_path):
    """The lines are synthetic."""
    start = '10.0.0.1 - - [25/Dec/2026:05:25:59 +0000] "GET /a HTTP/1.1" 200 5 "-" "-"'
    usual = [f"{start} 0.100 0.100"] * 500
    (tmp_path / "log").write_text("\n".join([*usual, f"{start} {tail}", *usual, ""]))
    small_batches()
    found = summarize(tmp_path / "log")["totals"]
    clean = {"requests": 1000, "skipped_lines": 0, "total_s": 100, "upstream_s": 100}
    assert {name: found[name] - clean[name] for name in clean} == pytest.approx(added)
