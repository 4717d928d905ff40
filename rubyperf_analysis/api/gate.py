"""A gate, tried from Python."""

from collections.abc import Sequence
from pathlib import Path

from rubyperf_analysis.api.display import Displayed
from rubyperf_analysis.gate import config
from rubyperf_analysis.gate.outcome import WORST_FIRST, Outcome, Status, list_rulings, tally_outcomes
from rubyperf_analysis.outputs.blocks import Block


class GateResult(Displayed):
    """What each check said. Made by `try_gate`."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._outcomes = outcomes

    @property
    def status(self) -> Status:
        """The worst of the checks': passed, inconclusive, failed or error."""
        return min((each.status for each in self._outcomes), key=WORST_FIRST.index)

    def _build_page(self) -> list[Block]:
        sections = (block for each in self._outcomes for block in (each.heading, *list_rulings(each)))
        return [*sections, tally_outcomes(self._outcomes)]


def try_gate(toml: str) -> GateResult:
    """Run the text of a `rubyperf.toml` as `rubyperf check` would. Its paths start from the working directory.

    A failed check raises nothing, so in a test use the pytest fixture instead.
    """
    path = Path("rubyperf.toml")
    return GateResult(list(config.run_checks(config.parse_tables(toml, path), path)))
