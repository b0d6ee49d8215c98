"""Find the instances of some classes, tracked or not."""

import gc
from typing import Any

from cyclecheck._probe.twin.frames import stacks, variables
from cyclecheck._probe.twin.objects import referents

_inherits = type.__dict__["__subclasscheck__"]


def find_instances(
    seeds: list[object], classes: tuple[type, ...], everywhere: bool, /
) -> list[Any]:
    """Return the instances among `seeds` and their referents, and in untracked tuples and dicts
    beneath those. With `everywhere`, all tracked objects and the variables of running
    functions are seeds too."""
    holders = seeds + gc.get_objects() + _running_variables() if everywhere else seeds
    pending = holders + referents(*holders)
    del holders
    found: dict[int, object] = {}
    opened: set[int] = set()
    while pending:
        obj = pending.pop()
        if any(_inherits(cls, type(obj)) for cls in classes):
            found[id(obj)] = obj
        elif (type(obj) is tuple or type(obj) is dict) and not gc.is_tracked(obj):
            pending += [] if id(obj) in opened else gc.get_referents(obj)
            opened.add(id(obj))
    return list(found.values())


def _running_variables() -> list[object]:
    return [value for _, frame in stacks() for value in variables(frame).values()]
