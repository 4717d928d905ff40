"""The Marshal reader. But for RUBY_DUMP, the data is synthetic."""

from array import array

import pytest

from rubyperf_analysis.formats.stackprof.marshal import MAGIC, CutShort, MarshalError, Opaque, load_all

# Marshal.dump by Ruby 3.1 of the values in the first test.
RUBY_DUMP = bytes.fromhex(
    "04085b256900697f69017b698069ff846901ff6902000169ff0069fefffe69030000016904ffffff3f69fc000000c06c2b070000"
    "00406c2d0a000000000000000040006608312e3540083054493a08e5908d063a0645543b0049753a0954696d650d208011c00000"
    "0000063a097a6f6e65492208555443063b0646400a492206e9063a0d656e636f64696e67220f49534f2d383835392d3149220795"
    "5c063b09220e53686966745f4a4953400d533a0653063a06616906492f066100063b0646630b537472696e676f3a0a52616e6765"
    "083a096578636c463a0a626567696e69063a08656e6469077d00690a49220678063b06544014"
)
SHARED = Opaque("a second reference")


def load(body):
    (value,) = load_all([MAGIC + body], ("raw",))
    return value


def decoded(runs, translate=int):
    return [list(array("i", run)) for run in runs.decode(runs.distinct, translate)]


def long(number):
    return b"\x04" + number.to_bytes(4, "little")


def address(number):
    return b"l+\x08" + number.to_bytes(6, "little")


@pytest.mark.parametrize("size", [1, 7, len(RUBY_DUMP)])
def test_values_are_rubys_however_the_stream_is_cut(size):
    (got,) = load_all(RUBY_DUMP[start : start + size] for start in range(0, len(RUBY_DUMP), size))
    assert got[:14] == [0, 122, 123, -123, -124, 255, 256, -256, -257, 65536, 2**30 - 1, -(2**30), 2**30, -(2**70)]
    assert got[14:25] == [1.5, 1.5, None, True, "名", "名", Opaque("Time"), Opaque("Time"), "é", "表", "表"]
    assert got[25:] == [*map(Opaque, ("S", "Regexp", "Class", "Range")), {}, "x", "x"]


def test_every_cut_is_told():
    for end in range(len(RUBY_DUMP)):
        with pytest.raises(CutShort):
            list(load_all([RUBY_DUMP[:end]]))


def test_cycles_and_shared_containers_give_a_tree():
    assert load(b"[\x08@\x00[\x06i\x06@\x06") == [SHARED, [1], SHARED]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"[\x06" * 10_000, "nests deeper"),
        (b"I" * 10_000, "nests deeper"),
        (b"[" + long(2**31), "declared length"),
        (b"[" + long(10**8) + b"0", "more than the limit"),
        (b'"' + long(2**30), "declared length"),
        (b"{\xfa", "declared length"),
        (b"@\x09", "points at nothing"),
        (b";\x00", "no symbol"),
        (b"[" + long(301) + b'"' + long(2**20) + b"a" * 2**20 + b"@\x06" * 300, "links repeat"),
        (b"{\x06:\x08raw[" + long(300_000) + b"i" + long(200_000), "deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(body, cause):
    with pytest.raises(MarshalError, match=cause):
        load(body)


def test_bignums_read_in_bulk_keep_their_slots():
    same = b"i\x07" + address(2**40) + address(2**41) + b"i\x06"
    mixed = b"i\x08" + b"@\x08" + b"i\x0a" + address(2**42) + b"i\x09"
    got = load(b"{\x07:\x08raw[\x12" + same + same + mixed + b':\x06k[\x08"\x06s@\x0d@\x0b')
    assert decoded(got["raw"], int.bit_length) == [[41, 42], [42, 3, 43]]
    assert (list(got["raw"].order), list(got["raw"].counts)) == ([0, 0, 1], [1, 1, 4])
    assert got["k"] == ["s", "s", 2**42]


def test_long_arrays_with_and_without_other_values():
    numbers = b"".join(b"i" + long(number) + address(2**40 + number) for number in range(1000))
    want = [each for number in range(1000) for each in (number, 2**40 + number)]
    assert list(load(b"[" + long(2000) + numbers)) == want
    assert load(b"[" + long(2002) + numbers + b"0@\x06") == [*want, None, 2**40]


def test_an_integer_that_looks_like_a_type_byte_does_not_shift_those_after_it():
    values = [*[100] * 30, 200, *[100, 0x69, 0x6969] * 20]
    short = {100: b"ii", 200: b"i\x01\xc8", 0x69: b"i\x6e", 0x6969: b"i\x02ii"}
    run = b"i" + long(len(values)) + b"".join(map(short.get, values)) + b"i\x06"
    raw = load(b"{\x06:\x08raw[" + long(len(values) + 2) + run)["raw"]
    assert decoded(raw) == [values]
