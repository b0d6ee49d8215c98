"""Group live objects by what holds them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from cyclecheck import _frameworks
from cyclecheck._capture.hidden import hidden_groups
from cyclecheck._capture.references import Namer
from cyclecheck._capture.roots import CallerState, is_noise
from cyclecheck._capture.search import ANYWHERE, Search
from cyclecheck._model.shapes import Node, Reference, Route
from cyclecheck._model.survivors import Survivors
from cyclecheck._runtime.tracked import tracked_objects

#: Says why a reference does not count, or returns None.
Judge = Callable[[Node, Reference, Node], str | None]

_ROUNDS = 3  # searches for a way around references that do not count
_DEEPER = 3  # references to follow past a bare container, to what it holds


@dataclass(slots=True)
class Holders:
    groups: list[Survivors] = field(default_factory=list)
    set_aside: Counter[str] = field(default_factory=Counter)
    objects: dict[int, object] = field(default_factory=dict)  # the suspects, by id
    garbage: list[object] = field(default_factory=list)  # held by cycles alone, with those cycles


def find_holders(suspects: list[object], caller_state: CallerState, judge: Judge) -> Holders:
    """Explain why each suspect is alive. The list is emptied: its references would mislead."""
    result = Holders()
    blocked: dict[int, set[int]] = {}
    deferred: set[int] = set()
    excused: dict[int, str] = {}
    pending = suspects
    unreached: list[object] = []
    seen: set[int] = set()
    for attempt in range(1, _ROUNDS + 1):
        search = Search(pending, caller_state, blocked, deferred)
        if attempt == 1:
            unreached = [
                o for o in pending if not search.reached(o) and id(o) not in caller_state.ours
            ]
            result.objects = {id(obj): obj for obj in pending if search.reached(obj)}
            seen = search.seen
        again: set[int] = set()
        for group in _Tree(search, pending).groups():
            young = (number for number, key in enumerate(group.sources) if key in caller_state.new)
            group.survivors.old_steps = next(young, None)
            reason, noisy = group.objection(judge, blocked, deferred)
            if reason:
                excused.update(dict.fromkeys(group.heads, reason))
            if reason or (noisy and attempt < _ROUNDS):
                again.update(group.survivors.members)
            else:
                result.groups.append(group.survivors)
                for key in group.survivors.members:
                    excused.pop(key, None)
        pending = [obj for obj in pending if id(obj) in again]
        search = group = None  # type: ignore[assignment]
        if not pending:
            break
    result.set_aside.update(excused.values())
    pending.clear()
    suspects.clear()
    if unreached:
        hidden, result.garbage = hidden_groups(
            unreached, seen, caller_state.discounted or Counter()
        )
        result.objects.update(zip(map(id, unreached), unreached, strict=True))
        for survivors in hidden:
            route = survivors.onward or survivors.route
            reasons = [judge(*hop) for hop in route.hops()]
            if reason := next(filter(None, reasons), None):
                result.set_aside[reason] += survivors.count
            elif _blame_keeper(survivors, caller_state):
                result.groups.append(survivors)
    return result


def _blame_keeper(survivors: Survivors, caller_state: CallerState) -> bool:
    """Name a live GradientTape for hidden tensors. Return False if only released ones exist."""
    tensorflow = _frameworks.TENSORFLOW
    if not survivors.route.end.module.startswith("tensorflow") or not tensorflow.is_imported():
        return True
    keepers = tensorflow.keepers(tracked_objects())
    if not keepers:
        return True
    search = Search(keepers, caller_state, {}, set())
    groups = _Tree(search, keepers).groups()
    survivors.keeper = groups[0].survivors.route if groups else None
    return bool(groups) or not all(map(search.reached, keepers))


@dataclass(slots=True)
class _Group:
    survivors: Survivors
    heads: list[int]  # the suspects that no other suspect holds
    hops: list[tuple[Node, Reference, Node, tuple[int, int]]]  # each with its last raw reference
    sources: list[int]  # the id of the object that each hop leaves from
    last: list[tuple[int, int]]  # the last raw reference to each head

    def objection(
        self, judge: Judge, blocked: dict[int, set[int]], deferred: set[int]
    ) -> tuple[str | None, bool]:
        """Return why the route does not count, or whether it is noisy; and note what to avoid."""
        for number, (source, name, target, raw) in enumerate(self.hops, 1):
            if reason := judge(source, name, target):
                if number < len(self.hops) and not target.module:
                    # To ignore `mylib.HISTORY` is to ignore that list, under whatever other name.
                    blocked.setdefault(ANYWHERE, set()).add(raw[1])
                for holder, held in self.last if number == len(self.hops) else [raw]:
                    blocked.setdefault(holder, set()).add(held)
                return reason, False
        noise = {key for key, hop in zip(self.sources, self.hops, strict=True) if is_noise(hop[0])}
        if noise <= deferred:
            return None, False
        deferred |= noise
        return None, True


class _Tree:
    """The part of a search that leads to suspects, with its references named."""

    def __init__(self, search: Search, suspects: list[object]) -> None:
        self._search = search
        self._namer = Namer()
        self._suspects = set(map(id, suspects))
        self._children: dict[int, list[object]] = {}
        self._tops: list[object] = []
        self._inside: set[int] = set()
        for suspect in filter(search.reached, suspects):
            obj = suspect
            while id(obj) not in self._inside:
                self._inside.add(id(obj))
                if id(obj) not in search.parent:
                    self._tops.append(obj)
                    break
                self._children.setdefault(id(search.parent[id(obj)]), []).append(obj)
                obj = search.parent[id(obj)]

    def groups(self) -> list[_Group]:
        """Return one group for each way, told by kinds and names, in which suspects are held."""
        groups: dict[int, _Group] = {}
        ways: dict[object, int] = {}
        pending: list[tuple[object, int, dict[int, Reference] | None]] = []
        for top in self._tops:
            # A parent can be missing if another thread changed the heap during the search.
            root = self._search.roots.get(id(top))
            if root is not None and id(top) not in self._search.released:
                start = (root.start().key, root.name, self._namer.node(top))
                pending.append((top, ways.setdefault(start, len(ways)), None))
        for obj, way, names in pending:  # `names` is None unless `obj` is plumbing
            if names is None and id(obj) in self._suspects:
                group = groups.get(way) or groups.setdefault(way, self._group(obj))
                self._add(group, obj)
                continue
            if names is None:
                named = self._namer.references(obj, self._inside)
                names = {id(target): name for name, target in reversed(named)}
            for child in self._children.get(id(obj), ()):
                if name := names.get(id(child)):
                    step = (way, name.key, self._namer.node(child))
                    pending.append((child, ways.setdefault(step, len(ways)), None))
                else:
                    pending.append((child, way, names))
        return list(groups.values())

    def _add(self, group: _Group, head: object) -> None:
        group.survivors.count += 1
        group.heads.append(id(head))
        group.last.append(self._last_reference(head))
        below = [head]
        for obj in below:
            below += self._children.get(id(obj), ())
        group.survivors.members += [id(obj) for obj in below if id(obj) in self._suspects]

    def _last_reference(self, obj: object) -> tuple[int, int]:
        if id(obj) in self._search.parent:
            return id(self._search.parent[id(obj)]), id(obj)
        return id(self._search.roots[id(obj)].name), id(obj)

    def _group(self, head: object) -> _Group:
        chain = self._search.chain(head)
        root = self._search.roots[id(chain[0])]
        route, ends = self._namer.route(chain + self._contents(head))
        starts = [0, *ends]
        if root.name is not None:
            route = Route(root.start(), ((root.name, route.start), *route.steps))
            ends, starts = [0, *ends], [0, *starts]
        steps = [
            (hop, start, end)
            for hop, start, end in zip(route.hops(), starts, ends, strict=False)
            if end < len(chain)
        ]
        hops = [(*hop, self._last_reference(chain[end])) for hop, _, end in steps]
        sources = [id(chain[start]) for _, start, _ in steps]
        if root.name is not None:  # the first step leaves from a frame or a module
            sources[0] = 0
        return _Group(Survivors(route), [], hops, sources, [])

    def _contents(self, head: object) -> list[object]:
        """Return the way from a bare container to the first suspect of a class with a home."""
        ways: list[list[object]] = [[head]]
        for way in ways:
            if id(way[-1]) in self._suspects and self._namer.node(way[-1]).module:
                return way[1:]
            if len(way) <= _DEEPER:
                ways += [[*way, child] for child in self._children.get(id(way[-1]), ())[:10]]
        return []
