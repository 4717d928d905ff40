"""Bounds on input, far above real use, so that a damaged file is refused before it exhausts the machine."""

MIB = 1 << 20

LINE_BYTES = 16 * MIB
"""The longest line of a line-based format."""

DOCUMENT_BYTES = 1024 * MIB
"""The unpacked size of a file that must be held in memory whole."""

SEARCH_BYTES = 64 * MIB
"""How far into a file its format is looked for, past a program's own output."""

STACK_FRAMES = 100_000
"""The deepest stack. stackprof stops at 2,048 frames and perf at 127 by default."""

NESTING = 200
"""The deepest nesting of Marshal data. A stackprof dump nests five deep."""

COMPRESSION_LAYERS = 3
