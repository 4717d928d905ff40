"""Which files are one run, and narrowing a capture. The logs are synthetic unless they are from data/."""

import shutil

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, run_json, summarize
from tests.synthetic.logs import line, traffic, write

SHOP = {"/a": 0.05, "/b": 0.02}


def grouping(*args):
    return summarize(*args)["notes"][-1]


def test_logs_of_one_time_are_one_run_and_logs_hours_apart_are_two(tmp_path):
    hosts = [write(tmp_path / f"hosts/web{seed}.log", traffic(seed, SHOP)) for seed in (1, 2)]
    hours = [write(tmp_path / f"hours/run{seed}.log", traffic(seed, SHOP, hour=seed)) for seed in (1, 2)]
    assert "count as one run" in grouping(*hosts)
    assert "count as 2 repeated runs" in grouping(*hours)
    assert "count as 2 repeated runs" in grouping(*hosts, "--runs", "files")


def test_an_overlapping_rotation_is_counted_once(tmp_path):
    lines = traffic(1, SHOP)
    write(tmp_path / "access.log.1", lines[:600])
    write(tmp_path / "access.log", lines[400:])
    summary = summarize(tmp_path)
    assert summary["totals"]["requests"] == 1000
    assert "shares 200 lines" in summary["warnings"][0]


def test_a_side_inside_the_other_is_left_to_itself(tmp_path):
    write(tmp_path / "old/a.log", traffic(1, SHOP))
    write(tmp_path / "b.log", traffic(2, SHOP, hour=1))
    assert run_json("compare", tmp_path / "old", tmp_path)["comparisons"][0]["runs"] == {"before": 1, "after": 1}


def test_a_log_that_grows_gives_one_count(tmp_path):
    trace = rp.load(log := write(tmp_path / "log", traffic(1, SHOP)))
    with log.open("a") as file:
        file.write(line())
    assert len(trace.events) == trace.totals["requests"] == 1000


def test_a_linked_folder_is_read_and_a_loop_is_survived(tmp_path):
    write(tmp_path / "elsewhere/a.log", traffic(1, SHOP))
    (tmp_path / "incident").mkdir()
    (tmp_path / "incident/logs").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "incident/again").symlink_to(tmp_path / "incident")
    assert summarize(tmp_path / "incident")["totals"]["requests"] == 1000


def test_where_gives_a_trace_that_compares(tmp_path):
    trace = rp.load(write(tmp_path / "log", traffic(1, SHOP)))
    early, late = trace.where(until=50), trace.where(since=50)
    assert (early.totals["requests"], late.totals["requests"]) == (500, 500)
    assert list(late.where(endpoint="/a").table["count"]) == [250]
    assert rp.compare(early, late).verdict in ("same", "inconclusive")


@pytest.mark.parametrize("name", ["strace/raw-follow-tt-durations.txt.gz", "gvl/story/case3-cpu-and-io.json"])
def test_two_windows_add_up_to_the_whole(name):
    trace, total = rp.load(DATA / name), "calls" if name.startswith("strace") else "running_s"
    parts = trace.where(until=0.1).totals[total], trace.where(since=0.1).totals[total]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(trace.totals[total])


def test_no_output_replaces_an_input_or_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DATA / "strace/healthy-summary.txt", "calls.txt")
    config = write(tmp_path / "rubyperf.toml", ['[[check]]\ntrace = "calls.txt"\nmax = { calls = 1_000_000 }\n'])
    notes = write(tmp_path / "notes.xml", ["mine"])
    for target in (config, "calls.txt"):
        assert "left alone" in refusal("check", "--junit", target, "--force")
    assert "--force" in refusal("check", "--junit", notes)
    assert notes.read_text() == "mine"
