"""How to fix the common leaks."""

from cyclecheck._model.shapes import Route


def for_leak(route: Route) -> str:
    """Return the fix for objects at the end of a route from a root."""
    nodes = [route.start, *(node for _, node in route.steps)]
    names = {node.name for node in nodes}
    keys = {reference.key for reference, _ in route.steps}
    if "_lru_cache_wrapper" in names:
        return (
            "lru_cache keeps the arguments, `self` included, and the result of each call. "
            "Give it a maxsize, or cache on the instance."
        )
    if "WeakKeyDictionary" in names:
        return (
            "a WeakKeyDictionary holds its values strongly, and a value that refers to its own key "
            "keeps the entry for ever. Make that reference weak, or delete the entry."
        )
    if keys & {".last_exc", ".last_value", ".last_traceback"}:
        return "the interpreter keeps the last unhandled exception. Clear the sys.last_* variables."
    if keys & {".Out", "._oh"}:
        return "IPython's output cache keeps the result of each cell. Run `%reset -f out`."
    if route.end.module.startswith("torch"):
        return (
            "a stored tensor also keeps its autograd graph. Store tensor.item() or "
            "tensor.detach(), or clear the holder."
        )
    return "remove the objects from their holder when you are done with them, or hold them weakly."


HIDDEN_LOOP = (
    "the loop runs through an object that does not show the collector what it holds, so it is "
    "never freed. Make one reference on it weak, or clear one by hand."
)
HIDDEN_KEEPER = "delete the GradientTape when you are done with it, or record less with it."
HIDDEN = (
    "look for C code that took a reference and never released it (a missing Py_DECREF), or for "
    "an extension type that holds one without reporting it in tp_traverse."
)
