"""The blocks of an incident."""

from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.outputs import comparison_page
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph


def compared(incident: Incident, top: int | None) -> list[Block]:
    """The verdict, the rows that moved, and what became of the findings."""
    assert incident.comparison
    fates = incident.fates.findings()
    blocks = comparison_page.page(incident.comparison, top)
    if fates["gone"]:
        blocks.append(Paragraph(f"Findings gone: {_listed(fates['gone'])}."))
    if fates["unverified"]:
        blocks.append(
            Paragraph(f"Not seen again, but the later capture could not show it: {_listed(fates['unverified'])}.")
        )
    for fate in ("new", "remaining"):
        blocks += [Heading(f"{fate.capitalize()} findings"), *fates[fate]] if fates[fate] else []
    return blocks


def _listed(findings: list[Finding]) -> str:
    return "; ".join(f"{finding.id} ({finding.title})" for finding in findings)
