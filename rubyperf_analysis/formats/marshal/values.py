"""What Marshal data is read into, beside None, booleans, numbers, strings, lists and dictionaries."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Opaque:
    """Stands for an object that is not plain data. Nothing of it is built."""

    label: str


@dataclass(frozen=True, eq=False)
class Integers:
    """A long array of integers, decoded only as far as it is iterated."""

    decode: Callable[[bytes], "array[int]"]
    parts: list[bytes]

    def __iter__(self) -> Iterator[int]:
        for part in self.parts:
            yield from self.decode(part)


@dataclass
class Runs:
    """An array laid out as runs of a length, that many integers, and a count. Equal runs are held once."""

    decode: Callable[[bytes], "array[int]"]
    distinct: dict[bytes, int] = field(default_factory=dict)
    """Each run's integers as stored, numbered from 0 in order of appearance."""
    order: "array[int]" = field(default_factory=lambda: array("I"))
    counts: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, packed: bytes, count: int) -> None:
        self.order.append(self.distinct.setdefault(packed, len(self.distinct)))
        self.counts.append(count)
