import gzip
import json
import re
import shutil

import pytest

from rubyperf_analysis import CaptureError
from rubyperf_analysis.api.functions import read_captures
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.diagnosis.findings import diagnose
from rubyperf_analysis.loading import saved
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, refusal, run, run_json, short_name, summarize, unsourced

STORM = DATA / "strace/story/ruby-2.4.1-tz-unset-summary.txt"
GEMS = DATA / "nginx/story/gem-server-loopback-before.log.gz"
ONE_OF_EACH_KIND = [STORM, GEMS, DATA / "stackprof/story/merge-after.dump", DATA / "gvl/story/case3-cpu-and-io.json"]
ONE_OF_EACH_KIND += [DATA / "timings/hyperfine-two-commands.json"]


def read(path):
    return read_captures(path, ReadOptions())


def text_of(captures):
    return saved.dumps([each.stored(diagnose(each.summary)) for each in captures])


def save(paths, target):
    result = run("summarize", *(paths if isinstance(paths, list) else [paths]), "--save", target)
    assert result.exit_code == 0, result.stderr
    return target


def story(folder, pattern, *sides):
    return [
        sorted(path for path in (DATA / folder).glob(pattern.format(side)) if "expected" not in path.name)
        for side in sides
    ]


PAIRS = {
    "strace": story("strace/story", "ruby-2.4.1-tz-{}-raw*", "unset", "utc"),
    "ltrace": story("ltrace/story", "ruby-{}-tz-unset-summary*", "2.4.1", "2.7.2"),
    "perf": story("perf/story", "ruby-2.7.2-tz-{}-script*", "unset", "utc"),
    "stackprof": story("stackprof/story", "merge-{}.dump", "before", "after"),
    "nginx": story("nginx/story", "gem-server-loopback-{}*", "before", "after"),
    "ab": story("timings", "{}", "ab-c4.txt", "ab-keepalive-failures.txt"),
    "runs of nginx": story("unicorn-gc/paced", "{}/*", "normal", "oob"),
    "runs of one build": story("nginx/same-build", "run-{}.log", "[123]", "[456]"),
    "runs of timelines": story("gvl/story", "case{}*.json*", "3", "[24]"),
    "mixed": story("gvl/story", "case{}*", "3-cpu", "4"),
    "mixed tracers": story(".", "*/story/ruby-2.5.7-tz-{}-*", "unset", "utc"),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_it_compares_as_its_captures_do(pair, tmp_path):
    def judged(*sides):
        result = run_json("compare", *sides)
        return (
            result["verdict"],
            {fate: unsourced(found) for fate, found in result["findings"].items()},
            [(each["runs"], each["overall"], len(each["rows"])) for each in result["comparisons"]],
        )

    folders = [tmp_path / side for side in ("before", "after")]
    for folder, paths in zip(folders, PAIRS[pair], strict=True):
        folder.mkdir()
        for number, path in enumerate(paths):
            shutil.copy(path, folder / f"{number}-{path.name}")
    before, after = (save(folder, folder.with_suffix(".json")) for folder in folders)
    assert judged(before, folders[1]) == judged(before, after) == judged(*folders)
    assert [each.totals for each in read(before)] == [each.totals for each in read(folders[0])]
    # Neither the place of the files nor their names are kept.
    assert save(PAIRS[pair][0], tmp_path / "elsewhere.json").read_bytes() == before.read_bytes()


def test_no_address_or_query_string_survives_in_rows_findings_or_warnings(tmp_path):
    """Synthetic: each secret is where a summary would otherwise repeat it."""
    line = '198.51.100.7 - - [31/Jan/2026:09:30:00 +0000] "GET {} HTTP/1.1" 200 9000 "/?s=hunter2" "curl"'
    line += " rt=0.100 urt=0.100\n"
    paths = ("/app.css?token=hunter2", "/ips/198.51.100.7", "http://198.51.100.7/x?k=hunter2", "/a;k=hunter2")
    (tmp_path / "a.log").write_text("".join(map(line.format, paths)) * 100 + "198.51.100.7 says ?k=hunter2\n")
    call = 'openat(AT_FDCWD, "/srv/{}/cache/198.51.100.7/page?k=hunter2.rb", O_RDONLY) = -1 ENOENT (No such file)\n'
    (tmp_path / "b.strace").write_text("".join(map(call.format, range(5000))))
    (tmp_path / "c.txt").write_text(
        re.sub(r"(Document Path: +)\S+", r"\1/?k=hunter2", (DATA / "timings/ab-c4.txt").read_text())
    )
    text = save(tmp_path, tmp_path / ".saved.json").read_text()
    assert all(kept in text for kept in ("static-through-ruby", "load-path-search", "Skipped 1 line", '"timings"'))
    assert not re.search(rf"hunter2|198\.51|{tmp_path.name}", text)


def test_its_size_does_not_grow_with_the_capture(tmp_path):
    log = gzip.decompress(GEMS.read_bytes())
    (tmp_path / "long.log").write_bytes(log * 200)
    assert save(tmp_path / "long.log", tmp_path / "long.json").stat().st_size < 1.2 * len(text_of(read(GEMS)))


def test_a_row_is_one_line_of_a_diff(tmp_path):
    assert '        ["newfstatat",400049,9,1680108000],' in save(STORM, tmp_path / "s.json").read_text().splitlines()


def test_saving_never_overwrites_a_capture(tmp_path):
    copy = shutil.copy(STORM, tmp_path)
    assert "left alone" in refusal("summarize", copy, "--save", copy)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent=4),
        lambda text: json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs)))),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")),
        lambda text: re.sub(r"(\d)\.0(?=[,\]\n])", r"\1", text),  # as jq does
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f"$ cat saved.json\n```json\n{text}```\n",
    ],
)
def test_a_formatter_changes_nothing(tmp_path, reformat):
    text = text_of(read(ONE_OF_EACH_KIND))
    (tmp_path / "saved.json").write_text(reformat(text))
    assert text_of(read(tmp_path / "saved.json")) == text


