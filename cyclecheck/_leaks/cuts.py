"""Choose the reference to change on the path to a leak."""

import sys

from cyclecheck._model.shapes import Node, Reference, ReferenceKind, cut_name, package
from cyclecheck._model.survivors import Held

Hops = list[tuple[Node, Reference, Node]]

_NAMESPACES = ("types.SimpleNamespace", "_thread._local")


def named_step(hops: Hops, fields: bool = False, links: bool = False) -> int | None:
    """Return the place of the last reference that somebody's code names.

    With `fields`, the public fields of extension types count too. With `links`, only a reference
    that repeats is a link of a chain; scheme 1 took any between two objects of one class for one.
    """
    named = [
        n
        for n, (node, name, _) in enumerate(hops)
        if node.module and (name.kind <= ReferenceKind.LOCAL or (fields and _is_field(node, name)))
    ]
    # A leak of linked objects is held where the chain starts, not by its last link.
    first_use = {hops[n][1].key: n for n in reversed(named)}
    while len(named) > 1 and hops[named[-1]][0].key == hops[named[-1]][2].key:
        if links and first_use[hops[named[-1]][1].key] == named[-1]:
            break
        named.pop()
    return named[-1] if named else 0 if hops else None


def holder_step(survivors: Held) -> tuple[int, int] | None:
    """Return the first and the last step of the cut, as in `mylib.STATE['log']`.

    It is a named reference, and goes on through literal keys and the attributes of namespaces.
    """
    hops = survivors.route.hops()
    held = hops[: survivors.held_steps] or hops[:1]  # even the root is new if the code imported it
    first = last = named_step(held, fields=survivors.keys > 1, links=True)
    if first is None or last is None:
        return None
    # A dictionary that the collector has only begun to track looks new, so one key may follow.
    limit = max(len(held), min(first + 2, len(hops)) if survivors.keys == 1 else 0)
    while last + 1 < limit and last - first < survivors.keys and _is_spelled(hops[last + 1]):
        last += 1
    return first, last


def _is_field(source: Node, name: Reference) -> bool:
    is_cythons = name.key == ".<internal>" != name.name
    public = is_cythons or (name.key[1:].isidentifier() and not name.key.startswith(".__"))
    return (
        public and source.role == "object" and package(source.module) not in sys.stdlib_module_names
    )


def _is_spelled(hop: tuple[Node, Reference, Node]) -> bool:
    source, name, _ = hop
    if name.kind is ReferenceKind.ITEM:
        return name.key != "[*]"
    return name.kind is ReferenceKind.ATTRIBUTE and source.key in _NAMESPACES


def cut_text(hops: Hops, first: int, last: int) -> str:
    rest = "".join(name.key for _, name, _ in hops[first + 1 : last + 1])
    source, name, _ = hops[first]
    if rest and name.kind in (ReferenceKind.CLOSURE, ReferenceKind.LOCAL):
        variable, _, where = cut_name(source, name).partition(" in ")
        return f"{variable}{rest} in {where}"
    return cut_name(source, name) + rest
