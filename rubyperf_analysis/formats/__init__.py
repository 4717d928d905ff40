"""Every format that is read. Only this package knows formats; later code knows kinds."""

from rubyperf_analysis.formats import gvl_tracing, ltrace, nginx, strace
from rubyperf_analysis.formats.base import Format

FORMATS: tuple[Format, ...] = (
    gvl_tracing.FORMAT,
    ltrace.FORMAT,
    strace.FORMAT,
    nginx.FORMAT,
)
