"""Every pathology that is recognised."""

from rubyperf_analysis.findings import (
    file_watching,
    gc_pressure,
    getpid_storm,
    gvl_saturation,
    gvl_starvation,
    hot_frame,
    kernel_lock_contention,
    latency_shift,
    load_path_search,
    no_keepalive,
    regexp_backtracking,
    slow_clients,
    static_through_ruby,
    thread_churn,
    timezone_stat_storm,
    tls_handshake,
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
    gc_pressure.DETECTOR,
    hot_frame.DETECTOR,
    tls_handshake.DETECTOR,
    regexp_backtracking.DETECTOR,
)
