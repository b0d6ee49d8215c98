"""The reader in plain Python: its specification, its oracle in the tests, and its stand-in.

Each module here matches a file in ../c. They use no tricks, so other threads can change the heap
in the middle of a reading.
"""

from cyclecheck._probe.twin.collector import (
    collect,
    free_named,
    hold_new,
    listen,
    mark,
    new_ids,
    new_instances,
    on_collection,
    set_named,
    status,
    take_repeats,
    waiting,
)
from cyclecheck._probe.twin.garbage import add_neighbours, cycles, has_young_garbage, unreachable
from cyclecheck._probe.twin.graph import differing, dominators, keep_gil, match, places, spread
from cyclecheck._probe.twin.heap import read_heap
from cyclecheck._probe.twin.instances import find_instances
from cyclecheck._probe.twin.objects import attributes, dispatch, untrack_if_empty

__all__ = [
    "add_neighbours",
    "attributes",
    "collect",
    "cycles",
    "differing",
    "dispatch",
    "dominators",
    "find_instances",
    "free_named",
    "has_young_garbage",
    "hold_new",
    "keep_gil",
    "listen",
    "mark",
    "match",
    "new_ids",
    "new_instances",
    "on_collection",
    "places",
    "read_heap",
    "set_named",
    "spread",
    "status",
    "take_repeats",
    "unreachable",
    "untrack_if_empty",
    "waiting",
]
