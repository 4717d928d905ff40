"""Lets the tests of one worker share the costly steps on a capture. conftest.py says which tests share which steps.

The product still runs each step, once for each set of arguments and each content of the files.
"""

import contextlib
import copy
import enum
import functools
import hashlib
import inspect
import sys
from dataclasses import replace
from pathlib import Path

from rubyperf_analysis.common import spool
from rubyperf_analysis.comparing.changes import compare_captures
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.loading.files import read_event_batches, reduce_file
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.loading.hosts import name_hosts
from rubyperf_analysis.loading.messages import _read_messages
from rubyperf_analysis.loading.request_table import build_request_table
from tests.helpers import DATA


class Shared(enum.Flag):
    NOTHING = 0
    READING = enum.auto()
    ANALYSIS = enum.auto()
    """Comparing and explaining."""
    WRITTEN_FILES = enum.auto()
    """Without this, only the captures in data/ are shared."""


_shared = Shared.NOTHING


@contextlib.contextmanager
def allow(steps):
    global _shared
    _shared = steps
    try:
        yield
    finally:
        _shared = Shared.NOTHING


@functools.cache
def _is_in_data(address):
    return Path(address).is_absolute() and Path(address).resolve().is_relative_to(DATA)


def _identify_files(locations):
    """A key for the files as they are now, or None if they are not to be shared."""
    written = [Path(each.address) for each in locations if not _is_in_data(each.address)]
    if not locations or (written and not (Shared.WRITTEN_FILES in _shared and all(map(Path.is_file, written)))):
        return None
    return *locations, *(hashlib.sha1(path.read_bytes()).digest() for path in written)


def _share(step, function, key_of, hand_out=lambda result: result):
    """Replace the function in every module that has it. `key_of` gives a call's files, then all else that it uses."""
    results = {}

    @functools.wraps(function)
    def shared(*args, **keywords):
        locations, *others = key_of(*args, **keywords) if step in _shared else [()]
        if not (files := _identify_files(locations)):
            return function(*args, **keywords)
        if (key := (files, *others)) not in results:
            result = function(*args, **keywords)
            results[key] = list(result) if inspect.isgenerator(result) else result
        return hand_out(results[key])

    for name, module in list(sys.modules.items()):
        if name.startswith("rubyperf_analysis.") and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, shared)


def _share_explanations():
    """Explanations with equal fields get one `__dict__`, which is where their cached properties are kept."""
    states, set_fields = {}, Explanation.__init__

    def initialize(self, *args, **keywords):
        set_fields(self, *args, **keywords)
        captures = (capture for side in (self.incident, self.incident.before) if side for capture in side.captures)
        if Shared.ANALYSIS in _shared and (files := _identify_files(_list_files(captures))):
            object.__setattr__(self, "__dict__", states.setdefault((files, *vars(self).values()), vars(self)))

    Explanation.__init__ = initialize


def _list_files(captures):
    return [location for capture in captures for location in capture.locations]


def _copy_kept(summaries):
    """Gathering changes what is kept of a log, where a rotation has cut requests in two."""
    return [replace(each, kept=copy.deepcopy(each.kept)) if each.kept else each for each in summaries]


def _key_of_gathering(locations, options, reducer=None, keep_runs=True):
    return locations, options, keep_runs


def _key_of_request_table(captures):
    """Captures of other kinds only help to tell each log's host and zone."""
    logs, hosts = [each for each in captures if each.summary.kind == "requests"], name_hosts(captures)
    files, zones = _list_files(logs), (each.summary.meta.get("utc_offset_s") for each in captures)
    first_zone = next((each for each in zones if each is not None), None)
    return files, *(each.summary for each in logs), *(hosts[each.name] for each in files), first_zone


def _key_of_incident(captures, before=(), policy=None):
    return _list_files([*captures, *before]), tuple(captures), tuple(before), policy or Policy()


def _key_of_comparison(sides, policy, alone=True):
    return _list_files(sides), *sides, policy, alone


# The shared captures would outgrow the bound, and from then on every test's requests would go to disk.
spool.MEMORY_BYTES *= 100
_share(Shared.READING, reduce_file, lambda location, options, progress=None: ([location], options), _copy_kept)
_share(Shared.READING, gather, _key_of_gathering, list)
_share(Shared.READING, read_event_batches, lambda location, *others: ([location], *others), iter)
_share(Shared.READING, _read_messages, lambda location, *others: ([location], *others), iter)
_share(Shared.READING, build_request_table, _key_of_request_table)
_share(Shared.ANALYSIS, build_incident, _key_of_incident)
_share(Shared.ANALYSIS, compare_captures, _key_of_comparison)
_share_explanations()
