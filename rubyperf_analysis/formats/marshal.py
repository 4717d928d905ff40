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
from typing import Any, NamedTuple

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.regex import Regex

_WINDOW_BYTES = 256 * 1024
_FIXNUM_CODE = ord("i")

MAGIC = b"\x04\x08"

Translate = Callable[[int], int]
Decode = Callable[[bytes], "array[int]"]

_CONSTANTS = {"0": None, "T": True, "F": False}
_BIGNUM_BYTES = 64
_BULK = 1024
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

_LONG = rb"(?:[^\x01-\x04\xfc-\xff]|[\x02\xfe]..|[\x01\xff].|[\x03\xfd]...|[\x04\xfc]....)"
_FIXNUM = b"i" + _LONG
_ANY = rb"(?:[i@]" + _LONG + rb"|l[+-](?:\x08.{6}|\x07.{4}|\x09.{8}))"
_PLAIN = rb"(?:i" + _LONG + rb"|l[+-](?:\x08.{6}|\x07.{4}|\x09.{7}[\x00-\x7f]))"
# Stacks share their roots, so most groups of a few integers were decoded before.
_TWELVE_TOKENS = Regex(b"(?>%b){1,12}" % _ANY, re.DOTALL)
_TWELVE_ADDRESSES = Regex(b".{1,108}", re.DOTALL)
_ABOUT_TWELVE_FIXNUMS = Regex(b".{1,24}[^i]*", re.DOTALL)
_WIDEST_BYTES = 11
_ADDRESS = b"l+\x08"
"""How a 48-bit address begins: Marshal writes every integer past 30 bits as a Bignum."""
_ADDRESS_BYTES = 9
_STEP = 32
_KEPT_TOKENS = 1 << 16


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that is not plain data. Nothing of it is built."""

    label: str


_SHARED = Opaque("a second reference")


@dataclass(frozen=True, eq=False)
class Integers:
    """A long array of integers, decoded only as far as it is iterated."""

    decode: Decode
    parts: list[bytes]

    def __iter__(self) -> Iterator[int]:
        for part in self.parts:
            yield from self.decode(part)


@dataclass
class Runs:
    """An array laid out as runs of a length, that many integers, and a count. Equal runs are held once."""

    decoder: Callable[[Translate], Decode]
    """Makes a function that decodes a run, and translates each of its integers."""
    distinct: dict[bytes, int] = field(default_factory=dict)
    """Each run's integers as stored, numbered from 0 in order of appearance."""
    order: "array[int]" = field(default_factory=lambda: array("I"))
    counts: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, packed: bytes, count: int) -> None:
        self.order.append(self.distinct.setdefault(packed, len(self.distinct)))
        self.counts.append(count)


class _Run(NamedTuple):
    packed: bytes
    bignums: int
    length: int
    number: int


class MarshalError(Exception):
    """The data is damaged, or past a limit."""


class CutShort(MarshalError):
    """The data ends in the middle of a value."""


class _Cursor:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.data = b""
        self.at = 0
        self._passed = 0
        self._pieces = _pieces(blocks)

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


def _pieces(blocks: Iterable[bytes]) -> Iterator[memoryview]:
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
        yield _Reader(cursor, run_keys).value(0)
        while cursor.fill(1) and (rest := cursor.data[cursor.at : cursor.at + _BULK])[:1].isspace():
            cursor.at += len(rest) - len(rest.lstrip())
        if not cursor.fill(1):
            return


