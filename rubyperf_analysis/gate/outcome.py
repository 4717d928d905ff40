"""What a check answers, and how that is shown: as blocks for a page, or as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from rubyperf_analysis.common import units
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.comparing.results import Result
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.outputs import summary_page
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph
from rubyperf_analysis.outputs.terminal import as_text

Status = Literal["passed", "inconclusive", "failed", "error"]
WORST_FIRST: tuple[Status, ...] = ("error", "failed", "inconclusive", "passed")
_TONES = {"passed": "quiet", "inconclusive": "inconclusive", "failed": "worse", "error": "mixed"}
# An inconclusive check is skipped: JUnit has no other way to say "neither".
_JUNIT_TAGS = {"failed": "failure", "error": "error", "inconclusive": "skipped"}
_JUNIT_COUNTS = {"failures": "failed", "errors": "error", "skipped": "inconclusive"}
_NOT_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


@dataclass(frozen=True)
class Ruling:
    """On one budget, one forbidden finding or the baseline."""

    status: Status
    sentence: str
    evidence: tuple[Block, ...] = ()
    warning: str = ""
    is_regression: bool = False
    """It failed against the baseline, so a new baseline would accept it."""

    def __post_init__(self) -> None:
        # A budget may name a URL, and a CI log is handed round.
        object.__setattr__(self, "sentence", mask_secrets(self.sentence))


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

    @property
    def heading(self) -> Heading:
        return Heading(f"{self.status.upper()}: {self.name}")

    def sentences(self, status: Status) -> list[str]:
        return [ruling.sentence for ruling in self.rulings if ruling.status == status]

    def warnings(self) -> list[str]:
        """They quote no line of a capture, because a CI log is handed round."""
        read = self.incident.warnings(quoting=False) if self.incident else []
        return list(dict.fromkeys((*read, *(each.warning for each in self.rulings if each.warning))))


def list_rulings(outcome: Outcome) -> list[Block]:
    """The worst first, because pytest's short summary shows one line."""
    ordered = sorted(outcome.rulings, key=lambda ruling: WORST_FIRST.index(ruling.status))
    return [Paragraph(ruling.sentence, _TONES[ruling.status]) for ruling in ordered]


def _list_details(outcome: Outcome) -> list[Block]:
    """What broke, the rows behind it, and the findings with their remedies."""
    blocks = list_rulings(outcome)
    evidence = [block for ruling in outcome.rulings for block in ruling.evidence]
    blocks += [block for index, block in enumerate(evidence) if block not in evidence[:index]]
    if outcome.sentences("failed") and outcome.incident:
        blocks += outcome.incident.diagnosis.findings
    return blocks


def build_section(outcome: Outcome) -> list[Block]:
    return [outcome.heading, *_list_details(outcome)]


def list_warnings(outcome: Outcome) -> list[Block]:
    return summary_page.list_warnings(outcome.warnings())


def as_plain_text(outcome: Outcome) -> str:
    return as_text([*_list_details(outcome), *list_warnings(outcome)])


def tally_outcomes(outcomes: Sequence[Outcome]) -> Paragraph:
    counts = Counter(outcome.status for outcome in outcomes)
    parts = [
        units.counted(counts[status], status) if status == "error" else f"{counts[status]} {status}"
        for status in WORST_FIRST
        if counts[status]
    ]
    worst = next(status for status in WORST_FIRST if counts[status])
    tone = "better" if worst == "passed" else _TONES[worst]
    return Paragraph(f"{units.counted(len(outcomes), 'check')}: {', '.join(parts)}.", tone)


def as_junit(outcomes: Sequence[Outcome]) -> str:
    counts = {name: str(sum(each.status == status for each in outcomes)) for name, status in _JUNIT_COUNTS.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "rubyperf", "tests": str(len(outcomes)), **counts})
    for outcome in outcomes:
        case = ElementTree.SubElement(suite, "testcase", classname="rubyperf", name=_escape_for_xml(outcome.name))
        if tag := _JUNIT_TAGS.get(outcome.status):
            message = _escape_for_xml(" ".join(outcome.sentences(outcome.status)))
            detail = ElementTree.SubElement(case, tag, message=message)
        else:
            detail = ElementTree.SubElement(case, "system-out")
        detail.text = "\n".join(map(_escape_for_xml, as_plain_text(outcome).split("\n")))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _escape_for_xml(text: str) -> str:
    """XML cannot hold these characters even when escaped, and ElementTree does not check."""
    return make_printable(text).translate(_NOT_XML)
