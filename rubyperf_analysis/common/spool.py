"""Holds frames for later: in memory up to a bound, and past it all in temporary files that only this user can read."""

import functools
import tempfile
import threading
import weakref
from pathlib import Path

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import UsageError

MEMORY_BYTES = 96 * limits.MIB
"""Holds the rows of about 200,000 requests and their logs, so that a small incident never touches the disk."""

_lock = threading.Lock()
_in_memory: "weakref.WeakSet[Spooled]" = weakref.WeakSet()
_on_disk: "weakref.WeakSet[Spooled]" = weakref.WeakSet()


class Spooled:
    """One frame. Its file is removed when the frame is dropped, or at exit."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.height, self.columns, self._bytes = frame.height, frame.columns, frame.estimated_size()
        self._removal: weakref.finalize[..., Spooled] | None = None
        self.lazy = frame.lazy()
        with _lock:
            _in_memory.add(self)
            # An incident that outgrows the bound needs that memory for its analysis.
            if sum(each._bytes for each in (*_in_memory, *_on_disk)) > MEMORY_BYTES:
                for each in list(_in_memory):
                    each._move_to_disk()

    def _move_to_disk(self) -> None:
        try:
            with tempfile.NamedTemporaryFile(dir=_make_folder().name, delete=False) as file:
                self._removal = weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
                self.lazy.collect().write_ipc(file, compression="lz4")
        except OSError as error:
            raise UsageError(
                f"So many requests need temporary disk space ({error}). Free some, or point TMPDIR elsewhere."
            ) from error
        self.lazy = pl.scan_ipc(file.name, glob=False)
        _in_memory.discard(self)
        _on_disk.add(self)

    def lasting(self) -> pl.LazyFrame:
        """For a query that may outlive this object. The file then stays until exit."""
        if self._removal:
            self._removal.detach()
        return self.lazy

    def __reduce__(self) -> tuple[type["Spooled"], tuple[pl.DataFrame]]:
        """A Dask worker sends the rows themselves, since the client cannot reach its files."""
        return Spooled, (self.lazy.collect(),)


@functools.cache
def _make_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rubyperf-")
