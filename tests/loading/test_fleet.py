"""On a real cluster of worker processes on 127.0.0.1."""

import os
import shutil
import signal

import pytest
from distributed import Client, LocalCluster

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, run, run_json, summarize

RUNS = DATA / "nginx/same-build"


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def test_every_kind_equals_the_local_result(client):
    paths = [
        RUNS,
        DATA / "strace/story",
        DATA / "gvl/story",
        DATA / "stackprof/story",
        DATA / "timings/wrk-latency.txt",
    ]
    local, remote = (
        run("summarize", *paths, "--by", "file", "--json", *flag)
        for flag in ((), ("--scheduler", client.scheduler.address))
    )
    assert (remote.exit_code, remote.stdout) == (0, local.stdout)


def test_compare_equals_the_local_result(client):
    sides = (RUNS / "run-[123].log", RUNS / "run-[456].log")
    assert run_json("compare", *sides, "--scheduler", client.scheduler.address) == run_json("compare", *sides)


def test_the_request_table_equals_the_local_one(client):
    asked = ("requests", DATA / "production/pg-20/after", "--where", "project=northwind", "--top", "0")
    assert run_json(*asked, "--scheduler", client.scheduler.address) == run_json(*asked)


def test_urls_and_the_api(client):
    assert rp.load(f"{RUNS.as_uri()}/*.log", client=client).totals == rp.load(RUNS / "*.log").totals


def test_an_unreadable_file_fails_the_run_by_name(client, tmp_path):
    shutil.copy(RUNS / "run-1.log", tmp_path)
    (tmp_path / "run-2.log.gz").write_bytes(b"\x1f\x8b\x08\x00broken beyond repair")
    args = (tmp_path, "--scheduler", client.scheduler.address)
    assert "run-2.log.gz" in refusal("summarize", *args)
    assert summarize(*args, "--skip-unreadable")["totals"]["requests"] == 700


def test_a_pipe_is_refused(client):
    assert "pipe" in refusal("summarize", "-", "--scheduler", client.scheduler.address, stdin="x")


def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    marker = tmp_path / "killed"

    def die_at_the_third_file():
        from rubyperf_analysis.loading import fleet

        read = fleet.try_file

        def read_then_die(location, options):
            outcome = read(location, options)
            if location.name.endswith("run-3.log") and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return outcome

        fleet.try_file = read_then_die

    client.run(die_at_the_third_file)
    logs = RUNS / "*.log"
    assert summarize(logs, "--scheduler", client.scheduler.address) == summarize(logs)
    assert marker.exists()
