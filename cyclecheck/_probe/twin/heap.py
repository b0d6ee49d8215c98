"""Read every object, and every reference between them."""

import gc
import struct
import sys
from array import array
from collections.abc import Callable
from itertools import accumulate, chain
from types import CodeType, FunctionType
from typing import Any

from cyclecheck._probe.twin.objects import own_size, referents

#: Takes an object and its size. Returns its true size, and the references that it does not show.
Expert = Callable[[Any, int], tuple[int, list[object]]]

_UNCOUNTED = 1 << 29
_MANAGED_DICT, _HEAP_TYPE, _HAS_GC = 1 << 4, 1 << 9, 1 << 14
_PLAIN = set(map(id, (str, int, float, bytes, tuple, list, dict, set, FunctionType, CodeType)))
_WORD = struct.calcsize("P")
_flags = type.__dict__["__flags__"].__get__


def read_heap(
    seeds: list[object], expert_for: Callable[[type], Expert | None], /
) -> tuple[list[Any], list[type], int, list[bytearray]]:
    """Number the seeds, the tracked objects, and then all that those lead to.

    Return the objects, their classes, the number of seeds and tracked objects, and these columns:

    - kinds: the place of each object's class among the classes;
    - addresses and sizes (64 bits wide; the others have 32);
    - stamps: a hash of its class, size and references, which changes when they do;
    - outside: its references that no object accounts for, or 2**29 if it has no count;
    - starts and targets: object n refers to `targets[starts[n] : starts[n + 1]]`. A dictionary
      lists each key before its value;
    - supplied: the source and the target of each reference that an expert added.

    The C reader gives None in place of a tuple that another thread may still be filling. The
    collector does not track its list of objects, so clear that list when you are done.
    """
    # Listed first, or the walk would find its own records, which grow as it goes.
    return _read(_distinct(seeds + gc.get_objects()), expert_for)


def _read(
    objects: list[Any], expert_for: Callable[[type], Expert | None]
) -> tuple[list[Any], list[type], int, list[bytearray]]:
    listed = len(objects)
    numbers = {id(obj): number for number, obj in enumerate(objects)}
    edges: list[array[int]] = []
    explained = array("i")  # the target of each reference that a count includes

    def number_of(obj: object) -> int:
        if numbers.setdefault(id(obj), len(objects)) == len(objects):
            objects.append(obj)
        return numbers[id(obj)]

    def walk_on() -> None:
        while len(edges) < len(objects):
            shown, counted = _references(objects[len(edges)])
            edges.append(array("i", map(number_of, shown)))
            explained.extend(map(number_of, counted))

    walk_on()
    objects.append(object())  # its count is what this reading itself adds
    *counts, overhead = map(sys.getrefcount, objects)
    objects.pop()
    stamps = [
        hash((id(type(obj)), *(id(objects[target]) for target in targets)))
        for obj, targets in zip(objects, edges, strict=True)
    ]
    outside = array("i", (min(count, _UNCOUNTED + overhead) - overhead for count in counts))

    classes: dict[int, tuple[int, type, Expert | None]] = {}
    kinds, sizes, supplied = array("i"), array("q"), array("i")
    for number, obj in enumerate(objects):
        cls = type(obj)
        if id(cls) not in classes:
            classes[id(cls)] = (len(classes), cls, expert_for(cls))
        kind, _, expert = classes[id(cls)]
        # Where the class's own __sizeof__ is the native one, skip the search for it.
        size = sys.getsizeof(obj) if id(cls) in _PLAIN else own_size(obj)
        size += _bare_values(obj, len(edges[number]))
        if expert is not None:
            size, more = expert(obj, size)
            for target in map(number_of, more):
                edges[number].append(target)
                explained.append(target)
                supplied.extend((number, target))
            walk_on()
        kinds.append(kind)
        sizes.append(size)
    for target in explained:
        if target < len(outside) and outside[target] != _UNCOUNTED:
            outside[target] -= 1
    outside.extend([0] * (len(objects) - len(outside)))
    stamps += [0] * (len(objects) - len(stamps))
    columns = [
        kinds,
        array("q", map(id, objects)),
        sizes,
        array("i", (hash(pair) & 0x7FFFFFFF for pair in zip(stamps, sizes, strict=True))),
        outside,
        array("i", accumulate(map(len, edges), initial=0)),
        array("i", chain.from_iterable(edges)),
        supplied,
    ]
    return objects, [cls for _, cls, _ in classes.values()], listed, list(map(bytearray, columns))


def _distinct(objects: list[object]) -> list[Any]:
    return list({id(obj): obj for obj in objects}.values())


def _references(obj: Any) -> tuple[list[object], list[object]]:
    """Return the references to list, and those that reference counts include."""
    cls = type(obj)
    counted = [cls] if _flags(cls) & (_HAS_GC | _HEAP_TYPE) == _HEAP_TYPE else referents(obj)
    if not issubclass(cls, dict):
        return counted, counted
    pairs = list(chain.from_iterable(list(dict.items(obj))))
    return pairs if cls is dict else pairs + counted, counted


def _bare_values(obj: object, references: int) -> int:
    """Estimate the room for the attributes of an instance, which no `__sizeof__` includes."""
    if not _flags(type(obj)) & _MANAGED_DICT or any(type(t) is dict for t in referents(obj)):
        return 0
    return _WORD * (references + 1 + (sys.version_info >= (3, 13)))
