"""stackprof's dumps, as Marshal or JSON, and its text report.

StackProf.run(mode: :cpu, raw: true, out: "stackprof.dump") { work }
stackprof stackprof.dump --limit 200 > report.txt
"""

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.stackprof import dump, report

DUMP = Format(
    name="stackprof",
    kind="profile",
    title="stackprof",
    capture='StackProf.run(mode: :cpu, raw: true, out: "stackprof.dump") { work }',
    sniff=dump.sniff,
    read=dump.read,
    joinable=dump.prepare_joining,
)
REPORT = Format(
    name="stackprof-report",
    kind="profile",
    title="stackprof report",
    capture="stackprof stackprof.dump --limit 200 > report.txt",
    sniff=report.sniff,
    read=report.read,
)
