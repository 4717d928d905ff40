"""The pytest plugin. Every test run loads it, so nothing heavy is imported until a test asks for the fixture."""

import functools
import os
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.gate.snapshots import FOLDER, Ledger
from rubyperf_analysis.outputs import writing

if TYPE_CHECKING:
    from rubyperf_analysis.gate.fixture import Gate

_LEDGER = pytest.StashKey[Ledger]()
_WORKER_KEY = "rubyperf"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rubyperf", "gates on Ruby performance captures")
    group.addoption("--rubyperf-update", action="store_true", help="Write the snapshots of the tests that run.")
    group.addoption("--rubyperf-report", metavar="FILE", help="Write an HTML report on the gates that fail.")


def pytest_configure(config: pytest.Config) -> None:
    if name := config.option.rubyperf_report:
        try:
            writing.check_writable(_locate_report(config, name), writing.REPORT, force=None)
        except RubyperfError as error:
            raise pytest.UsageError(f"--rubyperf-report {error}") from None
    config.stash[_LEDGER] = Ledger()
    config.pluginmanager.register(_Bookkeeper(config), "rubyperf-bookkeeper")


@pytest.fixture
def rubyperf(request: pytest.FixtureRequest) -> "Gate":
    """Gates on captures: `rubyperf.check(trace, max=..., forbid=..., baseline=...)` and `rubyperf.snapshot(trace)`."""
    from rubyperf_analysis.gate.fixture import Gate

    item, config = request.node, request.config
    updating, reporting = config.option.rubyperf_update, bool(config.option.rubyperf_report)
    return Gate(item.path, _name_test(item), item.nodeid, config.stash[_LEDGER], updating, reporting)


def _locate_report(config: pytest.Config, name: str) -> Path:
    return config.invocation_params.dir / Path(name).expanduser()


def _name_test(item: pytest.Item) -> str:
    """Not the node id, which depends on the root folder, and to which xdist may add a group."""
    return "::".join(node.name for node in item.listchain() if node is item or isinstance(node, pytest.Class))


class _Bookkeeper:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._ledger = config, config.stash[_LEDGER]
        self._has_snapshots = functools.cache(lambda folder: (folder / FOLDER).is_dir())
        self._watched: dict[str, tuple[str, str]] = {}
        self._failed: set[str] = set()
        self._report_line = ""

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._has_snapshots(item.path.parent):
            self._ledger.collected.add((str(item.path), _name_test(item)))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._ledger.uncollected.add(os.path.normpath(self._config.rootpath / report.fspath))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        watched = (item for item in session.items if self._has_snapshots(item.path.parent))
        self._watched = {item.nodeid: (str(item.path), _name_test(item)) for item in watched}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        if test := self._watched.get(report.nodeid):
            if not report.passed or hasattr(report, "wasxfail"):
                self._ledger.unfinished.add(test)
            if report.when == "teardown":
                self._ledger.ran.add(test)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """A worker that crashed sends nothing. Its tests then count as not run."""
        if sent := getattr(node, "workeroutput", {}).pop(_WORKER_KEY, None):
            self._ledger.add(pickle.loads(sent))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = pickle.dumps(self._ledger)
        elif name := self._config.option.rubyperf_report:
            try:
                self._report_line = f"Report on {self._write_report(name)}: {name}"
            except RubyperfError as error:
                self._report_line = f"No report: {error}"
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def _write_report(self, name: str) -> str:
        from rubyperf_analysis.gate.fixture import write_report

        # A failure that its test expected, by xfail or pytest.raises, is none.
        failures = sorted((each for each in self._ledger.failures if each[0] in self._failed), key=lambda each: each[0])
        return write_report(_locate_report(self._config, name), failures)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        notes = sorted(dict.fromkeys(self._ledger.notes), key=lambda note: note[0])
        lines = [f"{test}: {sentence}" for test, sentence in notes]
        if not self._is_narrowed():
            lines += [
                f"Unused snapshot, which you can delete: {self._shorten_path(path)}"
                for path in self._ledger.list_unused()
            ]
        if lines := [*lines, *filter(None, [self._report_line])]:
            terminalreporter.section("rubyperf")
            for line in lines:
                terminalreporter.line(make_printable(line))

    def _is_narrowed(self) -> bool:
        """Some tests were never collected, or none was called."""
        option = self._config.option
        flags = ("lf", "keyword", "markexpr", "deselect", "setuponly", "setupplan")
        return any(getattr(option, flag, None) for flag in flags) or any("::" in arg for arg in self._config.args)

    def _shorten_path(self, path: Path) -> Path:
        here = self._config.invocation_params.dir
        return path.relative_to(here) if path.is_relative_to(here) else path
