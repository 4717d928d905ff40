"""Ruby performance postmortems. The names in `__all__` are the whole public API; submodules are private."""

import importlib
from typing import TYPE_CHECKING, Any

from rubyperf_analysis.common.errors import CaptureError, RubyperfError, RubyperfWarning, UsageError

if TYPE_CHECKING:
    from rubyperf_analysis.api.comparison import Comparison
    from rubyperf_analysis.api.display import Finding
    from rubyperf_analysis.api.functions import (
        compare,
        incident,
        load,
        load_all,
        read_gvl,
        read_ltrace,
        read_messages,
        read_nginx,
        read_perf,
        read_queries,
        read_rails,
        read_series,
        read_stackprof,
        read_strace,
    )
    from rubyperf_analysis.api.gate import try_gate
    from rubyperf_analysis.api.incident import Incident
    from rubyperf_analysis.api.trace import Trace

__version__ = "0.3.0"

__all__ = [
    "CaptureError",
    "Comparison",
    "Finding",
    "Incident",
    "RubyperfError",
    "RubyperfWarning",
    "Trace",
    "UsageError",
    "compare",
    "incident",
    "load",
    "load_all",
    "read_gvl",
    "read_ltrace",
    "read_messages",
    "read_nginx",
    "read_perf",
    "read_queries",
    "read_rails",
    "read_series",
    "read_stackprof",
    "read_strace",
    "try_gate",
]


def __getattr__(name: str) -> Any:
    """Import on first use, because pytest imports this package in every run, for the plugin."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module(f"{__name__}.common.allocator").load_polars()
    return getattr(importlib.import_module(f"{__name__}.api.functions"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
