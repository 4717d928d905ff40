"""Every format that is read. Only this package knows formats; later code knows kinds."""

from rubyperf_analysis.formats import ltrace, nginx, strace
from rubyperf_analysis.formats.base import Format

FORMATS: tuple[Format, ...] = (
    ltrace.FORMAT,
    strace.FORMAT,
    nginx.FORMAT,
)
