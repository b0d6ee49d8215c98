"""Turn garbage into inert shapes, one for each cycle."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, FrameType, TracebackType

from cyclecheck import _frameworks
from cyclecheck._capture.ownership import referents, with_payload
from cyclecheck._capture.references import Namer, local
from cyclecheck._capture.sizes import Sizer
from cyclecheck._capture.tracing import allocation_site
from cyclecheck._graph.components import cyclic_components
from cyclecheck._model.shapes import Reference, Route, Shape

_PLUMBING = frozenset(map(id, (dict, tuple, CellType, TracebackType)))
_PAYLOAD_DEPTH = 6


class _Garbage:
    """A batch of garbage with its payload, as a graph of integers."""

    def __init__(
        self, garbage: list[object], frame: FrameType | None, variables: Mapping[str, int]
    ) -> None:
        self.objects = objects = with_payload(garbage)
        self.frame, self.variables = frame, variables
        if variables:
            objects.append(frame)
        self.index = index = dict(zip(map(id, objects), range(len(objects)), strict=True))
        self.successors = [
            [index[key] for key in map(id, targets) if key in index]
            for targets in map(gc.get_referents, objects)
        ]
        for array in _frameworks.arrays(objects):
            keys = map(id, referents([array]))
            self.successors[index[id(array)]] = [index[key] for key in keys if key in index]
        if variables:
            self.successors[-1] = [index[key] for key in variables.values() if key in index]
        self.namer = Namer()
        self.components = cyclic_components(self.successors)
        self.sizes = list(map(Sizer(), objects)) if self.components else []
        self.totals = list(self.sizes)  # of each object and of the payload counted with it
        self.counts = [1] * len(objects)
        self.heaviest: dict[int, int] = {}  # each object's heaviest piece of payload
        self.taken = bytearray(len(objects))  # counted with some node
        for members in self.components:
            for member in members:
                self.taken[member] = 1
        self.has_payload = 0 in self.taken

    def references(self, obj: object, wanted: set[int]) -> list[tuple[Reference, object]]:
        if obj is not self.frame:
            return self.namer.references(obj, wanted)
        held = ((name, key) for name, key in self.variables.items() if key in wanted)
        return [(local(name), self.objects[self.index[key]]) for name, key in held]

    def fold(self, members: list[int]) -> tuple[Shape, list[int]]:
        """Return a component's shape without its plumbing, and the object behind each node."""
        objects, index = self.objects, self.index
        wanted = {id(objects[member]) for member in members}
        first = next((m for m in members if id(type(objects[m])) not in _PLUMBING), members[0])
        order = [first]
        place = {first: 0}
        edges: list[tuple[int, Reference, int]] = []
        references = self.references if self.variables else self.namer.references
        for source, member in enumerate(order):
            for name, target in references(objects[member], wanted):
                number = index[id(target)]
                if number not in place:
                    place[number] = len(order)
                    order.append(number)
                edges.append((source, name, place[number]))
        if len(order) < len(members):
            for member in members:
                self.taken[member] = member in place
        nodes = tuple([self.namer.node(objects[member]) for member in order])
        return Shape(nodes, tuple(edges)), order

    def weigh(self, member: int) -> None:
        """Count with a node everything that it reaches first."""
        successors, taken, totals = self.successors, self.taken, self.totals
        tree = [(member, member)]
        for node, _ in tree:
            for child in successors[node]:
                if not taken[child]:
                    taken[child] = 1
                    tree.append((child, node))
        for node, parent in tree[:0:-1]:
            totals[parent] += totals[node]
            self.counts[parent] += self.counts[node]
            if totals[node] > totals[self.heaviest.setdefault(parent, node)]:
                self.heaviest[parent] = node


class Cycle:
    """One cycle. It can still reach the live objects, so it must not outlive the sink's call."""

    __slots__ = ("_garbage", "_members", "_order", "bytes", "objects", "shape")
    repeats, estimated = 0, False

    def __init__(self, garbage: _Garbage, members: list[int]) -> None:
        self._garbage, self._members = garbage, members
        self.shape, self._order = garbage.fold(members)
        if garbage.has_payload or len(self._order) < len(members):
            for member in self._order:
                garbage.weigh(member)
        self.bytes = [garbage.totals[member] for member in self._order]  # by node
        self.objects = [garbage.counts[member] for member in self._order]

    @property
    def ids(self) -> Iterator[int]:
        return map(id, map(self._garbage.objects.__getitem__, self._members))

    def allocation_site(self, node: int) -> str:
        return allocation_site(self._garbage.objects[self._order[node]])

    def payload(self, node: int) -> tuple[Route, int] | None:
        """Return the way from a node to the bulk of its payload, and the size of that."""
        garbage = self._garbage
        chain = [self._order[node]]
        while (child := garbage.heaviest.get(chain[-1])) is not None:
            is_plumbing = len(chain) < 3 and id(type(garbage.objects[chain[-1]])) in _PLUMBING
            minor = garbage.totals[child] < 0.8 * garbage.totals[chain[-1]]
            if len(chain) > _PAYLOAD_DEPTH or (len(chain) > 1 and minor and not is_plumbing):
                break
            chain.append(child)
        route, ends = garbage.namer.route([garbage.objects[member] for member in chain])
        return (route, garbage.totals[chain[ends[-1]]]) if ends else None


def cycles_in(
    garbage: list[object],
    frame: FrameType | None = None,
    variables: Mapping[str, int] | None = None,
    wanted: Callable[[Iterable[int]], bool] | None = None,
) -> Iterator[Cycle]:
    """Yield the cycles in `garbage`, or only those whose objects' ids are `wanted`.

    A running `frame` counts as holding `variables`, which are given by id.
    """
    if garbage and (wanted is None or wanted(map(id, garbage))):
        graph = _Garbage(garbage, frame if variables else None, variables or {})
        for members in graph.components:
            if wanted is None or wanted(map(id, map(graph.objects.__getitem__, members))):
                yield Cycle(graph, members)
