"""strace and ltrace, which share the `-c` table, and the raw trace with its prefixes and split calls.

`strace` and `ltrace` each describe their dialect to `reader`, which passes a trace through the other modules:
`screen` mends a paste, `repeats` merges like calls, `peers` follows descriptors, `lines` sorts the lines into calls,
a `table` and the rest, and `calls` parses the calls.
"""

from rubyperf_analysis.formats.tracers import ltrace, strace

FORMATS = (ltrace.FORMAT, strace.FORMAT)
