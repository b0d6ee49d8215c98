"""Describe an object whose reference count its visible referrers do not explain."""

import sys
from collections.abc import Container
from types import BuiltinMethodType, MethodType, ModuleType

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe.heap import Heap
from cyclecheck._probe.roots import HIDDEN
from cyclecheck._source.routes import REACH, Routes
from cyclecheck._heap.paths import Beyond, Tree
from cyclecheck._model.shapes import Route, package
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.introspect import (
    HAS_GC,
    class_module,
    class_name,
    dotted_name,
    flags,
    mro,
    namespace,
)

_HOLD_NOTHING = ("builtins", "datetime", "decimal", "re", "_thread", "numpy", "torch", "cyclecheck")
_LOOP_STATE = ("iterator", "generator", "enumerate", "reversed", "zip")  # how their names end
_HIDERS = 3


def describe_hidden(
    routes: Routes, tree: Tree, start: int, suspects: Container[int] | None = None
) -> Survivors:
    """Show the way from `start` to a suspect, or to any object of a class that has a home."""
    heap, graph, unreached = routes.heap, routes.graph, Beyond(tree, HIDDEN)

    def is_suspect(_: int, end: int) -> bool:
        return end != start and end in (unreached if suspects is None else suspects)

    def has_a_home(source: int, end: int) -> bool:
        return is_suspect(source, end) and bool(routes.node(end).module)

    def closes_unseen(source: int, end: int) -> bool:
        return end == start and (source, end) in heap.supplied

    way = graph.way(start, has_a_home, unreached, REACH)
    if way is None and suspects is not None and start not in suspects:
        way = graph.way(start, is_suspect, unreached, REACH)
    found = Survivors(routes.name(way or [start]).route, hidden=True)
    near = graph.reach(start, unreached, REACH)
    opaque = {node for node in near[1:] if _is_opaque(heap, node)}
    extensions = opaque | {node for node in near[1:] if is_extension(heap.cls(node))}
    if loop := graph.way(start, closes_unseen, unreached, REACH):
        route, closing = routes.name(loop[:-1]).route, routes.name(loop[-2:]).route
        found.onward, found.closed = Route(route.start, route.steps + closing.steps), True
    elif onward := graph.way(start, lambda _, n: n in (opaque or extensions), unreached, REACH):
        found.onward = routes.name(onward).route
    names = dict.fromkeys(dotted_name(heap.cls(node)) for node in near if node in extensions)
    found.hiders = () if found.closed else tuple(names)[:_HIDERS]
    cls = heap.cls(start)
    leaving = cls is MethodType and routes.node(start).name.endswith("exit__")
    if suspects is not None and (leaving or class_name(cls).endswith(_LOOP_STATE)):
        found.innocent = "a loop or a `with` block that is still running"
    found.set_aside = routes.reason((found.onward or found.route).hops())
    return found


def _is_opaque(heap: Heap, node: int) -> bool:
    """Say whether an object may hold references, and shows the collector none of them."""
    cls = heap.cls(node)
    if adapter := _frameworks.adapter_for(cls):
        return adapter.is_opaque(heap.object(node))
    if flags(cls) & HAS_GC or issubclass(cls, (type, ModuleType)):
        return False
    return class_name(cls) == "PyCapsule" or package(class_module(cls)) not in _HOLD_NOTHING


def is_extension(cls: type) -> bool:
    """Say whether a class, or a base, is written in C and is not of the standard library."""
    return any(
        (home := package(class_module(base))) not in sys.stdlib_module_names
        and home not in _HOLD_NOTHING
        and (not flags(base) & HAS_GC or type(namespace(base).get("__new__")) is BuiltinMethodType)
        for base in mro(cls)
    )
