"""List and count every object that can be found, whether or not the collector tracks it."""

import gc
import io
import sys
import threading
from array import array
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from itertools import compress, filterfalse, islice, repeat
from operator import is_, not_
from types import CellType, FrameType, FunctionType, ModuleType
from typing import NamedTuple

from cyclecheck import _frameworks
from cyclecheck._capture.roots import modules, our_variables, running_frames
from cyclecheck._capture.sizes import Sizer
from cyclecheck._collector.hook import HOOK
from cyclecheck._model.shapes import package
from cyclecheck._runtime.frames import is_function_frame, running_locals
from cyclecheck._runtime.introspect import dotted_name, instance_dict, is_a, module_name
from cyclecheck._runtime.neighbours import reachable, stays_local
from cyclecheck._runtime.referents import get_referents
from cyclecheck._runtime.tracked import tracked_objects

#: Values that come and go with the code's variables.
SCALARS = frozenset({"int", "float", "complex", "str", "bool", "NoneType"})
_CHUNK = 1000
_GROWABLE = (list, dict, set, deque, bytearray, bytes, str, array, io.BytesIO)


def collect_fully() -> None:
    for _ in range(3):  # finalizers can leave new garbage
        if not gc.collect():
            break


def _variables() -> list[object]:
    """Return the values of the variables of running functions."""
    return [
        value
        for thread, frame in running_frames()
        if is_function_frame(frame)
        for value in running_locals(frame, other_thread=thread != threading.get_ident()).values()
    ]


def _tracked_and_variables() -> tuple[list[object], list[object]]:
    variables = _variables()
    objects = tracked_objects()
    if HOOK.listeners:  # running checks keep records
        ours = set(map(id, reachable([*HOOK.listeners], _is_record)))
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
    cells = _frameworks.instances(tracked_objects(), [CellType])
    held = set(map(id, values))
    return ours | {id(cell) for cell in cells if held.issuperset(map(id, get_referents(cell)))}


def _is_near(obj: object) -> bool:
    return stays_local(obj) or not gc.is_tracked(obj)


def _is_record(obj: object) -> bool:
    return gc.is_tracked(obj) and not is_a(obj, (type, ModuleType, FunctionType, FrameType))


def _untracked_referents(tracked: list[object]) -> Iterator[list[object]]:
    """Yield them a few at a time, so that the next pass finds them in the processor's cache."""
    for start in range(0, len(tracked), _CHUNK):
        yield list(filterfalse(gc.is_tracked, get_referents(*tracked[start : start + _CHUNK])))


def _untracked(tracked: list[object], variables: list[object]) -> dict[int, object]:
    found: dict[int, object] = {}
    for level in _untracked_referents([*tracked, variables]):
        while level:
            known = len(found)
            found.update(zip(map(id, level), level, strict=True))
            fresh = list(islice(reversed(found.values()), len(found) - known))
            inner = get_referents(*fresh) + _array_contents(fresh)
            level = list(filterfalse(gc.is_tracked, inner))
    return found


def _array_contents(objects: list[object]) -> list[object]:
    arrays = _frameworks.arrays(objects)
    return [
        target for each in arrays for _, target in _frameworks.NUMPY.unreported_references(each)
    ]


def all_arrays() -> list[object]:
    """Return every NumPy array that a tracked object or a running function leads to."""
    (ndarray,) = _frameworks.NUMPY.tensor_types()
    classes = subclasses([ndarray]).values()
    # Only instances of C types go untracked, so hashing their types runs nobody's code.
    containers = frozenset({tuple, dict})
    worth_a_look = containers.union(cls for cls in classes if type(cls) is type).__contains__
    variables, holders = _variables(), tracked_objects()
    found = {id(each): each for each in _frameworks.arrays(holders)}  # of Python subclasses
    holders += [variables, _array_contents(list(found.values()))]
    for level in _untracked_referents(holders):
        while level := list(compress(level, map(worth_a_look, map(type, level)))):
            level = list(dict(zip(map(id, level), level, strict=True)).values())
            inner = get_referents(*level)
            if not containers.issuperset(map(type, level)):
                arrays = [each for each in _frameworks.arrays(level) if id(each) not in found]
                found.update(zip(map(id, arrays), arrays, strict=True))
                inner += _array_contents(arrays)
            level = list(filterfalse(gc.is_tracked, inner))
    return list(found.values())


def tracked_counts() -> dict[str, int]:
    """Count the objects that the collector tracks: a small part of the cost of a census."""
    return dict(_count(_tracked_and_variables()[0]))


def allocated_blocks() -> int:
    """Return the blocks that Python has allocated, or 0 if its allocator does not say.

    An object on a free list still has its block, so the lists are filled first.
    """
    spare: list[object] = [list(zip(*[[None] * 2001] * size, strict=True)) for size in range(1, 21)]
    spare += [
        (number + 0.5, number + 1000, number * 1j, [], {"key": None}) for number in range(200)
    ]
    del spare
    running_frames()  # a census makes objects of the frames, so they must be in every reading
    return sys.getallocatedblocks()


class Counts(NamedTuple):
    by_type: dict[str, int]
    tracked: dict[str, int]
    loose: frozenset[str]  # the types of which some instances are not tracked


class Census:
    """All objects at one moment. It keeps them alive, so take what you need and drop it."""

    def __init__(self, tracked: list[object], variables: list[object]) -> None:
        self._tracked = tracked
        self._untracked = list(_untracked(tracked, variables).values())

    def counts(self) -> Counts:
        by_type = _count(self._tracked)
        loose: Counter[str] = Counter()
        for cls, number in Counter(map(type, self._untracked)).items():  # all are C types
            loose[dotted_name(cls)] += number
        return Counts(dict(by_type + loose), dict(by_type), frozenset(loose) | {"dict", "tuple"})

    def includes(self, tracked: object) -> bool:
        return any(map(is_, reversed(self._tracked), repeat(tracked)))

    def larger_than(self, size: int) -> list[object]:
        """Return the built-in containers and buffers whose own size is over `size`."""
        objects = _frameworks.instances(self._tracked + self._untracked, _GROWABLE)
        sizer = Sizer()
        return [obj for obj in objects if sizer(obj) > size]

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


def take_census(collected: bool = False) -> Census:
    if not collected:
        collect_fully()
    return Census(*_tracked_and_variables())  # made after the list, or it would be in it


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
    _count([None])


def _count(objects: list[object]) -> Counter[str]:
    # Hashing a class could run its metaclass's code, so classes are counted by id.
    by_id = Counter(map(id, map(type, objects)))
    named: Counter[str] = Counter()
    for key, cls in _classes_by_id(objects, set(by_id)).items():
        named[dotted_name(cls)] += by_id[key]
    return named


def _classes_by_id(objects: list[object], keys: set[int]) -> dict[int, type]:
    """Find the classes among the subclasses of `object`, which are far fewer than `objects`."""
    known = subclasses([object])
    return {key: known[key] for key in keys} if keys <= known.keys() else _classes(objects)


def subclasses(classes: list[type]) -> dict[int, type]:
    """Return, by id, `classes` and all that inherit from them."""
    found = {id(cls): cls for cls in classes}
    pending = list(classes)
    while pending:
        children: list[type] = type.__subclasses__(pending.pop())
        for cls in children:
            if id(cls) not in found:
                found[id(cls)] = cls
                pending.append(cls)
    return found
