import importlib
import pkgutil
import shutil

import pytest

import rubyperf_analysis
from rubyperf_analysis.outputs.report import render_report
from tests.helpers import DATA

pytest_plugins = ["pytester"]

STORM, FIXED = (DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc"))
ONE = "def test_boot(rubyperf): rubyperf.snapshot('boot.txt')\n"
SEVERAL = """
import pytest

def test_two(rubyperf):
    rubyperf.snapshot("boot.txt")
    rubyperf.snapshot("storm.txt")
    rubyperf.snapshot("boot.txt", name="../warm up")

@pytest.mark.parametrize("id", ["a/b", "a:b", "A", "a", "a.b", "x" * 400, "x" * 401, "日本語", "../../up"])
def test_odd(rubyperf, id):
    rubyperf.snapshot("boot.txt")

class TestOther:
    def test_two(self, rubyperf):
        rubyperf.snapshot("boot.txt")
"""


@pytest.fixture(scope="module", autouse=True)
def import_whole_package():
    """pytester unloads whatever a run in this process imports, and native modules cannot be loaded twice."""
    for module in pkgutil.walk_packages(rubyperf_analysis.__path__, "rubyperf_analysis."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


@pytest.fixture
def project(pytester):
    """Its tests are in perf/, so that paths from the current folder would be wrong."""
    folder = pytester.mkdir("perf")
    shutil.copy(FIXED, folder / "boot.txt")
    shutil.copy(STORM, folder / "storm.txt")

    def run(source, *args, fresh=False):
        (folder / "test_gate.py").write_text(source)
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        return (pytester.runpytest_subprocess if fresh else pytester.runpytest)(*args)

    run.folder = folder
    run.snapshots = lambda: sorted(path.name for path in folder.glob("__rubyperf__/test_gate/*"))
    return run


def unused(result):
    return [line.rpartition("/")[2] for line in result.outlines if line.startswith("Unused snapshot")]


def test_an_unrelated_run_imports_nothing_heavy(project):
    source = """
import sys
def test_light(pytestconfig):
    assert "rubyperf_analysis.pytest_plugin" in sys.modules
    heavy = {"polars", "pandas", "numpy", "scipy", "rich", "click", "pyarrow", "matplotlib", "plotly"}
    assert not heavy & sys.modules.keys()
"""
    result = project(source, fresh=True)
    result.assert_outcomes(passed=1, warnings=0)
    result.stdout.no_fnmatch_line("=* rubyperf =*")


def test_a_failure_reads_like_a_diagnosis_without_our_frames(project):
    result = project("def test_it(rubyperf): rubyperf.check('storm.txt', max={'calls': 5000})")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        ["E*AssertionError: calls is 401,484, over the limit of 5,000.", "E*newfstatat*400,049*", "E*Remedy*Set TZ*"]
    )
    result.stdout.no_fnmatch_line("*rubyperf_analysis/*.py*")


@pytest.mark.parametrize(
    "call",
    [
        "check('boot.txt')",
        "check('gone.txt', max={'calls': 1})",
        "check('boot.txt', max={'cals': 1, 'calls': 1})",
        "check('boot.txt', maximum={'calls': 1})",
        "check(None, max={'calls': 1})",
        "snapshot('boot.txt', baseline='storm.txt')",
    ],
)
def test_misuse_is_an_error_and_no_assertion(project, call):
    result = project(f"def test_it(rubyperf): rubyperf.{call}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["E*rubyperf_analysis.common.errors.*Error: *"])
    result.stdout.no_fnmatch_line("*rubyperf_analysis/*.py*")


def test_inconclusive_passes_and_is_reported(project):
    a, b = (str(DATA / f"perf/story/ruby-2.7.2-tz-{tz}-script.txt") for tz in ("unset", "utc"))
    result = project(f"def test_it(rubyperf): rubyperf.check({a!r}, baseline={b!r})", "-q")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*::test_it: *No change beyond noise*fail_inconclusive=True*"])


def test_the_life_of_a_snapshot(project):
    missing = project(ONE)
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(["*no snapshot __rubyperf__/test_gate/test_boot.json*--rubyperf-update*"])
    assert project.snapshots() == []

    project(ONE, "--rubyperf-update").stdout.fnmatch_lines(["*Wrote __rubyperf__/test_gate/test_boot.json."])
    project(ONE).assert_outcomes(passed=1)
    project(ONE, "--rubyperf-update").stdout.no_fnmatch_line("*Wrote*")

    shutil.copy(STORM, project.folder / "boot.txt")
    worse = project(ONE)
    worse.assert_outcomes(failed=1)
    worse.stdout.fnmatch_lines(["*Worse*1,463 to 401,484*", "*If the change is meant*"])

    project(ONE, "--rubyperf-update").assert_outcomes(passed=1)
    shutil.copy(FIXED, project.folder / "boot.txt")
    better = project(ONE)
    better.assert_outcomes(passed=1)
    better.stdout.fnmatch_lines(["*Better*To keep the gain, run pytest with --rubyperf-update."])


@pytest.mark.parametrize(
    "call",
    [
        "'storm.txt', forbid='timezone-stat-storm'",
        repr(str(DATA / "strace/raw-cut-mid-line.txt.gz")),
        repr(str(DATA / "stackprof/zero-samples.dump")),
    ],
)
def test_a_bad_capture_is_not_enshrined(project, call):
    project(f"def test_it(rubyperf): rubyperf.snapshot({call})", "--rubyperf-update").assert_outcomes(failed=1)
    assert project.snapshots() == []


def test_a_snapshot_remembers_its_operations(project):
    source = "def test_it(rubyperf): rubyperf.snapshot('boot.txt'{})"
    project(source.format(", per=1000"), "--rubyperf-update")
    project(source.format(", per=1000")).assert_outcomes(passed=1)
    project(source.format(", per=500")).stdout.fnmatch_lines(["*Worse*"])
    project(source.format("")).stdout.fnmatch_lines(["*saved with per = 1,000*"])


def test_one_name_twice_is_an_error(project):
    source = "def test_it(rubyperf):\n  for each in ('boot.txt', 'storm.txt'): rubyperf.snapshot(each, name='x')"
    project(source, "--rubyperf-update").stdout.fnmatch_lines(["*already has a snapshot named 'x'*"])


def test_every_snapshot_has_its_own_portable_file(project):
    project(SEVERAL, "--rubyperf-update").assert_outcomes(passed=11)
    names = project.snapshots()
    assert len({name.lower() for name in names}) == 13
    assert all(name.isascii() and len(name) < 120 for name in names)
    assert {"test_two.json", "test_two.2.json"} < set(names)
    result = project(SEVERAL)
    result.assert_outcomes(passed=11)
    assert unused(result) == []


def test_unused_snapshots_are_reported_and_kept(project):
    project(ONE + "def test_two(rubyperf): [rubyperf.snapshot('boot.txt') for _ in 'ab']", "--rubyperf-update")
    shutil.copytree(project.folder / "__rubyperf__/test_gate", project.folder / "__rubyperf__/test_deleted")
    result = project("def test_two(rubyperf): rubyperf.snapshot('boot.txt')", "--rubyperf-update")
    assert result.ret == 0
    assert unused(result) == ["test_boot.json", "test_two.2.json", "test_two.json", "test_boot.json", "test_two.2.json"]
    assert len(project.snapshots()) == 3


@pytest.mark.parametrize(
    ("boot", "args"),
    [
        (ONE, ["-k", "other"]),
        (ONE, ["--deselect", "perf/test_gate.py::test_boot"]),
        (ONE, ["perf/test_gate.py::test_other"]),
        (ONE, ["--collect-only"]),
        (ONE, ["--setup-only"]),
        ("def test_first(): assert 0\n" + ONE, ["-x"]),
        ("def test_boot(rubyperf): assert 0\n", []),
        ("def test_boot(no_such_fixture): pass\n", []),
        ("import pytest\n@pytest.mark.skip\n" + ONE, []),
        ("import pytest\n@pytest.mark.xfail\ndef test_boot(): assert 0\n", []),
        (
            "import pytest\nclass TestBad:\n @pytest.mark.parametrize('a', [1])\n def test(self): pass\n",
            ["--continue-on-collection-errors"],
        ),
    ],
)
def test_nothing_is_called_unused_when_its_test_had_no_chance(project, boot, args):
    project(ONE, "--rubyperf-update")
    assert unused(project(boot + "def test_other(): pass", *args)) == []


def test_nothing_is_called_unused_when_only_failures_run_again(project):
    project(ONE + "def test_other(): assert 0", "--rubyperf-update")
    assert unused(project(ONE + "def test_other(): pass", "--lf")) == []


def test_under_xdist(project):
    pytest.importorskip("xdist")
    project(SEVERAL + ONE, "--rubyperf-update", "-n", "2").assert_outcomes(passed=12)
    shutil.copy(FIXED, project.folder / "storm.txt")
    result = project(SEVERAL, "-n", "2", "--dist", "loadgroup")
    result.assert_outcomes(passed=11)
    result.stdout.fnmatch_lines(["*::test_two: Better*"])
    assert unused(result) == ["test_boot.json"]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_the_report_holds_the_failures(project, pytester, workers):
    pytest.importorskip("xdist")
    source = f"""
import pytest, shutil
def test_passing(rubyperf): rubyperf.check("boot.txt", max={{"calls": 5000}})
def test_regressed(rubyperf): rubyperf.check("storm.txt", baseline="boot.txt", max={{"calls": 5000}})
def test_misspelt(rubyperf): rubyperf.check("boot.txt", max={{"<cals>": 5000}})
def test_expected(rubyperf):
    with pytest.raises(AssertionError): rubyperf.check("storm.txt", max={{"calls": 1}})
def test_overwritten(rubyperf, tmp_path):
    path = shutil.copy({str(DATA / "gvl/story/case3-cpu-and-io.json")!r}, tmp_path / "gvl.json")
    try: rubyperf.check(path, forbid="gvl-starvation")
    finally: shutil.copy({str(DATA / "gvl/healthy-io-no-contention.json")!r}, path)
"""
    result = project(source, "--rubyperf-report", "out/gates.html", *workers)
    result.assert_outcomes(passed=2, failed=3)
    result.stdout.fnmatch_lines(["Report on 3 failed gates: out/gates.html"])
    page = (pytester.path / "out/gates.html").read_text()
    said = ("test_regressed", "over the limit of 5,000", "Set TZ", "&lt;cals&gt;", "rewritten after it was first read")
    assert [part for part in said if part not in page] == []
    assert [part for part in ("test_passing", "test_expected", "<cals>") if part in page] == []


def test_a_passing_run_replaces_an_old_report(project, pytester):
    (pytester.path / "gates.html").write_text(render_report("1 failed gate", []))
    assert project("def test_it(): pass", "--rubyperf-report=gates.html").ret == 0
    assert "No gate failed" in (pytester.path / "gates.html").read_text()
