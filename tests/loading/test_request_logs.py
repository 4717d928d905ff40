"""Rotations, copies, streams, and work that never ended."""

import gzip

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, run, run_json, summarize
from tests.synthetic.logs import line, rails_request, write

LINES = (
    gzip.decompress((DATA / "production/pg-20/after/web-1/production.log.gz").read_bytes()).decode().splitlines(True)
)


def after_the(words, count):
    return [number for number, text in enumerate(LINES, 1) if words in text][count]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return summarize(write(tmp_path_factory.mktemp("whole") / "production.log", LINES))


def test_a_request_that_a_rotation_cut_is_whole(whole, tmp_path):
    first, second = after_the("Started ", 30), after_the("Processing by ", 80)
    (tmp_path / "production.log.2.gz").write_bytes(gzip.compress("".join(LINES[:first]).encode()))
    write(tmp_path / "production.log.1", LINES[first:second])
    write(tmp_path / "production.log", LINES[second:])
    rotated = summarize(tmp_path)
    assert (rotated["totals"], rotated["rows"], rotated["warnings"]) == (whole["totals"], whole["rows"], [])
    counts = {row["endpoint"]: row["count"] for row in whole["rows"] if row["method"] == "GET"}
    assert (
        rp.read_rails(tmp_path).query("method == 'GET'").endpoint.value_counts().loc[list(counts)].to_dict() == counts
    )
    groups = run_json("requests", tmp_path, "--by", "route")
    assert (groups["requests"], [row for row in groups["rows"] if not row["route"]]) == (
        whole["totals"]["requests"],
        [],
    )


def test_a_request_in_two_files_counts_once(whole, tmp_path):
    write(tmp_path / "a.log", LINES[: after_the("Completed ", -1)])
    write(tmp_path / "b.log", [f"web-1  | {text}db-1   | checkpoint\n" for text in LINES])
    both = summarize(tmp_path)
    assert both["totals"] == whole["totals"]
    assert f"shares {whole['totals']['requests']} requests" in both["warnings"][0]
    assert run_json("requests", tmp_path)["requests"] == whole["totals"]["requests"]


def test_an_id_that_a_client_always_sends_joins_nothing(tmp_path):
    """Synthetic."""
    for host in (1, 2):
        write(tmp_path / f"web{host}.log", [line(second=n, tail=f" rt=0.0{host}0 rid={7:032x}") for n in range(5)])
    assert summarize(tmp_path)["totals"]["requests"] == run_json("requests", tmp_path)["requests"] == 10


def test_each_stream_of_a_file_has_a_summary_also_from_a_pipe(tmp_path):
    """Synthetic."""
    job = "[ActiveJob] [MailJob] [{0:032x}] Performed MailJob (Job ID: {0:032x}) from Async(default) in 4000.0ms\n"
    log = write(tmp_path / "production.log", [rails_request(n) + job.format(100 + n) for n in range(5)])
    assert run("summarize", log, "--json").stdout.count("\n") == 2
    assert run("summarize", "-", "--json", stdin=log.read_text()).stdout.count("\n") == 2
    assert (rp.load(log).totals["max_s"], len(rp.load(log).events), len(rp.read_rails(log))) == (0.03, 5, 10)
    assert run_json("requests", log)["rows"][0]["latency_s"] == 0.03
    assert run_json("requests", log, "--where", "stream=job")["rows"][0]["endpoint"] == "MailJob"


@pytest.mark.parametrize(("lost", "status"), [(range(0, 90, 10), 2), (range(98, 100), 0)], ids=["killed", "cut off"])
def test_a_gate_does_not_pass_over_killed_requests(lost, status, tmp_path):
    """Synthetic."""
    log = write(tmp_path / "log", [rails_request(n, lines=2 if n in lost else 3) for n in range(100)])
    summary = summarize(log, "--save", tmp_path / "saved.json")
    assert summary["totals"]["requests"] == len(rp.load(log).events) == 100 - len(lost)
    assert (
        f"{len(lost)} requests that began and never completed, all of OrdersController#show" in summary["warnings"][0]
    )
    for trace in ("log", "saved.json"):
        config = write(tmp_path / "rubyperf.toml", [f'[[check]]\ntrace = "{trace}"\nmax = {{ p95 = "100ms" }}\n'])
        assert run("check", "--config", config).exit_code == status


def test_a_log_of_whole_seconds_shows_no_finer_time(tmp_path):
    """Synthetic."""
    assert set(rp.read_rails(write(tmp_path / "log", map(rails_request, range(5)))).time.dt.microsecond) == {0}
