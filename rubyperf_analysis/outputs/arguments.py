"""What a notebook or a rubyperf.toml says to read the same captures in the same way, from its own folder."""

import glob
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import find_shared_ends
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.unused_options import keep_usable
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.selection import format_moment

_LINE_COLUMNS = 100


@dataclass(frozen=True)
class OutputPlace:
    """Where a notebook will be. The paths in it, and in its gate, start from there."""

    file: Path

    @property
    def folder(self) -> Path:
        return self.file.resolve().parent

    def _list_paths(self, capture: Capture) -> list[str]:
        """Files, never their folder, which may come to hold the notebook, a report and later captures."""
        files = [self._relate_path(location) for location in capture.locations]
        pattern = self._find_pattern(files) if files[1:] else None
        return [pattern] if pattern else files

    def name_captures(self, captures: Sequence[Capture]) -> str | list[str]:
        """One path or glob if that will do, and otherwise a list."""
        found = list(dict.fromkeys(path for capture in captures for path in self._list_paths(capture)))
        return found if found[1:] else found[0]

    def _relate_path(self, location: Location) -> str:
        if location.is_url:
            return location.address
        file = Path(location.address)
        file = file.parent.resolve() / file.name
        if file.parts[:2] != self.folder.parts[:2]:
            return file.as_posix()
        path = Path(os.path.relpath(file, self.folder)).as_posix()
        # Bare, these would be standard input, a home folder and a URL.
        return f"./{path}" if path == "-" or path.startswith("~") or Location(path, path).is_url else path

    def _find_pattern(self, files: list[str]) -> str | None:
        """A glob that finds these files and no others, if there is a simple one."""
        levels = zip(*(file.split("/") for file in files), strict=False)
        pattern = "/".join(
            "*".join(map(glob.escape, find_shared_ends(names) if len(set(names)) > 1 else names[:1]))
            for names in levels
        )
        found = glob.glob(pattern, root_dir=self.folder)  # noqa: PTH207 - as `locate` expands it
        return pattern if set(found) == set(files) and not self.file.match(pattern.rpartition("/")[2]) else None


def refuse_unrepeatable(location: Location) -> None:
    if location.is_stream:
        raise UsageError(
            f"{location.name}: a notebook reads its captures each time it runs, and a pipe can be read only once. "
            "Save it to a file, and name that."
        )
    if location.is_url and location.name != location.address:
        raise UsageError(
            f"{location.name}: the URL holds a password or a signature, which the notebook would keep. "
            "Download the file, or give the credentials through the environment."
        )


def list_reading_options(capture: Capture) -> dict[str, object]:
    """Only the options that apply to this capture, because one that would change nothing is an error."""
    options = keep_usable(capture.options, capture)
    moments = {"since": options.selection.since, "until": options.selection.until}
    keys: dict[str, object] = {
        "format": options.format,
        "skip_unreadable": options.skip_unreadable,
        "log_format": options.log_format,
        "log_keys": options.log_keys,
        "where": options.selection.list_shareable_conditions(),
        "group": list(options.group),
        **{name: format_moment(moment) for name, moment in moments.items() if moment is not None},
        "event": options.event,
        "timeline": options.timeline,
        "runs": options.runs != "auto" and options.runs,
    }
    return {name: value for name, value in keys.items() if value}


def list_tolerances(policy: Policy) -> dict[str, object]:
    keys: dict[str, object] = {}
    if policy.min_effect != Policy.min_effect:
        keys["min_effect"] = f"{policy.min_effect * 100:.10g}%"
    if policy.min_delta_s != Policy.min_delta_s:
        keys["min_delta"] = f"{policy.min_delta_s * 1000:.10g}ms"
    if policy.noise is not None:
        keys["noise"] = f"{policy.noise * 100:.10g}%"
    return keys


def list_operations(policy: Policy, capture: Capture) -> dict[str, object]:
    """`per` and `operation`, for a capture that takes them. A log of requests times each one already."""
    if not policy.per or not capture.kind.takes_per:
        return {}
    counts = tuple(map(drop_zero_fraction, policy.per))
    named: dict[str, object] = {} if policy.operation == Policy.operation else {"operation": policy.operation}
    return {"per": counts[0] if counts[0] == counts[1] else counts, **named}


def drop_zero_fraction(number: float) -> float:
    """So that 100.0 is written as 100."""
    return int(number) if number == int(number) else number


def as_toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{key if key.isascii() and key.isidentifier() else as_toml(key)} = {as_toml(each)}"
            for key, each in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    # JSON's strings, numbers and lists are TOML's too, but TOML forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def write_call(function: str, *values: object, keys: Mapping[str, object]) -> str:
    """Python source. Every value becomes a literal, so that no name or path can become code."""
    parts = [*map(_write_literal, values), *(f"{name}={_write_literal(value)}" for name, value in keys.items())]
    line = f"{function}({', '.join(parts)})"
    is_short = len(line) <= _LINE_COLUMNS or line.endswith('""")')
    return line if is_short else f"{function}(\n" + "".join(f"    {part},\n" for part in parts) + ")"


def _write_literal(value: object) -> str:
    if isinstance(value, list) and len(repr(value)) > _LINE_COLUMNS:
        return "[\n" + "".join(f"        {each!r},\n" for each in value) + "    ]"
    is_lines = isinstance(value, str) and value.endswith("\n") and value.replace("\n", "").isprintable()
    return f'"""\\\n{value}"""' if is_lines and not re.search(r'\\|"""', str(value)) else repr(value)
