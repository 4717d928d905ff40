"""The call graph under a row of `perf report` or `perf top`, as either draws it:

    ---__GI___fstatat64                    - __xstat64
       |                                      - 95.04% entry_SYSCALL_64
        --69.59%--entry_SYSCALL_64               - do_syscall_64
                  do_syscall_64                     + 94.14% __do_sys_newstat

A name without a percentage has that of the line above. Small branches are cut off, so all sums are lower bounds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NODE = re.compile(r"(?:[-+] |-{2,3})?(?:(?P<percent>\d{1,3}[.,]\d+)%(?:--| |$))? *(?P<name>.*)")
_ROUNDING = 0.011


@dataclass
class Node:
    names: list[str]
    percent: float
    column: int = -1
    children: list["Node"] = field(default_factory=list)


class Graph:
    def __init__(self, name: str, percent: float) -> None:
        self.root = Node([name], percent)
        self.is_indented = False
        self._open = [self.root]

    def add(self, line: str) -> bool:
        """Return whether the line can be part of a graph."""
        line = line.expandtabs()
        text = line.lstrip(" |")
        self.is_indented |= "   " in line or ";" in line  # `-g folded` needs none
        found = _NODE.fullmatch(text.rstrip())
        if not text or not found:
            return True
        if found["percent"]:
            column = len(line) - len(text) + found.start("percent")
            while self._open[-1].column >= column:
                self._open.pop()
            node = Node([], float(found["percent"].replace(",", ".")), column)
            self._open[-1].children.append(node)
            self._open.append(node)
        elif not line.startswith((" ", "|", "-", "+")) and " " in text:
            return False
        self._open[-1].names += filter(None, found["name"].split(";"))
        return True

    def _nodes(self) -> Iterator[Node]:
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            waiting += node.children
            yield node

    def adds_up(self, *, relative: bool) -> bool:
        """Whether no node's children exceed it. With `-g fractal`, percentages are relative to the parent."""
        return all(
            sum(child.percent - _ROUNDING for child in node.children) <= (100 if relative else node.percent)
            for node in self._nodes()
        )

    def branches(self, *, relative: bool) -> Iterator[tuple[frozenset[str], float]]:
        """The names on the way to each node, and the percentage that ends there. No two share a sample."""
        waiting = [(self.root, frozenset[str](), self.root.percent)]
        while waiting:
            node, above, percent = waiting.pop()
            names = above.union(node.names)
            scale = percent / 100 if relative else 1
            below = sum(child.percent for child in node.children) * scale
            scale *= min(1, percent / below) if below else 1  # rounding must not add up to more than the whole
            waiting += [(child, names, child.percent * scale) for child in node.children]
            if percent > below:
                yield names, percent - below
