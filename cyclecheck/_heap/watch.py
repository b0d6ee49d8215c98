"""One check's view of the heap: which objects are new, and which cycles became garbage."""

import gc
import threading
from array import array
from collections.abc import Callable, Iterable
from itertools import compress
from types import FrameType

from cyclecheck._heap.block import Block
from cyclecheck._heap.deletion import keep_garbage
from cyclecheck._heap.doomed import Planted
from cyclecheck._heap.interpreter import FREE_THREADED, GENERATIONAL, OLDEST
from cyclecheck._heap.monitor import MONITOR, young_objects
from cyclecheck._heap.neighbours import older_neighbours, reachable
from cyclecheck._heap.snapshot import Cycle, snapshot

#: Takes each cycle, and whether an import made it.
Sink = Callable[[Cycle, bool], None]

_BUSY = "a collection in another thread, or one that is running this code, would not end"
FROZEN = "the code called gc.freeze(), which hides objects from the collector"
_OVERLAP = "a check in another thread overlapped with it, and each sees the other's objects"
_UNHOOKED = "the code removed our entry from gc.callbacks"

_Settings = tuple[bool, int, tuple[int, ...]]


def give_the_collector_its_turn() -> None:
    """Collect the young generations, and the oldest if the collector's own rule says it is time.

    Every collection of ours resets the counter that starts automatic ones, so a long series of
    short checks would never see another.
    """
    thresholds = gc.get_threshold()
    if FREE_THREADED or not gc.isenabled() or not thresholds[0]:
        return
    if GENERATIONAL:
        gc.collect(1)
    if gc.get_count()[2] > thresholds[2] or not GENERATIONAL:
        try:
            gc.set_threshold(1)
            _allocate()
        finally:
            gc.set_threshold(*thresholds)


def _allocate() -> None:
    sets: list[set[None]] = []  # sets have no free list, so each one counts
    for _ in range(3):
        sets.append(set())


