"""Polars' allocator keeps an arena for each thread by default, which takes more time and far more memory."""

import ctypes
import importlib
import os
import platform
import sys

_VARIABLE, _SETTING = "_RJEM_MALLOC_CONF", "narenas:1,dirty_decay_ms:100"
_M_MMAP_THRESHOLD, _LARGE_BLOCK = -3, 2 << 20


def tune() -> None:
    """For the command line, which owns its process and may not need Polars at all."""
    os.environ.setdefault(_VARIABLE, _SETTING)
    # glibc would keep the freed chunks of a log in each thread's heap, which is 200 MB for a large day.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)


def load_polars() -> None:
    """The setting is read once, as Polars loads. It is then taken back, so that no other library or process gets it."""
    if "polars" in sys.modules or _VARIABLE in os.environ:
        return
    os.environ[_VARIABLE] = _SETTING
    try:
        importlib.import_module("polars")
    finally:
        del os.environ[_VARIABLE]
