"""Decide which automatic collections are worth inspecting.

Inspecting costs ten times as much as collecting. A collection that is not inspected is made to
free nothing, so no garbage is lost: it only waits, and the rules here keep the wait short.
"""

from cyclecheck._memory.process import resident

_CREDIT = 20_000  # objects inspected in vain before we begin to skip
_SAMPLE = 0.02  # the share of skipped objects that earns new credit
_SLACK = 16_000_000  # bytes of growth that may be garbage and still wait
_BYTES_PER_OBJECT = 400  # growth that the containers alone account for
_MANY = 1_000_000  # up to twice this many small objects may wait


class Pace:
    def __init__(self) -> None:
        self._credit: float = _CREDIT
        self._fruitful = [False, False, False]
        self._resident = [resident()] * 3  # at each generation's last fruitless inspection
        self._live = _MANY

    def due(self, generation: int, objects: int) -> bool:
        if self._fruitful[generation] or objects <= self._credit or objects > 2 * self._live:
            return True
        if resident() - self._resident[generation] > _SLACK + _BYTES_PER_OBJECT * objects:
            return True
        if generation == 0:
            self._credit += _SAMPLE * objects
        return False

    def record(self, generation: int, objects: int, found: bool) -> None:
        self._fruitful[generation] = found
        if found:
            self._credit = max(self._credit, _CREDIT)
        else:
            self._credit = max(self._credit - objects, 0)
            self._resident[generation] = resident()
            self._live = max(self._live, objects)
