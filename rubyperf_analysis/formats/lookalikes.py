"""Files that people take for captures, each with what it is and the way out."""

import re

from rubyperf_analysis.source.stream import Head

_UNPACK = "Unpack it, and name the folder."

_BY_MAGIC = (
    (
        rb"PERFILE2|2ELIFREP",
        "this is perf's binary perf.data",
        "Run `perf script -i perf.data > perf.txt` on the machine that recorded it, and read perf.txt.",
    ),
    (rb"PK\x03\x04", "this is a zip archive", _UNPACK),
    (rb"(?s:.{257})ustar[\x00 ]", "this is a tar archive", _UNPACK),
    (rb"PAR1", "this is a Parquet file", "Open it with pandas.read_parquet, or name the capture that it came from."),
)

_BY_TEXT = (
    (
        r"(?m)^(?:\S*/)?[sl]trace: ",
        "this holds only the tracer's own messages, and no calls",
        "Fix what the message reports, and capture again.",
    ),
    (
        r'Started [A-Z]+ "/[^\n]*" for ',
        "this is a Rails log in which no request completes",
        "Set config.log_level to :info, and copy a longer part of the log.",
    ),
    (
        r"(?m)^\s*% self +% total +name|^Summary of profiling data",
        "this is rbspy's summary, which has no stacks",
        "Capture with `rbspy record --format collapsed --file stacks.folded`.",
    ),
    (
        r"(?m)^ +\d+ +\( *[\d.]+%\) +\S|^ *samples: +\d+ self \(",
        "this is the output of `stackprof --method` or `--files`, which shows only a part of the profile",
        "Name the dump itself.",
    ),
    (
        r"(?m)^\| Samples +\| % +\|",
        "this is the table of `vernier view`, which shows only the top frames",
        "Name the JSON file that Vernier wrote.",
    ),
    (
        r"(?m)^events: (?:wall_time|process_time|allocations|memory)$",
        "this is ruby-prof's output for KCachegrind",
        "Print it with RubyProf::FlatPrinter or RubyProf::CallStackPrinter.",
    ),
    (
        r'"\$schema" *: *"https://www\.speedscope|<svg[^>]*onload="init',
        "this is a flame graph or a speedscope file, made for a viewer",
        "Name the profile that it was made from, or record folded stacks.",
    ),
    (
        r'\A\{"address":"0x[0-9a-f]+", ?"type":|\A\{"type":"ROOT"',
        "this is a heap dump of ObjectSpace.dump_all",
        "Open it with heapy, or capture with memory_profiler or `StackProf.run(mode: :object)`.",
    ),
    (
        r"Performance counter stats for",
        "this is the output of `perf stat`, which names no code",
        "Capture with `perf record -g`, and save the output of `perf script`.",
    ),
    (
        r"(?m)^TOP: [\d.]+ MiB",
        "this is the output of derailed_benchmarks' bundle:mem",
        "Capture with `derailed exec perf:objects`, which prints memory_profiler's report.",
    ),
    (
        r'\A\s*(?:\[\s*\{|\{\n)[^}]{0,4000}"status": ?"?\d{3}\b',
        "this looks like a JSON access log that is no longer one request a line",
        "Undo that with `jq -c .`, or for an array `jq -c '.[]'`.",
    ),
    (r"(?i)\A\s*<!doctype html", "this is a web page", "Save the capture itself, as raw text."),
)


def recognise_lookalike(head: Head, *, binary: bool) -> tuple[str, str] | None:
    """Return the cause and the way out. Magic numbers are certain; text counts only when no format matched."""
    if binary:
        return next(((cause, way) for magic, cause, way in _BY_MAGIC if re.match(magic, head.data)), None)
    return next(((cause, way) for pattern, cause, way in _BY_TEXT if re.search(pattern, head.text)), None)
