"""Sets up each worker, and says which tests share what they read."""

import gc
import os
from pathlib import Path
from unittest import mock

import pytest

# Nothing here multiplies large matrices, and the idle threads of BLAS spin in every process that imports NumPy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core, on which one thread takes a tenth less time. Commands that tests start keep all theirs.
    with mock.patch.dict(os.environ, POLARS_MAX_THREADS="1"):
        import polars

        polars.thread_pool_size()

from tests.sharing import Shared, allow

EVERY_STEP = Shared.READING | Shared.ANALYSIS
SHARED_BY_PATH = {
    # These run many commands on the same files, which they have written.
    "loading/test_narrowing.py": EVERY_STEP | Shared.WRITTEN_FILES,
    "loading/test_saved.py": EVERY_STEP | Shared.WRITTEN_FILES,
    "privacy": EVERY_STEP | Shared.WRITTEN_FILES,
    # The tests of a step always run that step themselves.
    **dict.fromkeys(["common", "source", "kinds", "formats", "loading"], Shared.NOTHING),
    "comparing": Shared.READING | Shared.WRITTEN_FILES,
    "": EVERY_STEP,
}
"""The first path that holds a test decides."""
TESTS_OF_INCIDENTS = ("diagnosis", "gate/test_suggestion.py", "cli", "outputs", "test_docs.py")


def pytest_collection_modifyitems(items):
    """The tests that explain the same large incidents come first and together, so that one worker gets them all."""
    first = {path for path in {item.path for item in items} if any(is_under(path, each) for each in TESTS_OF_INCIDENTS)}
    items.sort(key=lambda item: item.path not in first)


def is_under(test_file, path):
    return test_file.is_relative_to(Path(__file__).parent / path)


def pytest_collection_finish():
    # Collections would only walk the imported modules, again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def share_captures(request):
    """A test that takes `monkeypatch` may change what the product computes, so it shares nothing."""
    steps = next(steps for path, steps in SHARED_BY_PATH.items() if is_under(request.path, path))
    with allow(Shared.NOTHING if "monkeypatch" in request.fixturenames else steps):
        yield
