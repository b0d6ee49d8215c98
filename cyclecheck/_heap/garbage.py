"""Cycles in a Reading, each with what only it keeps alive."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cyclecheck._heap.components import cyclic_components
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.reading import Reading


class CycleNodes(NamedTuple):
    nodes: Sequence[int]  # its members, and then its payload
    members: int
    parents: list[int]  # for each, the place of the one through which it is held; -1 for a member
    sizes: list[int]
    # The probe counts later cycles like this one in C, where it cannot weigh a tensor, for one.
    unread_bytes: int = 0
    unread_objects: int = 0
    varies: bool = False  # what it cannot weigh may differ from one cycle to the next


class Garbage(NamedTuple):
    reading: Reading
    cycles: list[CycleNodes]


def garbage_around(
    reading: Reading, tree: Tree, wanted: Iterable[int], is_ours: Callable[[int], bool]
) -> Garbage:
    """Return the cycles that a tree has not reached, and that lead to a wanted node."""
    found = [node for node in wanted if not tree.reached(node)]
    referrers: dict[int, list[int]] = {}
    is_dead = {
        n: True for n in range(len(reading) if found else 0) if not (tree.reached(n) or is_ours(n))
    }
    for node in is_dead:
        for target in filter(is_dead.__contains__, reading.successors(node)):
            referrers.setdefault(target, []).append(node)
    for node in found:
        found += referrers.pop(node, ())
    index = {node: number for number, node in enumerate(dict.fromkeys(found))}
    nodes = list(index)
    successors = [
        [index[end] for end in reading.successors(node) if end in index] for node in nodes
    ]
    components = [[nodes[number] for number in each] for each in cyclic_components(successors)]
    for component in components:
        is_dead.update(dict.fromkeys(component, False))
    return Garbage(reading, [_with_payload(reading, each, is_dead) for each in components])


def _with_payload(reading: Reading, nodes: list[int], is_free: dict[int, bool]) -> CycleNodes:
    members, parents = len(nodes), [-1] * len(nodes)
    for place, node in enumerate(nodes):
        for target in reading.successors(node):
            if is_free.get(target):
                is_free[target] = False
                nodes.append(target)
                parents.append(place)
    return CycleNodes(nodes, members, parents, [reading.sizes[node] for node in nodes])
