"""Ruby's Marshal format 4.8, read as data alone: no object is built, and nothing is run.

Symbols and strings become `str`, and instances of other classes `Opaque`. So does a second reference to an array or
a hash, which makes the result a tree no larger than the input: neither a cycle nor a link bomb reaches the caller.
"""

from rubyperf_analysis.formats.marshal.cursor import CutShort, MarshalError
from rubyperf_analysis.formats.marshal.reader import MAGIC, load_all
from rubyperf_analysis.formats.marshal.values import Integers, Opaque, Runs

__all__ = ["MAGIC", "CutShort", "Integers", "MarshalError", "Opaque", "Runs", "load_all"]
