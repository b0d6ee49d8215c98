"""What else would be freed with a set of objects."""

import sys
from collections import Counter
from collections.abc import Iterable

from cyclecheck._probe import adapters
from cyclecheck._probe.twin.objects import referents as get_referents


def referents(objects: list[object]) -> list[object]:
    """Return what `objects` refer to, with the references that arrays hide from the collector."""
    found = get_referents(*objects)
    for adapter, array in adapters.arrays(objects):
        found += [target for _, target in adapter.unreported_references(array)]
    return found


def with_payload(objects: list[object], released: Iterable[int] = ()) -> list[object]:
    """Return `objects`, followed by everything that only they keep alive.

    `released` has the target's id of each other reference that is to count as gone.
    """
    everything = list(objects)
    known = set(map(id, objects))
    counts = Counter(released)
    frontier = objects
    while frontier:
        outside = [obj for obj in referents(frontier) if id(obj) not in known]
        counts.update(map(id, outside))
        candidates = list(dict(zip(map(id, outside), outside, strict=True)).values())
        del outside
        candidates.append(object())  # its count is what this reading itself adds
        *held, overhead = map(sys.getrefcount, candidates)
        frontier = [
            obj
            for obj, count in zip(candidates, held, strict=False)
            if count - overhead <= counts[id(obj)]
        ]
        del candidates
        known.update(map(id, frontier))
        everything += frontier
    return everything
