"""List and count every object that can be found, whether or not the collector tracks it."""

import gc
import io
import threading
from array import array
from collections import Counter, deque
from collections.abc import Container, Iterable
from itertools import compress, filterfalse, repeat
from operator import is_, not_
from types import CellType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from cyclecheck import _frameworks
from cyclecheck._heap.frames import is_function_frame, running_locals
from cyclecheck._heap.monitor import MONITOR
from cyclecheck._heap.neighbours import reachable, stays_local
from cyclecheck._heap.roots import modules, our_variables, running_frames
from cyclecheck._heap.sizes import Scale
from cyclecheck._introspect import dotted_name, instance_dict, is_a, module_name
from cyclecheck._model.shapes import package

#: Values that come and go with the code's variables.
SCALARS = frozenset({"int", "float", "complex", "str", "bool", "NoneType"})
_GROWABLE = (list, dict, set, deque, bytearray, bytes, str, array, io.BytesIO)


def collect_fully() -> None:
    for _ in range(3):  # finalizers can leave new garbage
        if not gc.collect():
            break


def _tracked_and_variables() -> tuple[list[object], list[object]]:
    """Return the objects that the collector tracks, and the values of running functions."""
    variables = [
        value
        for thread, frame in running_frames()
        if is_function_frame(frame)
        for value in running_locals(frame, other_thread=thread != threading.get_ident()).values()
    ]
    objects = gc.get_objects()
    if MONITOR.watchers:  # running checks keep records
        ours = set(map(id, reachable([*MONITOR.watchers], _is_record)))
        objects = list(compress(objects, map(not_, map(ours.__contains__, map(id, objects)))))
    return objects, variables


def our_objects() -> set[int]:
    """Return the ids of what this package's modules and running functions refer to."""
    values = our_variables()
    for module in modules():
        if package(module_name(instance_dict(module))) == "cyclecheck":
            values += instance_dict(module).values()
    ours = set(map(id, reachable([v for v in values if not is_a(v, ModuleType)], _is_near)))
    # The cell of a running function's variable has no referrer either.
    cells = _frameworks.instances(gc.get_objects(), [CellType])
    held = set(map(id, values))
    return ours | {id(cell) for cell in cells if held.issuperset(map(id, gc.get_referents(cell)))}


def _is_near(obj: object) -> bool:
    return stays_local(obj) or not gc.is_tracked(obj)


def _is_record(obj: object) -> bool:
    return gc.is_tracked(obj) and not is_a(obj, (type, ModuleType, FunctionType, FrameType))


def _untracked(tracked: list[object], variables: list[object]) -> dict[int, object]:
    level = list(filterfalse(gc.is_tracked, gc.get_referents(*tracked) + variables))
    found = dict(zip(map(id, level), level, strict=True))
    level = list(found.values())
    while level:
        targets = gc.get_referents(*level) + _array_contents(level)
        fresh = dict(zip(map(id, targets), targets, strict=True))
        level = [obj for key, obj in fresh.items() if key not in found and not gc.is_tracked(obj)]
        found.update(zip(map(id, level), level, strict=True))
    return found


def _array_contents(objects: list[object]) -> list[object]:
    arrays = _frameworks.arrays(objects)
    return [target for each in arrays for _, target in _frameworks.NUMPY.hidden_references(each)]


def all_arrays() -> list[object]:
    """Return every NumPy array that a tracked object or a running function leads to."""
    tracked, variables = _tracked_and_variables()
    found = {id(each): each for each in _frameworks.arrays(tracked)}
    level = list(filterfalse(gc.is_tracked, gc.get_referents(*tracked) + variables))
    arrays = list(found.values())
    seen: set[int] = set()
    while level or arrays:
        arrays += [each for each in _frameworks.arrays(level) if id(each) not in found]
        found.update(zip(map(id, arrays), arrays, strict=True))
        targets = gc.get_referents(*level) + _array_contents(arrays)
        fresh = dict(zip(map(id, targets), targets, strict=True))
        level, arrays = [obj for key, obj in fresh.items() if key not in seen], []
        level = list(filterfalse(gc.is_tracked, level))
        seen.update(fresh)
    return list(found.values())


class Counts(NamedTuple):
    by_type: dict[str, int]
    loose: frozenset[str]  # the types of which some instances are not tracked


class Census:
    """All objects at one moment. It keeps them alive, so take what you need and drop it."""

    def __init__(self, tracked: list[object], variables: list[object]) -> None:
        self._tracked = tracked
        self._untracked = list(_untracked(tracked, variables).values())

    @classmethod
    def take(cls, collected: bool = False) -> "Census":
        if not collected:
            collect_fully()
        return cls(*_tracked_and_variables())  # made after the list, or it would be in it

    def counts(self) -> Counts:
        by_type, loose = _count(self._tracked), _count(self._untracked)
        by_type.update(loose)
        return Counts(dict(by_type), frozenset(loose) | {"dict", "tuple"})

    def includes(self, tracked: object) -> bool:
        return any(map(is_, reversed(self._tracked), repeat(tracked)))

    def larger_than(self, size: int) -> list[object]:
        """Return the built-in containers and buffers whose own size is over `size`."""
        objects = _frameworks.instances(self._tracked + self._untracked, _GROWABLE)
        scale = Scale()
        return [obj for obj in objects if scale(obj) > size]

    def marks(self) -> "array[int]":
        """Return a number for each object, by which a later census can recognise it."""
        return array("q", _marks(self._tracked + self._untracked))

    def select(self, types: Container[str], before: Iterable[int]) -> list[object]:
        """Return the objects of the named types whose marks are not among `before`."""
        objects = self._tracked + self._untracked
        chosen = {key for key, cls in _classes(objects).items() if dotted_name(cls) in types}
        objects = list(compress(objects, map(chosen.__contains__, map(id, map(type, objects)))))
        fresh = dict(zip(_marks(objects), objects, strict=True))
        for mark in fresh.keys() & before:
            del fresh[mark]
        return list(fresh.values())


def _marks(objects: list[object]) -> Iterable[int]:
    # With the class in it, a reused address seldom makes a new object pass for an old one.
    return map(hash, zip(map(id, objects), map(id, map(type, objects)), strict=True))


def among(objects: list[object], marks: Iterable[int]) -> set[int]:
    """Return the ids of the objects that an earlier census marked."""
    ids = dict(zip(_marks(objects), map(id, objects), strict=True))
    return {ids[mark] for mark in ids.keys() & marks}


def _classes(objects: list[object]) -> dict[int, type]:
    classes = list(map(type, objects))
    return dict(zip(map(id, classes), classes, strict=True))


def warm_up() -> None:
    """Counting fills the caches of some abstract classes. Do that before the first census."""
    _count([None]).update(Counter())


def _count(objects: list[object]) -> Counter[str]:
    classes = list(map(type, objects))
    by_id = Counter(map(id, classes))
    named: Counter[str] = Counter()
    for key, cls in dict(zip(map(id, classes), classes, strict=True)).items():
        named[dotted_name(cls)] += by_id[key]
    return named
