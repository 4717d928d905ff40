"""Every pathology that is recognised."""

from rubyperf_analysis.findings.base import Detector

DETECTORS: tuple[Detector, ...] = ()