class Watch:
    """Call `start`, run the code, call `finish` unless it raised, and always call `close`."""

    def __init__(
        self,
        sink: Sink | None,
        *,
        whole_heap: bool = False,
        frame: FrameType | None = None,
        shares_threads: bool = False,
    ) -> None:
        self.thread = threading.get_ident()
        self.wants_garbage = sink is not None
        self.error: BaseException | None = None
        self.doubts: list[str] = []  # why the check may have missed something
        self.imported: set[int] = set()  # the ids of objects that an import made
        self.on_import: Callable[[bool], None] | None = None
        self._sink = sink
        self._whole_heap = whole_heap or FREE_THREADED
        self._shares_threads = shares_threads
        self._block = None if frame is None else Block(frame)
        self._settings: _Settings | None = None
        self._canary: Planted | None = None
        self._importing = False
        self._reached = OLDEST if FREE_THREADED else 0  # the oldest generation with new objects
        # An old object keeps its address for as long as it lives, so whatever has the id of a new
        # object is new, even if the id has been reused.
        self._new: set[int] = set()
        self._noted = array("Q")  # cheaper to fill than the set, which is seldom needed

    def start(self) -> None:
        with MONITOR.lock:
            self._settings = (gc.isenabled(), gc.get_debug(), gc.get_threshold())
            if not MONITOR.watchers and not self._whole_heap and gc.get_count()[1] > 5:
                give_the_collector_its_turn()
            MONITOR.install()
            if not self._clear_the_ground():
                self.blind(_BUSY)
            for other in MONITOR.watchers:
                if isinstance(other, Watch) and other.thread != self.thread:
                    self._overlap(other)
            self._canary = Planted()
            MONITOR.watchers = [*MONITOR.watchers, self]

    def _clear_the_ground(self) -> bool:
        if self._whole_heap:
            return MONITOR.sweep(OLDEST) if self.wants_garbage else True
        return MONITOR.empty_the_nursery()

    def _overlap(self, other: "Watch") -> None:
        if not (self._shares_threads or other._shares_threads):
            self.blind(_OVERLAP)
            other.blind(_OVERLAP)

    def finish(self) -> None:
        """Show the sink the garbage that is left, and free it."""
        with MONITOR.lock:
            gc.disable()
            self._check_hook()
            generation = OLDEST if self._whole_heap else self._reached
            if generation < OLDEST:
                self._see_cycles_through_old_objects(generation)
            assert self._canary is not None
            canary, self._canary = self._canary.abandon(), None
            if not MONITOR.sweep(generation):
                self.blind(_BUSY)
            elif canary() is not None:
                self.blind(FROZEN)
            if (survivor := canary()) is not None:
                survivor.loop = None
            if self._block is not None:
                garbage, closing = self._block.garbage(None if FREE_THREADED else self.new_ids())
                self._report(snapshot(garbage, self._block.frame, closing), check_age=False)
            self.raise_swallowed()

    def new_objects(self) -> list[object]:
        """Return the tracked objects made since `start`. Needs an interpreter with generations."""
        self._check_hook()
        objects = gc.get_objects(0)
        if self._reached:
            new = self.new_ids()
            older = gc.get_objects(1) + (gc.get_objects(2) if self._reached == OLDEST else [])
            objects += compress(older, map(new.__contains__, map(id, older)))
        if id(self._canary) not in map(id, objects):
            self.blind(FROZEN)
        return objects

    def raise_swallowed(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None

    def close(self) -> None:
        """Leave the process as `start` found it."""
        with MONITOR.lock:
            settings, self._settings = self._settings, None
            self._sink = self._block = self.on_import = self.error = None
            watchers = MONITOR.watchers
            if self in watchers and watchers[-1] is not self:
                heir = watchers[watchers.index(self) + 1]  # it began inside this check
                if isinstance(heir, Watch):
                    heir._settings, settings = settings, heir._settings
            MONITOR.watchers = [w for w in watchers if w is not self]
            MONITOR.uninstall()
            if settings is not None:
                enabled, debug, thresholds = settings
                gc.set_debug(debug)
                gc.set_threshold(*thresholds)
                (gc.enable if enabled else gc.disable)()

    def new_ids(self) -> set[int]:
        if self._noted:
            self._new.update(self._noted)
            del self._noted[:]
        return self._new

    # What follows is called by the monitor.

    def note(self, young: list[object], generation: int) -> None:
        if not self._reached and self._canary and id(self._canary) not in map(id, young):
            self.blind(FROZEN)
        self._reached = max(self._reached, min(generation + 1, OLDEST) if GENERATIONAL else OLDEST)
        if self._importing:
            self.imported.update(map(id, young))
        elif self.imported:
            self.imported.difference_update(map(id, young))
        if not self._whole_heap or self._block is not None:
            if len(self._noted) > 4_000_000:  # ids repeat, so the set stays as small as the heap
                self.new_ids()
            self._noted.extend(map(id, young))

    def see(self, garbage: list[object]) -> None:
        if self._sink is not None:
            self._report(snapshot(garbage), check_age=not self._whole_heap)

    def blind(self, reason: str) -> None:
        if reason not in self.doubts:
            self.doubts.append(reason)

    def importing(self, starting: bool) -> None:
        self._importing = starting
        if self.on_import is not None:
            self.on_import(starting)

    def _report(self, cycles: Iterable[Cycle], check_age: bool) -> None:
        assert self._sink is not None
        for cycle in cycles:
            if check_age and self.new_ids().isdisjoint(cycle.ids):
                continue
            imported = self._importing if FREE_THREADED else self.imported.issuperset(cycle.ids)
            self._sink(cycle, imported)

    def _check_hook(self) -> None:
        if MONITOR.was_removed():
            self.blind(_UNHOOKED)
            MONITOR.install()

    def _see_cycles_through_old_objects(self, generation: int) -> None:
        """Find the cycles that join new objects to old ones, which no young collection frees."""
        objects = young_objects(generation)
        if len(objects) <= 1:  # only the canary
            return
        older = older_neighbours(objects)
        old = set(map(id, older))
        objects += older
        del older
        keep_garbage(objects)
        if old.isdisjoint(map(id, objects)):
            return
        # The sweep will show the rest: whatever no old object keeps alive.
        self._noted.extend(map(id, gc.get_objects(0)))
        self.see(reachable([obj for obj in objects if id(obj) in old], set(map(id, objects))))
