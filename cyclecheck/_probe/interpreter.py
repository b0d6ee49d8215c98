"""The differences between interpreters that the probe's Python has to know about."""

import _thread
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

#: There are no generations: every collection covers the whole heap.
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

#: A collection covers the young objects and an unknown slice of the old ones.
INCREMENTAL = not FREE_THREADED and (3, 14) <= sys.version_info[:3] < (3, 14, 5)

#: `gc.get_objects(generation)` says exactly what a collection is about to look at.
GENERATIONAL = not (FREE_THREADED or INCREMENTAL)

#: A suspended generator lists references on its stack that no reference count includes.
BORROWED_STACK = sys.version_info >= (3, 14)

#: Reading `f_locals` rewrites a dictionary that the frame then keeps.
LOCALS_SNAPSHOT = sys.version_info < (3, 13)

#: The `_asyncio` module must not be asked for its referents; see twin/objects.py.
LISTS_FREED_OBJECTS = sys.version_info[:2] == (3, 12)

OLDEST = 2


def has_other_threads() -> bool:
    """Say whether Python runs any thread beside the main one."""
    return bool(_thread._count())


def unpatched(name: str) -> Any:
    """Return a function of `_thread` as it was before gevent replaced it."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


#: Return this thread's identifier, and never a greenlet's.
thread_id: Callable[[], int] = unpatched("get_ident")
