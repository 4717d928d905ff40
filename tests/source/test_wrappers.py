"""Real captures, with synthetic wrappers put around each line."""

import io
import json

import polars as pl
import pytest

from rubyperf_analysis.source import stream
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from tests.helpers import DATA, summarize

AT = "2026-12-25T05:25:53.508123417Z"
# Each with the time and the origin that it tells.
PREFIXES = {
    f"{AT} ": (AT, None),
    f"{AT} stdout F ": (AT, None),
    "web-1  | ": (None, "web-1"),
    f"shop_web_1  | {AT} ": (AT, "shop_web_1"),
    "[pod/web-5d9/app] ": (None, "[pod/web-5d9/app]"),
    "05:25:53 web.1  | ": (None, "web.1"),
    "<190>Dec  5 05:25:53 web01 nginx: ": (None, "web01 nginx"),
    "Dec 25 05:25:53 web01 puma[812]: ": (None, "web01 puma[812]"),
    "2026-12-25T05:25:53+0900 web01 puma[812]: ": ("2026-12-25T05:25:53+0900", "web01 puma[812]"),
    "2026-12-25T05:25:53.508123+00:00 app[web.1]: ": ("2026-12-25T05:25:53.508123+00:00", "app[web.1]"),
}
SAMPLES = (
    "nginx/ltsv-isucon.log",
    "strace/healthy-summary.txt",
    "strace/healthy-raw.txt",
    "ltrace/summary-with-syscalls.txt",
    "perf/two-events.txt",
    "stackprof/report-text.txt",
    "folded/rbspy.folded",
    "gvl/story/case3-cpu-and-io.json",
    "timings/ips-2-14-compare.txt",
    "timings/hyperfine-named.json",
)


def json_file(text, stream="stdout"):
    return json.dumps({"log": text, "stream": stream, "time": AT}) + "\n"


def lines_of(text):
    reading = Reading(stream.Source("log", io.BytesIO(text.encode())), ReadOptions())
    return pl.concat(batch.frame for batch in reading.lines(origins=True))


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_gives_its_time_and_origin(prefix):
    assert lines_of(f"{prefix}  text\n").drop("guessed_stamp").rows() == [(1, "  text", *PREFIXES[prefix])]


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("wrap", [json_file, "Dec 25 05:25:53 web01 app[812]: {}".format], ids=["docker", "journald"])
def test_a_wrapper_changes_no_figure(sample, wrap):
    wrapped = summarize("-", stdin="".join(map(wrap, (DATA / sample).read_text().splitlines(keepends=True))))
    plain = summarize(DATA / sample)
    assert (wrapped["totals"], wrapped["rows"]) == (plain["totals"], plain["rows"])


def test_the_parts_of_a_long_line_are_joined_across_batches_and_the_other_stream(monkeypatch):
    monkeypatch.setattr(stream, "CHUNK_BYTES", 100)
    first, second = "a" * 16384, "b" * 300_000
    docker = json_file(first) + json_file("other\n", "stderr") + json_file(second) + json_file("c\n")
    cri = f"{AT} stdout P {first}\n{AT} stderr F other\n{AT} stdout P {second}\n{AT} stdout F c\n"
    assert lines_of(docker)["line"].to_list() == lines_of(cri)["line"].to_list() == ["other", f"{first}{second}c"]


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-25T05:25:53.508Z pid=7 tid=1 class=Job INFO: start",
        "2026-12-25T05:25:53+00:00 GET /a 200 0.250",
        "192.0.2.1 | 25/Dec/2026:05:25:53 +0000 | GET /a HTTP/1.1",
        "    12  |   def show",
    ],
)
def test_a_program_s_own_prefix_stays(text):
    assert lines_of(text + "\n")["line"].to_list() == [text]


@pytest.mark.parametrize(("others", "first"), [(3, "text"), (4, "web-1  | text")])
def test_a_file_is_wrapped_if_over_a_fifth_of_its_lines_are(others, first):
    assert lines_of("web-1  | text\n" + "plain\n" * others)["line"][0] == first
