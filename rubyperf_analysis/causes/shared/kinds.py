"""The kinds of capture that causes look into, each imported when it is first used.

`summarize` imports every cause, and reads one kind. Importing the others too would add 20 ms to its start.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["profile", "queries", "series", "timeline"]

if TYPE_CHECKING:
    from rubyperf_analysis.kinds import profile, queries, series, timeline


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    return import_module(f"rubyperf_analysis.kinds.{name}")
