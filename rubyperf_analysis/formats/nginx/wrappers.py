"""Takes off what Docker, Kubernetes and syslog put around each line."""

import json
import re

import polars as pl

_INSTANT = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)"
_PREFIXES = (
    r"[\w.-]+ +\| ",  # docker compose
    r"\[pod/[^\] ]+\] ",  # kubectl logs --prefix
    rf"{_INSTANT} std(?:out|err) [FP] ",  # CRI
    rf"<\d+>1 {_INSTANT} \S+ \S+ \S+ \S+ (?:-|\[[^\]]*\]) ",  # syslog, RFC 5424
    rf"(?:<\d+>)?(?:[A-Z][a-z]{{2}} [ \d]?\d [\d:.]+|{_INSTANT}) (?:[\w.-]+ )?[\w./-]+(?:\[\d+\])?: ",  # syslog
    rf"{_INSTANT} ",  # docker logs --timestamps
)
_PREFIX = rf"^\s*(?:{'|'.join(_PREFIXES)})+"
_DOCKER_JSON = r'^\s*\{\s*"(?:log"\s*:\s*"|(?:time|stream)"\s*:.*"log"\s*:\s*")'


def unwrapped(lines: pl.DataFrame) -> pl.DataFrame:
    line = pl.col("line")
    if (in_docker := lines["line"].str.contains(_DOCKER_JSON)).any():
        inner = pl.when(in_docker).then(line).str.json_path_match("$.log")
        lines = lines.with_columns(line=pl.coalesce(inner, line))
    # Tabs may end an LTSV line, but nothing after them is lost.
    return lines.with_columns(line.str.replace(_PREFIX, "").str.strip_chars())


def unwrapped_line(line: str) -> str:
    """The same for one line, as sniffing must not pay for a query."""
    if re.match(_DOCKER_JSON, line):
        try:
            line = str(json.loads(line)["log"])
        except (ValueError, KeyError, RecursionError):
            return line
    return re.sub(_PREFIX, "", line).strip()
