"""Name chains of nodes, and say whether a rule objects to them."""

import sys
import weakref
from collections.abc import Container, Iterable
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cyclecheck._source.additions import adding_lines
from cyclecheck._probe.heap import Heap
from cyclecheck._source.references import Namer, local, reference
from cyclecheck._probe.roots import RELEASED, Root, variable_node
from cyclecheck._leaks.cuts import holder_step
from cyclecheck._source.noise import leak_rules
from cyclecheck._model.rules import Rules, first_reason
from cyclecheck._heap.graph import WIDEST
from cyclecheck._model.shapes import Node, Reference, ReferenceKind, Route
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import NAME_LIMIT, is_name
from cyclecheck._probe.introspect import is_a

ROUNDS = 3  # searches for a way around references that do not count
REACH = 2000  # nodes to look through near a leaked object
_DEEPER = 3  # references to follow past a bare container, to what it holds


class Named(NamedTuple):
    route: Route
    chain: list[int]
    ends: list[int]  # the place in `chain` at which each step ends

    def source(self, step: int) -> int:
        return self.chain[self.ends[step - 1] if step else 0]

    def steps_to(self, place: int) -> int:
        """Return the number of steps that end at or before a place in the chain."""
        return sum(end <= place for end in self.ends)


@dataclass(slots=True)
class Detour:
    """What the next search has to avoid."""

    nodes: set[int] = field(default_factory=set)
    references: set[tuple[int, int]] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.nodes) + len(self.references)


