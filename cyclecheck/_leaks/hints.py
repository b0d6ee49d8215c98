"""How to fix the common leaks."""

from collections.abc import Sequence

from cyclecheck._model.frameworks import Framework
from cyclecheck._model.shapes import package
from cyclecheck._model.survivors import Drift, Held, Hidden
from cyclecheck._model.text import size


def for_leak(survivors: Held, frameworks: Sequence[Framework]) -> str:
    """Return the fix for objects at the end of a route from a root."""
    route, gain = survivors.route, survivors.gain
    theirs = next(filter(None, (each.leak_hint(survivors) for each in frameworks)), "")
    nodes = [route.start, *(node for _, node in route.steps)]
    names = {node.name for node in nodes}
    keys = {reference.key for reference, _ in route.steps}
    if gain.bound:
        return (
            f"it stops at {gain.bound:,} entries, and will hold about "
            f"{size(gain.when_full)} by then. Lower that bound, or keep less in each entry."
        )
    # Advice on a cache is of no use if the cache is a framework's own.
    if theirs and any(package(route.start.module) == each.name for each in frameworks):
        return theirs
    if "_lru_cache_wrapper" in names:
        return (
            "lru_cache keeps the arguments, `self` included, and the result of each call. "
            "Give it a maxsize, or cache on the instance."
        )
    if survivors.way_back:
        return (
            "a WeakKeyDictionary holds its values strongly, and a value that refers to its own key "
            "keeps the entry for ever. Make that reference weak, or delete the entry."
        )
    if "WeakKeyDictionary" in names:
        return "a WeakKeyDictionary keeps a value for as long as its key lives. Delete the entry."
    if "finalize._Info" in names:
        return (
            "weakref.finalize keeps its function and arguments until the object dies, so one that "
            "refers to that object, as its bound method does, keeps it for ever. Pass a plain "
            "function, and only what it needs."
        )
    if route.start.name.startswith("os.register_at_fork"):
        return (
            "a hook of os.register_at_fork cannot be removed. Register one hook for the module, "
            "and let it reach the objects through a WeakSet."
        )
    if keys & {".last_exc", ".last_value", ".last_traceback"}:
        return "the interpreter keeps the last unhandled exception. Clear the sys.last_* variables."
    if keys & {".Out", "._oh"}:
        return "IPython's output cache keeps the result of each cell. Run `%reset -f out`."
    if gain.how and gain.types["traceback"] and not _gains_exceptions(survivors):
        return (
            "each time a stored exception is raised again, its __traceback__ gains the frames of "
            "that call. Raise a new exception, or `raise error.with_traceback(None)`."
        )
    if ".loggerDict" in keys:
        return (
            "logging keeps every logger that getLogger() was asked for. Use one logger, and put "
            "what varies into the message or a LoggerAdapter."
        )
    if gain.types["_contextvars.ContextVar"] and "Context" in route.start.label:
        return (
            "a context keeps every ContextVar that was set in it. Make the variable once, at the "
            "top of its module, or reset() it."
        )
    if theirs:
        return theirs
    if gain.how == "size":
        return "this value gets larger each time. Start it afresh, or give it a limit."
    if set(gain.types) == {"weakref.ReferenceType"}:
        return "a weak reference stays until it is removed. Drop the dead ones, or use a WeakSet."
    if gain.how and not survivors.objects:
        return "remove the entries when you are done with them, or give the holder a limit."
    return "remove the objects from their holder when you are done with them, or hold them weakly."


def _gains_exceptions(survivors: Held) -> bool:
    """A holder that collects exceptions gains tracebacks too, and has them beyond its own end."""
    held = survivors.route.steps[: survivors.held_steps]
    return not any(node.role == "exception" for _, node in held)


def for_drift(drift: Drift) -> str:
    return _TOO_MANY if drift.change > 0 else _TOO_FEW


def for_hidden(survivors: Hidden, frameworks: Sequence[Framework]) -> str:
    if hint := next(filter(None, (each.hidden_hint(survivors) for each in frameworks)), ""):
        return hint
    if survivors.likely_holder.startswith("atexit"):
        return "atexit keeps its callbacks and their arguments. Call atexit.unregister() when done."
    if survivors.likely_holder:
        return "let it finish, or take the objects out of it."
    if survivors.onward:
        return (
            "the loop runs through an object that does not show the collector what it holds, so it "
            "is never freed. Make one reference on it weak, or clear one by hand."
        )
    return (
        "look for C code that took a reference and never released it (a missing Py_DECREF), or for "
        "an extension type that holds one without reporting it in tp_traverse."
    )


_TOO_MANY = "look for C code that takes a reference to it in each call (a missing Py_DECREF)."
_TOO_FEW = (
    "look for C code that releases a reference that it does not own (a missing Py_INCREF). The "
    "process will crash when the count reaches zero."
)
NATIVE = (
    "the growth is native: no Python object accounts for it. Run the loop under a native "
    "profiler, such as `memray run --native` or heaptrack, to find the allocation."
)
BLOCKS = (
    "small objects are allocated and never freed, and nothing refers to them. Look for C code that "
    "makes a number, a string or the like and never releases it (a missing Py_DECREF)."
)
