"""The one hook into the collector, shared by all running checks.

Before any collection frees something, the hook finds that garbage and shows it to every watch.
"""

import _thread
import functools
import gc
import os
import signal
import sys
import threading
import time
from array import array
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cyclecheck._capture.deletion import keep_garbage
from cyclecheck._capture.garbage import Cycle, cycles_in
from cyclecheck._collector import imports
from cyclecheck._collector.doomed import Canary, Listing
from cyclecheck._collector.pace import OUTPACED, Pace, is_fed_by_threads
from cyclecheck._collector.turns import PATIENCE, PAUSE, Turns
from cyclecheck._runtime.interpreter import FREE_THREADED, GENERATIONAL, OLDEST
from cyclecheck._runtime.introspect import module_name
from cyclecheck._runtime.neighbours import reachable
from cyclecheck._runtime.tracked import IDS, tracked_objects, young_ids, young_ids_when_read

_ROUNDS = 10  # finalizers can make new garbage for ever


class Watcher(Protocol):
    thread: int
    wants_garbage: bool
    error: BaseException | None

    def note(self, young: Callable[[], "array[int]"], generation: int) -> None: ...
    def concerns(self, ids: Iterable[int]) -> bool: ...
    def see(self, cycle: Cycle) -> None: ...
    def doubt(self, reason: str) -> None: ...
    def importing(self, starting: bool) -> None: ...


@dataclass(slots=True)
class _Sweep:
    """A collection that we asked for."""

    look: bool
    thread: int = field(default_factory=threading.get_ident)
    ran: bool = False
    found: int = 0  # objects
    held: list[object] = field(default_factory=list)  # seen, and not yet freed


@dataclass(slots=True)
class _Collection:
    """The running collection, and what to undo when it stops."""

    generation: int
    latecomers: "array[int] | None" = None  # the young ids as our hook ended, if there are threads
    flags: int | None = None
    saved_from: int | None = None
    listing: Listing | None = None


class _Afterwards:
    """Return one from a hook to call a C function once the hook is over. No Python code runs in
    between, and so neither does a signal's handler nor another thread."""

    __slots__ = ("__del__",)

    def __init__(self, function: Callable[..., object], argument: object) -> None:
        self.__del__ = functools.partial(function, argument)


def young_objects(generation: int) -> list[object]:
    """Return the objects that a collection of `generation` looks at."""
    if generation == OLDEST or FREE_THREADED:
        return tracked_objects()
    objects = tracked_objects(0)
    if generation:
        objects += tracked_objects(1)
    return objects


