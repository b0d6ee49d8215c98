"""Count resources at each Reading of a series, and name those that become more."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from cyclecheck._heap.notes import ResourceGroup
from cyclecheck._heap.places import Change
from cyclecheck._heap.reading import Reading
from cyclecheck._heap.roots import Heap
from cyclecheck._heap.twin import WIDEST
from cyclecheck._model.survivors import Gain, Unended
from cyclecheck._resources.holders import with_holders
from cyclecheck._source.routes import Routes

Key = tuple[str, ...]

_REACH = 5000  # new objects that count with one resource
_LAYERS = 3  # of the objects around a descriptor


class ResourceCounts:
    def __init__(self, min_gain: int) -> None:
        """Fewer than `min_gain` more of one resource do not count."""
        self.counts: dict[Key, list[int]] = {}  # at each reading
        self._min_gain, self._readings = min_gain, 0
        self._named: dict[Key, Unended] = {}
        self._parts: dict[int, Key] = {}  # by node of the last Reading

    def count(self, reading: Reading) -> None:
        now = {group.resource.key: group.number for group in reading.notes.resources}
        for key in now.keys() | self.counts.keys():
            self.counts.setdefault(key, [0] * self._readings).append(now.get(key, 0))
        self._readings += 1
        self._parts = {}

    def name(self, routes: Routes, change: Change) -> None:
        groups = [g for g in routes.reading.notes.resources if self._is_due(g.resource.key)]
        for group, named in zip(
            groups, with_holders(routes, groups) if groups else (), strict=True
        ):
            self._named[group.resource.key] = named
            self._parts.update(
                dict.fromkeys(_parts_of(routes.heap, change, group), group.resource.key)
            )

    def _is_due(self, key: Key) -> bool:
        counts = self.counts[key]
        has_risen = counts[-1] > counts[-2] or key not in self._named
        return has_risen and counts[-1] - counts[0] >= self._min_gain

    def owner(self, nodes: Iterable[int]) -> Key | None:
        """Return the resource, if any, to which one of the last Reading's nodes belongs."""
        return next((self._parts[node] for node in nodes if node in self._parts), None)

    def keep(self, readings: Sequence[int]) -> None:
        thinned = {key: [counts[n] for n in readings] for key, counts in self.counts.items()}
        self.counts = {key: counts for key, counts in thinned.items() if counts[-1]}
        self._named = {key: each for key, each in self._named.items() if key in self.counts}
        self._readings = len(readings)

    def growing(self, grows: Callable[[Sequence[int]], bool]) -> dict[Key, Unended]:
        """`grows` judges the number of some resource at each reading."""
        return {
            key: replace(each, count=counts[-1] - counts[0], objects=0, bytes=0, gain=Gain())
            for key, each in self._named.items()
            if (counts := self.counts[key])[-1] - counts[0] >= self._min_gain and grows(counts)
        }


def _parts_of(heap: Heap, change: Change, group: ResourceGroup) -> set[int]:
    """Return the new objects that a group's members lead to, and the frames that hold those."""
    reading = heap.reading
    members = [node for node in reading.nodes_at(group.addresses) if node >= 0]
    frames = [
        node for node, thread in reading.running_frames.items() if thread in group.threads[-10:]
    ]
    inside = set(change.fresh) - heap.roots.keys()
    starts = inside.intersection(
        [*members, *(n for frame in frames for n in reading.successors(frame))]
    )
    found: set[int] = set()
    for start in starts:
        found.update(() if start in found else reading.reach(start, inside, _REACH))
    starters = [
        node
        for node, root in heap.roots.items()
        if (root.other_thread or not root.has_variables)
        and not found.isdisjoint(reading.successors(node))
    ]
    wrappers = _wrappers(heap, change, members) if group.resource.kind == "descriptors" else ()
    return found.union(starters, wrappers)


def _wrappers(heap: Heap, change: Change, nodes: list[int]) -> set[int]:
    """Return the new objects around some, as a text file and its buffer are around a raw one."""
    born, found = list(filter(change.is_born, change.fresh)), set(nodes)
    for _ in range(_LAYERS):
        found.update([n for n in born if not found.isdisjoint(heap.reading.successors(n)[:WIDEST])])
        found -= heap.roots.keys()
    return found
