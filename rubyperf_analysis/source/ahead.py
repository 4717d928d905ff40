"""Overlaps the stages of reading. Polars and the decompressors release the GIL."""

import importlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_SIDE_BY_SIDE = 2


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


def import_ahead(*modules: str) -> None:
    """Import these modules of ours while the first lines are read, for which one core is enough. It saves 0.05 s."""
    package = __name__.partition(".")[0]
    Thread(target=lambda: [importlib.import_module(f"{package}.{name}") for name in modules], daemon=True).start()


def side_by_side(work: Callable[[T], U], items: Iterator[T]) -> Iterator[U]:
    """Like `map`, for work that keeps no state. Unlike `Executor.map`, it holds only a few items at a time."""
    running: deque[Future[U]] = deque()
    with ThreadPoolExecutor(_SIDE_BY_SIDE, "rubyperf-work") as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) == _SIDE_BY_SIDE:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
