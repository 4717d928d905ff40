"""A capture that is one JSON document, perhaps pasted with a prompt or code fences around it."""

from typing import Any

import orjson

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.source.reading import Reading

_START = Regex(rb'(?m)^[ \t]*+(?:\[\s*+)?\{\s*+"')


def read_json_text(reading: Reading) -> bytes:
    """Return the document alone, and count the lines around it as skipped."""
    data = reading.source.plain()
    start = found.start() if (found := _START.search(data)) else 0
    end = data.rfind(b"}") + 1
    if found and b"[" in found[0]:
        end = data.find(b"]", end) + 1
    if end <= start or data[end : end + 1] in (b",", b"]"):
        return data[start:]
    before, after = data[:start].decode(), data[end:].decode()
    reading.skip(list(enumerate(before.split("\n"), 1)))
    if after.strip():
        reading.skip(list(enumerate(after.split("\n"), data.count(b"\n", 0, end) + 1)))
    return data[start:end] if start or after.strip() else data


def parse_json(text: bytes, reading: Reading, way_out: str) -> Any:
    if len(text) > limits.JSON_BYTES:
        cause = f"it has {units.size(len(text))} of JSON, and the limit is {units.size(limits.JSON_BYTES)}"
        raise reading.error(cause, "Capture a shorter run, or sample less often.")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise reading.error(f"the JSON is cut short or damaged ({error.msg})", way_out) from None
