"""Have the cycles named that the probe holds, and pass them on with the repeats that it counted.

The first cycle of each shape is held until then, and not written down during its collection: only
Python can ask a framework what a tensor weighs, and no Python code may run there.

This runs between two bytecodes of the checked program, as a signal handler does, and a signal
handler can in turn run in the middle of it. So an exception here is one of two things. A handler's
must reach the program at once, and the work is taken up again later. One of our own must not reach
the program at all, and is kept for the end of the check.
"""

import _thread
import gc
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cyclecheck._heap.garbage import Garbage
from cyclecheck._model.cycles import Cycle, FirstCycle, Repeats
from cyclecheck._model.shapes import package
from cyclecheck._probe.garbage import read_cycles
from cyclecheck._probe.interpreter import has_other_threads
from cyclecheck._probe.introspect import module_name
from cyclecheck._probe.primitives import IS_NATIVE, primitives

_MOST_EDGES = 100_000  # in the shapes that we remember; each counts for at least the next
_LEAST_EDGES = 100

_TAKEN_APART = "a thread took a cycle apart before it was named, and others like it were freed"
_GUESSED = (
    "while the main thread was waiting, others made so many kinds of cycle that some were counted "
    "with one that is only roughly alike"
)


class Age(NamedTuple):
    newest_phase: int
    during_imports: bool  # all its objects were made during one


class Naming:
    def __init__(
        self,
        name: Callable[[Garbage], Iterator[FirstCycle]],
        deliver: Callable[[Cycle, Age], None],
        doubt: Callable[[str], None],
    ) -> None:
        self._name, self._deliver, self._doubt = name, deliver, doubt
        self.lock = _thread.RLock()
        self.is_busy = False
        self._patterns: dict[int, tuple[Repeats, Age]] = {}  # by the number of the shape
        self._edges = 0

    def run(self, *, with_repeats: bool) -> bool:
        """Deliver what waits. Return False if this thread is in the middle of doing so."""
        with self.lock:
            if self.is_busy:
                return False
            # Naming a large cycle makes many objects, and each collection would walk them all.
            pauses = gc.isenabled() and not has_other_threads()
            try:
                self.is_busy = True
                if pauses:
                    gc.disable()
                self._name_waiting()
                if with_repeats or self._edges > _MOST_EDGES:
                    self._deliver_repeats()
            finally:
                self.is_busy = False
                if pauses:
                    gc.enable()
        return True

    def give_up(self) -> None:
        """Let go of what waits, after a fault of our own."""
        with self.lock:
            batches = primitives.waiting()
            for batch in batches:
                batch.clear()
            primitives.set_named(len(batches))

    def forget(self) -> None:
        self._patterns.clear()
        self._edges = 0

    def _name_waiting(self) -> None:
        for batch in primitives.waiting():
            if garbage := read_cycles([entry[-1] for entry in batch]):
                batch.reverse()
                for cycle in self._name(garbage):
                    shape, phase, during_imports = batch[-1][:3]
                    self._pass_on(shape, cycle, Age(phase, bool(during_imports)))
                    batch.pop()
            batch.clear()
            primitives.set_named(1)

    def _pass_on(self, shape: int, cycle: FirstCycle, age: Age) -> None:
        if not cycle.still_loops():
            self._edges += _MOST_EDGES + 1  # start over, so that the next one like it is held
            return
        if IS_NATIVE:
            self._patterns[shape] = (cycle.as_pattern(), age)
            self._edges += max(len(cycle.shape.edges), _LEAST_EDGES)
        self._deliver(cycle, age)

    def _deliver_repeats(self) -> None:
        rows = primitives.take_repeats()
        self._name_waiting()  # another thread may have met one of those shapes just now
        self._edges = 0
        for shape, repeats, objects, size, guessed in rows:
            known = self._patterns.pop(shape, None)
            if repeats and known is not None:
                self._deliver(known[0].counted(repeats, objects, size, bool(guessed)), known[1])
            if guessed or (repeats and known is None):
                self._doubt(_GUESSED if guessed else _TAKEN_APART)


def is_our_fault(error: BaseException) -> bool:
    """A signal's handler is the program's code, or raises what is no Exception."""
    traceback, ours = error.__traceback__, True
    while traceback is not None:
        home = package(module_name(traceback.tb_frame.f_globals))
        ours = ours and (home == "cyclecheck" or home in sys.stdlib_module_names)
        traceback = traceback.tb_next
    return ours and isinstance(error, Exception) and not isinstance(error, RecursionError)
