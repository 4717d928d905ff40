"""Overlaps one stage of reading with the next. Polars and the decompressors release the GIL."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the same items, while a thread works out the next one."""
    pool = ThreadPoolExecutor(1, "rubyperf-read")
    try:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
    finally:
        # Not waited for: after Ctrl-C the thread may be blocked on a pipe.
        pool.shutdown(wait=False, cancel_futures=True)
