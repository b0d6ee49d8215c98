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
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cyclecheck._heap import imports
from cyclecheck._heap.deletion import keep_garbage
from cyclecheck._heap.doomed import Listing, Planted
from cyclecheck._heap.interpreter import FREE_THREADED, GENERATIONAL, OLDEST
from cyclecheck._heap.snapshot import Cycle, snapshot
from cyclecheck._heap.tracked import tracked_ids, tracked_objects
from cyclecheck._introspect import module_name

_ROUNDS = 10  # finalizers can make new garbage for ever
_PATIENCE = 5.0  # seconds to wait for a collection that another thread is running


class Watcher(Protocol):
    thread: int
    wants_garbage: bool
    error: BaseException | None

    def note(self, young: list[int], generation: int) -> None: ...
    def concerns(self, ids: Iterable[int]) -> bool: ...
    def see(self, cycle: Cycle) -> None: ...
    def blind(self, reason: str) -> None: ...
    def importing(self, starting: bool) -> None: ...


@dataclass(slots=True)
class _Sweep:
    """A collection that we asked for."""

    look: bool
    thread: int = field(default_factory=threading.get_ident)
    ran: bool = False
    found: bool = False
    held: list[object] = field(default_factory=list)  # seen, and not yet freed


@dataclass(slots=True)
class _Collection:
    """What to undo when the running collection stops."""

    flags: int | None = None
    saved_from: int | None = None
    listing: Listing | None = None


