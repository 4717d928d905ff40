"""Fuzzes the Marshal reader, and the stackprof reader behind it, for a bounded time.

Usage: python benchmarks/fuzz_marshal.py [SECONDS]

Hypothesis splices bytes and Marshal tokens into real dumps, and prints the smallest input that it finds to fail.
"""

import sys
import tempfile
import time
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import rubyperf_analysis as rp
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.formats.stackprof import marshal

DATA = Path(__file__).parent.parent / "data" / "stackprof"
SEEDS = [path.read_bytes() for path in sorted(DATA.rglob("*.dump")) if path.stat().st_size < 9000]
TOKENS = [
    *(bytes([code]) for code in b'0TFil":;@[{}IfCeuUoSdcm/'),
    *(b"i\x00", b"i\xfa", b"i\x04\xff\xff\xff\x3f", b"@\x00", b"@\x07", b"[\x00", b"{\x00", b"[\x02\x00\x08"),
    *(b"l+\x09" + b"\xff" * 8, b"l-\x07\x00\x00\x00\x80", b"f\x08nan", b"i\x06" * 1024),
]
EDITS = st.tuples(st.integers(2, 9000), st.integers(0, 4), st.sampled_from(TOKENS) | st.binary(max_size=3))


@settings(max_examples=500, deadline=None, database=None)
@given(seed=st.integers(0, len(SEEDS) - 1), edits=st.lists(EDITS, min_size=1, max_size=3))
def check(scratch: Path, seed: int, edits: list[tuple[int, int, bytes]]) -> None:
    data = bytearray(SEEDS[seed])
    for place, removed, added in edits:
        place %= len(data)
        data[place : place + removed] = added
    try:
        list(marshal.load_all([bytes(data)], ("raw", "raw_lines")))
    except marshal.MarshalError:
        return
    scratch.write_bytes(data)
    try:
        trace = rp.load(scratch)
        _ = trace.totals, trace.findings, trace.events
    except ReaderFault:
        raise
    except rp.RubyperfError:
        pass


def main() -> None:
    end, rounds = time.monotonic() + float(sys.argv[1] if sys.argv[1:] else 120), 0
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            check(Path(folder, "input"))
            rounds += 1
    print(f"{rounds * 500:,} inputs, no fault")


if __name__ == "__main__":
    main()
