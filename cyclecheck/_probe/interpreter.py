"""The differences between interpreters that the probe's Python has to know about."""

import _thread
import sys
import sysconfig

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


def thread_id() -> int:
    """Return this thread's identifier, also where gevent has `get_ident` give a greenlet's."""
    monkey = sys.modules.get("gevent.monkey")
    ident: int = (monkey.get_original("_thread", "get_ident") if monkey else _thread.get_ident)()
    return ident
