"""The growth of places over a whole run, however long, in a fixed number of intervals.

A window of the latest readings would lose a slow leak, and the total of any leak. Steps add up, so
old intervals are joined instead.
"""

import sys
from bisect import bisect_left
from collections.abc import Container, Sequence

from cyclecheck._leaks.tracks import Growth, Tracks
from cyclecheck._heap.places import Change, Step

_RESTING = 200  # places that are remembered although they have not risen of late


class History(Tracks):
    """Its holders are candidates: places that rose a few times. `trend.py` judges them."""

    def __init__(self, least: int) -> None:
        """A holder that has gained less than `least` bytes is not worth a name."""
        super().__init__(misses=sys.maxsize)  # a place can start to grow at any time
        self._least = least
        self.absent: set[int] = set()  # the keys of tracked places that the last reading lacked

    @property
    def needed(self) -> int:
        return max(min(self.intervals, 3), self.intervals // 6, 1)

    def add(self, change: Change, loose_roots: Container[int]) -> None:
        # A function's variable keeps its history when the function returns, since that is how a
        # script ends. If it comes back it is another call's, and what it gained was let go.
        keys = list(self._tracks)
        absent = {
            key for key, place in zip(keys, change.places.find(keys), strict=True) if place < 0
        }
        for key in self.absent - absent:
            self._tracks.pop(key, None)
        self.absent = absent
        super().add(change, loose_roots)

    def growing(self, loose_roots: Container[int]) -> list[Growth]:
        return [g for g in super().growing(loose_roots) if sum(g.bytes.values()) >= self._least]

    def keep(self, readings: Sequence[int], latest: int) -> None:
        """Join the intervals between `readings`. Forget the small places that rested `latest`."""
        resting = [
            track
            for track in self._tracks.values()
            if not any(
                max(step.references, step.bytes, step.objects) > 0
                for interval, step in track.steps.items()
                if interval > self.intervals - latest
            )
        ]
        resting.sort(key=lambda track: -sum(step.bytes for step in track.steps.values()))
        for track in resting[_RESTING:]:
            del self._tracks[track.key]
        for track in self._tracks.values():
            joined: dict[int, Step] = {}
            for interval, step in track.steps.items():
                number = bisect_left(readings, interval)
                joined[number] = _sum(joined[number], step) if number in joined else step
            track.steps = joined
        self.intervals = len(readings) - 1


def _sum(first: Step, second: Step) -> Step:
    nodes, references, own, held, objects = (a + b for a, b in zip(first[:5], second, strict=False))
    return Step(nodes, references, own, held, objects, first.replaced or second.replaced)
