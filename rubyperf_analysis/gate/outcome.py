"""What a check answers."""

from dataclasses import dataclass
from typing import Literal

from rubyperf_analysis.common.secrets import masked
from rubyperf_analysis.comparing.model import Result
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.outputs.blocks import Block

Status = Literal["passed", "inconclusive", "failed", "error"]
WORST_FIRST: tuple[Status, ...] = ("error", "failed", "inconclusive", "passed")


@dataclass(frozen=True)
class Ruling:
    """On one budget, one forbidden finding or the baseline."""

    status: Status
    sentence: str
    evidence: tuple[Block, ...] = ()
    warning: str = ""

    def __post_init__(self) -> None:
        # A budget may name a URL, and a CI log is handed round.
        object.__setattr__(self, "sentence", masked(self.sentence))


@dataclass(frozen=True, eq=False)
class Outcome:
    name: str
    rulings: tuple[Ruling, ...]
    incident: Incident | None = None

    @property
    def comparison(self) -> Result | None:
        return self.incident.comparison if self.incident else None

    @property
    def status(self) -> Status:
        return min((ruling.status for ruling in self.rulings), key=WORST_FIRST.index)

    def sentences(self, status: Status) -> list[str]:
        return [ruling.sentence for ruling in self.rulings if ruling.status == status]

    def warnings(self) -> list[str]:
        """They quote no line of a capture, because a CI log is handed round."""
        read = self.incident.warnings(quoting=False) if self.incident else []
        return list(dict.fromkeys((*read, *(each.warning for each in self.rulings if each.warning))))