class Routes:
    def __init__(self, heap: Heap, rules: Rules) -> None:
        self.heap, self.graph = heap, heap.graph
        self._namer = Namer()
        self._rules = rules

    def node(self, node: int) -> Node:
        return self._namer.node(self.heap.object(node))

    def name(self, chain: list[int]) -> Named:
        """Name a chain in which each node refers to the next."""
        root = self.heap.roots.get(chain[0])
        if root is not None and root.held is not None and root.owner is not None:
            return self._from_variable(root, chain)
        objects = list(map(self.heap.object, chain))
        route, ends = self._namer.route(objects)
        if root is not None and root.owner is not None:
            route = Route(root.start(), route.steps)
        elif root is not None and root.yields and ends and type(objects[0]) is Context:
            for variable, value in list(objects[0].items()):
                if value is objects[ends[0]]:
                    first = (reference(ReferenceKind.ATTRIBUTE, ".get()"), route.steps[0][1])
                    route = Route(variable_node(variable), (first, *route.steps[1:]))
        steps = [
            (_with_literal_key(name, objects[start]), node)
            for (name, node), start in zip(route.steps, [0, *ends], strict=False)
        ]
        return Named(Route(route.start, tuple(steps)), chain, ends)

    def _from_variable(self, root: Root, chain: list[int]) -> Named:
        start = root.start()
        if len(chain) == 1:
            return Named(Route(start, ()), chain, [])
        edges = list(self.graph.successors(chain[0]))
        values = edges[1::2]
        key = self.heap.object(edges[2 * values.index(chain[1])]) if chain[1] in values else None
        rest = self.name(chain[1:])
        ends = [end + 1 for end in rest.ends]
        if start.role == "root" and root.phase != RELEASED:  # it stands for its one value
            return Named(Route(start, rest.route.steps), chain, ends)
        name = _variable(start, key)
        return Named(Route(start, ((name, rest.route.start), *rest.route.steps)), chain, [1, *ends])

    def other_names(self, named: Named, step: int) -> list[Route]:
        """Return the routes that differ only in the attribute or variable that one step takes."""
        source, target = named.source(step), self.heap.object(named.chain[named.ends[step]])
        route, root = named.route, self.heap.roots.get(source)
        if root is not None and root.held is not None and root.owner is not None:
            pairs = list(dict.items(root.held))
            names = [_variable(route.start, key) for key, value in pairs if value is target]
        else:
            found = self._namer.references(self.heap.object(source), {id(target)})
            names = [name for name, _ in found if name.kind <= ReferenceKind.LOCAL]
        before, (taken, node), after = (
            route.steps[:step],
            route.steps[step],
            route.steps[step + 1 :],
        )
        others = [name for name in names if name.name != taken.name]
        return [Route(route.start, (*before, (name, node), *after)) for name in others]

    def contents(self, head: int, wanted: Container[int]) -> list[int]:
        """Return the way on from a bare container to the first wanted object with a home."""
        ways = [[head]]
        for way in ways:
            if way[-1] in wanted and self.node(way[-1]).module:
                is_code = self.node(way[-1]).role in ("class", "module")
                if len(way) == 1 or not is_code:
                    return way[1:]
            elif len(way) <= _DEEPER and len(ways) < 200:
                inside = [n for n in self.graph.successors(way[-1])[:20] if n not in way]
                ways += [[*way, node] for node in inside if node in wanted]
        return []

    def reason(self, hops: Iterable[tuple[Node, Reference, Node]]) -> str:
        rules = leak_rules(self._rules)
        return next(filter(None, (first_reason(rules, *hop) for hop in hops)), "")

    def objection(self, named: Named, head: int, detour: Detour) -> str:
        """Return why the way to `chain[head]` does not count, and note what to avoid next time."""
        rules = leak_rules(self._rules, named.route)
        for hop, end in zip(named.route.hops(), named.ends, strict=True):
            if end <= head and (reason := first_reason(rules, *hop)):
                if end < head and not hop[2].module:
                    # To ignore `mylib.HISTORY` is to ignore that list, under whatever other name.
                    detour.nodes.add(named.chain[end])
                elif end < head:
                    detour.references.add((named.chain[end - 1], named.chain[end]))
                return reason
        return ""

    def survivors(self, named: Named, held_steps: int | None = None, keys: int = 0) -> Survivors:
        found = Survivors(named.route, held_steps=held_steps, keys=keys)
        found.way_back = self._way_back(named.chain)
        return found

    def adding_lines(self, named: Named, survivors: Survivors) -> str:
        steps = holder_step(survivors)
        if steps is None:
            return ""
        first, last = steps
        name = named.route.steps[first][0].key.removeprefix(".").rpartition(" ")[2]
        key = named.route.steps[last][0].name[2:-2] if last > first else ""
        root = self.heap.roots.get(named.source(first))
        owner = (
            self.heap.object(named.source(first)) if root is None or not root.owner else root.owner
        )
        above = self.heap.roots.get(named.chain[0])
        nearby = [self.heap.caller.entry, above and above.owner]
        return adding_lines(name, key, owner, nearby, self.heap.listed_roots.running.values())

    def _way_back(self, chain: list[int]) -> Route | None:
        """Return the way from a value in a WeakKeyDictionary to its key, which keeps the entry."""
        heap, graph = self.heap, self.graph
        tables = [n for n, node in enumerate(chain) if heap.cls(node) is weakref.WeakKeyDictionary]
        for table, value in (
            zip(chain[tables[-1] :], chain[tables[-1] + 1 :], strict=False) if tables else ()
        ):
            edges = list(graph.successors(table)) if heap.cls(table) is dict else []
            for key, held in zip(edges[::2], edges[1::2], strict=True):
                if value in (key, held) and heap.cls(key) is weakref.ref:
                    return self._way_to(held, id(heap.object(key)()))
        return None

    def _way_to(self, start: int, address: int) -> Route | None:
        addresses = self.graph.addresses
        if addresses[start] == address:
            return Route(self.node(start), ())
        way = self.graph.way(
            start, lambda _, end: addresses[end] == address, Data(self.heap), REACH
        )
        return None if way is None else self.name(way).route


class Data:
    """The nodes other than classes and the variables of modules, through which all is connected."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap

    def __contains__(self, node: object) -> bool:
        heap = self._heap
        return type(node) is int and node not in heap.roots and not issubclass(heap.cls(node), type)


def _variable(owner: Node, name: object) -> Reference:
    if owner.role != "module":
        return local(name)
    return reference(ReferenceKind.ATTRIBUTE, f".{name if is_name(name, NAME_LIMIT) else '<key>'}")


def _with_literal_key(name: Reference, source: Any) -> Reference:
    """Give an item its own key if that is written in the program, as `STATE["log"]` is.

    The compiler interns such keys. One that was computed is data, and differs from run to run.
    """
    if not name.name.startswith("['") or not is_a(source, dict) or dict.__len__(source) > WIDEST:
        return name
    interned = sys.intern(name.name[2:-2])
    if not any(key is interned for key in list(dict.keys(source))):
        return name
    return reference(ReferenceKind.ITEM, name.name, former_key=name.key)
