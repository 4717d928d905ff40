"""The functions that read captures from Python."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from rubyperf_analysis.api.comparison import Comparison
from rubyperf_analysis.api.display import Finding as Finding
from rubyperf_analysis.api.gate import try_gate as try_gate
from rubyperf_analysis.api.incident import Incident
from rubyperf_analysis.api.trace import Trace, read_events
from rubyperf_analysis.common.errors import RubyperfWarning, UsageError
from rubyperf_analysis.comparing.policy import parse_policy
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.formats import list_formats, streams
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.loading import fleet, narrowing
from rubyperf_analysis.loading.bundles import Reducer
from rubyperf_analysis.loading.captures import Capture, choose_one_capture
from rubyperf_analysis.loading.gathering import gather, separate_sides
from rubyperf_analysis.loading.unused_options import keep_usable
from rubyperf_analysis.source.locate import Location, Paths, locate, make_rereadable
from rubyperf_analysis.source.options import Options, ReadOptions, read_options
from rubyperf_analysis.source.selection import Moment

if TYPE_CHECKING:
    import pandas as pd


def _locate_files(paths: Paths) -> list[Location]:
    return [make_rereadable(location) for location in locate(paths)]


def read_captures(paths: Paths, options: ReadOptions, client: Any = None) -> list[Capture]:
    return gather(_locate_files(paths), options, _choose_reducer(client))


def _choose_reducer(client: Any) -> Reducer | None:
    return None if client is None else fleet.make_cluster_reducer(client)


def load(paths: Paths, *, client: Any = None, **options: Unpack[Options]) -> Trace:
    """Read a file, folder, glob or list of them, in any one format. With a Dask `client`, its workers read."""
    return Trace(
        choose_one_capture(read_captures(paths, read_options(options), client), "Name one of them, or use load_all.")
    )


def load_all(paths: Paths, *, client: Any = None, **options: Unpack[Options]) -> list[Trace]:
    """Read captures of mixed formats, into one trace for each."""
    return list(map(Trace, build_incident(read_captures(paths, read_options(options), client)).captures))


def compare(
    before: Paths | Trace,
    after: Paths | Trace | None = None,
    *,
    split_at: Moment | str | None = None,
    min_effect: str | float | None = None,
    min_delta: str | float | None = None,
    noise: str | float | None = None,
    per: float | tuple[float, float] | None = None,
    operation: str | None = None,
    client: Any = None,
    **options: Unpack[Options],
) -> Comparison:
    """Compare two sides; or of one alone, its halves at `split_at`, or the two parts of a pasted benchmark."""
    policy, at = parse_policy(min_effect, min_delta, noise, per, operation), split_at
    if after is not None and at is not None:
        raise UsageError("Give before and after, or one log and split_at.")
    if after is not None:
        old, new = _read_sides(before, after, options, client)
    elif at is None:
        old, new = narrowing.split_paste(_read_side(before, options, client))
    else:
        log = list(before._capture.locations) if isinstance(before, Trace) else _locate_files(before)
        old, new = narrowing.split_at_time(
            lambda each: gather(log, each, _choose_reducer(client)), _combine_options(before, options), at
        )
    return Comparison(build_incident(new, old, policy))


def incident(
    paths: Paths | Trace,
    before: Paths | Trace | None = None,
    *,
    min_effect: str | float | None = None,
    min_delta: str | float | None = None,
    noise: str | float | None = None,
    per: float | tuple[float, float] | None = None,
    operation: str | None = None,
    show_private: bool = False,
    client: Any = None,
    **options: Unpack[Options],
) -> Incident:
    """Read the captures of one incident, in any formats. With `before`, the causes are those of the change.

    Its prose has labels in place of clients and fields' values, unless `show_private`.
    """
    policy = parse_policy(min_effect, min_delta, noise, per, operation)
    if before is None:
        old, new = list[Capture](), _read_side(paths, options, client, keeps_requests=True)
    else:
        old, new = _read_sides(before, paths, options, client, keeps_requests=True)
    return Incident(build_incident(new, old, policy), show_private=show_private)


def _read_sides(
    before: Paths | Trace, after: Paths | Trace, given: Options, client: Any, *, keeps_requests: bool = False
) -> tuple[list[Capture], list[Capture]]:
    if isinstance(before, Trace) or isinstance(after, Trace):
        old, new = (_read_side(side, given, client, keeps_requests=keeps_requests) for side in (before, after))
    else:
        options = replace(read_options(given), keeps_requests=keeps_requests)
        old, new = (
            gather(side, options, _choose_reducer(client))
            for side in separate_sides(_locate_files(before), _locate_files(after))
        )
    return old, new


def _read_side(side: Paths | Trace, given: Options, client: Any, *, keeps_requests: bool = False) -> list[Capture]:
    if isinstance(side, Trace) and not given:
        return [side._capture]
    locations = side._capture.locations if isinstance(side, Trace) else _locate_files(side)
    return gather(
        locations, replace(_combine_options(side, given), keeps_requests=keeps_requests), _choose_reducer(client)
    )


def _combine_options(side: Paths | Trace, given: Options) -> ReadOptions:
    """Those given with a trace come on top of those that it was loaded with."""
    new = read_options(given)
    if not isinstance(side, Trace):
        return new
    changed = {name: getattr(new, name) for name in given if name not in ("since", "until", "where")}
    return replace(keep_usable(side._capture.options, side._capture), **changed).narrowed(new.selection)


def _read_formats(paths: Paths, columns: Sequence[str] | None, given: Options, *formats: str) -> "pd.DataFrame":
    captures = read_captures(paths, replace(read_options(given), keeps_sample=False))
    wanted = [capture for capture in captures if capture.summary.format in formats]
    # Unicorn's log has the shape of an access log, and beside nginx's it tells of the same requests.
    wanted = [capture for capture in wanted if capture.summary.format != "rack"] or wanted
    if not wanted:
        name, title = captures[0].name, captures[0].title
        raise UsageError(f"{name}: this is {title}, not {formats[0]}. Use load, which reads any format.")
    # A file's jobs come with its requests, and a proxy's lines would tell of those requests again.
    first = choose_one_capture(wanted, "Name one of them.")
    jobs = [each for each in wanted[1:] if get_format(each.summary.format).stream == "jobs"]
    chosen = [wanted[0], *jobs] if len(wanted) == 1 + len(jobs) else [first, *jobs]
    for text in dict.fromkeys(text for capture in chosen for text in capture.warnings(quoting=True)):
        warnings.warn(text, RubyperfWarning, stacklevel=3)
    return read_events(chosen, [columns] if isinstance(columns, str) else columns)


def _list_formats_of(kind: str) -> list[str]:
    return [format.name for format in list_formats() if format.kind == kind]


def read_nginx(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each request in nginx access logs. Like its siblings, it takes less memory with `columns`.

    The columns are those of `Trace.events`.
    """
    return _read_formats(
        paths, columns, options, "rack", *(each.name for each in streams.FORMATS.values() if each.stream == "proxy")
    )


