"""Turn the reader's cycles into inert shapes, with what each of their nodes weighs."""

import gc
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import CellType, FrameType, TracebackType
from typing import TYPE_CHECKING

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe.ownership import referents, with_payload
from cyclecheck._source.references import Namer, local
from cyclecheck._probe.sizes import Sizer
from cyclecheck._probe.tracing import allocation_site
from cyclecheck._heap.components import has_loop
from cyclecheck._model.shapes import Node, Reference, Route, Shape
from cyclecheck._probe.primitives import primitives

if TYPE_CHECKING:
    from cyclecheck._probe.twin.garbage import RawCycle

_PLUMBING = frozenset(map(id, (dict, tuple, CellType, TracebackType)))
_PAYLOAD_DEPTH = 6

#: A running frame that counts as garbage, and the variables that it counts as holding.
Variables = tuple[FrameType, Mapping[str, object]]


@dataclass(slots=True)
class Repeats:
    """Cycles that the reader counted and the collector freed, weighed after the first like them."""

    shape: Shape
    bytes: list[int]  # by node
    objects: list[int]
    unread_bytes: int  # of each cycle, beyond what the reader measures
    unread_objects: int
    estimated: bool
    repeats: int = 0

    def counted(self, repeats: int, objects: int, size: int, guessed: bool) -> "Repeats":
        """Return the totals, given the reader's."""
        return replace(
            self,
            repeats=repeats,
            bytes=_spread(size + repeats * self.unread_bytes, self.bytes),
            objects=_spread(objects + repeats * self.unread_objects, self.objects),
            estimated=self.estimated or guessed,
        )

    def payload(self, node: int) -> None:
        return None

    def allocation_site(self, node: int) -> str:
        return ""


