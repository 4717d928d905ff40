"""stackprof's dumps, as Marshal or JSON, and its text report."""

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.stackprof import dump, report

_RUN = 'StackProf.run(mode: :cpu, raw: true, out: "stackprof.dump") { work }'
_PRINT = "stackprof stackprof.dump --limit 200 > report.txt"
FORMATS = (
    Format("stackprof", "profile", "stackprof", _RUN, dump.sniff, dump.read, joinable=dump.prepare_joining),
    Format("stackprof-report", "profile", "stackprof report", _PRINT, report.sniff, report.read),
)
