"""What the `rubyperf` fixture gives a test, and the report on the gates that failed."""

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import RubyperfError, UsageError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.gate import engine, snapshots
from rubyperf_analysis.gate.check import parse_check
from rubyperf_analysis.gate.outcome import Outcome, Ruling, as_plain_text, list_rulings
from rubyperf_analysis.gate.snapshots import Ledger
from rubyperf_analysis.outputs import writing
from rubyperf_analysis.outputs.blocks import Paragraph
from rubyperf_analysis.source.locate import Paths


@dataclass(repr=False)
class Gate:
    """Both methods take the keys of a `[[check]]` as keyword arguments. Relative paths start from the test's file."""

    _file: Path
    _test: str
    _node_id: str
    _ledger: Ledger
    _updating: bool
    _reporting: bool
    _unnamed: int = 0
    _taken: set[Path] = field(default_factory=set)

    def check(self, trace: Paths, **keys: Any) -> None:
        """Fail unless the capture keeps `max` and `min`, shows nothing in `forbid`, and is no worse than `baseline`."""
        __tracebackhide__ = True
        self._run_and_raise(lambda: engine.run_check(parse_check({"trace": trace, **keys}, self._file.parent)))

    def snapshot(self, trace: Paths, name: str | None = None, **keys: Any) -> None:
        """Like `check`, with a baseline beside the test. `name` tells apart the snapshots of one test."""
        __tracebackhide__ = True
        self._run_and_raise(lambda: self._snapshot({"trace": trace, "name": name, **keys}))

    def _snapshot(self, keys: dict[str, Any]) -> Outcome:
        if "baseline" in keys:
            raise UsageError("A snapshot is its own baseline. To name another, use rubyperf.check.")
        check = parse_check({**keys, "baseline": snapshots.FOLDER}, self._file.parent)
        path = self._claim_path(keys["name"])
        shown = str(path.relative_to(self._file.parent))
        if self._updating:
            outcome, text = engine.record_baseline(check)
            is_unchanged = path.is_file() and path.read_bytes() == text.encode(errors="backslashreplace")
            if outcome.status == "passed" and not is_unchanged:
                writing.write_text(path, text)
                self._add_note(f"Wrote {shown}.")
            return outcome
        if not path.is_file():
            missing = f"There is no snapshot {shown}. Run pytest with --rubyperf-update, and commit the file."
            return Outcome(check.name, (Ruling("failed", missing),))
        outcome = engine.run_check(replace(check, baseline=(os.fspath(path),)))
        if any(ruling.is_regression for ruling in outcome.rulings):
            advice = Ruling("passed", "If the change is meant, run pytest with --rubyperf-update.")
            return replace(outcome, rulings=(*outcome.rulings, advice))
        if outcome.status == "passed" and outcome.comparison and outcome.comparison.verdict == "better":
            self._add_note(f"{outcome.comparison.sentence} To keep the gain, run pytest with --rubyperf-update.")
        return outcome

    def _claim_path(self, name: str | None) -> Path:
        if not name:
            self._unnamed += 1
            name = str(self._unnamed) if self._unnamed > 1 else None
        path = snapshots.locate_snapshot(self._file, self._test, name)
        if path in self._taken:
            raise UsageError(f"This test already has a snapshot named {name!r}. Give each its own name.")
        self._taken.add(path)
        self._ledger.used.add(str(path))
        return path

    def _run_and_raise(self, run: Callable[[], Outcome]) -> None:
        __tracebackhide__ = True
        try:
            outcome = run()
        except RubyperfError as error:
            self._keep_failure(Outcome(self._test, (Ruling("error", str(error)),)))
            # The message says it all, and pytest would print every frame's source.
            raise error.with_traceback(None) from None
        if outcome.status in ("error", "failed"):
            self._keep_failure(outcome)
        if outcome.status == "error":
            raise UsageError(
                "\n".join(map(make_printable, (*outcome.sentences("error"), *outcome.sentences("failed"))))
            )
        if outcome.status == "failed":
            raise AssertionError(as_plain_text(outcome))
        for sentence in outcome.sentences("inconclusive"):
            self._add_note(f"{sentence} To fail on this, pass fail_inconclusive=True.")
        for warning in outcome.warnings():
            self._add_note(f"Warning: {warning}")

    def _keep_failure(self, outcome: Outcome) -> None:
        if self._reporting:
            self._ledger.failures.append((self._node_id, pickle.dumps(outcome)))

    def _add_note(self, sentence: str) -> None:
        self._ledger.notes.append((self._node_id, sentence))


def write_report(path: Path, failures: Sequence[tuple[str, bytes]]) -> str:
    """Return the report's title. It is written even with no failure, so that no earlier report is left to mislead."""
    from rubyperf_analysis.outputs.report import Section, render_report  # The plotting libraries are slow to import.

    outcomes = [(test, pickle.loads(pickled)) for test, pickled in failures]
    sections = [Section(test, outcome.incident, list_rulings(outcome)) for test, outcome in outcomes]
    title = units.counted(len(sections), "failed gate")
    none = Section("Gates", None, lead=[Paragraph("No gate failed in this run.", "same")])
    writing.check_writable(path, writing.REPORT, force=None)
    writing.write_text(path, render_report(title, sections or [none]))
    return title
