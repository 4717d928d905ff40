"""Overlaps the stages of reading. Polars and the decompressors release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_SIDE_BY_SIDE = 2
_POOL = ThreadPoolExecutor(1024, "rubyperf")
"""It starts a thread only if none is idle. Its bound must never be reached, since one stage waits for another."""


def run_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the same items, while a thread works out the next one."""
    item = next(items, None)
    while item is not None:
        coming = _POOL.submit(next, items, None)
        yield item
        item = coming.result()


def map_in_threads(work: Callable[[T], U], items: Iterator[T]) -> Iterator[U]:
    """Like `map`, for work that keeps no state. Unlike `Executor.map`, it holds only a few items at a time."""
    running: deque[Future[U]] = deque()
    for item in items:
        running.append(_POOL.submit(work, item))
        if len(running) == _SIDE_BY_SIDE:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
