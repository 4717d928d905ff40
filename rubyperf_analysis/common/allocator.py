"""Polars' allocator keeps an arena for each thread by default, which takes more time and far more memory."""

import ctypes
import importlib
import os
import platform
import sys

_VARIABLE, _SETTING = "_RJEM_MALLOC_CONF", "narenas:1,dirty_decay_ms:300"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune() -> None:
    """For the command line, which owns its process and may not need Polars at all."""
    os.environ.setdefault(_VARIABLE, _SETTING)
    # One heap that keeps a few freed chunks of a log for the next ones. A heap for each thread would hold 200 MB.
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 64 << 20)):
            ctypes.CDLL(None).mallopt(option, value)


def load_polars() -> None:
    """The setting is read once, as Polars loads. It is then taken back, so that no other library or process gets it."""
    if "polars" in sys.modules or _VARIABLE in os.environ:
        return
    os.environ[_VARIABLE] = _SETTING
    try:
        importlib.import_module("polars")
    finally:
        del os.environ[_VARIABLE]
