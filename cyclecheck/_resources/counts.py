"""Count resources at each reading of a series, and explain those that become more.

A thread or a task that never ends makes several holders grow: the interpreter's table of threads,
the event loop's timers, its own frames. Cutting those would be wrong, so they count with it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise, zip_longest

from cyclecheck._resources import holders as resources
from cyclecheck._probe.resources import workers
from cyclecheck._probe.heap import Heap
from cyclecheck._resources.holders import Group
from cyclecheck._model.rules import Rules
from cyclecheck._heap.places import Change
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.frames import is_function_frame, running_locals

Key = tuple[str, ...]

_REACH = 5000  # new objects that count with one resource


class ResourceSeries:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._readings = 0
        self._counts: dict[Key, list[int]] = {}
        self._named: dict[Key, Survivors] = {}
        self._parts: dict[int, Key] = {}  # by node of the last reading

    def add(self, heap: Heap, change: Change | None) -> None:
        groups = resources.grouped(heap, self._live(heap))
        for key in groups.keys() - self._counts.keys():
            self._counts[key] = [0] * self._readings
        self._readings += 1
        for key, counts in self._counts.items():
            counts.append(len(groups[key].members) if key in groups else 0)
        self._parts = {}
        more = {
            k: g for k, g in groups.items() if change and self._counts[k][-1] > self._counts[k][-2]
        }
        if change is not None and more:
            named = resources.with_holders(heap, list(more.values()), self._rules)
            self._named.update(zip(more, named, strict=True))
            fresh = set(change.fresh)
            for key, group in more.items():
                self._parts.update(dict.fromkeys(parts_of(heap, group, fresh), key))

    def _live(self, heap: Heap) -> resources.Live:
        tasks = [node for cls in workers.task_types() for node in heap.instances(cls)]
        return {
            "threads": workers.threads().values(),
            "tasks": filter(workers.is_pending, map(heap.object, tasks)),
        }

    def owner(self, nodes: Iterable[int]) -> Key | None:
        """Return the resource, if any, to which one of the last reading's nodes belongs."""
        return next((self._parts[node] for node in nodes if node in self._parts), None)

    def growing(self, needed: int) -> dict[Key, Survivors]:
        """Return the resources that became more in that many intervals."""
        found = {}
        for key, survivors in self._named.items():
            counts = self._counts[key]
            if sum(b > a for a, b in pairwise(counts)) >= needed and counts[-1] > counts[0]:
                more = counts[-1] - counts[0]
                found[key] = replace(survivors, count=more, objects=0, bytes=0, gained=Counter())
        return found


def absorb(growing: Mapping[Key, Survivors], owner: Key | None, part: Survivors) -> bool:
    """Count a holder that grows with the resource to which it belongs. Say whether there is one."""
    if owner not in growing and part.hidden and not part.route.start.module:
        # What a waiting thread has on its stack, such as a bound method, shows no referrer.
        owner = next((key for key in growing if key[0] == "threads"), None)
    if owner is None or (resource := growing.get(owner)) is None:
        return False
    resource.objects += part.objects
    resource.bytes += part.bytes
    resource.gained.update(part.gained)
    resource.series = tuple(map(sum, zip_longest(resource.series, part.series, fillvalue=0)))
    resource.place = resource.place or part.place
    return True


def parts_of(heap: Heap, group: Group, fresh: set[int]) -> set[int]:
    """Return the new objects that a group's members lead to, and the frames that hold those."""
    starts = list(group.nodes)
    for thread in group.members[-10:] if group.resource.kind == "threads" else ():
        frames = filter(is_function_frame, workers.frames_of(thread))
        values = [v for f in frames for v in running_locals(f, other_thread=True).values()]
        starts += heap.nodes_of(values)
    inside = fresh - heap.roots.keys()
    found = {
        n for start in inside.intersection(starts) for n in heap.graph.reach(start, inside, _REACH)
    }
    frames_and_starters = [
        node for node, root in heap.roots.items() if root.thread or root.held is None
    ]
    return found.union(
        n for n in frames_and_starters if not found.isdisjoint(heap.graph.successors(n))
    )
