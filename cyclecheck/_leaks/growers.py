"""Describe the holders that grew, while the reading that shows it is still open."""

import functools
import sys
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe.heap import Heap
from cyclecheck._leaks.hidden import describe_hidden
from cyclecheck._probe.roots import HIDDEN
from cyclecheck._source.routes import REACH, ROUNDS, Detour, Named, Routes
from cyclecheck._probe.tracing import allocation_site
from cyclecheck._model.rules import Rules
from cyclecheck._heap.graph import BY_KEY
from cyclecheck._heap.paths import Beyond, Tree
from cyclecheck._heap.places import Change
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.introspect import dotted_name, is_a, mro, namespace

CANCELLED_TIMERS = "asyncio's cancelled timers, which its loop clears in batches"

_CACHE: Any = functools._lru_cache_wrapper
_SAMPLE = 50  # entries to look at


@dataclass(slots=True)
class Grower:
    """A holder that grew, as seen in one reading."""

    survivors: Survivors
    per_entry: float = 1  # the references that one entry takes
    weak: bool = False  # what it gained are weak references to objects that leak elsewhere
    bare: bool = False  # it is hidden, and nothing near it says whose it is
    nodes: tuple[int, ...] = ()  # of the holder and its entry, in the reading that named it
    part_of: tuple[str, ...] | None = None  # the thread or the task to which those belong
    near: frozenset[int] = field(default_factory=frozenset)  # addresses that a hidden one leads to


