"""One breadth-first search from all roots, for all targets at once.

The search keeps only its levels, which C-level calls produce quickly. Parents are worked out
afterwards, and only for the objects on the way to a target.
"""

from collections import Counter
from collections.abc import Mapping
from contextvars import Context
from types import ModuleType

from cyclecheck import _frameworks
from cyclecheck._capture.roots import NOISE, RELEASED, CallerState, Root, find_roots
from cyclecheck._runtime.introspect import instance_dict, is_a
from cyclecheck._runtime.referents import get_referents
from cyclecheck._runtime.tracked import tracked_objects

#: In `blocked`, stands for every holder.
ANYWHERE = 0

_CHUNK = 512


class Search:
    def __init__(
        self,
        targets: list[object],
        caller_state: CallerState,
        blocked: Mapping[int, set[int]],
        deferred: set[int],
    ) -> None:
        """`blocked` holds references not to follow; `deferred`, objects to look into last."""
        self._missing = set(map(id, targets))
        self._blocked, self._deferred = blocked, set(deferred)
        self._levels: list[list[object]] = []
        self._wanted: dict[int, Counter[int]] = {}  # by level: the targets at or below an object
        self._waiting: list[tuple[int, object]] = []  # deferred objects, with their levels
        self._jumps: dict[int, int] = {}  # the level of a parent that is not in the one before
        self._scanned = 0  # levels whose hidden references have been followed
        self.parent: dict[int, object] = {}
        self.roots: dict[int, Root] = {}
        self.released: set[int] = set()  # the roots that do not count as holders
        phases, self.seen = find_roots(self._missing, caller_state)
        self.seen.update(blocked.get(ANYWHERE, ()))
        for phase, roots in enumerate(phases):
            if not self._missing:
                break
            if phase == NOISE:
                self._deferred.clear()
            if phase == RELEASED:
                self._spread(self._start(self._contexts()))
                self.released = {id(root.held) for root in roots} - self.seen
            self._spread(self._start(roots))
            if phase == NOISE:
                self._jump([(n, obj, t) for n, obj in self._waiting for t in self._targets(obj)])
            while self._missing and self._scanned < len(self._levels) and _frameworks.active():
                self._follow_unreported_references()
        self._find_parents()
        self._favour_large_holders(targets)

    def reached(self, obj: object) -> bool:
        return id(obj) not in self._missing

    def chain(self, obj: object) -> list[object]:
        """Return the objects from a root to `obj`."""
        chain = [obj]
        while id(chain[-1]) in self.parent:
            chain.append(self.parent[id(chain[-1])])
        return chain[::-1]

    def _start(self, roots: list[Root]) -> list[object]:
        level: list[object] = []
        for root in roots:
            held = root.held
            if root.name is None and is_a(held, ModuleType):
                self.roots[id(held)] = root
                self._missing.discard(id(held))
                held = instance_dict(held)
                self.parent[id(held)] = root.held
            elif id(held) in self.seen or id(held) in self._blocked.get(id(root.name), ()):
                continue
            else:
                self.roots[id(held)] = root
            self.seen.add(id(held))
            level.append(held)
        return level

    def _contexts(self) -> list[Root]:
        """Another thread's context variables are held by its thread state alone."""
        return [Root(context) for context in _frameworks.instances(tracked_objects(), [Context])]

    def _spread(self, level: list[object]) -> None:
        seen = self.seen
        while level and self._missing:
            if hits := self._missing.intersection(map(id, level)):
                self._missing -= hits
                self._wanted[len(self._levels)] = Counter(hits)
            self._levels.append(level)
            if not self._missing:
                return
            targets = self._expand(level)
            if self._missing.intersection(map(id, targets)) == self._missing:  # the last level
                targets = [obj for obj in targets if id(obj) in self._missing]
            fresh = dict(zip(map(id, targets), targets, strict=True))
            level = [obj for key, obj in fresh.items() if key not in seen]
            seen.update(fresh)

    def _expand(self, level: list[object]) -> list[object]:
        if not (self._blocked or self._deferred):
            return get_referents(*level)
        self._waiting += [(len(self._levels) - 1, o) for o in level if id(o) in self._deferred]
        level = [obj for obj in level if id(obj) not in self._deferred]
        special = [t for obj in level if id(obj) in self._blocked for t in self._targets(obj)]
        return get_referents(*[obj for obj in level if id(obj) not in self._blocked]) + special

    def _targets(self, obj: object) -> list[object]:
        blocked = self._blocked.get(id(obj), ())
        return [target for target in get_referents(obj) if id(target) not in blocked]

    def _jump(self, references: list[tuple[int, object, object]]) -> None:
        """Go on through references given as (level of the source, source, target)."""
        level = []
        for number, source, target in references:
            if id(target) not in self.seen and id(target) not in self._blocked.get(id(source), ()):
                self.seen.add(id(target))
                self.parent[id(target)] = source
                self._jumps[id(target)] = number
                level.append(target)
        self._spread(level)

    def _follow_unreported_references(self) -> None:
        start, self._scanned = self._scanned, len(self._levels)
        levels = [n for n in range(start, self._scanned) for _ in self._levels[n]]
        objects = [obj for level in self._levels[start:] for obj in level]
        hidden = _frameworks.unreported_references(objects)
        self._jump([(levels[number], objects[number], target) for number, target in hidden])

    def _find_parents(self) -> None:
        for number in range(len(self._levels) - 1, 0, -1):
            wanted = self._wanted.pop(number, None)
            if wanted is None:
                continue
            for key in [key for key in wanted if key in self.roots or key in self.parent]:
                weight = wanted.pop(key)
                if key in self._jumps:
                    self._want(self._jumps[key], self.parent[key], weight)
            for holder, children in self._holders(self._levels[number - 1], wanted):
                for key in children & wanted.keys():
                    self.parent[key] = holder
                    self._want(number - 1, holder, wanted.pop(key))

    def _want(self, level: int, obj: object, weight: int) -> None:
        self._wanted.setdefault(level, Counter())[id(obj)] += weight

    def _holders(self, level: list[object], wanted: Counter[int]) -> list[tuple[object, set[int]]]:
        """Return the objects that refer to wanted ones, those that explain the most first."""
        keys = set(wanted)
        found = []
        for start in range(0, len(level) if keys else 0, _CHUNK):
            chunk = level[start : start + _CHUNK]
            if not keys.isdisjoint(map(id, get_referents(*chunk))):
                found += [(obj, keys.intersection(map(id, self._targets(obj)))) for obj in chunk]
        found = [pair for pair in found if pair[1]]
        return sorted(found, key=lambda pair: -sum(map(wanted.__getitem__, pair[1])))

    def _favour_large_holders(self, targets: list[object]) -> None:
        """A list that holds every target explains them better than a nearer `last = target`."""
        keys = set(map(id, targets))
        holders = {id(holder): holder for key, holder in self.parent.items() if key in keys}
        loads = Counter(id(holder) for key, holder in self.parent.items() if key in keys)
        for key, load in loads.most_common(3):
            above = set(map(id, self.chain(holders[key])))
            for child in keys.intersection(map(id, self._targets(holders[key]))) - above:
                if child in self.roots or loads[id(self.parent.get(child))] < load:
                    self.roots.pop(child, None)
                    self.parent[child] = holders[key]