def read_strace(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each call of a raw strace, or for each row of a `-c` table. See `Trace.events`."""
    return _read_formats(paths, columns, options, "strace")


def read_ltrace(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each call of a raw ltrace, or for each row of a `-c` table. See `Trace.events`."""
    return _read_formats(paths, columns, options, "ltrace")


def read_perf(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each sample of `perf script`, or for each symbol of `perf report`. See `Trace.events`."""
    return _read_formats(paths, columns, options, "perf", "perf-report")


def read_stackprof(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each stack of a raw stackprof dump, or for each frame of one without stacks. See `Trace.events`."""
    return _read_formats(paths, columns, options, "stackprof", "stackprof-report")


def read_gvl(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each stretch that a thread spent in one state. See `Trace.events`."""
    return _read_formats(paths, columns, options, "gvl-tracing")


def read_rails(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each request or job in the logs of Rails, lograge, Heroku's router, Sidekiq or Active Job.

    The columns are those of `Trace.events`.
    """
    return _read_formats(
        paths, columns, options, *(format.name for format in streams.FORMATS.values() if format.name != "nginx")
    )


def read_series(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each reading of a host or a process, from top, vmstat, pidstat and their like.

    The columns are those of `Trace.events`.
    """
    return _read_formats(paths, columns, options, *_list_formats_of("series"))


def read_queries(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each statement, lock wait or session in a log or a snapshot of PostgreSQL or MySQL.

    The columns are those of `Trace.events`.
    """
    return _read_formats(paths, columns, options, *_list_formats_of("queries"))


def read_messages(paths: Paths, *, columns: Sequence[str] | None = None, **options: Unpack[Options]) -> "pd.DataFrame":
    """One row for each warning or error in nginx's error log, or in what Puma or Unicorn prints.

    The columns are those of `Trace.events`.
    """
    return _read_formats(paths, columns, options, *_list_formats_of("messages"))
