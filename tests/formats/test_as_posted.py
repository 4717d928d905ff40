"""Captures in the shapes that people post them in. Each is a real capture, edited, or else synthetic."""

import gzip
import json
import re

import pytest

from tests.helpers import DATA, run, run_json, summarize
from tests.synthetic.logs import line

AT, REQUEST = "01/Jan/2026:00:00:00 +0000", "GET /a?b=1 HTTP/1.1"


@pytest.mark.parametrize(
    "text",
    [
        f'[{AT}] 10.0.0.1 - shop.example to: 127.0.0.1:3000: "{REQUEST}" 200 '
        "upstream_response_time 0.100 request_time 0.300",
        f'10.0.0.1 - - [{AT}] "{REQUEST}" 200 5 "-" "curl" urt="0.100" rt=0.300',
        f'10.0.0.1 - - [{AT}] "{REQUEST}" 200 5 "-" "curl" upstream_time: 0.100s, request_time: 0.300s',
        f'2026-01-01T00:00:00+00:00|10.0.0.1|"{REQUEST}"|200|5|0.300|0.100',
        f'shop.example 10.0.0.1 [{AT}] 200 "{REQUEST}" 5 0.300 0.100',
    ],
)
def test_the_two_times_are_found_in_any_layout(text):
    summary = summarize("-", stdin=f"{text}\n" * 3)
    assert (summary["rows"][0]["endpoint"], summary["totals"]["p50_s"]) == ("/a", 0.3)
    assert summary["totals"]["upstream_s"] == pytest.approx(0.3)


def test_a_retry_on_the_first_line_does_not_set_the_layout():
    totals = summarize("-", stdin=line(tail=" 0.500 0.200, 0.300") + line(seconds=0.1) * 99)["totals"]
    assert totals["upstream_s"] == pytest.approx(10.4)


PREFIXES = {
    "docker": lambda text: f"2026-01-01T00:00:00.123456789Z {text}",
    "cri": lambda text: f"2026-01-01T00:00:00.123456789Z stdout F {text}",
    "syslog": lambda text: f"Jan  1 00:00:00 web1 app[12]: {text}",
    "compose": lambda text: f"web-1  | {text}",
    "json-file": lambda text: json.dumps({"log": text + "\n", "stream": "stdout", "time": "2026-01-01T00:00:00Z"}),
}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(
    "name", ["strace/healthy-raw.txt", "incidents/redmine-1/after/production.log.gz", "host/vmstat.txt"]
)
def test_a_log_drivers_prefix_changes_nothing(name, prefix):
    data = (DATA / name).read_bytes()
    lines = (gzip.decompress(data) if name.endswith(".gz") else data).decode().splitlines()
    got, want = summarize("-", stdin="".join(PREFIXES[prefix](each) + "\n" for each in lines)), summarize(DATA / name)
    assert got["rows"] == want["rows"]
    assert got["totals"] | {"duration_s": 0} == want["totals"] | {"duration_s": 0}


def test_strace_with_decimal_commas():
    path = DATA / "strace/healthy-summary.txt"
    assert summarize("-", stdin=re.sub(r"(?<=\d)\.(?=\d)", ",", path.read_text()))["rows"] == summarize(path)["rows"]


def test_a_mark_beside_a_row_changes_nothing():
    path = DATA / "stackprof/report-text.txt"
    assert (
        summarize("-", stdin=path.read_text().replace("Hash#==", "Hash#==  <====== here"))["rows"]
        == summarize(path)["rows"]
    )


def test_both_sides_in_one_paste_are_compared_and_not_averaged(tmp_path):
    result = "{}:\n  parse    {} (± 1.0%) i/s -  {} in   5.000000s\n"
    (paste := tmp_path / "paste").write_text(
        result.format("Before", "100.000", 500) + result.format("After", "400.000", 2000)
    )
    assert sorted(each["per_second"] for each in summarize(paste)["rows"]) == [100, 400]
    assert run_json("compare", paste)["verdict"] == "better"


def test_a_secret_in_a_load_tests_url_is_not_handed_round(tmp_path):
    text = min(DATA.glob("timings/wrk*.txt")).read_text()
    (wrk := tmp_path / "wrk.txt").write_text(re.sub(r"http://(\S+)", r"http://ann:hunter2@\1?token=hunter2", text))
    run("summarize", wrk, "--save", tmp_path / "saved.json")
    shared = [
        (tmp_path / "saved.json").read_text(),
        run("report", wrk, "-o", "-").stdout,
        run("summarize", wrk, "--markdown").stdout,
    ]
    assert ["hunter2" in each for each in shared] == [False] * 3
    assert all(shared)


def test_no_literal_of_a_query_is_handed_round(tmp_path):
    log = gzip.decompress((DATA / "incidents/shop-1/after/production.log.gz").read_bytes()).decode()
    (path := tmp_path / "log").write_text(log.replace('"products"."id" = ?', """"products"."id" = 'hunter2'"""))
    run("summarize", path, "--save", tmp_path / "saved.json")
    for shared in ((tmp_path / "saved.json").read_text(), run("report", path, "-o", "-").stdout):
        assert ("products" in shared, "hunter2" in shared) == (True, False)


def test_names_in_paths_are_one_endpoint():
    endpoints = {each["endpoint"] for each in summarize(DATA / "incidents/redmine-1/before/access.log")["rows"]}
    assert {"/projects/:slug", "/projects/:slug/issues", "/projects/:slug/wiki/:slug"} <= endpoints
