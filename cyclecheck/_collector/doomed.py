"""Learn from the collector which objects it is about to free, before their finalizers run.

`DEBUG_SAVEALL` saves only what is left once the finalizers have run, and inspecting every old
object costs ten collections. Under `DEBUG_COLLECTABLE` the collector writes the address of each
unreachable object to `sys.stderr`, then calls weak reference callbacks, then finalizers. So for one
collection, and only as its own thread sees it, `sys.stderr` takes down the addresses, and the
callback of a planted cycle hands the objects over. A clean heap pays nothing.

If an interpreter stops writing those lines, the planted cycle is missing from them too, and
`close` says so. Guarded by tests/heap/test_detection.py.
"""

import ctypes
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Container, Generator
from typing import Any

from cyclecheck._capture.deletion import keep_garbage
from cyclecheck._runtime.interpreter import FREE_THREADED
from cyclecheck._runtime.neighbours import reachable

_PREFIX = "gc: collectable <"

# Safe only while the collector holds the object at that address.
_object_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(("Py_NewRef", ctypes.pythonapi))
_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
_Clear = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_TP_CLEAR = 51  # Py_tp_clear, in the stable ABI


class Canary:
    """A cycle of our own, whose death tells us something about a collection."""

    __slots__ = ("__weakref__", "loop")
    loop: object

    def abandon(self, callback: Callable[[Any], object] | None = None) -> "weakref.ref[Canary]":
        self.loop = self
        return weakref.ref(self, callback)


class _Stderr(threading.local):
    """The real stream, except for a thread that sets its own `write`."""

    __slots__ = ("stream",)  # a slot is shared by all threads
    stream: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# Collections never overlap, so one is enough. Without the GIL, a thread-local is freed only by a
# collection: with one for each, every collection of ours would find garbage.
_STDERR = _Stderr()


class Listing:
    """Open it in a collection's "start" callback and close it in the "stop" callback."""

    def __init__(
        self, receive: Callable[[list[object]], None], known: Container[int], holds: bool = False
    ) -> None:
        """`receive` gets the garbage that is not `known`, and keeps it alive if it `holds`."""
        self._holds = holds
        self._dicts: list[object] = []
        self._ids: set[int] = set()
        self._kept: list[Canary] = []
        self._receive = receive
        self._known = known
        self._doomed: list[object] = []
        self._lines: list[str] = []
        self._heard = False
        self._error: BaseException | None = None
        self._flags = gc.get_debug()
        self._stream = sys.stderr
        if self._stream is not _STDERR:
            _STDERR.stream = self._stream
        # Without the GIL the lines are written with every thread stopped, where no Python code may
        # run; there the collector holds the objects until after the callbacks.
        taker = self._taker()
        next(taker)
        vars(_STDERR)["write"] = self._lines.append if FREE_THREADED else taker.send
        self._planted: Callable[[], Canary | None] = Canary().abandon(self._hand_over)
        sys.stderr = _STDERR
        gc.set_debug(self._flags | gc.DEBUG_COLLECTABLE)

    def _taker(self) -> Generator[None, str, None]:
        # The collector discards what `write` raises. Unlike a function, a generator is already
        # inside its `try` when a pending Ctrl-C strikes.
        while True:
            try:
                while True:
                    self._take((yield))
            except GeneratorExit:
                return
            except BaseException as error:
                self._error = error

    def _take(self, line: str) -> None:
        if not line.startswith(_PREFIX):
            if _STDERR.stream is not None:
                _STDERR.stream.write(line)
            return
        self._heard = True
        address = int(line[line.rindex(" ") : -2], 16)
        if address not in self._known:
            self._doomed.append(_object_at(address))

    def _hand_over(self, _: object) -> None:
        self._unhook()
        for line in self._lines:
            self._take(line)
        doomed = [obj for obj in self._doomed if type(obj) is not Canary]
        # Resurrected, our own cycles stay out of the number that gc.collect() returns.
        self._kept += [obj for obj in self._doomed if type(obj) is Canary]
        self._doomed.clear()
        if doomed:
            self._receive(doomed)
        if doomed and not self._holds:
            ids = self._ids = set(map(id, doomed))
            targets = gc.get_referents(*doomed)
            self._dicts += [t for t in targets if type(t) is dict and id(t) not in ids]

    def _free_resurrected(self) -> None:
        """Naming an instance's attributes gives it a dictionary, which the collection takes for a
        holder from outside. Do to that garbage what the collector would have done."""
        objects = reachable(self._dicts, self._ids)
        self._dicts.clear()
        keep_garbage(objects)
        if self._flags & gc.DEBUG_SAVEALL:
            gc.garbage.extend(objects)
            return
        slots = {
            key: _slot(ctypes.py_object(cls), _TP_CLEAR)
            for key, cls in {id(type(o)): type(o) for o in objects}.items()
        }
        clears = {key: _Clear(address) for key, address in slots.items() if address}
        for obj in objects:
            if clear := clears.get(id(type(obj))):
                clear(id(obj))

    def _unhook(self) -> None:
        if vars(_STDERR).pop("write", None) is not None:
            gc.set_debug(self._flags)
            if sys.stderr is _STDERR:
                sys.stderr = self._stream
            _STDERR.stream = sys.__stderr__  # for a thread that took it for the stream meanwhile

    def close(self) -> bool:
        """Put everything back, and say whether the collector listed its garbage."""
        self._unhook()
        if not self._heard and (untouched := self._planted()) is not None:
            self._heard = True  # a step of the incremental collector that only marks
            self._kept.append(untouched)
        self._planted = type(None)  # the weak reference holds its callback, which holds us
        while self._kept:
            self._kept.pop().loop = None
        if self._dicts:
            self._free_resurrected()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None
        return self._heard
