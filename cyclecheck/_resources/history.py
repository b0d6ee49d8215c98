"""Count a running program's threads, tasks and descriptors cheaply, and name few of them.

A system call lets the program run, so descriptors are counted before a reading and not in it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CoroutineType

from cyclecheck._probe.resources import descriptors
from cyclecheck._resources import holders as resources
from cyclecheck._probe.resources import workers
from cyclecheck._probe.heap import Heap
from cyclecheck._resources.counts import Key, ResourceSeries, parts_of
from cyclecheck._resources.holders import Group
from cyclecheck._model.rules import Rules
from cyclecheck._heap.graph import WIDEST
from cyclecheck._heap.places import Change
from cyclecheck._model.survivors import Survivors

FEW = 5  # a pool or a burst of requests explains that many more

_LAYERS = 3


class ResourceHistory(ResourceSeries):
    """Call `count_descriptors`, `count` and `add` for each reading."""

    def __init__(self, rules: Rules, grows: Callable[[Sequence[int]], bool]) -> None:
        super().__init__(rules)
        self.counts: dict[Key, list[int]] = {}
        self._grows = grows
        self._groups: dict[Key, Group] = {}  # of the reading in progress

    def count_descriptors(self) -> None:
        self._groups = {}
        for number in descriptors.descriptors().values():
            if resource := descriptors.describe_descriptor(number, None):
                self._groups.setdefault(resource.key, Group(resource)).members.append(number)

    def count(self, heap: Heap, name: bool) -> None:
        groups = self._groups
        for thread in workers.threads().values():
            resource = workers.describe_thread(thread)
            groups.setdefault(resource.key, Group(resource)).members.append(thread)
        groups |= _tasks(heap)
        for key in groups.keys() | self.counts.keys():
            counts = self.counts.setdefault(key, [0] * self._readings)
            counts.append(len(groups[key].members) if key in groups else 0)
        self._readings += 1
        self._groups = {k: g for k, g in groups.items() if name and self._is_suspect(k)}

    def _is_suspect(self, key: Key) -> bool:
        counts = self.counts[key]
        return counts[-1] - counts[0] >= FEW and (key not in self._named or counts[-1] > counts[-2])

    def add(self, heap: Heap, change: Change | None) -> None:
        groups, self._groups, self._parts = self._groups, {}, {}
        if change is None or not groups:
            return
        if opened := [group for key, group in groups.items() if key[0] == "descriptors"]:
            owners = resources.descriptor_owners(heap)
            for group in opened:
                group.nodes = [owners[number] for number in group.members if number in owners]
        for group in (group for key, group in groups.items() if key[0] == "threads"):
            nodes = heap.nodes_of(thread for thread in group.members if type(thread) is not int)
            group.nodes = [node for node in nodes if node >= 0]
        named = resources.with_holders(heap, list(groups.values()), self._rules)
        self._named.update(zip(groups, named, strict=True))
        fresh = set(change.fresh)
        for key, group in groups.items():
            wrappers = _wrappers(heap, change, group.nodes) if key[0] == "descriptors" else ()
            self._parts.update(dict.fromkeys({*parts_of(heap, group, fresh), *wrappers}, key))

    def keep(self, readings: Sequence[int]) -> None:
        thinned = {key: [counts[n] for n in readings] for key, counts in self.counts.items()}
        self.counts = {key: counts for key, counts in thinned.items() if counts[-1]}
        self._named = {key: each for key, each in self._named.items() if key in self.counts}
        self._readings = len(readings)

    def lacks_a_name(self) -> bool:
        return any(
            key not in self._named and counts[-1] - counts[0] >= FEW and counts[-1] > counts[-2]
            for key, counts in self.counts.items()
        )

    def growing(self, needed: int) -> dict[Key, Survivors]:
        return {
            key: replace(each, count=counts[-1] - counts[0], objects=0, bytes=0, gained=Counter())
            for key, each in self._named.items()
            if (counts := self.counts[key])[-1] - counts[0] >= FEW and self._grows(counts)
        }


def _wrappers(heap: Heap, change: Change, nodes: list[int]) -> set[int]:
    """Return the new objects around some, as a text file and its buffer are around a raw one."""
    born, found = list(filter(change.is_born, change.fresh)), set(nodes)
    for _ in range(_LAYERS):
        found.update([n for n in born if not found.isdisjoint(heap.graph.successors(n)[:WIDEST])])
        found -= heap.roots.keys()
    return found


def _tasks(heap: Heap) -> dict[Key, Group]:
    """Describe one task of each coroutine function, since that makes a frame object for it."""
    alike: dict[int, list[int]] = {}
    for node in (node for cls in workers.task_types() for node in heap.instances(cls)):
        if workers.is_pending(task := heap.object(node)):
            coroutine = workers.coroutine_of(task)
            code = coroutine.cr_code if type(coroutine) is CoroutineType else type(coroutine)
            alike.setdefault(id(code), []).append(node)
    groups: dict[Key, Group] = {}
    for nodes in alike.values():
        resource = workers.describe_task(heap.object(nodes[0]), with_start=False)
        group = groups.setdefault(resource.key, Group(resource))
        group.nodes += nodes
        group.members += map(heap.object, nodes)
    return groups
