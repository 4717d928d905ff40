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
        r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d \[(?:debug|info|notice|warn|error|crit|alert|emerg)\] \d+#\d+",
        "this is an nginx error log, which records no requests",
        "Name the access log instead (see access_log in nginx.conf).",
    ),
    (
        r"(?m)^(?:\S*/)?[sl]trace: ",
        "this holds only the tracer's own messages, and no calls",
        "Fix what the message reports, and capture again.",
    ),
    (
        r'Started [A-Z]+ "/[^\n]*" for ',
        "this is a Rails application log",
        "Name the access log of the nginx in front of it instead.",
    ),
    (
        r'\A\s*(?:\[\s*\{|\{\n)[^}]{0,4000}"status": ?"?\d{3}\b',
        "this looks like a JSON access log that is no longer one request a line",
        "Undo that with `jq -c .`, or for an array `jq -c '.[]'`.",
    ),
    (r"(?i)\A\s*<!doctype html", "this is a web page", "Save the capture itself, as raw text."),
)


def lookalike(head: Head, *, binary: bool) -> tuple[str, str] | None:
    """Return the cause and the way out. Magic numbers are certain; text counts only when no format matched."""
    if binary:
        return next(((cause, way) for magic, cause, way in _BY_MAGIC if re.match(magic, head.data)), None)
    return next(((cause, way) for pattern, cause, way in _BY_TEXT if re.search(pattern, head.text)), None)
