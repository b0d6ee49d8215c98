"""`gc.get_objects`, made safe for the program's other threads.

The collector also tracks a tuple that is still being filled. If we hold one when its thread goes
on, that thread gets a SystemError, since only a tuple with one reference may be changed. So such
tuples leave the list before another thread can run. Guarded by tests/heap/test_tracked.py.
"""

import _thread
import ctypes
import gc
from array import array
from collections.abc import Iterator
from itertools import accumulate, chain, compress, count, repeat, starmap
from operator import contains, getitem, is_, ne, not_, or_, setitem
from typing import Any

from cyclecheck._runtime.interpreter import FREE_THREADED, GROWS_TUPLES
from cyclecheck._runtime.neighbours import reachable
from cyclecheck._runtime.referents import get_referents

# The lengths at which the tuple of `tuple(iterator)` is full, and may be about to grow.
_FULL = frozenset(
    accumulate(range(80), lambda n, _: (n + 10) * 5 // 4, initial=10) if GROWS_TUPLES else ()
)
_CHUNK = 1000

#: The type code of an array of ids.
IDS = "Q" if tuple.__itemsize__ == 8 else "I"


def tracked_objects(generation: int | None = None) -> list[Any]:
    """Return the objects that the collector tracks, in one generation or in all."""
    if FREE_THREADED or not _thread._count():
        return gc.get_objects(generation)
    objects, doubtful = _without_doubtful_tuples(generation)
    # One that another object refers to is finished after all.
    done = 0
    while doubtful and done < len(objects):
        holders = objects[done : done + _CHUNK]
        done += len(holders)
        targets = get_referents(*holders)
        for target in compress(targets, map(doubtful.__contains__, map(id, targets))):
            doubtful.remove(id(target))
            objects.append(target)
    return objects


def young_ids() -> "array[int]":
    """Return the ids of the objects in generation 0, and perhaps of a few of ours."""
    if FREE_THREADED:
        return array(IDS)
    if _thread._count():
        return array(IDS, young_ids_when_read())
    # A tuple's items are their ids, and a copy of those is quicker than a call for each.
    objects = tuple(gc.get_objects(0))
    start = id(objects) + tuple.__basicsize__
    return array(IDS, ctypes.string_at(start, len(objects) * tuple.__itemsize__))


def young_ids_when_read() -> Iterator[int]:
    """Return an iterator for one C call to read to its end."""
    return map(id, _listing(0))


def _listing(generation: int | None) -> Iterator[Any]:
    """The objects are listed when the first is asked for, and let go after the last."""
    return chain.from_iterable(map(gc.get_objects, [generation]))


def _without_doubtful_tuples(generation: int | None) -> tuple[list[Any], set[int]]:
    """Return the objects without the tuples that may be unfinished, and the ids of those."""
    objects: list[Any] = []
    tuples: list[int] = []  # places in `objects`
    doubtful: list[int] = []
    ids: list[int] = []
    filled = map(len, map(gc.get_referents, _at(objects, tuples)))
    has_gaps = map(ne, map(len, _at(objects, tuples)), filled)
    is_full = map(contains, repeat(_FULL), map(len, _at(objects, tuples)))
    steps: list[tuple[list[Any], Iterator[Any]]] = [
        (objects, _listing(generation)),
        (tuples, compress(count(), map(is_, map(type, objects), repeat(tuple)))),
        (doubtful, compress(tuples, map(or_, has_gaps, is_full))),
        (ids, map(id, _at(objects, doubtful))),
        ([], map(setitem, repeat(objects), doubtful, repeat(None))),
    ]
    run = starmap(list.extend, steps)
    ours = set(map(id, reachable([run], _is_machinery)))
    ours.update((id(ours), id(None)))
    any(run)  # all in C, so no other thread runs in between
    kept = list(compress(objects, map(not_, map(ours.__contains__, map(id, objects)))))
    objects.clear()  # it is among them
    return kept, set(ids) - ours


def _at(objects: list[Any], places: list[int]) -> Iterator[Any]:
    return map(getitem, repeat(objects), places)


def _is_machinery(obj: object) -> bool:
    return not callable(obj) and obj is not _FULL
