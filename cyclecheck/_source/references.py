"""Name the references that a live object holds, as its author would.

Plumbing is folded away: an instance refers straight to its attributes, a function to its closure
variables, an exception to the frames of its traceback. Naming can create an instance's dictionary,
so read the graph first. tests/heap/test_references.py demands a name for every kind of reference.
"""

import _thread
import functools
import gc
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextvars import Context
from types import (
    CellType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    TracebackType,
)
from typing import Any

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._source.nodes import class_node, node_of
from cyclecheck._source.sites import attribute_assignment
from cyclecheck._model.shapes import Node, Reference, ReferenceKind, Route
from cyclecheck._model.text import NAME_LIMIT, is_name, printable
from cyclecheck._probe import frames
from cyclecheck._probe import getters
from cyclecheck._probe.introspect import (
    HEAP_TYPE,
    IMMUTABLE_TYPE,
    class_module,
    class_name,
    dict_offset,
    dotted_name,
    flags,
    instance_dict,
    is_a,
    mro,
    namespace,
)
from cyclecheck._probe.twin.objects import referents as get_referents

Named = list[tuple[Reference, Any]]

_basic_size = type.__dict__["__basicsize__"].__get__
_DESCRIPTORS = frozenset(map(id, (MemberDescriptorType, GetSetDescriptorType)))
_WRITABLE = frozenset(
    {"__traceback__", "__context__", "__cause__", "args", "__defaults__", "__kwdefaults__"}
    | {"cell_contents", "default_factory", "obj", "value"}
)
# Other C getters may compute, cache or call back into Python; these only return a field.
_PLAIN_GETTERS = _WRITABLE | (
    {"__self__", "__mro__", "__bases__", "f_back", "f_trace", "gi_yieldfrom", "cr_await"}
    | {"ag_await", "_loop", "_coro", "_result", "_exception", "_fut_waiter"}
)
_CALLBACKS = "._callbacks"
# A future has more fields without a getter than its callbacks. Their types tell them apart.
_FUTURE_FIELDS: list[tuple[type, str]] = [
    (BaseException, "_cancelled_exc"),
    (TracebackType, "_exception_tb"),
    (Context, "_context"),
]
# What is left in objects of these types, once their attributes are named.
_INNARDS = {
    "functools._lru_cache_wrapper": ".<cache>",
    "_asyncio.Future": _CALLBACKS,
    "mappingproxy": ".<mapping>",
}


_interned = functools.lru_cache(maxsize=4096)(Reference)


def reference(kind: ReferenceKind, name: str, key: str = "", **rest: Any) -> Reference:
    """Return the one Reference with these values."""
    return _interned(kind, name, key or name, **rest)


def item(subscript: object) -> Reference:
    return reference(ReferenceKind.ITEM, f"[{subscript}]", "[*]")


def local(name: object, in_snapshot: bool = False) -> Reference:
    shown = printable(name) if type(name) is str else "?"
    return reference(ReferenceKind.LOCAL, f"local {shown}", in_snapshot=in_snapshot)


def _key(key: object) -> Reference:
    return item(repr(key) if is_name(key) else f"<{class_name(type(key))}>")


def _is_python(cls: type) -> bool:
    return flags(cls) & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE


def _holds_only_attributes(cls: type) -> bool:
    # A C type can be a heap type too, and only its size gives it away.
    plain = _basic_size(cls) == _basic_size(_Plain) and all(map(_is_python, mro(cls)[:-1]))
    return plain and bool(dict_offset(cls))


class _Plain:
    pass


class _Referents:
    """The references of one object, as they are being named."""

    __slots__ = ("folded", "named", "raw", "wanted")

    def __init__(self, obj: object, wanted: Container[int]) -> None:
        self.raw = {id(target): target for target in get_referents(obj)}
        self.wanted = wanted
        self.named: Named = []
        self.folded: set[int] = set()  # plumbing, which needs no name

    def add(self, name: Reference, target: object) -> None:
        if id(target) in self.wanted:
            self.named.append((name, target))


_Reader = Callable[[Any, _Referents], None]


