"""Trial deletion: find garbage from reference counts, before any finalizer can break it up."""

import gc
import sys
from collections import Counter
from collections.abc import Mapping
from itertools import chain, starmap

from cyclecheck._runtime.frames import GENERATORS, generator_frame, stopped_locals
from cyclecheck._runtime.interpreter import BORROWED_STACK
from cyclecheck._runtime.introspect import is_a
from cyclecheck._runtime.referents import get_referents, safe_to_ask


def count_references(objects: list[object]) -> tuple[list[int], Counter[int]]:
    """Return each object's reference count, and by id the references that the objects hold.

    The count leaves out the reference from `objects`, which must be the caller's only one. Both
    are read in one C-level pass, so that no other thread runs between them.
    """
    objects.append(object())  # its count is what this reading itself adds
    counts: list[int]
    *counts, referents = chain(  # type: ignore[assignment]
        map(sys.getrefcount, objects), starmap(gc.get_referents, [safe_to_ask(objects)])
    )
    objects.pop()
    overhead = counts.pop()
    return [count - overhead for count in counts], Counter(map(id, referents))  # type: ignore[call-overload]


def keep_garbage(objects: list[object], released: Mapping[int, int] | None = None) -> bool:
    """Narrow `objects`, in place, to those that only each other keep alive.

    `released` counts, by id, outside references to treat as gone. Return False if garbage may
    have been missed, in which case the collector has to be asked.
    """
    _drop_live(objects, released, {})
    certain = True
    # Liveness is spread while other threads run. A set that one atomic reading explains in full
    # is garbage whatever they do, so read again until nothing more drops out.
    while objects:
        uncounted = _stack_references(objects) if BORROWED_STACK else {}
        if not _drop_live(objects, released, uncounted):
            break
        certain = certain and not uncounted
    return certain


def _drop_live(
    objects: list[object], released: Mapping[int, int] | None, uncounted: Mapping[int, int]
) -> bool:
    """Remove what an outside reference reaches, and say whether there was any."""
    counts, inside = count_references(objects)
    if released:
        inside.update(released)
    if uncounted:
        inside.subtract(uncounted)
    keys = list(map(id, objects))
    explained = inside.get
    roots = [key for key, count in zip(keys, counts, strict=True) if count > explained(key, 0)]
    if not roots:
        return False
    rest = dict(zip(keys, objects, strict=True))
    frontier = list(map(rest.pop, roots))
    while frontier and rest:
        frontier = [rest.pop(key) for key in map(id, get_referents(*frontier)) if key in rest]
    objects[:] = rest.values()
    return True


def _stack_references(objects: list[object]) -> Counter[int]:
    """Count the references on generators' stacks that may only be borrowed from a variable."""
    extra: Counter[int] = Counter()
    for obj in objects:
        if is_a(obj, GENERATORS) and (frame := generator_frame(obj)) is not None:
            variables = Counter(map(id, stopped_locals(frame, obj)[0].values()))
            listed = Counter(key for key in map(id, gc.get_referents(obj)) if key in variables)
            extra += listed - variables
    return extra
