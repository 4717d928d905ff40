"""stackprof's dumps and report, beyond the answers in data/."""

import json

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, refusal, row, run, summarize, unsourced

HERE = DATA / "stackprof"
PLAIN = HERE / "cpu-plain-0-2-21.dump"
JSON = HERE / "cpu-raw-ruby-4-0.json"
REPORT = HERE / "report-text.txt"


def counts(summary):
    return {(each["name"], each["file"]): (each["self_samples"], each["total_samples"]) for each in summary["rows"]}


def test_merging_agrees_with_stackprofs_own():
    ours = summarize(PLAIN, HERE / "cpu-plain-0-2-21-second-run.dump")
    theirs = summarize(HERE / "merged-hash-ids.dump")
    assert {key: own for key, (own, _) in counts(ours).items()} == {
        key: own for key, (own, _) in counts(theirs).items()
    }


def test_merging_unlike_versions_loses_no_sample():
    names = ("same-name-reloaded.dump", "cpu-plain-0-2-9.dump", "gc-without-frame-0-2-9.dump")
    got = summarize(*(HERE / name for name in names))
    assert got["totals"]["samples"] == sum(each["self_samples"] for each in got["rows"]) == 120 + 292 + 142
    assert row(got, name="(garbage collection)")["self_samples"] == 5 + 75


def test_dumps_in_one_file_are_added_and_a_cut_one_is_told():
    data = PLAIN.read_bytes()
    got = summarize("-", stdin=data + b"\n" + data + data[:50])
    assert row(got, name="Hash#==")["self_samples"] == 400
    assert "not read" in got["warnings"][0]
    assert summarize("-", stdin=b"\x04\x08[\x06" + data[2:])["totals"]["samples"] == 252
    assert "unlike modes" in refusal("summarize", "-", stdin=data + (HERE / "custom-mode.dump").read_bytes())


def test_overcounted_totals_are_unknown():
    for path in (HERE / "cpu-plain-0-2-9.dump", HERE / "report-text-0-2-9-over-100-percent.txt"):
        assert row(summarize(path), name="Catalog::Merger#group")["total_samples"] is None


def test_cpu_time_goes_by_the_kernels_tick_not_the_interval():
    assert summarize(HERE / "story/healthy.dump")["totals"]["total_s"] == pytest.approx(2.14, rel=0.02)


def test_a_mostly_missed_profile_warns_and_claims_no_time():
    got = summarize(HERE / "wall-sleep-mostly-missed.dump")
    assert "missed 70.3%" in got["warnings"][0]
    assert got["totals"].get("total_s") is None


def test_events_hold_every_sample_in_order():
    events = rp.load(HERE / "cpu-raw-0-2-28.dump").events
    assert events["samples"].sum() == 224
    assert events["time_s"].is_monotonic_increasing


@pytest.mark.parametrize("path", [JSON, REPORT], ids=lambda path: path.name)
def test_pasting_changes_nothing(path):
    text = json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True) if path == JSON else path.read_text()
    pasted = "$ cat profile\n```\n" + "".join(f"    {line}  \n\n" for line in text.splitlines()) + "```"
    got, want = summarize("-", stdin=pasted), summarize(path)
    assert all(got[key] == want[key] for key in ("totals", "rows", "warnings"))
    assert unsourced(got["findings"]) == unsourced(want["findings"])


def test_report_without_its_header_gives_the_printed_shares():
    got = summarize("-", stdin="".join(REPORT.read_text().splitlines(keepends=True)[5:]))
    assert got["totals"].get("samples") is None
    assert row(got, name="Hash#==")["self_share"] == pytest.approx(0.792)


def test_two_reports_in_one_file_are_not_added():
    assert "second stackprof report" in refusal("summarize", "-", stdin=REPORT.read_text() * 2)


@pytest.mark.parametrize(
    "change", [{"raw": [1, 12345, 1]}, {"raw": [5, 1]}, {"raw": ["x"]}, {"samples": 1}, {"mode": []}, {"interval": -1}]
)
def test_damage_is_refused(change):
    damaged = json.dumps(json.loads(JSON.read_text()) | change)
    assert "is damaged" in refusal("summarize", "--format", "stackprof", "-", stdin=damaged)


@pytest.mark.parametrize("path", [HERE / "custom-mode.dump", JSON, REPORT], ids=lambda path: path.name)
def test_any_cut_is_read_or_refused(path):
    data = path.read_bytes()
    for end in range(1, len(data), len(data) // 25):
        result = run("summarize", "-", stdin=data[:end])
        assert result.exit_code in (0, 2)
        assert "bug in rubyperf" not in result.stderr


def test_empty_stacks_keep_their_samples():
    profile = {"version": 1.2, "mode": "cpu", "samples": 3, "gc_samples": 0, "frames": {}, "raw": [0, 3]}
    assert summarize("-", stdin=json.dumps(profile))["totals"]["samples"] == 3
