"""Cope with threads that make garbage faster than it is examined.

No collection can start while we examine one, and the other threads go on. If they leave more than
we had, each collection is larger than the last, without end. So collections go unexamined until
one is small again, and the checks are told.
"""

import _thread
import gc

OUTPACED = "other threads made objects faster than the garbage could be examined"

_BACKLOG = 10_000
_SKIPS = 20  # in a row, in case the program's collections are never small
_TRICKLE = 100


def is_fed_by_threads(found: list[int]) -> bool:
    """Say whether a series of collections, which found that many objects each, will not run dry."""
    return len(found) > 1 and found[-1] >= max(found[-2], _TRICKLE) and bool(_thread._count())


class Pace:
    def __init__(self) -> None:
        self.saw_garbage = False
        self._skips = 0

    def measure(self, allowed: int) -> None:
        """Look at the collector's count of new objects, of which `allowed` are no backlog."""
        if self.saw_garbage and _thread._count() and gc.get_count()[0] > allowed + _BACKLOG:
            self._skips = _SKIPS
        self.saw_garbage = False

    def must_skip(self) -> bool:
        skip = self._skips > 0 and gc.get_count()[0] > _BACKLOG
        self._skips = self._skips - 1 if skip else 0
        return skip