class _Reader:
    def __init__(self, cursor: _Cursor, run_keys: Collection[str]) -> None:
        self._cursor = cursor
        self._run_keys = run_keys
        self._integers = _PackedIntegers(cursor, self._linked_integer)
        self._symbols: list[str] = []
        self._linkable: dict[int, Any] = {}
        self._slots = 0
        self._values = 0
        self._linked_chars = 0
        self._open_hashes = 0

    def value(self, depth: int) -> Any:
        cursor = self._cursor
        self._values += 1
        if depth > limits.NESTING:
            raise cursor.error(f"it nests deeper than the limit of {limits.NESTING}")
        if self._values > limits.MARSHAL_VALUES:
            raise self._too_many()
        match code := chr(cursor.byte()):
            case "i":
                return cursor.long()
            case ";":
                return self._count_linked_text(self._linked_symbol(cursor.long()))
            case "@":
                return self._count_linked_text(self._linked(cursor.long()))
            case "l":
                return self._register(self._bignum())
            case "{" | "}":
                return self._hash(depth + 1, with_default=code == "}")
            case "I":
                return self._with_variables(depth + 1)
            case "0" | "T" | "F":
                return _CONSTANTS[code]
            case '"':
                return self._register(_decode_text(self._bytes(), {}))
            case ":":
                self._symbols.append(_decode_text(self._bytes(), {}))
                return self._symbols[-1]
            case "[":
                return self._array(depth + 1)
            case "f":
                return self._register(self._float())
            case "C" | "e":  # a subclass of a core class, or an extended object: the name, then the data
                self._symbol(depth + 1)
                return self.value(depth + 1)
            case _:
                return self._object(code, depth + 1)

    def _register(self, value: Any) -> Any:
        self._linkable[self._slots] = value
        self._slots += 1
        return value

    def _linked(self, slot: int) -> Any:
        if not 0 <= slot < self._slots:
            raise self._cursor.error("a link points at nothing")
        if slot not in self._linkable:
            self._linkable.update(self._integers.bignums_near(slot))
        return self._linkable[slot]

    def _linked_integer(self, slot: int) -> int:
        if not isinstance(value := self._linked(slot), int):
            raise self._cursor.error("a stack holds something other than integers")
        return value

    def _linked_symbol(self, index: int) -> str:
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

    def _bytes(self) -> bytes:
        return self._cursor.take(self._cursor.length(limits.MARSHAL_STRING_BYTES))

    def _symbol(self, depth: int) -> str:
        if not isinstance(name := self.value(depth), str):
            raise self._cursor.error("a name is missing")
        return name

    def _bignum(self) -> int | Opaque:
        sign = self._cursor.take(1)
        if sign not in b"+-":
            raise self._cursor.error("an integer has no sign")
        digits = self._cursor.take(2 * self._cursor.length(limits.MARSHAL_STRING_BYTES // 2))
        if len(digits) > _BIGNUM_BYTES:
            return Opaque("Integer")
        return int.from_bytes(digits, "little") * (-1 if sign == b"-" else 1)

    def _float(self) -> float:
        try:
            # Ruby 1.8 put more bits of the mantissa after a NUL.
            return float(self._bytes().partition(b"\x00")[0])
        except ValueError:
            raise self._cursor.error("a float is no number") from None

    def _variables(self, depth: int) -> dict[str, Any]:
        found = {}
        for _ in range(self._cursor.length(limits.MARSHAL_VALUES)):
            name = self._symbol(depth)
            found[name] = self.value(depth)
        return found

    def _with_variables(self, depth: int) -> Any:
        """A value, then its instance variables, among which is its encoding."""
        cursor = self._cursor
        code = cursor.take(1)
        if code == b'"':
            slot, text = self._slots, self._bytes()
            self._register(_SHARED)
            self._linkable[slot] = _decode_text(text, self._variables(depth))
            return self._linkable[slot]
        if code == b":":
            index, text = len(self._symbols), self._bytes()
            self._symbols.append("")
            self._symbols[index] = _decode_text(text, self._variables(depth))
            return self._symbols[index]
        if code == b"u":  # a Time, for one: its slot comes after those of its variables
            name = self._symbol(depth)
            self._bytes()
            self._variables(depth)
            return self._register(Opaque(name))
        cursor.at -= 1
        value = self.value(depth)
        self._variables(depth)
        return value

    def _object(self, code: str, depth: int) -> Opaque:
        if code in "cmM":
            self._bytes()
            found = Opaque("Class" if code == "c" else "Module")
            self._register(found)
        elif code == "/":
            self._bytes()
            self._cursor.byte()
            self._register(found := Opaque("Regexp"))
        elif code in "oSUdu":
            self._register(found := Opaque(self._symbol(depth)))
            if code in "oS":
                self._variables(depth)
            elif code == "u":
                self._bytes()
            else:
                self.value(depth)
        else:
            raise self._cursor.error(f"0x{ord(code):02x} is no type of value")
        return found

    def _hash(self, depth: int, *, with_default: bool) -> dict[Any, Any]:
        self._register(_SHARED)
        self._open_hashes += 1
        run_keys = self._run_keys if self._open_hashes == 1 else ()
        found = {}
        for _ in range(self._cursor.length(limits.MARSHAL_VALUES)):
            key = self.value(depth)
            if not isinstance(key, str):
                key = _as_key(key)
            found[key] = self._runs(depth) if key in run_keys else self.value(depth)
        if with_default:
            self.value(depth)
        self._open_hashes -= 1
        return found

    def _array(self, depth: int) -> list[Any] | Integers:
        self._register(_SHARED)
        left = self._cursor.length(limits.MARSHAL_ELEMENTS)
        numbers = Integers(self._integers.decoder(int), [])
        is_long = left >= _BULK
        while is_long and (taken := self._integers.take(min(_BULK, left), plain=True)):
            if taken[1]:
                self._integers.note_slots(taken[0], self._slots)
            self._slots += taken[1]
            numbers.parts.append(taken[0])
            if not (left := left - min(_BULK, left)):
                return numbers
        self._values += _BULK * len(numbers.parts)
        if self._values + left > limits.MARSHAL_VALUES:
            raise self._too_many()
        return [*numbers, *[self.value(depth) for _ in range(left)]]

    def _too_many(self) -> MarshalError:
        return self._cursor.error(f"it declares more than the limit of {limits.MARSHAL_VALUES:,} values")

    def _runs(self, depth: int) -> Any:
        cursor = self._cursor
        if cursor.take(1) != b"[":
            cursor.at -= 1
            return self.value(depth)
        self._register(_SHARED)
        left = cursor.length(limits.MARSHAL_ELEMENTS)
        runs = Runs(self._integers.decoder)
        # Most runs were seen before, and those that begin alike have few different sizes. Trying those sizes takes
        # half the time of measuring each run.
        seen: dict[bytes, _Run] = {}
        sizes_by_start: defaultdict[int, set[int]] = defaultdict(set)
        while left:
            length = cursor.count()
            if length > limits.STACK_FRAMES:
                raise cursor.error(f"a stack is deeper than the limit of {limits.STACK_FRAMES:,} frames")
            if length + 2 > left:
                raise cursor.error("a stack runs past the end of its array")
            data, at = cursor.data, cursor.at
            sizes = sizes_by_start[hash(data[at : at + 2 * length])]
            for size in sizes:
                if (run := seen.get(data[at : at + size])) and run.length == length:
                    cursor.at += len(run.packed)
                    break
            else:
                run = self._new_run(length, runs)
                run = seen.setdefault(run.packed, run)
                sizes.add(len(run.packed))
            if run.bignums:
                self._integers.note_slots(run.packed, self._slots)
                self._slots += run.bignums
            runs.order.append(run.number)
            runs.counts.append(cursor.count())
            left -= length + 2
        return runs

    def _new_run(self, length: int, runs: Runs) -> _Run:
        if not (taken := self._integers.take(length)):
            if not self._cursor.fill(length * _WIDEST_BYTES):
                raise CutShort
            raise self._cursor.error("a stack holds something other than integers")
        return _Run(*taken, length, runs.distinct.setdefault(taken[0], len(runs.distinct)))


def _as_key(key: Any) -> Any:
    # Integers past 64 bits, and floats, can be chosen so that all their hashes collide.
    if isinstance(key, float) or (isinstance(key, int) and key.bit_length() > 64):
        return str(key)
    return Opaque("a key") if isinstance(key, list | dict) else key


def _decode_text(text: bytes, variables: dict[str, Any]) -> str:
    name = variables.get("encoding")
    return text.decode(_CODECS.get(name.lower(), "utf-8") if isinstance(name, str) else "utf-8", "backslashreplace")


@cache
def _repeat_pattern(token: bytes, count: int) -> re.Pattern[bytes]:
    return re.compile(b"(?:%b){%d}+" % (token, count) if count > 1 else token, re.DOTALL)


def _end_of(token: bytes, count: int, data: bytes, at: int) -> int | None:
    """Matched in steps, so that a few patterns serve every count."""
    while count:
        step = count if count < _STEP else min(count - count % _STEP, _STEP * _STEP)
        if not (found := _repeat_pattern(token, step).match(data, at)):
            return None
        at, count = found.end(), count - step
    return at


def _are_addresses(packed: bytes, count: int) -> bool:
    if not packed.startswith(_ADDRESS):
        return False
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
        if len(self) < _KEPT_TOKENS:
            self[token] = value
        return value


class _CutInToken(Exception):
    """A phrase does not end where a token does."""


class _Phrases(dict[bytes, bytes]):
    """Groups of tokens, as 64-bit machine integers."""

    def __init__(self, values: _Values, translate: Translate) -> None:
        self._values, self._translate = values, translate

    def __missing__(self, phrase: bytes) -> bytes:
        tokens = _repeat_pattern(_ANY, 1).findall(phrase)
        if sum(map(len, tokens)) != len(phrase):
            raise _CutInToken
        try:
            wide = array("q", map(self._translate, map(self._values.__getitem__, tokens))).tobytes()
        except OverflowError:
            raise MarshalError("a stack holds an integer past 64 bits") from None
        if len(self) < _KEPT_TOKENS:
            self[phrase] = wide
        return wide

    def decode(self, packed: bytes) -> "array[int]":
        """Guessing where tokens end takes half the time of matching each one, and is nearly always right."""
        guess = _TWELVE_ADDRESSES if packed.startswith(_ADDRESS) else _ABOUT_TWELVE_FIXNUMS
        try:
            return array("q", b"".join(map(self.__getitem__, guess.findall(packed))))
        except _CutInToken:
            return array("q", b"".join(map(self.__getitem__, _TWELVE_TOKENS.findall(packed))))


class _PackedIntegers:
    """Takes integers from a cursor in bulk, and remembers which slots of the link table their Bignums took."""

    def __init__(self, cursor: _Cursor, linked: Callable[[int], int]) -> None:
        self._cursor = cursor
        self._values = _Values(linked)
        self._first_slots: list[int] = []
        self._with_bignums: list[bytes] = []

    def take(self, count: int, *, plain: bool = False) -> tuple[bytes, int] | None:
        """Return the next `count` integers and how many are Bignums. If any is no integer, take nothing.

        A link is taken for an integer, unless only `plain` ones are wanted, which fit a signed 64 bits.
        """
        cursor = self._cursor
        cursor.fill(count * _WIDEST_BYTES)
        data, at = cursor.data, cursor.at
        if _are_addresses(packed := data[at : at + count * _ADDRESS_BYTES], count):
            bignums = count
        elif (end := _end_of(_FIXNUM, count, data, at)) is not None:
            packed, bignums = data[at:end], 0
        elif (end := _end_of(_PLAIN if plain else _ANY, count, data, at)) is not None:
            packed, bignums = data[at:end], len(_bignum_tokens(data[at:end]))
        else:
            return None
        cursor.at += len(packed)
        return packed, bignums

    def note_slots(self, packed: bytes, first_slot: int) -> None:
        self._first_slots.append(first_slot)
        self._with_bignums.append(packed)

    def decoder(self, translate: Translate) -> Decode:
        return _Phrases(self._values, translate).decode

    def bignums_near(self, slot: int) -> dict[int, int]:
        """Return, by slot, the Bignums of the run that took this slot."""
        index = bisect_right(self._first_slots, slot) - 1
        values = map(self._values.__getitem__, _bignum_tokens(self._with_bignums[index]))
        return dict(enumerate(values, self._first_slots[index]))


def _bignum_tokens(packed: bytes) -> list[bytes]:
    return [token for token in _repeat_pattern(_ANY, 1).findall(packed) if token.startswith(b"l")]