def _spread(total: int, weights: list[int]) -> list[int]:
    whole = sum(weights)
    shares = [total * weight // whole for weight in weights]
    shares[weights.index(max(weights))] += total - sum(shares)
    return shares


class Cycle:
    """One cycle. It holds the live objects, so it must not outlive the call that it is given to."""

    repeats, estimated = 0, False

    def __init__(
        self, raw: "RawCycle", namer: Namer, sizer: Sizer, variables: Variables | None = None
    ) -> None:
        objects, self._members, parents, self._read_sizes = raw
        self._held, self._parents = list(objects), list(parents)
        self._namer = namer
        self._heaviest: dict[int, int] = {}  # by place: its heaviest piece of payload
        self._add_what_arrays_hold()
        self._sizes = list(map(sizer, self._held))
        self.shape, self._places = self._fold(variables)
        self._totals, counts = self._weigh()
        self.bytes = [self._totals[place] for place in self._places]  # by node
        self.objects = [counts[place] for place in self._places]

    def still_loops(self) -> bool:
        """Say whether it is whole: a weak reference lets a thread take a cycle apart meanwhile."""
        edges = self.shape.edges
        if any(target == 0 for _, _, target in reversed(edges)):
            return True
        successors: list[list[int]] = [[] for _ in self._places]
        for source, _, target in edges:
            successors[source].append(target)
        return has_loop(successors)

    def as_pattern(self) -> Repeats:
        """Return what it takes to weigh later cycles like this one."""
        unread = sum(self._sizes) - sum(self._read_sizes)
        extra = len(self._held) - len(self._read_sizes)
        # The reader cannot weigh a tensor's storage, for one, and that may differ between cycles.
        sizes = zip(self._held, self._sizes, self._read_sizes, strict=False) if unread else ()
        estimated = bool(extra) or any(a != b and type(obj) is not dict for obj, a, b in sizes)
        return Repeats(self.shape, self.bytes, self.objects, unread, extra, estimated)

    def _add_what_arrays_hold(self) -> None:
        """NumPy keeps an array's base and items from the collector, and so from the reader."""
        held = self._held
        arrays = bool(_frameworks.arrays(held))
        unseen = {id(obj): obj for obj in with_payload(held)[len(held) :]} if arrays else {}
        for place, obj in enumerate(held) if unseen else ():
            for key in map(id, referents([obj])):
                if key in unseen:
                    held.append(unseen.pop(key))
                    self._parents.append(place)

    def _fold(self, variables: Variables | None) -> tuple[Shape, list[int]]:
        """Return the shape without its plumbing, and the place of the object behind each node."""
        held = self._held
        members = dict(zip(map(id, held), range(self._members), strict=False))
        first = next((n for n in members.values() if id(type(held[n])) not in _PLUMBING), 0)
        frame, values = variables or (None, {})
        places = [first]
        node_at = [-1] * self._members
        node_at[first] = 0
        edges: list[tuple[int, Reference, int]] = []
        nodes: list[Node] = []
        cls: type | None = None
        for source, place in enumerate(places):
            if type(obj := held[place]) is not cls:
                plan = self._namer.plan(cls := type(obj))
            nodes.append(plan.node or self._namer.node(obj))
            named = plan.read_plainly(obj, members)
            if obj is frame:
                named = [(local(name), v) for name, v in values.items() if id(v) in members]
            for name, target in self._namer.references(obj, members) if named is None else named:
                if node_at[end := members[id(target)]] < 0:
                    node_at[end] = len(places)
                    places.append(end)
                edges.append((source, name, node_at[end]))
        return Shape(tuple(nodes), tuple(edges)), places

    def _weigh(self) -> tuple[list[int], list[int]]:
        """Return by place the bytes and the objects of all that counts with it."""
        totals, counts, parents = list(self._sizes), [1] * len(self._held), self._parents
        for place in reversed([*self._plumbing(), *range(self._members, len(self._held))]):
            parent = parents[place]
            totals[parent] += totals[place]
            counts[parent] += counts[place]
            if totals[place] > totals[self._heaviest.setdefault(parent, place)]:
                self._heaviest[parent] = place
        return totals, counts

    def _plumbing(self) -> list[int]:
        """Give each member that is no node a parent, and return them, parents first."""
        if len(self._places) == self._members:
            return []
        rest = dict(zip(map(id, self._held), range(self._members), strict=False))
        for place in self._places:
            del rest[id(self._held[place])]
        reached = list(self._places)
        for parent in reached:
            for key in map(id, gc.get_referents(self._held[parent])):
                if key in rest:
                    self._parents[rest[key]] = parent
                    reached.append(rest.pop(key))
        for place in rest.values():  # held by a running frame, which lists nothing
            self._parents[place] = reached[0]
        return reached[len(self._places) :] + list(rest.values())

    def allocation_site(self, node: int) -> str:
        return allocation_site(self._held[self._places[node]])

    def payload(self, node: int) -> tuple[Route, int] | None:
        """Return the way from a node to the bulk of its payload, and the size of that."""
        held, totals = self._held, self._totals
        chain = [self._places[node]]
        while (child := self._heaviest.get(chain[-1])) is not None:
            is_plumbing = len(chain) < 3 and id(type(held[chain[-1]])) in _PLUMBING
            minor = totals[child] < 0.8 * totals[chain[-1]]
            if len(chain) > _PAYLOAD_DEPTH or (len(chain) > 1 and minor and not is_plumbing):
                break
            chain.append(child)
        route, ends = self._namer.route([held[place] for place in chain])
        return (route, totals[chain[ends[-1]]]) if ends else None


def cycles_in(garbage: list[object], variables: Variables | None = None) -> Iterator[Cycle]:
    """Yield the cycles in `garbage`."""
    if variables is None:
        found = primitives.cycles(garbage)
    else:
        found = primitives.cycles(garbage, variables[0], list(variables[1].values()))
    namer, sizer = Namer(), Sizer()
    for raw in found:
        if (cycle := Cycle(raw, namer, sizer, variables)).still_loops():
            yield cycle
