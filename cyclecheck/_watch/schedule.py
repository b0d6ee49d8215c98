"""When to read the heap next, so that one rule serves a short script and a week's service."""

import sys
from dataclasses import dataclass

from cyclecheck._probe.allocators.process import resident

if sys.platform != "win32":
    import resource

POLL = 0.1  # seconds between looks at resident memory, and the shortest period

_LONGEST = 300.0  # seconds, unless a reading is too dear for that
_SETTLED, _EAGER = 50, 2  # a reading's cost goes this many times into the wait that follows it
_BRIEF_RUN = 30.0  # seconds, for which cheap readings stay frequent
_SURGE = 32_000_000  # bytes


def peak() -> int:
    """Return the most resident memory so far. Where it can, this opens no file."""
    if sys.platform == "win32":
        return resident()
    scale = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale


@dataclass(frozen=True, slots=True)
class Schedule:
    """What is known at the end of a reading."""

    every: float | None
    planned: float  # seconds that the watch will last, or 0
    age: float  # seconds since the watch began
    cost: float  # the reading's CPU time
    peak: int
    eager: bool  # a few more readings would settle a question

    @property
    def wait(self) -> float:
        if self.every is not None:
            return max(self.every - self.cost, self.every / 2)
        if self.planned:
            return max(POLL, self.planned / 12, _EAGER * self.cost)
        settled = _SETTLED * self.cost * min(self.age / _BRIEF_RUN, 1) ** 2
        affordable = _EAGER * self.cost if self.eager else max(settled, _EAGER * self.cost)
        return max(POLL, min(self.age / 12, _LONGEST), affordable)

    def is_due(self, waited: float, peak: int) -> bool:
        """A process that grows fast may soon be killed, so it is read early."""
        surged = peak - self.peak > max(_SURGE, self.peak // 4)
        early = self.every is None and surged and waited >= _EAGER * self.cost
        return early or waited >= self.wait
