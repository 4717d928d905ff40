"""Reduces files on a Dask cluster. Workers read whole files; only their summaries reach the client."""

import contextlib
import itertools
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from rubyperf_analysis import __version__
from rubyperf_analysis.common.errors import CaptureError, UsageError
from rubyperf_analysis.loading.bundles import FileResult, Reducer, try_file
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.stream import Progress

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_TIMEOUT_S = 10
_WORKER_TIMEOUT_S = 60
_FILES_AHEAD_PER_THREAD = 4


@contextlib.contextmanager
def connect_to_scheduler(address: str) -> Iterator["Client"]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("--scheduler needs Dask. Install rubyperf with the extra [dask].") from error
    # Dask and asyncio log tracebacks of what is reported here in one line. Only the command line comes this way.
    logging.disable(logging.CRITICAL)
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{address}: no Dask scheduler answers there ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    with client:
        yield client


def make_cluster_reducer(client: Any, progress: Progress | None = None) -> Reducer:
    def results(locations: Sequence[Location], options: ReadOptions) -> Iterator[FileResult]:
        try:
            yield from _gather_results(client, locations, options, progress)
        except Exception as error:
            # Dask tells of this in several ways, by what it was doing at the time.
            if not isinstance(error, CancelledError | OSError) and client.status == "running":
                raise
            raise UsageError(
                "The Dask scheduler was lost while the files were being read. Start it, and run again."
            ) from error

    return results


def _gather_results(
    client: Any, locations: Sequence[Location], options: ReadOptions, progress: Progress | None
) -> Iterator[FileResult]:
    """In the order of the files, whichever finishes first, so that the merge is the same as on one machine."""
    if stream := next((location for location in locations if location.is_private), None):
        raise UsageError(f"{stream.name}: workers cannot read a pipe. Save it to a file that they can reach.")
    _await_workers(client)
    window = _FILES_AHEAD_PER_THREAD * max(sum(client.nthreads().values()), 1)
    submitted = (client.submit(_reduce_on_worker, location, options, __version__, pure=False) for location in locations)
    futures = deque(itertools.islice(submitted, window))
    try:
        for location in locations:
            outcome = _await_result(client, futures[0], location)
            futures.popleft()
            futures.extend(itertools.islice(submitted, 1))
            if progress:
                progress(location.size() or 0)
            yield outcome
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures))


def _await_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_S)
    except TimeoutError as error:
        raise UsageError(
            f"The Dask cluster has had no worker for {_WORKER_TIMEOUT_S} s. Start one with `dask worker`."
        ) from error


def _await_result(client: Any, future: Any, location: Location) -> FileResult:
    """Dask itself gives the file of a dead worker to another."""
    from distributed import KilledWorker

    while True:
        try:
            outcome: FileResult = future.result(timeout=_CONNECT_TIMEOUT_S)
            return outcome
        except TimeoutError:
            _await_workers(client)
        except KilledWorker:
            return CaptureError(location.name, "every worker that read it died", "Give the workers more memory.")
        except ImportError as error:
            raise UsageError(f"A worker cannot run rubyperf ({error}). Install the same version on each.") from error


def _reduce_on_worker(location: Location, options: ReadOptions, version: str) -> FileResult:
    if version != __version__:
        raise UsageError(f"A worker has rubyperf {__version__} and the client {version}. Install the same on both.")
    return try_file(location, options)
