"""How to fix the common cycles."""

from collections.abc import Sequence

from cyclecheck._model.shapes import Node, Reference, ReferenceKind

Steps = Sequence[tuple[Node, Reference, Node]]


def for_cycle(loop: Steps) -> str:
    """Return the fix for a loop that starts with its cut."""
    holder, cut, held = loop[0]
    keys = {reference.key for _, reference, _ in loop}
    roles = {node.role for node, _, _ in loop}
    name = cut.name.removeprefix("local ").removeprefix("closure ").lstrip(".")
    if cut.key == ".__mro__":
        return (
            "a class is always a cycle, and this one is made on each call. "
            "Define it once at module level, or cache it."
        )
    if any(key.startswith(".f_locals") for key in keys):
        return (
            "before Python 3.13, reading f_locals or calling locals() leaves a copy of the "
            "variables on the frame, and `del` does not reach it. Avoid the read, or repeat it "
            "after the `del`."
        )
    if "frame" in roles and keys & {".__traceback__", ".tb_frame"}:
        advice = "Clear the traceback when you are done with it."
        if cut.kind is ReferenceKind.LOCAL:
            advice = f"Add `del {name}` in a `finally` block before the function ends."
        elif cut.kind is ReferenceKind.ATTRIBUTE and held.role == "exception":
            advice = (
                f"Keep {name}.with_traceback(None), or clear .{name} when you are done with it."
            )
        elif cut.kind is ReferenceKind.ATTRIBUTE:
            advice = f"Clear .{name} when you are done with it, in a `finally` block."
        return f"a traceback holds the frame that caught the exception. {advice}"
    if "frame" in roles and cut.kind is ReferenceKind.LOCAL:
        return f"a frame holds its variables. Add `del {name}` before the function ends."
    if "generator" in roles:
        return (
            "a suspended generator or coroutine holds its variables. Close it when you are done "
            "with it, or pass it the data that it needs and not the object that stores it."
        )
    if "method" in roles:
        return (
            "a bound method holds its instance. Store the plain function and pass the instance "
            "when you call it, or use weakref.WeakMethod."
        )
    if cut.kind is ReferenceKind.CLOSURE:
        return (
            f"a nested function reaches itself through `{name}`. Move it to module level and pass "
            f"it what it needs, or set `{name} = None` when you are done with it."
        )
    if "function" in roles or any(node.name == "partial" for node, _, _ in loop):
        return (
            "the stored function holds the object that stores it. Give it only the values that it "
            "needs, or a weakref.ref to the object."
        )
    if "['self']" in (reference.name for _, reference, _ in loop):
        return "locals() includes `self`. Leave it out of the dictionary that you store."
    if cut.kind is ReferenceKind.ATTRIBUTE:
        return (
            f"make one reference on the loop weak (weakref.ref or weakref.proxy), or clear "
            f".{name} when you are done with the {holder.name.rpartition('.')[2]}."
        )
    return "a container holds itself. Remove the item when you are done with it."