class _Resignal:
    """Sends a signal when freed. That runs no Python code, so the handler runs after our hook."""

    __slots__ = ("__del__",)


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
        self._sweep: _Sweep | None = None
        self._collection: _Collection | None = None
        self._collecting_in: int | None = None
        self._interrupted = False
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
        self._finish_collection()
        self._interrupted = False
        imports.listen(None)
        if self._callback in gc.callbacks:
            gc.callbacks.remove(self._callback)
        if sys.unraisablehook is self._hook:
            sys.unraisablehook = self._outer_hook

    def was_removed(self) -> bool:
        return self._callback not in gc.callbacks

    def after_fork(self) -> None:
        """Forget the checks of the threads that the child does not have."""
        self.lock = threading.RLock()
        if self.watchers:
            self.watchers = [w for w in self.watchers if w.thread == threading.get_ident()]
            self._sweep = None
            self.uninstall()

    def sweep(self, generation: int) -> bool:
        """Show the watchers all garbage up to `generation`, and free it.

        Return False if the collector would not run.
        """
        held: list[object] = []
        for rounds_left in reversed(range(_ROUNDS)):
            sweep = self._collect(generation, look=True)
            if not sweep.ran:
                return False
            held += sweep.held
            sweep.held.clear()
            if not (sweep.found and rounds_left):
                if not held:
                    break
                held.clear()
                generation = min(generation + 1, OLDEST)
                self._collect(generation, look=False)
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
            while self._collecting_in != sweep.thread:  # else we are inside a finalizer
                self._sweep = sweep
                gc.collect(generation)
                deadline = deadline or time.monotonic() + _PATIENCE
                if sweep.ran or time.monotonic() >= deadline:
                    break
                time.sleep(0.001)
        finally:
            self._sweep = None
        return sweep

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        try:
            if phase == "start":
                self._start_collection(info["generation"])
            else:
                self._finish_collection()
        except KeyboardInterrupt:
            raise  # to _on_unraisable
        except BaseException as error:
            self._fail(error)

    def _start_collection(self, generation: int) -> None:
        self._finish_collection()  # in case an interrupt cut the last "stop" callback short
        self._collecting_in = threading.get_ident()
        self._collection = collection = _Collection()
        sweep = self._sweep
        if sweep is not None and (sweep.ran or sweep.thread != self._collecting_in):
            sweep = None
        if self.watchers:
            young = [] if FREE_THREADED else tracked_ids(0)
            for watcher in self.watchers:
                watcher.note(young, generation)
            del young
        wanted = any(w.wants_garbage for w in self.watchers)
        if sweep is not None:
            sweep.ran = True
            collection.flags = gc.get_debug()
            gc.set_debug(0)
            if sweep.look:
                self._look_twice(collection, sweep, generation, wanted)
        elif wanted:
            self._look_ahead(collection, generation)

    def _look_twice(
        self, collection: _Collection, sweep: _Sweep, generation: int, wanted: bool
    ) -> None:
        """Inspect the young objects, and have the collector say what else it finds."""
        garbage = [] if FREE_THREADED or not wanted else young_objects(min(generation, 1))
        certain, known = self._inspect(garbage)
        sweep.found = any(type(obj) is not Planted for obj in garbage)
        if not sweep.found and wanted:
            collection.saved_from = len(gc.garbage)
            gc.set_debug(gc.DEBUG_SAVEALL)
        if sweep.found or not certain or generation == OLDEST or not GENERATIONAL:
            hold = functools.partial(self._hold, sweep)
            collection.listing = Listing(hold, known, holds=True)

    def _look_ahead(self, collection: _Collection, generation: int) -> None:
        """See the garbage of a collection that must go on to free it as usual."""
        known: Container[int] = ()
        # Automatic collections are many and mostly fruitless, so the collector alone is asked.
        automatic = gc.isenabled() and 0 < gc.get_threshold()[0] < gc.get_count()[0]
        if not automatic and not FREE_THREADED:
            _, known = self._inspect(young_objects(min(generation, 1)))
        collection.listing = Listing(self._show, known)

    def _inspect(self, objects: list[object]) -> tuple[bool, set[int]]:
        """Narrow `objects` to garbage and show it. Return whether that was all, and its ids."""
        certain = not objects or keep_garbage(objects)
        known = set(map(id, objects))
        if garbage := [obj for obj in objects if type(obj) is not Planted]:
            young = tracked_objects(0)
            self._show(garbage)
            # Naming gives some of them a dictionary, which is the same garbage and no new one.
            known.update(set(map(id, tracked_objects(0))).difference(map(id, young)))
        return certain, known

    def _hold(self, sweep: _Sweep, garbage: list[object]) -> None:
        sweep.found = True
        if any(w.wants_garbage for w in self.watchers):
            sweep.held += garbage
            self._show(garbage)

    def _show(self, garbage: list[object]) -> None:
        """All watchers get one snapshot, since taking it gives instances a dictionary."""
        watchers = [watcher for watcher in self.watchers if watcher.wants_garbage]
        if len(watchers) == 1:
            for cycle in snapshot(garbage, wanted=watchers[0].concerns):
                watchers[0].see(cycle)
        elif watchers:
            for cycle in snapshot(garbage):
                for watcher in watchers:
                    if watcher.concerns(cycle.ids):
                        watcher.see(cycle)

    def _finish_collection(self) -> None:
        collection, sweep = self._collection, self._sweep
        if collection is None:
            return
        saved: list[Any] = []
        try:
            if collection.listing is not None and not collection.listing.close():
                for watcher in self.watchers:
                    watcher.blind("the collector did not list its garbage")
        finally:
            if collection.flags is not None:
                gc.set_debug(collection.flags)
            if collection.saved_from is not None:
                saved = gc.garbage[collection.saved_from :]
                del gc.garbage[collection.saved_from :]
            self._collection = self._collecting_in = None
        for obj in saved:
            if type(obj) is Planted:
                obj.loop = None
        if sweep is not None:
            seen = set(map(id, sweep.held))
            if unseen := [o for o in saved if type(o) is not Planted and id(o) not in seen]:
                self._hold(sweep, unseen)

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
        ours = module.startswith("cyclecheck._heap.")
        interrupt = isinstance(error, KeyboardInterrupt)
        # One that we sent on may land in somebody else's callback, and is sent on again.
        if error is None or not (ours or (interrupt and self._interrupted)):
            return self._outer_hook(event)
        if not interrupt:
            self._fail(error)
            return None
        self._interrupted = True
        for watcher in self.watchers:
            watcher.blind("an interrupt struck during a collection")
        again = _Resignal()
        signum = getattr(error, "signum", signal.SIGINT)
        again.__del__ = functools.partial(_thread.interrupt_main, signum)  # type: ignore[attr-defined]
        return again


MONITOR = Monitor()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=MONITOR.after_fork)
