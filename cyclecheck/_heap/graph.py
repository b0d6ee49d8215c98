"""The whole heap as arrays of integers. A node is an object's number in one reading."""

from array import array
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from cyclecheck._probe.primitives import primitives
from cyclecheck._probe.twin.graph import ALIKE, BY_KEY, BY_POSITION, NAMESPACE

__all__ = [
    "ALIKE",
    "BY_KEY",
    "BY_POSITION",
    "NAMESPACE",
    "WIDEST",
    "Graph",
    "Ints",
    "nonzero",
    "view",
]

Ints = Sequence[int]

#: An object with more slots than this is a collection of like things, not a record.
WIDEST = 64

_FEW_KINDS = 8


def view(column: bytearray, code: Any = "i") -> Any:
    """Return a column of the reader as 32-bit integers, or as 64-bit ones for the code "q"."""
    return memoryview(column).cast(code)


def nonzero(values: Ints) -> Ints:
    """Return the places of the values of a 32-bit column that are not 0."""
    zeros = view(bytearray(4 * len(values)))
    places: Ints = view(primitives.differing(values, zeros, zeros))
    return places


@dataclass(frozen=True, slots=True)
class Graph:
    """`_runtime/twin/heap.py` describes the columns."""

    kinds: Ints
    addresses: Ints
    sizes: Ints
    stamps: Ints
    outside: Ints
    starts: Ints
    targets: Ints
    classes: Ints  # the address of each kind's class
    layouts: bytes  # how each kind's references are told apart

    def __len__(self) -> int:
        return len(self.kinds)

    def successors(self, node: int) -> Ints:
        return self.targets[self.starts[node] : self.starts[node + 1]]

    def nodes_of_kinds(self, kinds: Sequence[int]) -> list[int]:
        """A search for a kind's bytes is many times faster than a look at each node."""
        if len(kinds) > _FEW_KINDS:
            return list(compress(range(len(self)), map(set(kinds).__contains__, self.kinds)))
        column, nodes = bytes(self.kinds) if kinds else b"", []
        for kind in kinds:
            wanted, at = array("i", [kind]).tobytes(), -1
            while (at := column.find(wanted, at + 1)) >= 0:
                if not at % 4:
                    nodes.append(at // 4)
        return sorted(nodes)

    def degree(self, node: int) -> int:
        return self.starts[node + 1] - self.starts[node]

    def slot(self, source: int, target: int, named: bool = False) -> int:
        """Return what tells a reference from the others of its source, or 0 in a collection."""
        layout = self.layouts[self.kinds[source]]
        widest = WIDEST * (2 if layout == BY_KEY else 1)
        if layout == ALIKE or (self.degree(source) > widest and not named):
            return 0
        edges = list(self.successors(source))
        position = edges.index(target)
        if layout != BY_KEY:
            return position + 1
        return self.addresses[edges[position - 1]] if position % 2 else -1

    def way(
        self, start: int, accept: Callable[[int, int], bool], within: Container[int], most: int
    ) -> list[int] | None:
        """Return the shortest way from `start` whose last reference is accepted.

        It passes through nodes `within` only, and gives up after `most` of them.
        """
        parent = {start: start}
        queue = [start]
        for node in queue:
            for target in self.successors(node):
                if accept(node, target):
                    way = [target, node]
                    while way[-1] != start:
                        way.append(parent[way[-1]])
                    return way[::-1]
                if target not in parent and len(queue) < most and target in within:
                    parent[target] = node
                    queue.append(target)
        return None

    def reach(self, start: int, within: Container[int], most: int) -> list[int]:
        """Return `start` and the nearest nodes `within` that it leads to, at most `most`."""
        found, known = [start], {start}
        for node in found:
            for target in self.successors(node):
                if len(found) >= most:
                    return found
                if target not in known and target in within:
                    known.add(target)
                    found.append(target)
        return found
