"""What the file of a cause provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

Detection = Finding | CannotTell | None


@dataclass(frozen=True)
class Detector:
    id: str
    checks: Mapping[str, Callable[[Summary], Detection]]
    """By kind. None from a check means that the capture could have shown the problem, and does not."""
