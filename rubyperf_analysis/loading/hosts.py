"""Tells which host each file came from, by the part of its path that differs from its siblings'."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import PurePath

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.loading.captures import Capture

_NO_HOST = Regex(
    r"logs?|var|tmp|captures?|metrics|stats|profiles?|dumps?|nginx|rails|puma|unicorn|sidekiq|app|old|archived?"
    r"|current|shared|before|after|during|(?:run|try|day|hour|part)[-_]?\d+|\d[\d_T:-]*Z?",
    re.IGNORECASE,
)
"""Folders that sort files by their program, their date or their run."""


def name_hosts(captures: Sequence[Capture]) -> dict[str, str | None]:
    """By the name of each file. `web1/production.log` and `production-web1.log` are both of web1, given a web2."""
    files = [location.name for capture in captures for location in capture.locations]
    folders = dict(zip(files, _drop_shared_ends([PurePath(file).parent.parts for file in files]), strict=True))
    known = {host for capture in captures for host in _find_hosts_in(capture)}
    noted = {location.name: location.host for capture in captures for location in capture.locations}
    if any(noted.values()):
        return noted
    by_path = {
        file: next(
            (host for host in sorted(known, key=lambda host: (-len(host), host)) if _is_named_after(file, host)), None
        )
        or next((folder for folder in folders[file] if not _NO_HOST.fullmatch(folder)), None)
        for file in files
    }
    own_names = _find_logged_names(captures, by_path)
    return {file: host and own_names.get(host, host) for file, host in by_path.items()}


def _find_logged_names(captures: Sequence[Capture], by_path: dict[str, str | None]) -> dict[str, str]:
    """Where the logs in a folder name one machine, and no other folder's do, its metrics are of that machine too."""
    servers: defaultdict[str | None, set[str]] = defaultdict(set)
    for records in (records for capture in captures for records in capture.records):
        servers[by_path[records.file]] |= records.servers
    folders = Counter(server for names in servers.values() for server in names)
    return {
        host: min(names) for host, names in servers.items() if host and len(names) == 1 and folders[min(names)] == 1
    }


def _find_hosts_in(capture: Capture) -> set[str]:
    """The names that tell the files of one format apart."""
    logs = [
        PurePath(log) for log in {get_format(capture.summary.format).run_of(each.name) for each in capture.locations}
    ]
    if len({log.parent for log in logs}) > 1:
        differing = _drop_shared_ends([log.parent.parts for log in logs])
        return {host for parts in differing for host in [each for each in parts if not _NO_HOST.fullmatch(each)][:1]}
    if not capture.has_logs_side_by_side:
        return set()
    # A number stays with the word before it, as in web-1.
    words = _drop_shared_ends(
        [re.findall(r"[^._-]+(?:[._-]\d+(?![^._-]))*|[._-]", _strip_suffixes(log.name)) for log in logs]
    )
    names = ["".join(each).strip("._-") for each in words]
    # Logs with nothing in common in their names, such as access.log and unicorn.log, are of different programs.
    are_alike = all(
        name and (name != _strip_suffixes(log.name) or name[-1].isdigit())
        for name, log in zip(names, logs, strict=True)
    )
    return {name for name in names if are_alike and not _NO_HOST.fullmatch(name)}


def _strip_suffixes(name: str) -> str:
    return re.sub(r"(?:\.(?:log|txt|jsonl?|csv|out|gz|zst|xz|bz2))+$", "", name)


def _drop_shared_ends(paths: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    """Each without the pieces that all begin with, and those that all end with."""
    start = len(commonprefix([list(each) for each in paths]))  # noqa: RUF071
    end = len(commonprefix([list(each[start:][::-1]) for each in paths]))  # noqa: RUF071
    return [each[start : len(each) - end] for each in paths]


def _is_named_after(file: str, host: str) -> bool:
    path = PurePath(file)
    return host in path.parent.parts or bool(re.search(rf"(?:^|[._-]){re.escape(host)}(?:$|[._-])", path.name))
