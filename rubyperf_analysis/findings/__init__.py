"""Every pathology that is recognised."""

from rubyperf_analysis.findings import (
    gvl_saturation,
    gvl_starvation,
    kernel_lock_contention,
    latency_shift,
    no_keepalive,
    slow_clients,
    static_through_ruby,
    uncompressed_responses,
    upstream_retries,
)
from rubyperf_analysis.findings.base import Detector

DETECTORS: tuple[Detector, ...] = (
    gvl_starvation.DETECTOR,
    gvl_saturation.DETECTOR,
    latency_shift.DETECTOR,
    slow_clients.DETECTOR,
    upstream_retries.DETECTOR,
    no_keepalive.DETECTOR,
    uncompressed_responses.DETECTOR,
    static_through_ruby.DETECTOR,
    kernel_lock_contention.DETECTOR,
)
