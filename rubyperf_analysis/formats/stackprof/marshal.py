"""Ruby's Marshal format 4.8, read as data alone: no object is built, and nothing is run.

Symbols and strings become `str`, and instances of other classes `Opaque`. So does a second reference to an array or
a hash, which makes the result a tree no larger than the input: neither a cycle nor a link bomb reaches the caller.

A raw profile is millions of integers, nearly all in stacks that were seen before. So a run of integers is only measured
and kept as bytes, equal runs are kept once, and each is decoded once, in phrases of about twelve integers that are
cached too. On a dump of 28 MB this takes 0.3 s, where reading each integer takes 5.6 s.
"""

import re
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.regex import Regex

MAGIC = b"\x04\x08"
Translate = Callable[[int], int]

_WINDOW_BYTES = 256 * 1024
_CONSTANTS = {"0": None, "T": True, "F": False}
_LONGEST_BIGNUM_BYTES = 64
_BULK = 1024
"""An array of this many integers is taken in pieces of that size, and not value by value."""
# Ruby's names, lower-cased. Any other encoding is read as UTF-8, with its odd bytes spelt out.
_CODECS = {
    "windows-31j": "cp932",
    "eucjp-ms": "euc_jp",
    "cp51932": "euc_jp",
    **{name: name for name in ("shift_jis", "euc-jp", "euc-kr", "cp949", "gbk", "gb18030", "big5", "koi8-r")},
    **{name: name for name in ("utf-16le", "utf-16be", "utf-32le", "utf-32be")},
    **{f"iso-8859-{number}": f"iso-8859-{number}" for number in (*range(1, 12), *range(13, 17))},
    **{f"windows-{number}": f"cp{number}" for number in range(1250, 1259)},
}

# An integer is a token: `i` and one to five bytes for a Fixnum, `l` and more for a Bignum, or `@` and a link to one.
_LONG = rb"(?:[\x05-\xfb\x00]|\x02..|\x01.|\x03...|\x04....|\xff.|\xfe..|\xfd...|\xfc....)"
_FIXNUM, _FIXNUM_CODE = b"i" + _LONG, ord("i")
_ANY = rb"(?:[i@]" + _LONG + rb"|l[+-](?:\x08.{6}|\x07.{4}|\x09.{8}))"
_PLAIN = rb"(?:i" + _LONG + rb"|l[+-](?:\x08.{6}|\x07.{4}|\x09.{7}[\x00-\x7f]))"
"""No link, and within a signed 64 bits."""
_TOKEN = Regex(_ANY, re.DOTALL)
# Stacks share their roots, so most groups of a few integers were decoded before.
_TWELVE_TOKENS = Regex(b"(?>%b){1,12}" % _ANY, re.DOTALL)
_TWELVE_ADDRESSES = Regex(b".{1,108}", re.DOTALL)
_ABOUT_TWELVE_FIXNUMS = Regex(b".{1,24}[^i]*", re.DOTALL)
_WIDEST_TOKEN_BYTES = 11
_ADDRESS, _ADDRESS_BYTES = b"l+\x08", 9
"""How a 48-bit address begins: Marshal writes every integer past 30 bits as a Bignum."""
_TOKENS_IN_A_STEP = 32
_CACHED_TOKENS = 1 << 16


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that is not plain data. Nothing of it is built."""

    label: str


_SHARED = Opaque("a second reference")


@dataclass(frozen=True, eq=False)
class Integers:
    """A long array of integers, decoded only as far as it is iterated."""

    values: "_Values"
    parts: list[bytes]

    def __iter__(self) -> Iterator[int]:
        return (self.values[token] for part in self.parts for token in _TOKEN.findall(part))


@dataclass
class Runs:
    """An array laid out as runs of a length, that many integers, and a count. Equal runs are held once."""

    decode: Callable[[Iterable[bytes], Translate], list[bytes]]
    """From runs as stored to 32-bit machine integers, each translated. Raises OverflowError if one is larger."""
    distinct: dict[bytes, int] = field(default_factory=dict)
    """Each run's integers as stored, numbered from 0 in order of appearance."""
    order: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)


class MarshalError(Exception):
    """The data is damaged, or past a limit."""


class CutShort(MarshalError):
    """The data ends in the middle of a value."""


