import json

import rubyperf_analysis as rp
from tests.helpers import capture_named, run_json


def test_timings_say_when_there_is_no_spread():
    found = run_json("compare", *(capture_named(f"perf/story/ruby-2.4.1-tz-{tz}-benchmark") for tz in ("unset", "utc")))
    assert any("no spread" in note for note in found["comparisons"][0]["notes"])


def test_a_reported_spread_widens_the_interval(tmp_path):
    def verdict(scatter):
        for name, mean in (("a", 1.0), ("b", 2.2)):
            times = [mean - scatter, mean, mean + scatter]
            result = {"command": "job", "mean": mean, "stddev": scatter, "median": mean, "times": times}
            result |= {"user": 0, "system": 0, "min": times[0], "max": times[-1]}
            (tmp_path / name).write_text(json.dumps({"results": [result]}))
        return rp.compare(tmp_path / "a", tmp_path / "b").verdict

    assert (verdict(0.01), verdict(0.9)) == ("worse", "inconclusive")
