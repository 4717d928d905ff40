import shutil
from xml.etree import ElementTree

import pytest

from tests.helpers import DATA, refusal, run

PASSES = '[[check]]\ntrace = "fixed.txt"\nmax = { calls = 5000, openat.errors = 400 }\n'
FAILS = '[[check]]\ntrace = "storm.txt"\nforbid = ["timezone-stat-storm"]\nmax = { calls = 5000 }\n'
ERRS = '[[check]]\ntrace = "missing.txt"\nmax = { calls = 5000 }\n'
DOUBTS = '[[check]]\ntrace = "a.perf"\nbaseline = "b.perf"\n'


@pytest.fixture
def config(tmp_path):
    folder = tmp_path / "perf [ci]"
    folder.mkdir()
    for name, source in {
        "fixed.txt": "strace/story/ruby-2.4.1-tz-utc-summary.txt",
        "storm.txt": "strace/story/ruby-2.4.1-tz-unset-summary.txt",
        "a.perf": "perf/story/ruby-2.7.2-tz-unset-script.txt",
        "b.perf": "perf/story/ruby-2.7.2-tz-utc-script.txt",
    }.items():
        shutil.copy(DATA / source, folder / name)

    def write(text, encoding="utf-8"):
        (folder / "rubyperf.toml").write_text(text, encoding)
        return folder / "rubyperf.toml"

    return write


def test_the_shipped_example_passes():
    result = run("check", "--config", DATA / "rubyperf.toml")
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.endswith("6 checks: 6 passed.\n")


@pytest.mark.parametrize(
    ("text", "status", "tally"),
    [
        (PASSES, 0, "1 check: 1 passed."),
        (PASSES.replace("fixed.txt", "fix*"), 0, "1 check: 1 passed."),
        (PASSES.replace("400", "206"), 1, "1 check: 1 failed."),
        (DOUBTS, 0, "1 check: 1 inconclusive."),
        (DOUBTS + "fail_inconclusive = true", 1, "1 check: 1 failed."),
        (FAILS + PASSES, 1, "2 checks: 1 failed, 1 passed."),
        (ERRS + FAILS + PASSES, 2, "3 checks: 1 error, 1 failed, 1 passed."),
        (PASSES + "forbids = []\n" + FAILS, 2, "2 checks: 1 error, 1 failed."),
    ],
)
def test_every_check_runs_and_the_worst_sets_the_status(config, text, status, tally):
    result = run("check", "--config", config(text))
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (status, tally)


def test_the_config_is_found_in_the_current_folder(config, monkeypatch):
    monkeypatch.chdir(config(FAILS, "utf-16").parent)
    assert run("check").exit_code == 1


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "holds no checks"),
        ("check = []", "holds no checks"),
        ('[check]\ntrace = "fixed.txt"', "[[check]]"),
        (PASSES.replace("[[check]]", "[[checks]]"), "Did you mean 'check'?"),
        (PASSES + "basline = 'storm.txt'", "Did you mean 'baseline'?"),
        (PASSES.replace("5000", "250ms"), "line 3"),
        ("[[check]]\nmax = { calls = 1 }", "names no capture"),
        (ERRS, "missing.txt: no "),
    ],
)
def test_a_bad_config_is_named_with_its_fault(config, text, says):
    message = refusal("check", "--config", config(text))
    assert "rubyperf.toml" in message
    assert says in message


def test_a_missing_config(tmp_path):
    assert "--config" in refusal("check", "--config", tmp_path / "rubyperf.toml")


def test_toml_times_select_requests(config):
    text = f"[[check]]\ntrace = '{DATA}/nginx/combined.log'\nuntil = 2001-01-01T00:00:00Z\nmax = {{ requests = 1 }}"
    assert "matches nothing" in refusal("check", "--config", config(text))


def test_junit_has_a_case_for_each_check(config, tmp_path):
    run("check", "--config", config(PASSES + PASSES + FAILS + ERRS + DOUBTS), "--junit", tmp_path / "out/junit.xml")
    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert suite.attrib == {"name": "rubyperf", "tests": "5", "failures": "1", "errors": "1", "skipped": "1"}
    assert [case[0].tag for case in suite] == ["system-out", "system-out", "failure", "error", "skipped"]
    assert len({case.get("name") for case in suite}) == 5
    assert "401,484, over the limit of 5,000" in suite[2][0].get("message")
    assert "Set TZ" in suite[2][0].text


def test_a_broken_config_replaces_the_junit_of_an_earlier_pass(config, tmp_path):
    for text in (PASSES, "[["):
        run("check", "--config", config(text), "--junit", tmp_path / "junit.xml")
    assert ElementTree.parse(tmp_path / "junit.xml").find("testsuite").get("errors") == "1"


def test_text_from_a_capture_stays_text(config, tmp_path):
    path = config('[[check]]\nname = "a\\u0000\\uffff<b>"\ntrace = "odd.folded"\nformat = "folded"\nmax.samples = 1')
    (path.parent / "odd.folded").write_text("main;<script>]]>&\x01\x08\ufffe|[x](y) 7\n")
    result = run("check", "--config", path, "--junit", tmp_path / "junit.xml", "--markdown")
    assert "<script>]]>&" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text
    assert result.exit_code == 1
    assert not any(active in result.stdout for active in ("<script>", "<b>", "[x](y)", "\x08"))


def test_markdown_leads_with_the_tally_and_the_failures(config):
    text = run("check", "--config", config(PASSES + FAILS), "--markdown").stdout
    assert text.startswith("**2 checks: 1 failed, 1 passed.**\n\n### FAILED: storm.txt")
    assert "| newfstatat | 400,049 |" in text
