"""Places, by which two readings of the heap are compared.

An address does not identify an object from one reading to the next: a value that grows is often a
new object each time, and a new object often has the address of one that died. So objects are
compared by where they are. A place is a path from a root in which the entries of a collection are
not told apart, such as `shop.CARTS[*].items`. Its key is the same in every reading.
"""

from array import array
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cyclecheck._heap.graph import WIDEST, Graph, Ints, view
from cyclecheck._heap.paths import Tree
from cyclecheck._probe.primitives import primitives


class Places(NamedTuple):
    of_node: Ints  # -1 for a node that is in none
    keys: Ints
    parents: Ints  # -1 for a root
    firsts: Ints  # a node in each
    counts: Ints  # its nodes
    references: Ints  # theirs
    own: Ints  # their size
    bytes: Ints  # in it and beneath it
    objects: Ints
    by_kind: Ints  # the number of nodes of each class

    def find(self, keys: Iterable[int]) -> Ints:
        """Return the place of each key, or -1."""
        wanted = array("q", keys)
        return view(primitives.match(wanted, self.keys)) if wanted else ()


def places_of(tree: Tree, size: int, root_keys: Iterable[int]) -> Places:
    """Sort the first `size` nodes of a tree into places. `root_keys` has a key for each root."""
    graph = tree.graph
    columns = primitives.places(
        graph.starts,
        graph.targets,
        graph.kinds,
        graph.addresses,
        graph.sizes,
        graph.classes,
        graph.layouts,
        tree.parents,
        memoryview(tree.order)[:size],
        array("q", root_keys),
        WIDEST,
    )
    return Places(*map(view, columns, "iqiiiiqqii"))


class Baseline(NamedTuple):
    """What is kept of a reading, to compare the next with."""

    addresses: Ints
    stamps: Ints
    outside: Ints
    keys: Ints
    counts: Ints
    references: Ints
    own: Ints
    bytes: Ints
    objects: Ints

    @classmethod
    def of(cls, graph: Graph, places: Places) -> "Baseline":
        return cls(graph.addresses, graph.stamps, graph.outside, places.keys, *places[4:9])


class Step(NamedTuple):
    """By how much a place changed between two readings."""

    nodes: int
    references: int
    own: int
    bytes: int
    objects: int
    replaced: bool  # some of its nodes made way for new ones


class Change:
    """The difference between a reading and the one before."""

    def __init__(self, graph: Graph, places: Places, before: Baseline) -> None:
        self.graph, self.places, self._before = graph, places, before
        self._nodes: Ints = view(primitives.match(graph.addresses, before.addresses))
        self._places: Ints = view(primitives.match(places.keys, before.keys))
        #: The nodes that are new, or that differ in their size or references.
        self.fresh: Ints = view(primitives.differing(graph.stamps, before.stamps, self._nodes))
        self._born = Counter([places.of_node[node] for node in self.fresh if self.is_born(node)])

    def is_born(self, node: int) -> bool:
        return self._nodes[node] < 0

    def existed(self, place: int) -> bool:
        return self._places[place] >= 0

    def stirred(self) -> set[int]:
        """Return the places with a fresh node in or beneath them.

        The totals of another place change only because the shortest path to something has.
        """
        found = {-1}
        for place in set(map(self.places.of_node.__getitem__, self.fresh)):
            while place not in found:
                found.add(place)
                place = self.places.parents[place]
        return found - {-1}

    def step(self, place: int) -> Step:
        at = self._places[place]
        nodes, references, own, held, objects = (
            now[place] - (before[at] if at >= 0 else 0)
            for now, before in zip(self.places[4:9], self._before[4:], strict=True)
        )
        return Step(nodes, references, own, held, objects, self._born[place] > max(nodes, 0))

    def recounted(self) -> dict[int, int]:
        """Return by how much the number of nodes changed, for each place where it did."""
        now, before, at = self.places.counts, self._before.counts, self._places
        return {
            place: now[place] - (before[at[place]] if at[place] >= 0 else 0)
            for place in view(primitives.differing(now, before, at))
        }

    def drifts(self) -> dict[int, int]:
        """Return the change in unexplained references, for each older node that has one."""
        now, before, at = self.graph.outside, self._before.outside, self._nodes
        return {
            node: now[node] - before[at[node]]
            for node in view(primitives.differing(now, before, at))
            if at[node] >= 0 and self.places.of_node[node] >= 0
        }