def test_a_newer_version_is_refused_whatever_it_holds(tmp_path):
    (tmp_path / "new.json").write_text('{"rubyperf_summary": 2, "parts": {}}')
    assert "format version 2, and this rubyperf reads up to 1" in refusal("summarize", tmp_path / "new.json")


@pytest.mark.parametrize(
    ("source", "old", "new", "says"),
    [
        (STORM, '"rubyperf_summary": 1', '"rubyperf_summary": 0', "out of range"),
        (STORM, '"rubyperf_summary": 1', '"rubyperf_summary": true', "not of the type int"),
        (STORM, '"calls": 401484', '"calls": 500000', "its total of calls is 500000, and its tables give 401484"),
        (STORM, ",400049,", ",49,", "its tables give 1484"),
        (STORM, ",400049,", ",400049.5,", "not of the type int"),
        (STORM, ",400049,", ',"400049",', "not of the type int"),
        (STORM, ",400049,", ",-400049,", "negative"),
        (STORM, ",400049,", ",NaN,", "not a number"),
        (STORM, ",400049,", ",", "cut"),
        (STORM, '["lstat",', '["openat",', "occurs twice"),
        (STORM, '["lstat",', "[null,", "no name"),
        (STORM, '"errors","ns"]', '"errors","us"]', "its total of seconds"),
        (STORM, '"partial": false', '"partial": "false"', "not of the type bool"),
        (STORM, '"partial": false', '"partial": true, "partial": false', "occurs twice"),
        (STORM, '"kind": "calls"', '"kind": "profile"', "does not fit"),
        (STORM, '"format": "strace"', '"format": "dtrace"', "no format 'dtrace'"),
        (STORM, '"suspected"', '"maybe"', "neither confirmed nor suspected"),
        (STORM, '"diagnosis"', '"diagnoses"', "'diagnosis' is missing"),
        (STORM, '     "lines_read"', '<<<<<<< HEAD\n     "lines_read"', "line "),
        (STORM, "\n}\n", "\n}\n{}", "more follows"),
        (GEMS, '"/specs.4.8.gz",2,[', '"/specs.4.8.gz",2,[1,', "differ in length"),
        (ONE_OF_EACH_KIND[4], ",null,1]", ",null,99999999999]", "too many repeats"),
    ],
)
def test_an_edit_is_refused_with_what_is_wrong(tmp_path, source, old, new, says):
    text = text_of(read(source))
    assert old in text
    (tmp_path / "saved.json").write_text(text.replace(old, new, 1))
    message = refusal("summarize", tmp_path / "saved.json")
    assert "saved.json: this saved summary is damaged" in message
    assert says in message


def places(value, depth=0):
    """Yield each container and key of a document. Of a list of rows, the first stands for all."""
    keys = (
        value
        if isinstance(value, dict)
        else range(len(value) if depth and type(value[0]) is not list else 1)
        if value
        else ()
    )
    for key in list(keys)[:12]:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key], depth + 1)


@pytest.mark.parametrize("source", ONE_OF_EACH_KIND, ids=short_name)
def test_a_wrong_value_anywhere_gives_a_result_or_a_refusal(tmp_path, source):
    document, path = json.loads(text_of(read(source))), tmp_path / "saved.json"
    statuses = set()
    for container, key in list(places(document)):
        kept = container[key]
        for wrong in (None, [] if isinstance(kept, str) else "x"):
            container[key] = wrong
            path.write_text(json.dumps(document))
            statuses.add(status := run("summarize", path, "--json").exit_code)
            if status == 0:
                statuses.add(run("compare", path, source).exit_code)
        container[key] = kept
    assert {2} <= statuses <= {0, 2}


def test_a_cut_file_is_refused(tmp_path):
    text = text_of(read(STORM)).rstrip()
    for end in range(1, len(text), 37):
        (tmp_path / "cut.json").write_text(text[:end])
        with pytest.raises(CaptureError) as raised:
            read(tmp_path / "cut.json")
        assert not isinstance(raised.value, ReaderFault)


def test_read_options_cannot_change_a_saved_summary(tmp_path):
    log, perf = save(GEMS, tmp_path / "log.json"), save(DATA / "perf/two-events.txt", tmp_path / "perf.json")
    assert "cannot be narrowed" in refusal("summarize", log, "--since", "2026-01-01")
    assert "cannot be grouped anew" in summarize(log, "--group", "/gems/:name")["warnings"][0]
    assert "keeps only" in refusal("summarize", perf, "--event", "cache-misses")
