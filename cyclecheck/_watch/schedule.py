"""When to read a process next, so that one rule serves a short script and a week's service."""

from dataclasses import dataclass

SHORTEST = 0.1  # seconds between readings

_LONGEST = 300.0  # seconds, unless a reading is too dear for that
# A cost goes this many times into the wait that follows it: the program's, and all of it.
_PROGRAM, _SETTLED, _EAGER = 200, 70, 2
_BRIEF_RUN = 30.0  # seconds, for which cheap readings stay frequent


@dataclass(frozen=True, slots=True)
class Schedule:
    """What is known at the end of a reading."""

    every: float | None
    planned: float  # seconds that the watch will last, or 0
    age: float = 0  # seconds since the end of start-up
    pause: float = 0  # the CPU time that the reading took of the program
    cost: float = 0  # that, with the analysis
    eager: bool = True  # a few more readings would settle a question

    @property
    def wait(self) -> float:
        if self.every is not None:
            return max(self.every - self.cost, self.every / 2)
        if self.planned:
            return max(SHORTEST, self.planned / 12, _EAGER * self.cost)
        settled = max(_SETTLED * self.cost, _PROGRAM * self.pause)
        affordable = 0 if self.eager else settled * min(self.age / _BRIEF_RUN, 1) ** 2
        return max(SHORTEST, min(self.age / 12, _LONGEST), _EAGER * self.cost, affordable)
