"""Every cause that is recognised. Each file here but `base.py` defines one as `CAUSE`, and needs no other mention."""

from importlib import import_module
from pkgutil import iter_modules

from rubyperf_analysis.causes.base import Cause

_MODULES = (import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__))
CAUSES: dict[str, Cause] = {module.CAUSE.id: module.CAUSE for module in _MODULES if hasattr(module, "CAUSE")}
