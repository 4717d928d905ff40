"""Keeps a finding from being confirmed where it costs next to nothing, or where its capture is in doubt."""

from dataclasses import replace

from rubyperf_analysis.common.findings import Finding


def doubted(finding: Finding, why: str, confirm: str) -> Finding:
    """The same finding, only suspected. `why` is a sentence to follow its evidence."""
    return replace(
        finding, confidence="suspected", evidence=f"{finding.evidence} {why}", confirm=finding.confirm or confirm
    )