class Growers:
    def __init__(self, heap: Heap, tree: Tree, change: Change, rules: Rules) -> None:
        self._heap, self._graph, self._tree = heap, heap.graph, tree
        self._change, self._places = change, change.places
        self._routes = Routes(heap, rules)
        self._strict = rules.strict

    @functools.cached_property
    def _fresh(self) -> set[int]:
        return set(self._change.fresh)

    def holders(self, hows: Mapping[int, str]) -> dict[int, Grower]:
        """Describe places, each given with the way in which it grows."""
        tails = {}
        for place, nodes in self._examples(hows).items():
            how, born = hows[place], self._change.is_born
            node = max(nodes, key=lambda n: (born(n) == (how == "number"), self._graph.degree(n)))
            entry = self._entry(node) if how not in ("size", "number") else None
            tails[place] = (node, [] if entry is None else [entry])
        found = self._describe(tails, {p for p, how in hows.items() if how == "number"}, False)
        for place, grower in found.items():
            grower.weak = self._follows_others(tails[place][0], hows.keys() - {place})
        return found

    def entries(self, places: Iterable[int]) -> dict[int, Grower]:
        """Describe places that have more objects than they had, by what holds those."""
        tails, loose = {}, set()
        for place, nodes in self._examples(places).items():
            node = max(nodes, key=self._change.is_born)
            parent = self._tree.parents[node]
            tails[place] = (node, []) if parent == node else (parent, [node])
            loose.update([place] * (parent == node))
        return self._describe(tails, loose, True)

    def drifter(self, node: int) -> Survivors:
        """Describe an object whose reference count drifts."""
        named = self._routes.name(self._tree.chain(node))
        if self._tree.phases[node] >= HIDDEN or named.ends[-1:] != [len(named.chain) - 1]:
            named = self._routes.name([node])
        return Survivors(
            named.route, hidden=True, set_aside=self._routes.reason(named.route.hops())
        )

    def _examples(self, places: Iterable[int]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {place: [] for place in places}
        of_node = self._places.of_node
        for node in self._change.fresh if found else ():
            if of_node[node] in found:
                found[of_node[node]].append(node)
        return {place: nodes or [self._places.firsts[place]] for place, nodes in found.items()}

    def _entry(self, holder: int) -> int | None:
        """Choose, out of what a holder refers to, a new entry that shows what it collects."""
        graph, places, heap = self._graph, self._places, self._heap
        edges = [n for n in graph.successors(holder)[-100_000:] if n not in heap.roots]
        edges = [n for n in edges if graph.addresses[n] != graph.classes[graph.kinds[holder]]]
        new = [node for node in edges if node in self._fresh]
        if graph.layouts[graph.kinds[holder]] != BY_KEY:  # whose last pairs are the newest
            new = [node for node in new if self._change.is_born(node)] or new

        def weight(node: int) -> float:
            place = places.of_node[node]
            return places.bytes[place] / places.counts[place] if place >= 0 else 0

        if heap.cls(holder) is _CACHE:  # its own table is no entry
            new = [node for node in new if heap.cls(node) is not dict] or new
        return max(new[: -_SAMPLE - 1 : -1], key=weight) if new else edges[-1] if edges else None

    def _describe(
        self, tails: Mapping[int, tuple[int, list[int]]], loose: set[int], cut_entry: bool
    ) -> dict[int, Grower]:
        """Name the way to each holder and its entry, around the references that do not count."""
        found: dict[int, Grower] = {}
        tree, detour, pending = self._tree, Detour(), dict(tails)
        for _ in range(ROUNDS):
            known = len(detour)
            for place, (holder, tail) in list(pending.items()):
                chain = tree.chain(holder)
                if tree is not self._tree and not 0 < tree.phases[chain[0]] < HIDDEN:
                    del pending[place]  # there is no other way
                    continue
                if chain[0] not in self._heap.roots:
                    found[place] = self._hidden(chain, tail, place in loose)
                else:
                    found[place] = self._visible(chain, tail, detour, cut_entry)
                if not found[place].survivors.set_aside or holder in detour.nodes:
                    del pending[place]
            if not pending or len(detour) == known:
                break
            tree = self._heap.tree(detour.nodes, detour.references)
        return found

    def _visible(
        self, chain: list[int], tail: list[int], detour: Detour, cut_entry: bool
    ) -> Grower:
        routes, holder = self._routes, chain[-1]
        more = routes.contents(tail[0], self._fresh) if tail else []
        named = routes.name([*chain, *tail, *(more if set(more).isdisjoint(chain) else ())])
        held = len(chain) - 1 + (cut_entry or len(chain) == 1) * len(tail)
        survivors = routes.survivors(named, named.steps_to(held), keys=len(named.ends))
        survivors.set_aside = routes.objection(named, len(chain) + len(tail) - 1, detour)
        grower = self._measure(survivors, named, holder, tail)
        if not survivors.set_aside:
            survivors.added_at = routes.adding_lines(named, survivors)
        return grower

    def _hidden(self, chain: list[int], tail: list[int], multiplies: bool) -> Grower:
        """Either C code takes more and more references, or a container that it holds grows."""
        routes = self._routes
        if multiplies:
            survivors = describe_hidden(routes, self._tree, chain[0])
            named = routes.name(chain)
        else:
            named = routes.name(
                [*chain, *tail, *(routes.contents(tail[0], self._fresh) if tail else ())]
            )
            survivors = Survivors(named.route, hidden=True)
            survivors.set_aside = routes.reason(named.route.hops())
            survivors.innocent = "an extension or the interpreter, which keeps it and adds to it"
        grower = self._measure(survivors, named, chain[-1], tail)
        near = self._graph.reach((chain + tail)[-1], Beyond(self._tree, HIDDEN), REACH)
        grower.near = frozenset(self._graph.addresses[n] for n in near if n in self._fresh)
        nodes = [survivors.route.start, *(node for _, node in survivors.route.steps)]
        grower.bare = not survivors.onward and not any(node.module for node in nodes)
        return grower

    def _measure(self, survivors: Survivors, named: Named, holder: int, tail: list[int]) -> Grower:
        heap, graph = self._heap, self._graph
        grower = Grower(survivors, nodes=(*tail, holder))
        if graph.layouts[graph.kinds[holder]] == BY_KEY:
            grower.per_entry = max(
                graph.degree(holder) / max(dict.__len__(heap.object(holder)), 1), 2
            )
        ends = named.chain[named.chain.index(holder) + len(tail) :]
        if ends and heap.is_storage(ends[-1]):
            ends = named.chain[-2:]
        for adapter, tensor in _frameworks.tensors(list(map(heap.object, ends)))[:1]:
            survivors.tensors[str(adapter.describe(tensor))] += 1
            survivors.operations = len(adapter.operations([tensor]))
        sites = (allocation_site(heap.object(node)) for node in ends)
        survivors.allocated_at = next(filter(None, sites), "")
        self._find_bound(grower, named.chain[: named.chain.index(holder) + 1])
        if not (self._strict or survivors.set_aside) and self._has_cancelled_timers(holder):
            survivors.set_aside = CANCELLED_TIMERS
        return grower

    def _find_bound(self, grower: Grower, chain: list[int]) -> None:
        """Note the bound of a deque or an lru_cache, and what it will hold when it is full."""
        heap, places = self._heap, self._places
        node = chain[-1]
        if len(chain) > 1 and heap.cls(node) is dict and heap.cls(chain[-2]) is _CACHE:
            node = chain[-2]
        obj = heap.object(node)
        if type(obj) is _CACHE:
            _, _, bound, length = _CACHE.cache_info(obj)
            if node == chain[-1]:
                grower.per_entry = max(self._graph.degree(node) // max(length, 1), 1)
        elif is_a(obj, deque):
            bound, length = namespace(deque)["maxlen"].__get__(obj), deque.__len__(obj)
        else:
            return
        place = places.of_node[node]
        if bound and length and place >= 0:
            grower.survivors.bound = bound
            grower.survivors.when_full = (
                places.bytes[place] // places.counts[place] * bound // length
            )

    def _has_cancelled_timers(self, holder: int) -> bool:
        """Say whether a list of timers grows by cancelled ones, rather than by those that wait."""
        heap, events = self._heap, sys.modules.get("asyncio.events")
        timers = self._graph.successors(holder) if heap.cls(holder) is list and events else ()
        if not timers or any(
            dotted_name(heap.cls(n)) != "asyncio.events.TimerHandle" for n in timers[:5]
        ):
            return False
        handle = mro(heap.cls(timers[0]))[1]
        cancelled = namespace(handle)["_cancelled"].__get__
        states = Counter(
            [cancelled(o) is True for o in map(heap.object, timers) if is_a(o, handle)]
        )
        new = [n for n in timers if self._change.is_born(n) and is_a(heap.object(n), handle)]
        return states[True] > states[False] or (
            bool(new) and all(cancelled(heap.object(node)) is True for node in new)
        )

    def _follows_others(self, holder: int, growing: set[int]) -> bool:
        """Say whether a holder gains weak references to what another growing place holds."""
        heap, places = self._heap, self._places
        last = self._graph.successors(holder)[-_SAMPLE:]
        weak = [n for n in last if n in self._fresh and issubclass(heap.cls(n), weakref.ref)]
        if not growing or not weak:
            return False
        (target,) = heap.nodes_of([weakref.ref.__call__(heap.object(weak[-1]))])
        place, own = places.of_node[target] if target >= 0 else -1, places.of_node[holder]
        while place >= 0 and place != own and place not in growing:
            place = places.parents[place]
        return place in growing
