"""One check's view of the heap: which objects are new, and which cycles became garbage."""

import gc
import threading
from array import array
from collections.abc import Callable, Iterable
from itertools import compress
from types import FrameType

from cyclecheck._capture.deletion import keep_garbage
from cyclecheck._capture.garbage import Cycle, cycles_in
from cyclecheck._collector.block import Block
from cyclecheck._collector.doomed import Canary
from cyclecheck._collector.hook import MONITOR, young_objects
from cyclecheck._runtime.interpreter import FREE_THREADED, GENERATIONAL, OLDEST
from cyclecheck._runtime.neighbours import older_neighbours, reachable
from cyclecheck._runtime.tracked import IDS, tracked_objects, young_ids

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
    if not GENERATIONAL or _due(gc.get_count()[2], thresholds[2]):
        try:
            gc.set_threshold(1)
            _allocate()
        finally:
            gc.set_threshold(*thresholds)


def _due(young_collections: int, threshold: int) -> bool:
    """Past its threshold the collector mostly declines, so it is asked only now and then."""
    return young_collections > threshold and (young_collections - threshold) % 4 == 1


def _allocate() -> None:
    sets: list[set[None]] = []  # sets have no free list, so each one counts
    for _ in range(3):
        sets.append(set())


class Observer:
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
        self._canary: Canary | None = None
        self._importing = False
        self._reached = OLDEST if FREE_THREADED else 0  # the oldest generation with new objects
        # An old object keeps its address for as long as it lives, so whatever has the id of a new
        # object is new, even if the id has been reused.
        self._new: set[int] = set()
        self._noted = array(IDS)  # cheaper to fill than the set, which is seldom needed

    def start(self) -> None:
        with MONITOR.lock:
            self._settings = (gc.isenabled(), gc.get_debug(), gc.get_threshold())
            if not MONITOR.watchers and not self._whole_heap and gc.get_count()[1] > 5:
                give_the_collector_its_turn()
            MONITOR.install()
            if not self._clear_the_ground():
                self.doubt(_BUSY)
            for other in MONITOR.watchers:
                if isinstance(other, Observer) and other.thread != self.thread:
                    self._overlap(other)
            with MONITOR.turns.reading():  # a collection must find us listed, or no canary yet
                self._canary = Canary()
                MONITOR.watchers = [*MONITOR.watchers, self]

    def _clear_the_ground(self) -> bool:
        if self._whole_heap:
            return MONITOR.sweep(OLDEST) if self.wants_garbage else True
        return MONITOR.empty_the_nursery()

    def _overlap(self, other: "Observer") -> None:
        if not (self._shares_threads or other._shares_threads):
            self.doubt(_OVERLAP)
            other.doubt(_OVERLAP)

    def finish(self) -> None:
        """Show the sink the garbage that is left, and free it."""
        idle = not self._whole_heap and self._nothing_is_new()  # before the lock makes an object
        with MONITOR.lock:
            gc.disable()
            self._check_hook()
            if not idle:
                self._sweep()
            if self._block is not None:
                garbage, closing = self._block.garbage(None if FREE_THREADED else self.new_ids())
                self._see_all(cycles_in(garbage, self._block.frame, closing))
            self.raise_swallowed()

    def _nothing_is_new(self) -> bool:
        """Say whether all that is young is ours. The canary shows that none has grown old."""
        young = [] if self._reached else tracked_objects(0)
        return len(young) == 2 and young[0] is self._canary and young[1] is MONITOR.watchers

    def _sweep(self) -> None:
        with MONITOR.turns.reading():
            needs_all = self._whole_heap or not self._see_what_young_collections_miss()
        if needs_all:
            self._sweep_with_canary(OLDEST)
        elif self._reached < OLDEST:
            self._sweep_with_canary(self._reached)
        elif not MONITOR.sweep(1 if GENERATIONAL else 0):
            self.doubt(_BUSY)

    def _sweep_with_canary(self, generation: int) -> None:
        assert self._canary is not None
        canary, self._canary = self._canary.abandon(), None
        if not MONITOR.sweep(generation):
            self.doubt(_BUSY)
        elif canary() is not None:
            self.doubt(FROZEN)
        if (survivor := canary()) is not None:
            survivor.loop = None

    def new_objects(self) -> list[object]:
        """Return the tracked objects made since `start`, or none without generations."""
        self._check_hook()
        if FREE_THREADED:
            if id(self._canary) not in map(id, tracked_objects()):
                self.doubt(FROZEN)
            return []
        with MONITOR.lock, MONITOR.turns.reading():
            objects = tracked_objects(0)
            for generation in range(1, self._reached + 1):
                objects += self._new_among(tracked_objects(generation))
        if id(self._canary) not in map(id, objects):
            self.doubt(FROZEN)
        return objects

    def _new_among(self, older: list[object]) -> list[object]:
        if len(self._noted) > len(older):  # most have died, so make a set of the living
            living = set(map(id, older))
            new = living.intersection(self._noted) | (living & self._new)
        else:
            new = self.new_ids()
        return list(compress(older, map(new.__contains__, map(id, older))))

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
                if isinstance(heir, Observer):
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

    def note(self, young: Callable[[], "array[int]"], generation: int) -> None:
        """`young` lists the ids of the objects that a collection is to move out of generation 0."""
        if not self._reached and self._canary and id(self._canary) not in young():
            self.doubt(FROZEN)
        self._reached = max(self._reached, min(generation + 1, OLDEST) if GENERATIONAL else OLDEST)
        if self._importing:
            self.imported.update(young())
        elif self.imported:
            self.imported.difference_update(young())
        if not self._whole_heap or self._block is not None:
            if len(self._noted) > 4_000_000:  # ids repeat, so the set stays as small as the heap
                self.new_ids()
            self._noted.extend(young())

    def concerns(self, ids: Iterable[int]) -> bool:
        return self._whole_heap or not self.new_ids().isdisjoint(ids)

    def see(self, cycle: Cycle) -> None:
        if self._sink is not None:
            imported = self._importing if FREE_THREADED else self.imported.issuperset(cycle.ids)
            self._sink(cycle, imported)

    def doubt(self, reason: str) -> None:
        if reason not in self.doubts:
            self.doubts.append(reason)

    def importing(self, starting: bool) -> None:
        self._importing = starting
        if self.on_import is not None:
            self.on_import(starting)

    def _see_all(self, cycles: Iterable[Cycle]) -> None:
        for cycle in cycles:
            self.see(cycle)

    def _check_hook(self) -> None:
        if MONITOR.was_removed():
            self.doubt(_UNHOOKED)
            MONITOR.install()

    def _see_what_young_collections_miss(self) -> bool:
        """Find the cycles that join new objects to old ones, or that have grown old themselves.

        They are left for the collector. Return False, having done nothing, if it has to be asked.
        """
        objects = young_objects(min(self._reached, 1))
        older = tracked_objects(OLDEST) if self._reached == OLDEST else []
        if older:
            if len(self._noted) > len(older):  # a full collection costs less than sorting them out
                return False
            older = self._new_among(older)
        if self._reached == OLDEST and id(self._canary) not in map(id, older):
            self.doubt(FROZEN)
        older += older_neighbours(objects + older)
        old = set(map(id, older))
        objects += older
        del older
        if not keep_garbage(objects):
            return False
        if not old.isdisjoint(map(id, objects)):
            # The sweep will show the rest: whatever no old object keeps alive.
            self._noted.extend(young_ids())
            mixed = reachable([obj for obj in objects if id(obj) in old], set(map(id, objects)))
            self._see_all(cycles_in(mixed, wanted=self.concerns))
        return True