_Fields = tuple[list[tuple[str, Any, bool]], list[tuple[str, int]]]
_STATIC_FIELDS: dict[int, _Fields] = {}  # of the types that never die or change


def _fields_of(base: type) -> _Fields:
    """Return a class's own fields: those with a harmless getter, and the offsets of the others."""
    fields, offsets = [], []
    python = _is_python(base)
    trusted = not python and class_module(base) in ("builtins", "_asyncio")
    members = list(namespace(base).items())
    for name, member in [pair for pair in members if id(type(pair[1])) in _DESCRIPTORS]:
        if type(name) is not str or name in ("__dict__", "__weakref__", "__closure__"):
            continue
        if type(member) is MemberDescriptorType or (trusted and name in _PLAIN_GETTERS):
            fields.append((name, member.__get__, python))
        elif not trusted and member.__objclass__ is base:
            offset = getters.field_offset(member)
            if offset is not None and offset < _basic_size(base):
                offsets.append((name, offset))
    if not flags(base) & HEAP_TYPE:
        _STATIC_FIELDS[id(base)] = fields, offsets
    return fields, offsets


class _Plan:
    """How to read the instances of one class."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.node = class_node(cls)
        self._attributes: dict[str, Reference] = {}
        self._fields: list[tuple[str, Any, bool]] = []
        self._offsets: list[tuple[str, int]] = []  # of the fields behind an extension's getters
        self.innards = ".<internal>"
        for base in reversed(mro(cls)):
            self.innards = _INNARDS.get(dotted_name(base), self.innards)
            fields, offsets = _STATIC_FIELDS.get(id(base)) or _fields_of(base)
            self._fields += fields
            self._offsets += offsets
        if class_name(cls).endswith("iterator"):
            self.innards = ".<iterable>"
        self._has_dict = bool(dict_offset(cls)) and not issubclass(cls, type)
        self._readers = [read for base, read in _READERS if issubclass(cls, base)]
        if adapter := _frameworks.adapter_for(cls):
            self._readers.append(functools.partial(_read_hidden, adapter))
        self.is_plain = not (self._fields or self._readers) and _holds_only_attributes(cls)

    def read_plainly(self, obj: object, wanted: Container[int]) -> Named | None:
        """Name the references of an ordinary instance quickly. Return None for any other object."""
        if not self.is_plain or id(self.cls) in wanted:
            return None
        attributes = instance_dict(obj)
        if type(attributes) is not dict:
            return None
        named = []
        for name, value in list(attributes.items()):
            if type(name) is not str:
                return None
            if id(value) in wanted:
                named.append((self._attributes.get(name) or self.attribute(name), value))
        return named

    def read(self, obj: object, referents: _Referents) -> None:
        if self._fields:
            self._read_fields(obj, referents)
        for read in self._readers:
            read(obj, referents)
        if self._has_dict:
            self._read_dict(obj, referents)

    def remaining(self, obj: object, target: object) -> Reference:
        """Name a reference that no attribute, item or variable accounts for."""
        if target is self.cls:
            return reference(ReferenceKind.FIXED, ".__class__")
        names = [n for n, at in self._offsets if getters.field_address(obj, at) == id(target)]
        if self.innards == _CALLBACKS:
            names += [name for kind, name in _FUTURE_FIELDS if is_a(target, kind)]
        if not names:
            return reference(ReferenceKind.FIXED, self.innards)
        return reference(ReferenceKind.FIXED, f".{printable(names[0])}", former_key=self.innards)

    def attribute(self, name: object) -> Reference:
        if type(name) is not str or not is_name(name, NAME_LIMIT):
            return reference(ReferenceKind.ATTRIBUTE, f".<{class_name(type(name))}>")
        if name not in self._attributes:
            site, setter, function, value, holder = attribute_assignment(self.cls, name)
            self._attributes[name] = _interned(
                ReferenceKind.ATTRIBUTE,
                f".{name}",
                f".{name}",
                site,
                setter,
                "",
                function,
                value,
                holder,
            )
        return self._attributes[name]

    def _read_fields(self, obj: object, referents: _Referents) -> None:
        for name, read, is_slot in self._fields:
            try:
                value = read(obj)
            except (AttributeError, TypeError, ValueError, RuntimeError):  # unset
                continue
            if id(value) not in referents.raw:
                continue
            if name == "__traceback__":
                _read_traceback(
                    value, referents, reference(ReferenceKind.SPECIAL, ".__traceback__")
                )
            elif id(value) in referents.wanted:
                kind = ReferenceKind.SPECIAL if name in _WRITABLE else ReferenceKind.FIXED
                plain = reference(kind, f".{printable(name)}")
                referents.named.append((self.attribute(name) if is_slot else plain, value))

    def _read_dict(self, obj: object, referents: _Referents) -> None:
        attributes = instance_dict(obj)
        if type(attributes) is not dict:  # an object in its own right, perhaps this very one
            referents.add(reference(ReferenceKind.ATTRIBUTE, ".__dict__"), attributes)
            return
        referents.folded.add(id(attributes))
        wanted = referents.wanted
        for name, value in list(attributes.items()):
            if id(value) in wanted:
                referents.named.append((self.attribute(name), value))
            if id(name) in wanted:
                referents.named.append((reference(ReferenceKind.ATTRIBUTE, ".<key>"), name))


def _read_sequence(base: Any) -> _Reader:
    def read(obj: object, referents: _Referents) -> None:
        if base is not deque and len(gc.get_referents(obj)) < base.__len__(obj):
            return  # C code is still filling it, and reading a gap would crash
        for index, value in enumerate(list(base.__iter__(obj))):
            if id(value) in referents.wanted:
                kind = ReferenceKind.FIXED if base is tuple else ReferenceKind.ITEM
                referents.named.append((reference(kind, f"[{index}]", "[*]"), value))

    return read


def _read_set(base: Any) -> _Reader:
    def read(obj: object, referents: _Referents) -> None:
        name = reference(
            ReferenceKind.ITEM if base is set else ReferenceKind.FIXED, "[<member>]", "[*]"
        )
        for value in list(base.__iter__(obj)):
            referents.add(name, value)

    return read


def _read_mapping(obj: dict[Any, Any], referents: _Referents) -> None:
    for key, value in list(dict.items(obj)):
        if id(value) in referents.wanted:
            referents.named.append((_key(key), value))
        if id(key) in referents.wanted:
            referents.named.append((item("<key>"), key))


def _read_attributes(attributes: Iterable[tuple[Any, Any]], referents: _Referents) -> None:
    for name, value in attributes:
        if id(value) in referents.wanted:
            shown = name if is_name(name, NAME_LIMIT) else f"<{class_name(type(name))}>"
            referents.named.append((reference(ReferenceKind.ATTRIBUTE, f".{shown}"), value))


def _read_class(obj: type, referents: _Referents) -> None:
    referents.folded.update((id(namespace(obj)), id(mro(obj))))
    _read_attributes(list(namespace(obj).items()), referents)
    referents.named[:] = [pair for pair in referents.named if pair[1] is not mro(obj)]
    for base in mro(obj):
        referents.add(reference(ReferenceKind.FIXED, ".__mro__"), base)


def _read_closure(obj: FunctionType, referents: _Referents) -> None:
    referents.folded.add(id(obj.__closure__))
    for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=False):
        for value in gc.get_referents(cell):
            referents.add(reference(ReferenceKind.CLOSURE, f"closure {printable(name)}"), value)


def _read_traceback(
    obj: TracebackType | None, referents: _Referents, name: Reference | None = None
) -> None:
    while obj is not None:
        referents.folded.add(id(obj))
        referents.add(name or reference(ReferenceKind.FIXED, ".tb_frame"), obj.tb_frame)
        obj = obj.tb_next


def _read_locals(obj: Any, referents: _Referents) -> None:
    frame = obj if type(obj) is FrameType else frames.generator_frame(obj)
    if frame is None or not frames.is_function_frame(frame):
        return
    if id(frame.f_code) not in referents.raw:
        return  # a running frame, or a generator's: the stack or the generator has its variables
    held = set(referents.raw)
    for key, target in referents.raw.items():
        if type(target) is CellType:
            referents.folded.add(key)
            held.update(map(id, gc.get_referents(target)))
        elif type(target) is FunctionType and target.__code__ is frame.f_code:
            referents.add(reference(ReferenceKind.FIXED, ".<function>"), target)
    variables, snapshot = frames.stopped_locals(frame, obj)
    referents.folded.add(id(snapshot))
    copies = {name: value for name, value in list(snapshot.items()) if is_name(name)}
    for name, value in variables.items():
        if id(value) in held and id(value) in referents.wanted:
            referents.add(local(name, copies.get(name) is value), value)
    for name, value in copies.items():
        if variables.get(name) is not value:
            stale = reference(ReferenceKind.LOCAL, f".f_locals[{name!r}]", in_snapshot=True)
            referents.add(stale, value)


def _read_thread_local(obj: object, referents: _Referents) -> None:
    for key, per_thread in referents.raw.items():
        if type(per_thread) is dict and all(type(v) is dict for v in list(per_thread.values())):
            referents.folded.add(key)
            for attributes in list(per_thread.values()):
                _read_attributes(list(attributes.items()), referents)


def _read_context(obj: Context, referents: _Referents) -> None:
    referents.folded.update(
        key for key, target in referents.raw.items() if not is_a(target, Context)
    )
    for variable, value in list(obj.items()):
        referents.add(item(node_of(variable).label), value)
        referents.add(item("<key>"), variable)


def _read_hidden(adapter: _frameworks.Adapter, obj: object, referents: _Referents) -> None:
    for name, target in adapter.unreported_references(obj):
        is_item = name.startswith("[")
        referents.add(item(name[1:-1]) if is_item else reference(ReferenceKind.FIXED, name), target)


_READERS: list[tuple[Any, _Reader]] = [
    *((base, _read_sequence(base)) for base in (list, tuple, deque)),
    *((base, _read_set(base)) for base in (set, frozenset)),
    (dict, _read_mapping),
    (type, _read_class),
    (FunctionType, _read_closure),
    (TracebackType, _read_traceback),
    ((FrameType, *frames.GENERATORS), _read_locals),
    (_thread._local, _read_thread_local),
    (Context, _read_context),
]


_STATIC_PLANS: dict[int, _Plan] = {}  # of the built-in types, which never die or change


class Namer:
    """Names objects and their references. It keeps their classes alive, so use it and drop it."""

    def __init__(self) -> None:
        self._plans = dict(_STATIC_PLANS)

    def plan(self, cls: type) -> _Plan:
        plan = self._plans.get(id(cls))
        if plan is None:
            plan = self._plans[id(cls)] = _Plan(cls)
            if not flags(cls) & HEAP_TYPE and class_module(cls) == "builtins":
                _STATIC_PLANS[id(cls)] = plan
        return plan

    def node(self, obj: object) -> Node:
        return self.plan(type(obj)).node or node_of(obj)

    def references(self, obj: object, wanted: Container[int]) -> Named:
        """Return the references from `obj` to the objects whose ids are `wanted`."""
        plan = self.plan(type(obj))
        if (named := plan.read_plainly(obj, wanted)) is not None:
            return named
        referents = _Referents(obj, wanted)
        plan.read(obj, referents)
        covered = referents.folded
        covered.update([id(target) for _, target in referents.named])
        for key, target in referents.raw.items():
            if key in wanted and key not in covered:
                referents.named.append((plan.remaining(obj, target), target))
        return referents.named

    def route(self, chain: list[object]) -> tuple[Route, list[int]]:
        """Name a chain in which each object refers to the next, leaving out its plumbing.

        Also return the place in `chain` at which each step ends. Trailing plumbing is dropped.
        """
        place = {id(obj): number for number, obj in enumerate(chain)}
        steps: list[tuple[Reference, Node]] = []
        ends = [0]
        while ends[-1] < len(chain) - 1:
            named = self.references(chain[ends[-1]], place)
            ahead = [(place[id(t)], name) for name, t in named if place[id(t)] > ends[-1]]
            if not ahead:
                break
            end, name = min(ahead, key=lambda pair: (pair[0], pair[1].kind))
            steps.append((name, self.node(chain[end])))
            ends.append(end)
        return Route(self.node(chain[0]), tuple(steps)), ends[1:]
