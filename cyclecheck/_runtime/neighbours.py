"""Short walks outward from a set of objects."""

import gc
from collections import deque
from collections.abc import Callable, Container
from types import FrameType, FunctionType, ModuleType
from typing import Any

from cyclecheck._runtime.frames import GENERATORS
from cyclecheck._runtime.referents import get_referents

_HOPS = 3
_SPARE = 200  # old objects to look at beyond one for each new one
_WIDE = 1000  # items in an old container that is too large to look into

# These lead to the whole program, or belong to code that is still running.
_HUBS = (type, ModuleType, FunctionType, FrameType, *GENERATORS)
_SIZED = (list, dict, tuple, set, frozenset, deque)


def older_neighbours(objects: list[object]) -> list[object]:
    """Return the objects within a few references of `objects`, at a cost that `objects` bounds."""
    seen = set(map(id, objects))
    found: list[object] = []
    frontier = objects
    for _ in range(_HOPS):
        start = len(found)
        for obj in filter(gc.is_tracked, get_referents(*frontier)):
            if id(obj) in seen:
                continue
            seen.add(id(obj))
            kind = type(obj)
            if issubclass(kind, _HUBS) or (issubclass(kind, _SIZED) and _is_wide(obj)):
                continue
            found.append(obj)
            if len(found) > len(objects) + _SPARE:
                return found
        frontier = found[start:]
        if not frontier:
            break
    return found


def _is_wide(container: Any) -> bool:
    for base in _SIZED:
        if issubclass(type(container), base):
            length: int = base.__len__(container)
            # A module's globals lead to the whole program too.
            return length > _WIDE or (base is dict and dict.__contains__(container, "__spec__"))
    return False


def reachable(
    start: list[object], within: Container[int] | Callable[[object], bool]
) -> list[object]:
    """Return `start` and all that it reaches through objects in `within`: ids, or a test."""
    accept = within if callable(within) else lambda obj: id(obj) in within
    found = dict(zip(map(id, start), start, strict=True))
    frontier = start
    while frontier:
        step = {id(o): o for o in get_referents(*frontier) if id(o) not in found and accept(o)}
        found.update(step)
        frontier = list(step.values())
    return list(found.values())


def stays_local(obj: object) -> bool:
    """Keep a walk from spreading over the whole program."""
    if type(obj) is dict and "__spec__" in obj:
        return False
    return gc.is_tracked(obj) and not issubclass(type(obj), (type, ModuleType))