class _Cursor:
    """A position in a window that slides over the stream."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.data = b""
        self.at = 0
        self._passed = 0
        self._pieces = _split_blocks(blocks)

    @property
    def offset(self) -> int:
        return self._passed + self.at

    def fill(self, count: int) -> bool:
        """Bring `count` bytes into the window, and tell whether there were that many."""
        held = len(self.data) - self.at
        if held >= count:
            return True
        pieces: list[bytes | memoryview] = [self.data[self.at :]]
        while held < count and (piece := next(self._pieces, None)):
            pieces.append(piece)
            held += len(piece)
        if len(pieces) > 1:
            self._passed, self.data, self.at = self.offset, b"".join(pieces), 0
        if self.offset + held > limits.DOCUMENT_BYTES:
            raise MarshalError(f"it unpacks to over the limit of {units.size(limits.DOCUMENT_BYTES)}")
        return held >= count

    def take(self, count: int) -> bytes:
        if not self.fill(count):
            raise CutShort
        self.at += count
        return self.data[self.at - count : self.at]

    def byte(self) -> int:
        if self.at == len(self.data) and not self.fill(1):
            raise CutShort
        self.at += 1
        return self.data[self.at - 1]

    def long(self) -> int:
        """One to five bytes, the first of which is either a small number or the count of the rest."""
        first = self.byte()
        if 4 < first < 252:
            return first - 5 if first < 128 else first - 251
        if first <= 4:
            return int.from_bytes(self.take(first), "little")
        return int.from_bytes(self.take(256 - first), "little") - (1 << 8 * (256 - first))

    def count(self) -> int:
        """A Fixnum that is not negative, with its type byte. Most take the short way."""
        data, at = self.data, self.at
        if at + 1 < len(data) and data[at] == _FIXNUM_CODE and 4 < data[at + 1] < 128:
            self.at += 2
            return data[at + 1] - 5
        if self.byte() != _FIXNUM_CODE or (count := self.long()) < 0:
            raise self.error("a count is missing")
        return count

    def length(self, limit: int) -> int:
        """A declared length. Nothing is ever allocated on its word alone."""
        length = self.long()
        if not 0 <= length <= limit:
            raise self.error(f"a declared length of {length:,} is outside the limit of {limit:,}")
        return length

    def error(self, cause: str) -> MarshalError:
        return MarshalError(f"{cause}, at byte {self.offset:,}")


def _split_blocks(blocks: Iterable[bytes]) -> Iterator[memoryview]:
    for block in blocks:
        for start in range(0, len(block), _WINDOW_BYTES):
            yield memoryview(block)[start : start + _WINDOW_BYTES]


def load_all(blocks: Iterable[bytes], run_keys: Collection[str] = ()) -> Iterator[Any]:
    """Yield each dump in a stream. White space may follow one.

    An array under one of `run_keys` comes as `Runs`, unless its hash is itself in a hash. Any other long array of
    integers comes as `Integers`.
    """
    cursor = _Cursor(blocks)
    while True:
        if cursor.take(2) != MAGIC:
            raise cursor.error("there is no Marshal 4.8 header")
        yield _Reader(cursor, run_keys).read_value(0)
        while cursor.fill(1) and (rest := cursor.data[cursor.at : cursor.at + _BULK])[:1].isspace():
            cursor.at += len(rest) - len(rest.lstrip())
        if not cursor.fill(1):
            return


class _Reader:
    def __init__(self, cursor: _Cursor, run_keys: Collection[str]) -> None:
        self._cursor = cursor
        self._run_keys = run_keys
        self._integer_values = _Values(self._follow_integer_link)
        self._bignum_runs: list[tuple[int, bytes]] = []
        """Integers that were taken in bulk, after the slot of the link table that their first Bignum has."""
        self._symbols: list[str] = []
        self._linkable: dict[int, Any] = {}
        self._slots = 0
        self._values = 0
        self._linked_chars = 0
        self._open_hashes = 0

    def read_value(self, depth: int) -> Any:
        cursor = self._cursor
        self._values += 1
        if depth > limits.NESTING:
            raise cursor.error(f"it nests deeper than the limit of {limits.NESTING}")
        if self._values > limits.MARSHAL_VALUES:
            raise self._too_many_error()
        match code := chr(cursor.byte()):
            case "i":
                return cursor.long()
            case ";":
                return self._count_linked_text(self._follow_symbol_link(cursor.long()))
            case "@":
                return self._count_linked_text(self._follow_link(cursor.long()))
            case "l":
                return self._register(self._read_bignum())
            case "{" | "}":
                return self._read_hash(depth + 1, with_default=code == "}")
            case "I":
                return self._read_with_variables(depth + 1)
            case "0" | "T" | "F":
                return _CONSTANTS[code]
            case '"':
                return self._register(_decode_text(self._read_bytes(), {}))
            case ":":
                self._symbols.append(_decode_text(self._read_bytes(), {}))
                return self._symbols[-1]
            case "[":
                return self._read_array(depth + 1)
            case "f":
                return self._register(self._read_float())
            case "C" | "e":  # a subclass of a core class, or an extended object: the name, then the data
                self._read_symbol(depth + 1)
                return self.read_value(depth + 1)
            case _:
                return self._read_object(code, depth + 1)

    def _register(self, value: Any) -> Any:
        self._linkable[self._slots] = value
        self._slots += 1
        return value

    def _follow_link(self, slot: int) -> Any:
        if not 0 <= slot < self._slots:
            raise self._cursor.error("a link points at nothing")
        if slot not in self._linkable:
            first_slot, packed = self._bignum_runs[bisect_right(self._bignum_runs, slot, key=itemgetter(0)) - 1]
            self._linkable.update(enumerate(map(self._integer_values.__getitem__, _find_bignums(packed)), first_slot))
        return self._linkable[slot]

    def _follow_integer_link(self, slot: int) -> int:
        if not isinstance(value := self._follow_link(slot), int):
            raise self._cursor.error("a stack holds something other than integers")
        return value

    def _follow_symbol_link(self, index: int) -> str:
        if not 0 <= index < len(self._symbols):
            raise self._cursor.error("a link points at no symbol")
        return self._symbols[index]

    def _count_linked_text(self, linked: Any) -> Any:
        """Linked text costs nothing here, but whoever puts it in a table copies it."""
        if isinstance(linked, str):
            self._linked_chars += len(linked)
            if self._linked_chars > limits.MARSHAL_LINKED_BYTES:
                size = units.size(limits.MARSHAL_LINKED_BYTES)
                raise self._cursor.error(f"its links repeat more than the limit of {size} of text")
        return linked

    def _read_bytes(self) -> bytes:
        return self._cursor.take(self._cursor.length(limits.MARSHAL_STRING_BYTES))

    def _read_symbol(self, depth: int) -> str:
        if not isinstance(name := self.read_value(depth), str):
            raise self._cursor.error("a name is missing")
        return name

    def _read_bignum(self) -> int | Opaque:
        sign = self._cursor.take(1)
        if sign not in b"+-":
            raise self._cursor.error("an integer has no sign")
        digits = self._cursor.take(2 * self._cursor.length(limits.MARSHAL_STRING_BYTES // 2))
        if len(digits) > _LONGEST_BIGNUM_BYTES:
            return Opaque("Integer")
        return int.from_bytes(digits, "little") * (-1 if sign == b"-" else 1)

    def _read_float(self) -> float:
        try:
            # Ruby 1.8 put more bits of the mantissa after a NUL.
            return float(self._read_bytes().partition(b"\x00")[0])
        except ValueError:
            raise self._cursor.error("a float is no number") from None

    def _read_variables(self, depth: int) -> dict[str, Any]:
        found = {}
        for _ in range(self._cursor.length(limits.MARSHAL_VALUES)):
            name = self._read_symbol(depth)
            found[name] = self.read_value(depth)
        return found

    def _read_with_variables(self, depth: int) -> Any:
        """A value, then its instance variables, among which is its encoding."""
        cursor = self._cursor
        code = cursor.take(1)
        if code == b'"':
            slot, text = self._slots, self._read_bytes()
            self._register(_SHARED)
            self._linkable[slot] = _decode_text(text, self._read_variables(depth))
            return self._linkable[slot]
        if code == b":":
            index, text = len(self._symbols), self._read_bytes()
            self._symbols.append("")
            self._symbols[index] = _decode_text(text, self._read_variables(depth))
            return self._symbols[index]
        if code == b"u":  # a Time, for one: its slot comes after those of its variables
            name = self._read_symbol(depth)
            self._read_bytes()
            self._read_variables(depth)
            return self._register(Opaque(name))
        cursor.at -= 1
        value = self.read_value(depth)
        self._read_variables(depth)
        return value

    def _read_object(self, code: str, depth: int) -> Opaque:
        if code in "cmM":
            self._read_bytes()
            found = Opaque("Class" if code == "c" else "Module")
            self._register(found)
        elif code == "/":
            self._read_bytes()
            self._cursor.byte()
            self._register(found := Opaque("Regexp"))
        elif code in "oSUdu":
            self._register(found := Opaque(self._read_symbol(depth)))
            if code in "oS":
                self._read_variables(depth)
            elif code == "u":
                self._read_bytes()
            else:
                self.read_value(depth)
        else:
            raise self._cursor.error(f"0x{ord(code):02x} is no type of value")
        return found

    def _read_hash(self, depth: int, *, with_default: bool) -> dict[Any, Any]:
        self._register(_SHARED)
        self._open_hashes += 1
        run_keys = self._run_keys if self._open_hashes == 1 else ()
        found = {}
        for _ in range(self._cursor.length(limits.MARSHAL_VALUES)):
            key = self.read_value(depth)
            if not isinstance(key, str):
                key = _make_key(key)
            found[key] = self._read_runs(depth) if key in run_keys else self.read_value(depth)
        if with_default:
            self.read_value(depth)
        self._open_hashes -= 1
        return found

    def _read_array(self, depth: int) -> list[Any] | Integers:
        self._register(_SHARED)
        left = self._cursor.length(limits.MARSHAL_ELEMENTS)
        numbers = Integers(self._integer_values, [])
        is_long = left >= _BULK
        while is_long and (taken := _take_integers(self._cursor, min(_BULK, left), _PLAIN)):
            if taken[1]:
                self._bignum_runs.append((self._slots, taken[0]))
                self._slots += taken[1]
            numbers.parts.append(taken[0])
            if not (left := left - min(_BULK, left)):
                return numbers
        self._values += _BULK * len(numbers.parts)
        if self._values + left > limits.MARSHAL_VALUES:
            raise self._too_many_error()
        return [*numbers, *[self.read_value(depth) for _ in range(left)]]

    def _too_many_error(self) -> MarshalError:
        return self._cursor.error(f"it declares more than the limit of {limits.MARSHAL_VALUES:,} values")

    def _read_runs(self, depth: int) -> Any:
        cursor = self._cursor
        if cursor.take(1) != b"[":
            cursor.at -= 1
            return self.read_value(depth)
        self._register(_SHARED)
        left = cursor.length(limits.MARSHAL_ELEMENTS)
        runs = Runs(self._integer_values.decode)
        # Most runs were seen before, and those that begin alike have few different sizes. Trying those sizes takes
        # half the time of measuring each run.
        seen: dict[bytes, tuple[bytes, int, int, int]] = {}
        sizes_by_start: defaultdict[int, list[int]] = defaultdict(list)
        while left:
            length = cursor.count()
            if length > limits.STACK_FRAMES:
                raise cursor.error(f"a stack is deeper than the limit of {limits.STACK_FRAMES:,} frames")
            if (left := left - length - 2) < 0:
                raise cursor.error("a stack runs past the end of its array")
            data, at = cursor.data, cursor.at
            sizes = sizes_by_start[hash(data[at : at + 2 * length]) + length]
            for size in sizes:
                if (run := seen.get(data[at : at + size])) and run[2] == length:
                    packed, bignums, _, number = run
                    cursor.at += len(packed)
                    break
            else:
                packed, bignums = self._take_run(length)
                number = runs.distinct.setdefault(packed, len(runs.distinct))
                seen[packed] = packed, bignums, length, number
                if len(packed) not in sizes:
                    sizes.append(len(packed))
            if bignums:
                self._bignum_runs.append((self._slots, packed))
                self._slots += bignums
            runs.order.append(number)
            runs.counts.append(cursor.count())
        return runs

    def _take_run(self, length: int) -> tuple[bytes, int]:
        if taken := _take_integers(self._cursor, length, _ANY):
            return taken
        if not self._cursor.fill(length * _WIDEST_TOKEN_BYTES):
            raise CutShort
        raise self._cursor.error("a stack holds something other than integers")


def _make_key(key: Any) -> Any:
    # Integers past 64 bits, and floats, can be chosen so that all their hashes collide.
    if isinstance(key, float) or (isinstance(key, int) and key.bit_length() > 64):
        return str(key)
    return Opaque("a key") if isinstance(key, list | dict) else key


def _decode_text(text: bytes, variables: dict[str, Any]) -> str:
    name = variables.get("encoding")
    return text.decode(_CODECS.get(name.lower(), "utf-8") if isinstance(name, str) else "utf-8", "backslashreplace")


def _take_integers(cursor: _Cursor, count: int, token: bytes) -> tuple[bytes, int] | None:
    """Return the next `count` integers as stored, and how many are Bignums. If any is no such token, take nothing."""
    cursor.fill(count * _WIDEST_TOKEN_BYTES)
    data, at = cursor.data, cursor.at
    if data.startswith(_ADDRESS, at) and _are_addresses(packed := data[at : at + count * _ADDRESS_BYTES], count):
        bignums = count
    elif (end := _find_end(_FIXNUM, count, data, at)) is not None:
        packed, bignums = data[at:end], 0
    elif (end := _find_end(token, count, data, at)) is not None:
        packed, bignums = data[at:end], len(_find_bignums(data[at:end]))
    else:
        return None
    cursor.at += len(packed)
    return packed, bignums


def _find_bignums(packed: bytes) -> list[bytes]:
    return [token for token in _TOKEN.findall(packed) if token.startswith(b"l")]


@cache
def _compile_repeat(token: bytes, count: int) -> re.Pattern[bytes]:
    return re.compile(b"(?:%b){%d}+" % (token, count), re.DOTALL)


def _find_end(token: bytes, count: int, data: bytes, at: int) -> int | None:
    """Matched in steps, so that a few patterns serve every count."""
    while count:
        step = count if count < _TOKENS_IN_A_STEP else min(count - count % _TOKENS_IN_A_STEP, _BULK)
        if not (found := _compile_repeat(token, step).match(data, at)):
            return None
        at, count = found.end(), count - step
    return at


def _are_addresses(packed: bytes, count: int) -> bool:
    marks = packed[::_ADDRESS_BYTES] + packed[1::_ADDRESS_BYTES] + packed[2::_ADDRESS_BYTES]
    return len(packed) == count * _ADDRESS_BYTES and marks == b"l" * count + b"+" * count + b"\x08" * count


class _Values(dict[bytes, int]):
    """The value of each token, worked out once."""

    def __init__(self, linked: Callable[[int], int]) -> None:
        self._linked = linked

    def __missing__(self, token: bytes) -> int:
        if token.startswith(b"l"):
            value = int.from_bytes(token[3:], "little") * (-1 if token.startswith(b"l-") else 1)
        else:
            value = _Cursor([token[1:]]).long()
            value = self._linked(value) if token.startswith(b"@") else value
        if len(self) < _CACHED_TOKENS:
            self[token] = value
        return value

    def decode(self, runs: Iterable[bytes], translate: Translate) -> list[bytes]:
        return list(map(_Phrases(self, translate).decode, runs))


class _CutInToken(Exception):
    """A phrase does not end where a token does."""


class _Phrases(dict[bytes, bytes]):
    """Groups of tokens, as 32-bit machine integers."""

    def __init__(self, values: _Values, translate: Translate) -> None:
        self._values, self._translate = values, translate

    def __missing__(self, phrase: bytes) -> bytes:
        tokens = _TOKEN.findall(phrase)
        if len(b"".join(tokens)) != len(phrase):
            raise _CutInToken
        if len(tokens) == 1:
            decoded = array("i", [self._translate(self._values[phrase])]).tobytes()
        else:
            decoded = b"".join(map(self.__getitem__, tokens))
        if len(self) < _CACHED_TOKENS:
            self[phrase] = decoded
        return decoded

    def decode(self, packed: bytes) -> bytes:
        """Guessing where tokens end takes half the time of matching each one, and is nearly always right."""
        guess = _TWELVE_ADDRESSES if packed.startswith(_ADDRESS) else _ABOUT_TWELVE_FIXNUMS
        try:
            return b"".join(map(self.__getitem__, guess.findall(packed)))
        except _CutInToken:
            return b"".join(map(self.__getitem__, _TWELVE_TOKENS.findall(packed)))
