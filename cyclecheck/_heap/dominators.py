"""What each object alone keeps alive."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

from cyclecheck._heap.graph import Graph, Ints, view
from cyclecheck._probe.primitives import primitives


class Dominators(NamedTuple):
    """Columns by node. A node that no root reaches has -1, 0 and 0."""

    holder: Ints  # the nearest node that every way to it passes through, or -1
    bytes: Ints  # what would be freed with it, itself included
    objects: Ints


def dominators(graph: Graph, roots: Iterable[int], sizes: Ints | None = None) -> Dominators:
    """`sizes`, a 64-bit array, can weigh the nodes otherwise, such as by tensor bytes alone."""
    weights = graph.sizes if sizes is None else sizes
    holder, held, objects = primitives.dominators(
        graph.starts, graph.targets, weights, array("i", roots)
    )
    return Dominators(view(holder), view(held, "q"), view(objects))
