"""The one Reference for each way of holding an object."""

import functools

from cyclecheck._model.shapes import Reference, ReferenceKind
from cyclecheck._model.text import printable

#: References, each with its target.
Named = list[tuple[Reference, int]]

interned = functools.lru_cache(maxsize=4096)(Reference)


def reference(kind: ReferenceKind, name: str, key: str = "") -> Reference:
    """Return the one Reference with these values."""
    return interned(kind, name, key or name)


@functools.lru_cache(maxsize=4096)
def item(subscript: object, kind: ReferenceKind = ReferenceKind.ITEM) -> Reference:
    return reference(kind, f"[{subscript}]", "[*]")


def fixed(name: str) -> Reference:
    return reference(ReferenceKind.FIXED, name)


def local(name: str, in_snapshot: bool = False) -> Reference:
    shown = f"local {printable(name)}"
    return interned(ReferenceKind.LOCAL, shown, shown, in_snapshot=in_snapshot)
