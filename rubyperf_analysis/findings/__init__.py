"""Every pathology that is recognised."""

from rubyperf_analysis.findings import (
    file_watching,
    getpid_storm,
    gvl_saturation,
    gvl_starvation,
    kernel_lock_contention,
    latency_shift,
    load_path_search,
    no_keepalive,
    slow_clients,
    static_through_ruby,
    thread_churn,
    timezone_stat_storm,
    uncompressed_responses,
    upstream_retries,
)
from rubyperf_analysis.findings.base import Detector

DETECTORS: tuple[Detector, ...] = (
    thread_churn.DETECTOR,
    file_watching.DETECTOR,
    getpid_storm.DETECTOR,
    load_path_search.DETECTOR,
    timezone_stat_storm.DETECTOR,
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
