"""gzip as rotation and nginx leave it. The data is synthetic."""

import gzip

import pytest

from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.source.text import unpack_blocks

TEXT = b"".join(b"line %d\n" % number for number in range(200_000))
PACKED = gzip.compress(TEXT, 1)


def unpack(data):
    cuts = []
    blocks = (data[at : at + 50_001] for at in range(0, len(data), 50_001))
    return b"".join(unpack_blocks(blocks, "log", cuts.append)), cuts


def test_members_and_padding_are_one_text():
    assert unpack(PACKED + gzip.compress(b"") + b"\0" * 70_000 + PACKED + b"\0") == (TEXT * 2, [])


def test_text_after_the_last_member_is_reported():
    text, (cut,) = unpack(PACKED + b"plain\n")
    assert text == TEXT
    assert "not gzip" in cut


def test_what_precedes_a_cut_is_kept():
    text, (cut,) = unpack(PACKED[: len(PACKED) // 2])
    assert TEXT.startswith(text)
    assert len(text) > len(TEXT) / 3
    assert "cut short" in cut


def test_a_wrong_checksum_is_refused():
    with pytest.raises(CaptureError, match="damaged"):
        unpack(PACKED[:-8] + bytes(4) + PACKED[-4:])
