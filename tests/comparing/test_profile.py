import json

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, capture_named, text_of

PERF = capture_named("perf/story/ruby-2.5.7-tz-unset-script")


def test_half_the_sampling_rate_is_no_improvement(tmp_path):
    samples = text_of(PERF).strip("\n").split("\n\n")[::2]
    (thinned := tmp_path / "perf.txt").write_text("\n\n".join(samples).replace(" 1001001 ", " 2002002 ") + "\n\n")
    change = rp.compare(PERF, thinned)
    assert change.verdict == "inconclusive"
    assert change.overall.ratio[0] == pytest.approx(1, abs=0.01)


def test_frames_match_across_addresses(tmp_path):
    for name, address, count in (("a", "55a735fe7ce8", 900), ("b", "7f0012345678", 300)):
        (tmp_path / name).write_text(f"main;#<Module:0x0000{address}>.serve {count}\nmain;other 100\n")
    first = rp.compare(tmp_path / "a", tmp_path / "b").table.iloc[0]
    assert first[["name", "before", "after", "before_share"]].tolist() == ["#<Module>.serve", 900, 300, 0.9]


def test_perf_reports_are_compared_by_the_event_count_in_their_heads():
    change = rp.compare(*(capture_named(f"perf/story/ruby-2.4.1-tz-{tz}-report") for tz in ("unset", "utc")))
    assert change.verdict == "better"


def test_shares_alone_give_no_verdict(tmp_path):
    for tz in ("unset", "utc"):
        text = capture_named(f"perf/story/ruby-2.4.1-tz-{tz}-report").read_text()
        (tmp_path / tz).write_text("".join(line for line in text.splitlines(True) if "Event count" not in line))
    change = rp.compare(tmp_path / "unset", tmp_path / "utc")
    assert change.verdict == "inconclusive"
    assert "shares only" in change.sentence


def synthetic_dump(path, samples, mode="cpu", interval=1000, missed=0):
    frames = {"1": {"name": "Array#map", "file": "app.rb", "samples": samples, "total_samples": samples}}
    header = {"version": 1.2, "mode": mode, "interval": interval, "gc_samples": 0, "missed_samples": missed}
    path.write_text(json.dumps({**header, "samples": samples, "frames": frames}))
    return path


def test_counted_allocations_are_steady(tmp_path):
    before, *afters = (synthetic_dump(tmp_path / str(count), count, "object", 1) for count in (784, 790, 980))
    assert [rp.compare(before, after).verdict for after in afters] == ["same", "worse"]


def test_missed_samples_are_cost_too(tmp_path):
    change = rp.compare(synthetic_dump(tmp_path / "a", 1500), synthetic_dump(tmp_path / "b", 500, missed=2500))
    assert (change.verdict, change.overall.ratio[0], change.table.name[0]) == ("worse", 2, "(missed samples)")


@pytest.mark.parametrize(
    ("mode", "samples", "verdict"), [("cpu", 400, "inconclusive"), ("cpu", 4000, "worse"), ("wall", 400, "worse")]
)
def test_an_interval_below_the_kernel_s_tick_fakes_no_verdict(tmp_path, mode, samples, verdict):
    # On a 250 Hz kernel, 1,000 samples asked for at 1 ms are the same 4 s as 400 at 10 ms.
    sides = synthetic_dump(tmp_path / "a", 1000, mode), synthetic_dump(tmp_path / "b", samples, mode, 10_000)
    assert rp.compare(*sides).verdict == verdict
    assert rp.compare(*reversed(sides)).verdict == verdict.replace("worse", "better")


def test_a_profile_without_samples_is_compared_by_its_total():
    whole, cut = (DATA / "ruby_prof" / name for name in ("flat.txt", "flat-min-percent.txt"))
    change = rp.compare(whole, cut)
    assert change.verdict in ("same", "inconclusive")
    assert (change.overall.before[0], change.overall.after[0]) == pytest.approx((1.139521, 1.139521))  # "Total:"


def test_perf_report_is_no_surer_than_perf_script_of_the_same_recording():
    report, script = (
        rp.compare(*(capture_named(f"perf/story/ruby-2.4.1-tz-{side}-{output}") for side in ("unset", "utc")))
        for output in ("report", "script")
    )
    figures = ["before", "after", "ratio_low", "ratio_high"]
    assert list(report.overall[figures].iloc[0]) == pytest.approx(list(script.overall[figures].iloc[0]), rel=0.01)
