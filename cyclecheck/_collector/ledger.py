"""A series of censuses, kept so that no census can see it."""

import gc
import marshal
from array import array
from collections.abc import Callable

from cyclecheck._collector.census import (
    Census,
    allocated_blocks,
    collect_fully,
    take_census,
    tracked_counts,
    warm_up,
)
from cyclecheck._collector.observer import FROZEN


class Ledger:
    """All its records are bytes in buffers that exist from the start: recording adds no object."""

    def __init__(self) -> None:
        self.first_marks = array("q")
        self.later_marks = array("q")
        self._latest = bytearray()  # the last census's counts
        self._changes = bytearray()  # for each interval, the counts that changed
        self._ends = array("q")  # where each census's record ends in `_changes`
        self._blocks = array("q", [0])  # allocated when the last record ended
        self._canary = [None]
        self._frozen = False
        warm_up()

    def __len__(self) -> int:
        return len(self._ends)

    def record(self, mark: bool = False, once_collected: Callable[[], None] | None = None) -> None:
        """Add a census. If the heap is plainly as it was, that takes no full collection."""
        gc.collect(1)
        same_size = allocated_blocks() == self._blocks[0] > 0
        if not same_size:
            collect_fully()
        if once_collected is not None:
            once_collected()
        if not (same_size and self._same_as_before(tracked_counts())):
            self._count(take_census(collected=not same_size), mark)
        self._ends.append(len(self._changes))
        gc.collect(1)
        self._blocks[0] = allocated_blocks()

    def _same_as_before(self, now: dict[str, int]) -> bool:
        before = marshal.loads(self._latest)[1]
        # A collection stops tracking a tuple or a dict that cannot be part of a cycle.
        fewer = all(now.pop(name, 0) <= before.pop(name, 0) for name in ("tuple", "dict"))
        return fewer and now == before

    def _count(self, census: Census, mark: bool) -> None:
        counts, tracked, loose = census.counts()
        self._frozen = self._frozen or not census.includes(self._canary)
        if not self._ends:
            self.first_marks.extend(census.marks())
        else:
            if mark:
                self.later_marks.extend(census.marks())
            previous, _, loose_before = marshal.loads(self._latest)
            steps = {
                name: counts.get(name, 0) - previous.get(name, 0) for name in counts | previous
            }
            self._changes += marshal.dumps({name: step for name, step in steps.items() if step})
            loose |= loose_before
        self._latest[:] = marshal.dumps((counts, tracked, loose))

    def changes(self) -> dict[str, list[int]]:
        """Return, for each type whose count ever changed, its change in each interval."""
        spans = list(zip(self._ends, self._ends[1:], strict=False))
        changes: dict[str, list[int]] = {}
        for number, (start, end) in enumerate(spans):
            for name, step in (
                marshal.loads(self._changes[start:end]) if end > start else {}
            ).items():
                if name not in changes:
                    changes[name] = [0] * len(spans)
                changes[name][number] = step
        return changes

    def loose(self) -> frozenset[str]:
        """Return the types of which some instances are not tracked by the collector."""
        return frozenset(marshal.loads(self._latest)[2])

    def doubts(self) -> list[str]:
        return [FROZEN] * self._frozen
