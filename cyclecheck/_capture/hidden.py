"""Explain objects that no root reaches, by comparing reference counts with visible referrers."""

from collections import Counter
from collections.abc import Callable, Container
from types import CellType, ModuleType

from cyclecheck import _frameworks
from cyclecheck._capture.deletion import count_references
from cyclecheck._capture.references import Namer
from cyclecheck._model.shapes import Route
from cyclecheck._model.survivors import Survivors
from cyclecheck._runtime.introspect import class_module, class_name, flags, is_a
from cyclecheck._runtime.referents import get_referents
from cyclecheck._runtime.tracked import tracked_objects

_HAS_GC = 1 << 14
_ATOMS = frozenset(map(id, (int, float, str, bytes)))
_REACH = 2000  # objects to look through for one that hides references
_HOLD_NOTHING = ("builtins", "datetime", "decimal", "re", "_thread", "numpy", "torch")


def hidden_groups(
    suspects: list[object], seen: set[int], discounted: Counter[int]
) -> tuple[list[Survivors], list[object]]:
    """Return the suspects in groups, and the garbage that holds any that nothing else does.

    `suspects` must be our only reference to them. `seen` has the ids of all objects that a root
    reaches, and `discounted` counts references that need no explaining.
    """
    wanted = set(map(id, suspects))
    graph = _Unreached(suspects, seen, discounted)
    targets = [number for key, number in graph.index.items() if key in wanted]
    suspects += [graph.objects[number] for number in targets]
    above = _closure(targets, graph.referrers)
    # An object that a known hidden reference explains goes after those that nothing explains.
    starts = sorted(filter(graph.unexplained.__contains__, above), key=graph.concealed.__contains__)
    groups: dict[object, Survivors] = {}
    done: set[int] = set()
    for start in starts:
        below = [] if start in done else _closure([start], graph.successors, done)
        done.update(below)
        if members := [key for n in below if (key := id(graph.objects[n])) in wanted]:
            found = graph.describe(start, wanted)
            routes = (found.route, found.onward or found.route)
            way = tuple((r.start, *((name.key, node) for name, node in r.steps)) for r in routes)
            found = groups.setdefault(way, found)
            found.count += 1
            found.members += members
    garbage = _closure([number for number in targets if number not in done], graph.referrers)
    cyclic = [graph.objects[number] for number in garbage]
    graph.objects.clear()  # the graph itself is among them
    return list(groups.values()), cyclic


def _closure(start: list[int], edges: list[list[int]], skip: Container[int] = ()) -> list[int]:
    found = list(start)
    known = set(start)
    for number in found:
        fresh = [n for n in dict.fromkeys(edges[number]) if n not in known and n not in skip]
        known.update(fresh)
        found += fresh
    return found


class _Unreached:
    """Everything that no root reaches, as a graph."""

    def __init__(self, suspects: list[object], seen: set[int], discounted: Counter[int]) -> None:
        self.objects = _collect(suspects, seen)
        self.unexplained = _unexplained(self.objects, discounted)
        self.index = index = {id(obj): number for number, obj in enumerate(self.objects)}
        self.successors = [
            [index[key] for key in map(id, get_referents(obj)) if key in index]
            for obj in self.objects
        ]
        self.hiding: set[tuple[int, int]] = set()  # the edges that the collector does not see
        for number, target in _frameworks.unreported_references(self.objects):
            if (end := index.get(id(target))) is not None and end not in self.successors[number]:
                self.hiding.add((number, end))
        self.concealed = {end for _, end in self.hiding}
        for number, end in sorted(self.hiding):
            self.successors[number].append(end)
        self.referrers: list[list[int]] = [[] for _ in self.objects]
        for number, ends in enumerate(self.successors):
            for end in ends:
                self.referrers[end].append(number)
        self._namer = Namer()

    def describe(self, start: int, suspects: set[int]) -> Survivors:
        def is_suspect(_: int, end: int) -> bool:
            return id(self.objects[end]) in suspects and end != start

        def has_a_home(source: int, end: int) -> bool:
            return is_suspect(source, end) and bool(self._namer.node(self.objects[end]).module)

        way = self._way(start, has_a_home)
        if way is None and id(self.objects[start]) not in suspects:
            way = self._way(start, is_suspect)
        found = Survivors(self._name(way or [start]), hidden=True)
        if loop := self._way(start, lambda *edge: edge[1] == start and edge in self.hiding):
            closing, _ = self._namer.route([self.objects[loop[-2]], self.objects[start]])
            route = self._name(loop[:-1])
            found.onward, found.closed = Route(route.start, route.steps + closing.steps), True
        elif opaque := self._way(start, lambda _, end: _is_opaque(self.objects[end])):
            found.onward = self._name(opaque)
        return found

    def _name(self, way: list[int]) -> Route:
        return self._namer.route([self.objects[number] for number in way])[0]

    def _way(self, start: int, accept: Callable[[int, int], bool]) -> list[int] | None:
        """Return the shortest way from `start` whose last edge is accepted."""
        parent = {start: start}
        queue = [start]
        for number in queue:
            for end in self.successors[number]:
                if accept(number, end):
                    way = [end, number]
                    while way[-1] != start:
                        way.append(parent[way[-1]])
                    return way[::-1]
                if end not in parent and len(queue) < _REACH:
                    parent[end] = number
                    queue.append(end)
        return None


def _collect(suspects: list[object], seen: set[int]) -> list[object]:
    """Return the unreached objects, tracked or not, and empty `suspects`."""
    found = {id(obj): obj for obj in tracked_objects() if id(obj) not in seen}
    for ours in (suspects, seen):
        found.pop(id(ours), None)
    found.update(zip(map(id, suspects), suspects, strict=True))
    suspects.clear()
    frontier = list(found.values())
    while frontier:
        targets = get_referents(*frontier)
        targets += [target for _, target in _frameworks.unreported_references(frontier)]
        fresh = {
            id(obj): obj
            for obj in targets
            if id(type(obj)) not in _ATOMS and id(obj) not in seen and id(obj) not in found
        }
        for ours in (suspects, seen):
            fresh.pop(id(ours), None)
        frontier = list(fresh.values())
        found.update(fresh)
    objects = list(found.values())
    found.clear()  # its own cell is among them
    return objects


def _unexplained(objects: list[object], discounted: Counter[int]) -> set[int]:
    counts, inside = count_references(objects)
    inside.update(discounted)
    for obj in objects if discounted else ():  # a variable that a nested function shares
        if type(obj) is CellType and any(id(held) in discounted for held in get_referents(obj)):
            inside[id(obj)] += 1
            inside.subtract(map(id, get_referents(obj)))
    return {n for n, count in enumerate(counts) if count > inside[id(objects[n])]}


def _is_opaque(obj: object) -> bool:
    """Say whether `obj` may hold references that it does not show the collector."""
    cls = type(obj)
    if adapter := _frameworks.adapter_for(cls):
        return adapter.is_opaque(obj)
    if flags(cls) & _HAS_GC or is_a(obj, (type, ModuleType)):
        return False
    return (
        class_name(cls) == "PyCapsule" or class_module(cls).partition(".")[0] not in _HOLD_NOTHING
    )