class Monitor:
    def __init__(self) -> None:
        self.watchers: list[Watcher] = []
        self.lock = threading.RLock()
        self.turns = Turns()
        self._sweep: _Sweep | None = None
        self._collection: _Collection | None = None
        self._interrupted = False
        self._pace = Pace()
        self._outer_hook = sys.unraisablehook
        self._callback = self._on_collection
        self._hook = self._on_unraisable

    def install(self) -> None:
        if self._callback not in gc.callbacks:
            gc.callbacks.append(self._callback)
        if not self.watchers and sys.unraisablehook is not self._hook:
            self._outer_hook, sys.unraisablehook = sys.unraisablehook, self._hook
            imports.listen(self._on_import)

    def uninstall(self) -> None:
        if self.watchers:
            return
        with self.turns.reading():  # another thread must end its collection's listing itself
            self._finish_collection()
            if self._callback in gc.callbacks:
                gc.callbacks.remove(self._callback)
        self._interrupted = False
        self._pace = Pace()
        imports.listen(None)
        if sys.unraisablehook is self._hook:
            sys.unraisablehook = self._outer_hook

    def was_removed(self) -> bool:
        return self._callback not in gc.callbacks

    def after_fork(self) -> None:
        """Forget the checks of the threads that the child does not have."""
        self.lock, self.turns = threading.RLock(), Turns()
        if self.watchers:
            self.watchers = [w for w in self.watchers if w.thread == threading.get_ident()]
            self._sweep = None
            self.uninstall()

    def sweep(self, generation: int) -> bool:
        """Show the watchers all garbage up to `generation`, and free it.

        Return False if the collector would not run.
        """
        held: list[object] = []
        found: list[int] = []
        for rounds_left in reversed(range(_ROUNDS)):
            sweep = self._collect(generation, look=True)
            if not sweep.ran:
                return False
            held += sweep.held
            sweep.held.clear()
            found.append(sweep.found)
            last = not rounds_left or is_fed_by_threads(found)
            if last or not sweep.found:
                if not held:
                    break
                held.clear()
                generation = min(generation + 1, OLDEST)
                self._collect(generation, look=False)
                if last:
                    break
            generation = max(generation, 1)
        return True

    def empty_the_nursery(self) -> bool:
        """Collect until generation 0 stays empty. Return False if the collector would not run."""
        for _ in range(3):  # finalizers refill it, and so do other threads
            if any(w.wants_garbage for w in self.watchers):
                ran = self.sweep(0)
            else:
                ran = self._collect(0, look=False).ran
            if not ran or not tracked_objects(0):
                break
        return ran

    def promote(self) -> None:
        """Move the young objects out of generation 0, so that later ones can be told from them."""
        if not FREE_THREADED:
            gc.collect(0)
        elif any(w.wants_garbage for w in self.watchers):
            self.sweep(OLDEST)

    def _collect(self, generation: int, look: bool) -> _Sweep:
        sweep = _Sweep(look)
        deadline = None
        try:
            while self.turns.collector != sweep.thread:  # else we are inside a finalizer
                self._sweep = sweep
                gc.collect(generation)
                deadline = deadline or time.monotonic() + PATIENCE
                if sweep.ran or time.monotonic() >= deadline:
                    break
                time.sleep(PAUSE)
        finally:
            self._sweep = None
        return sweep

    def _on_collection(self, phase: str, info: dict[str, int]) -> object:
        try:
            if phase == "start":
                latecomers = self._start_collection(info["generation"]).latecomers
                if latecomers is not None:
                    return _Afterwards(latecomers.extend, young_ids_when_read())
            else:
                self._finish_collection()
        except KeyboardInterrupt:
            raise  # to _on_unraisable
        except BaseException as error:
            self._fail(error)
        return None

    def _start_collection(self, generation: int) -> _Collection:
        self._finish_collection()  # in case an interrupt cut the last "stop" callback short
        self.turns.begin_collecting()
        collection = _Collection(generation)
        if self.was_removed():  # the last check ended meanwhile, so no "stop" will follow
            self.turns.collector = None
            return collection
        self._collection = collection
        sweep = self._sweep
        if sweep is not None and (sweep.ran or sweep.thread != self.turns.collector):
            sweep = None
        if self.watchers:
            for watcher in self.watchers:
                watcher.note(young_ids, generation)
            if _thread._count() and not FREE_THREADED:
                collection.latecomers = array(IDS)
        wanted = any(w.wants_garbage for w in self.watchers)
        if sweep is not None:
            sweep.ran = True
            collection.flags = gc.get_debug()
            gc.set_debug(0)
            if sweep.look and self._keeps_up():
                self._look_twice(collection, sweep, generation, wanted)
        elif wanted and self._keeps_up():
            self._look_ahead(collection, generation)
        return collection

    def _note_latecomers(self) -> None:
        """What other threads made while our hook ran is part of the collection, and is new too."""
        collection = self._collection
        if collection is not None and collection.latecomers is not None:
            young = collection.latecomers + young_ids()
            del collection.latecomers[:]
            for watcher in self.watchers:
                watcher.note(lambda: young, collection.generation)

    def _keeps_up(self) -> bool:
        if not self._pace.must_skip():
            return True
        for watcher in self.watchers:
            if watcher.wants_garbage:
                watcher.doubt(OUTPACED)
        return False

    def _look_twice(
        self, collection: _Collection, sweep: _Sweep, generation: int, wanted: bool
    ) -> None:
        """Inspect the young objects, and have the collector say what else it finds."""
        garbage = [] if FREE_THREADED or not wanted else young_objects(min(generation, 1))
        certain, known = self._inspect(garbage)
        sweep.found = sum(type(obj) is not Canary for obj in garbage)
        if not sweep.found and wanted:
            collection.saved_from = len(gc.garbage)
            gc.set_debug(gc.DEBUG_SAVEALL)
        more = sweep.found or not certain or generation == OLDEST or not GENERATIONAL
        if more and self._keeps_up():
            hold = functools.partial(self._hold, sweep)
            collection.listing = Listing(hold, known, holds=True)

    def _look_ahead(self, collection: _Collection, generation: int) -> None:
        """See the garbage of a collection that must go on to free it as usual."""
        known: Container[int] = ()
        # Automatic collections are many and mostly fruitless, so the collector alone is asked.
        automatic = gc.isenabled() and 0 < gc.get_threshold()[0] < gc.get_count()[0]
        if not automatic and not FREE_THREADED:
            _, known = self._inspect(young_objects(min(generation, 1)))
        if self._keeps_up():
            collection.listing = Listing(self._show, known)

    def _inspect(self, objects: list[object]) -> tuple[bool, set[int]]:
        """Narrow `objects` to garbage and show it. Return whether that was all, and its ids."""
        before = gc.get_count()[0]
        certain = not objects or keep_garbage(objects)
        known = set(map(id, objects))
        if garbage := [obj for obj in objects if type(obj) is not Canary]:
            young = tracked_objects(0)
            self._show(garbage)
            # Naming gives some of them a dictionary, which is the same garbage and no new one.
            fresh = set(young_ids()).difference(map(id, young))
            known.update(map(id, reachable(garbage, fresh)))
            self._pace.measure(allowed=before + len(garbage))
        return certain, known

    def _hold(self, sweep: _Sweep, garbage: list[object]) -> None:
        sweep.found += len(garbage)
        self._pace.saw_garbage = True
        if any(w.wants_garbage for w in self.watchers):
            sweep.held += garbage
            self._show(garbage)

    def _show(self, garbage: list[object]) -> None:
        """All watchers get one snapshot, since taking it gives instances a dictionary."""
        self._pace.saw_garbage = True
        self._note_latecomers()
        watchers = [watcher for watcher in self.watchers if watcher.wants_garbage]
        if len(watchers) == 1:
            for cycle in cycles_in(garbage, wanted=watchers[0].concerns):
                watchers[0].see(cycle)
        elif watchers:
            for cycle in cycles_in(garbage):
                for watcher in watchers:
                    if watcher.concerns(cycle.ids):
                        watcher.see(cycle)

    def _finish_collection(self) -> None:
        collection, sweep = self._collection, self._sweep
        if collection is None:
            return
        saved: list[Any] = []
        try:
            self._note_latecomers()
            if collection.listing is not None and not collection.listing.close():
                for watcher in self.watchers:
                    watcher.doubt("the collector did not list its garbage")
        finally:
            if collection.flags is not None:
                gc.set_debug(collection.flags)
            if collection.saved_from is not None:
                saved = gc.garbage[collection.saved_from :]
                del gc.garbage[collection.saved_from :]
            self._collection = self.turns.collector = None
        for obj in saved:
            if type(obj) is Canary:
                obj.loop = None
        if sweep is not None:
            seen = set(map(id, sweep.held))
            if unseen := [o for o in saved if type(o) is not Canary and id(o) not in seen]:
                self._hold(sweep, unseen)
        self._pace.measure(allowed=len(sweep.held) if sweep else 0)

    def _on_import(self, starting: bool) -> None:
        mine = [w for w in self.watchers if w.thread == threading.get_ident()]
        if mine:
            with self.lock:
                self.promote()
                for watcher in mine:
                    watcher.importing(starting)

    def _fail(self, error: BaseException) -> None:
        """Keep an error that the collector would swallow, to raise when the check ends."""
        for watcher in self.watchers:
            watcher.error = watcher.error or error

    def _on_unraisable(self, event: "sys.UnraisableHookArgs") -> object:
        """Catch what was raised in our hook; a signal's handler can run before its first line."""
        traceback, error = event.exc_traceback, event.exc_value
        module = module_name(traceback.tb_frame.f_globals) if traceback else ""
        ours = module.startswith(
            ("cyclecheck._collector.", "cyclecheck._capture.", "cyclecheck._runtime.")
        )
        interrupt = isinstance(error, KeyboardInterrupt)
        # One that we sent on may land in somebody else's callback, and is sent on again.
        if error is None or not (ours or (interrupt and self._interrupted)):
            return self._outer_hook(event)
        if not interrupt:
            self._fail(error)
            return None
        self._interrupted = True
        for watcher in self.watchers:
            watcher.doubt("an interrupt struck during a collection")
        return _Afterwards(_thread.interrupt_main, getattr(error, "signum", signal.SIGINT))


MONITOR = Monitor()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=MONITOR.after_fork)
