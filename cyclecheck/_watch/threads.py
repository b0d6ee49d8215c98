"""A thread that the program does not notice, and that keeps out of its way.

It is a bare thread, so `threading.enumerate()` does not list it and nothing waits for it at exit.
gevent replaces the functions of `_thread` by ones that need the program to yield, so we take the
originals. Guarded by tests/cli/test_watch_harmless.py.
"""

import _thread
import contextlib
import gc
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from cyclecheck._probe.interpreter import unpatched

_NEVER = 2**31 - 2  # a threshold that no count reaches
_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"
LONGEST_HOLD = 10.0  # seconds for which a reading may keep the GIL

_FORK_FILTER = ("ignore", re.compile(_FORK_WARNING, re.IGNORECASE), DeprecationWarning, None, 0)


_start, _allocate = unpatched("start_new_thread"), unpatched("allocate_lock")


def new_lock() -> _thread.LockType:
    lock: _thread.LockType = _allocate()
    return lock


def pause(seconds: float) -> None:
    with (lock := new_lock()):
        lock.acquire(timeout=seconds)


def start(function: Callable[[], object]) -> None:
    """Start a thread that takes no signal: one that it took would not wake the main thread."""
    if not hasattr(signal, "pthread_sigmask"):
        _start(function, ())
        return
    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
    try:
        _start(function, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """Keep our allocations from starting a collection, and so the program's finalizers, here.

    The threshold, unlike `gc.disable()`, shows whether the program has set it meanwhile.
    """
    before = gc.get_threshold()[0]
    gc.set_threshold(_NEVER)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(before)


@contextlib.contextmanager
def undisturbed(seconds: float) -> Iterator[None]:
    """Keep the GIL for up to `seconds`, though other threads ask for it.

    The probe holds files and tensors while it writes their notes. One that the program dropped
    meanwhile would be freed late and on our thread, so that `open(path, "w").write(text)` would
    leave the file empty for a moment.

    A program that only computes first makes us wait as long, so ask for no more than is needed.
    """
    before = sys.getswitchinterval()
    sys.setswitchinterval(max(seconds, before))
    ours = sys.getswitchinterval()
    try:
        # A thread that is waiting already has the old interval. Let it have its turn first.
        pause(0.001)
        yield
    finally:
        if sys.getswitchinterval() == ours:
            sys.setswitchinterval(before + 1e-7)  # it rounds down to microseconds
        pause(0.001)  # and those that wait now have the long one


def excuse_fork(ours: int) -> None:
    """Silence Python's warning about a fork beside threads, if `ours` are all that there are.

    They hold no lock at a fork.
    """
    filters: Any = warnings.filters
    if _FORK_FILTER in filters:
        filters.remove(_FORK_FILTER)
    if sys.version_info >= (3, 12) and 0 < _thread._count() <= ours:
        filters.insert(0, _FORK_FILTER)
