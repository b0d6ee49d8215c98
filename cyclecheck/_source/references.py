"""Name the references in a Reading, as the program's author would.

Plumbing is folded away: an instance refers straight to its attributes, a function to its closure
variables, an exception to the frames of its traceback. tests/heap/test_references.py demands a
name for every kind of reference.
"""

import functools
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import compress

from cyclecheck._heap.format import Label, Role
from cyclecheck._heap.reading import Reading
from cyclecheck._heap.records import Class
from cyclecheck._heap.twin import WIDEST
from cyclecheck._model.program import Program
from cyclecheck._model.rules import Rules
from cyclecheck._model.shapes import Node, Reference, ReferenceKind, Route
from cyclecheck._model.text import KEY_LIMIT, NAME_LIMIT, is_name, printable
from cyclecheck._source.literals import Literals
from cyclecheck._source.nodes import instance_node, own_node
from cyclecheck._source.sites import attribute_assignment

#: References, each with its target.
Named = list[tuple[Reference, int]]

_WRITABLE = frozenset(
    {"__traceback__", "__context__", "__cause__", "args", "__defaults__", "__kwdefaults__"}
    | {"cell_contents", "default_factory", "obj", "value"}
)
# What is left in objects of these types, once their attributes are named.
_INNARDS = {
    "functools._lru_cache_wrapper": ".<cache>",
    "_asyncio.Future": "._callbacks",
    "mappingproxy": ".<mapping>",
}
# A future has more fields without a getter than its callbacks. Their types tell them apart.
_FUTURE_FIELDS = {
    "BaseException": "._cancelled_exc",
    "traceback": "._exception_tb",
    "_contextvars.Context": "._context",
}
_MANY = frozenset({Label.KEY, Label.VALUE, Label.ITEM, Label.SUPPLIED})  # a container has millions

_CLASS = int(Label.CLASS)
_IMMUTABLE, _LISTED_BACKWARDS = (Role.TUPLE, Role.FROZENSET), (Role.LIST, Role.TUPLE)
_MAX_GUESSES = 3

_interned = functools.lru_cache(maxsize=4096)(Reference)


def reference(kind: ReferenceKind, name: str, key: str = "") -> Reference:
    """Return the one Reference with these values."""
    return _interned(kind, name, key or name)


@functools.lru_cache(maxsize=4096)
def item(subscript: object, kind: ReferenceKind = ReferenceKind.ITEM) -> Reference:
    return reference(kind, f"[{subscript}]", "[*]")


def fixed(name: str) -> Reference:
    return reference(ReferenceKind.FIXED, name)


def local(name: str, in_snapshot: bool = False) -> Reference:
    shown = f"local {printable(name)}"
    return _interned(ReferenceKind.LOCAL, shown, shown, in_snapshot=in_snapshot)


class _Plan:
    """What is the same for all nodes of one kind."""

    def __init__(self, cls: Class, program: Program) -> None:
        self.cls, self._program = cls, program
        self.node = instance_node(cls)
        self.modules = tuple(dict.fromkeys(each.module for each in cls.mro[:-1]))
        self.is_bare_container = cls.dotted in ("list", "tuple", "dict", "set", "frozenset")
        self.attributes: dict[str, Reference] = {}
        fields = enumerate(cls.fields, Label.FIELD)
        self.attribute_labels = {label: field.name for label, field in fields if field.is_attribute}
        innards = next((_INNARDS[base] for base in cls.bases if base in _INNARDS), ".<internal>")
        self.innards = ".<iterable>" if cls.name.endswith("iterator") else innards

    @functools.cached_property
    def cython_field(self) -> str:
        """What to call a field of a class of Cython's, or "" for another class.

        Cython gives a field the same kind of descriptor as a property, which may compute, cache or
        call back into Python. So none is called, and the name only offers those that there are.
        """
        names = self._program.cython_getters(self.cls.handle) if self.cls.handle else []
        if not names:
            return ""
        return printable(f".<{' or '.join(names)}?>") if len(names) <= _MAX_GUESSES else ".<field>"


class Namer:
    """Names the nodes of one Reading, and their references."""

    def __init__(self, reading: Reading, rules: Rules) -> None:
        self.reading, self.program = reading, rules.program
        self.literals = Literals(rules.program, rules.origin)
        self._plans: dict[int, _Plan] = {}
        self._supplied_names: dict[int, list[str]] = {}
        self._literal_keys: dict[int, Reference] = {}  # by the node of the key

    def plan(self, node: int) -> _Plan:
        plan = self._plans.get(kind := self.reading.kinds[node])
        if plan is None:
            plan = self._plans[kind] = _Plan(self.reading.cls(node), self.program)
        return plan

    def node(self, node: int) -> Node:
        return self.plan(node).node or own_node(self.reading, node, self.literals)

    def name_of(self, key: int, near: Iterable[str], limit: int = KEY_LIMIT) -> str | None:
        """Return a key's text if it is a name that the program's code contains."""
        text = self.reading.text(key) if self.reading.role(key) is Role.OTHER else None
        is_shown = text and is_name(text.text, limit) and self.literals.has(text.text, near)
        return text.text if text and is_shown else None

    def attribute(self, plan: _Plan, name: str, near: Sequence[str] = ()) -> Reference:
        if name not in plan.attributes:
            site, setter, function, value, holder = attribute_assignment(
                self.program, plan.cls, name
            )
            is_literal = is_name(name, NAME_LIMIT) and (
                holder or self.literals.has(name, (*plan.modules, *near))
            )
            if not is_literal:
                return reference(ReferenceKind.ATTRIBUTE, ".<str>")
            plan.attributes[name] = _interned(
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
        return plan.attributes[name]

    def supplied_name(self, node: int, edge: int) -> str:
        if node not in self._supplied_names:
            supplied = self.reading.notes.supplied[self.reading.addresses[node]]
            self._supplied_names[node] = supplied.names.split("\n")
        return self._supplied_names[node][edge - self.reading.starts[node + 1]]  # they come last

    def references(self, node: int, wanted: Container[int], near: Sequence[str] = ()) -> Named:
        """Return the references from `node` to the wanted nodes.

        The modules `near` are searched first for the text of a key.
        """
        plan = self.plan(node)
        plain = (
            self.contents(plan, self.reading.edges(node), wanted, near)
            if plan.is_bare_container
            else self._plain_attributes(plan, node, wanted, near)
        )
        return _References(self, node, wanted, near).all() if plain is None else plain

    def contents(
        self, plan: _Plan, edges: range, wanted: Container[int], near: Sequence[str]
    ) -> Named:
        """Name the items or the entries of a container, which are all of `edges`."""
        reading, role = self.reading, plan.cls.role
        targets = reading.targets
        found = compress(edges, map(wanted.__contains__, targets[edges.start : edges.stop]))
        if role is Role.DICT:  # a key comes before its value
            return [
                (
                    self._key(targets[edge - 1], plan, near)
                    if (edge - edges.start) % 2
                    else item("<key>"),
                    targets[edge],
                )
                for edge in found
            ]
        kind = ReferenceKind.FIXED if role in _IMMUTABLE else ReferenceKind.ITEM
        if role in _LISTED_BACKWARDS:
            return [(item(edges.stop - 1 - edge, kind), targets[edge]) for edge in found][::-1]
        is_indexed = role is Role.DEQUE
        return [
            (item(edge - edges.start if is_indexed else "<member>", kind), targets[edge])
            for edge in found
        ]

    def _key(self, key: int, plan: _Plan, near: Sequence[str]) -> Reference:
        if key in self._literal_keys:
            return self._literal_keys[key]
        if name := self.name_of(key, (*near, *plan.modules)):
            return self._literal_keys.setdefault(key, item(repr(name)))
        return item(f"<{self.reading.cls(key).name}>")

    def _plain_attributes(
        self, plan: _Plan, node: int, wanted: Container[int], near: Sequence[str]
    ) -> Named | None:
        """Name the references of an ordinary instance quickly. Return None for any other node."""
        reading, named = self.reading, []
        if plan.cls.role:
            return None
        for edge in range(reading.starts[node], reading.starts[node + 1]):
            label, target = reading.labels[edge], reading.targets[edge]
            if (name := plan.attribute_labels.get(label)) is None:
                if label != _CLASS or target in wanted:
                    return None
            elif target in wanted:
                named.append(
                    (plan.attributes.get(name) or self.attribute(plan, name, near), target)
                )
        return named

    def route(self, chain: list[int], near: Sequence[str] = ()) -> tuple[Route, list[int]]:
        """Name a chain in which each node refers to the next, leaving out its plumbing.

        Also return the place in `chain` at which each step ends. Trailing plumbing is dropped.
        """
        place = {node: number for number, node in enumerate(chain)}
        start = source = self.node(chain[0])
        steps: list[tuple[Reference, Node]] = []
        ends = [0]
        while ends[-1] < len(chain) - 1:
            if source.module and source.module not in near:
                near = (source.module, *near[:3])
            named = self.references(chain[ends[-1]], place, near)
            ahead = [(place[end], name) for name, end in named if place[end] > ends[-1]]
            if not ahead:
                break
            end, name = ahead[0] if len(ahead) == 1 else min(ahead, key=lambda p: (p[0], p[1].kind))
            steps.append((name, source := self.node(chain[end])))
            ends.append(end)
        return Route(start, tuple(steps)), ends[1:]


class _References:
    """The references of one node, as they are being named."""

    def __init__(
        self, namer: Namer, node: int, wanted: Container[int], near: Sequence[str]
    ) -> None:
        self._namer, self._reading, self._plan = namer, namer.reading, namer.plan(node)
        self._node, self._wanted, self._near = node, wanted, near
        self._named: Named = []
        self._folded: set[int] = set()  # plumbing, which needs no name
        # By label: its edges. Of a container's own, only the wanted ones are there.
        self._edges: dict[int, list[int]] = {}
        reading = self._reading
        edges: Sequence[int] = reading.edges(node)
        if len(edges) > WIDEST:
            labels = reading.labels[edges[0] : edges[-1] + 1]
            few = compress(edges, (label not in _MANY for label in labels))
            edges = sorted({*few, *reading.edges_to(node, wanted)})
        for edge in edges:
            self._edges.setdefault(reading.labels[edge], []).append(edge)

    def all(self) -> Named:
        role, bases = self._plan.cls.role, self._plan.cls.bases
        self._add_fields(attributes=False)
        if Role.DICT <= role <= Role.FROZENSET:
            self._add_contents()
        elif role is Role.CLASS:
            self._add_class()
        elif role in (Role.FRAME, Role.GENERATOR):
            self._add_variables()
        elif "traceback" in bases:
            self._add_traceback(self._node, fixed(".tb_frame"))
        elif "_thread._local" in bases:
            self._add_thread_local()
        elif "_contextvars.Context" in bases:
            self._add_context()
        self._add_supplied()
        self._add_fields(attributes=True)
        if role is not Role.CLASS:
            self._add_dict()
        self._add_rest()
        return self._named

    def _add(self, name: Reference, target: int) -> None:
        if target in self._wanted:
            self._named.append((name, target))

    def _targets(self, label: int) -> list[int]:
        return [self._reading.targets[edge] for edge in self._edges.get(label, ())]

    def _add_fields(self, attributes: bool) -> None:
        fields = self._plan.cls.fields
        for label, (name, is_attribute) in enumerate(fields, Label.FIELD):
            for target in (
                self._targets(label) if is_attribute == attributes and label in self._edges else ()
            ):
                if is_attribute and target in self._wanted:
                    self._add(self._namer.attribute(self._plan, name, self._near), target)
                elif name == "__traceback__":
                    self._add_traceback(target, reference(ReferenceKind.SPECIAL, ".__traceback__"))
                elif name == "__closure__":
                    self._add_closure(target)
                elif name == "__mro__":
                    self._folded.add(target)
                elif not is_attribute and name not in ("tb_next", "tb_frame"):
                    kind = ReferenceKind.SPECIAL if name in _WRITABLE else ReferenceKind.FIXED
                    self._add(reference(kind, f".{printable(name)}"), target)

    def _add_contents(self) -> None:
        """An instance of a subclass lists its attributes too, before or after them."""
        labels, whole = self._reading.labels, self._reading.edges(self._node)
        inside = (Label.KEY, Label.VALUE, Label.ITEM)
        first = next((edge for edge in whole if labels[edge] in inside), whole.stop)
        last = next((edge for edge in reversed(whole) if labels[edge] in inside), 0)
        self._named += self._namer.contents(
            self._plan, range(first, max(last + 1, first)), self._wanted, self._near
        )

    def _wanted_entries(self, table: int) -> Iterator[tuple[int, int]]:
        reading = self._reading
        for edge in reading.edges_to(table, self._wanted):
            if reading.labels[edge] == Label.VALUE:
                yield reading.targets[edge - 1], reading.targets[edge]

    def _add_dict(self) -> None:
        reading = self._reading
        for table in self._targets(Label.DICT):
            if not reading.is_exactly(table, "dict"):
                # It is an object in its own right, perhaps this very one.
                self._add(reference(ReferenceKind.ATTRIBUTE, ".__dict__"), table)
                continue
            self._folded.add(table)
            listed = set(self._named)  # an instance may list the values of its dictionary too
            for edge in reading.edges_to(table, self._wanted):
                name = reference(ReferenceKind.ATTRIBUTE, ".<key>")
                if reading.labels[edge] == Label.VALUE:
                    name = self._attribute(reading.targets[edge - 1])
                if (name, reading.targets[edge]) not in listed:
                    self._add(name, reading.targets[edge])

    def _attribute(self, key: int) -> Reference:
        reading, namer = self._reading, self._namer
        text = reading.text(key) if reading.role(key) is Role.OTHER else None
        if text is None:
            return reference(ReferenceKind.ATTRIBUTE, f".<{reading.cls(key).name}>")
        return namer.attribute(
            self._plan, text.text, (reading.namespace(self._node).module, *self._near)
        )

    def _add_namespace(self, table: int, near: Sequence[str]) -> None:
        for key, value in self._wanted_entries(table):
            name = self._namer.name_of(key, near, NAME_LIMIT) or f"<{self._reading.cls(key).name}>"
            self._add(reference(ReferenceKind.ATTRIBUTE, f".{name}"), value)

    def _add_class(self) -> None:
        reading, cls = self._reading, self._reading.as_class(self._node)
        for table in self._targets(Label.DICT):
            self._folded.add(table)
            self._add_namespace(table, (*(each.module for each in cls.mro[:-1]), *self._near))
        mro = reading.attribute(self._node, "__mro__")
        for base in [] if mro is None else reading.successors(mro)[::-1]:
            self._add(fixed(".__mro__"), base)

    def _add_closure(self, cells: int) -> None:
        reading, code = self._reading, self._reading.code(self._node)
        self._folded.add(cells)
        for name, cell in zip(
            code.closure if code else (), reading.successors(cells)[::-1], strict=False
        ):
            for value in reading.successors(cell):
                self._add(reference(ReferenceKind.CLOSURE, f"closure {printable(name)}"), value)

    def _add_traceback(self, traceback: int | None, name: Reference) -> None:
        while traceback is not None and traceback not in self._folded:
            self._folded.add(traceback)
            if (frame := self._reading.attribute(traceback, "tb_frame")) is not None:
                self._add(name, frame)
            traceback = self._reading.attribute(traceback, "tb_next")

    def _add_variables(self) -> None:
        reading, code = self._reading, self._reading.code(self._node)
        if code is None or not (code.is_function or reading.kind(self._node).is_running):
            return
        for function in self._targets(Label.FUNCTION):
            self._add(fixed(".<function>"), function)
        copies: dict[str, int] = {}  # what the frame's f_locals dictionary has
        for table in self._targets(Label.LOCALS):
            self._folded.add(table)
            near = (reading.namespace(self._node).module, *self._near)
            for key, value in self._wanted_entries(table):
                copies[self._namer.name_of(key, near) or f"<{reading.cls(key).name}>"] = value
        for label in sorted(label for label in self._edges if label >= Label.VARIABLE):
            name, values = code.variables[label - Label.VARIABLE], self._targets(label)
            if reading.is_exactly(values[0], "cell"):
                self._folded.update(values)
                values = list(reading.successors(values[0]))
            for value in values:
                in_snapshot = copies.get(name) == value
                self._add(local(name, in_snapshot), value)
                if in_snapshot:
                    del copies[name]
        for name, value in copies.items():
            stale = f".f_locals[{name!r}]"
            self._add(
                _interned(ReferenceKind.LOCAL, stale, stale, in_snapshot=True)
                if code.is_function
                else local(name),
                value,
            )

    def _add_thread_local(self) -> None:
        reading = self._reading
        for by_thread in self._targets(Label.INTERNAL):
            tables = [table for _, table in reading.entries(by_thread)]
            if all(reading.is_exactly(each, "dict") for each in (by_thread, *tables)):
                self._folded.add(by_thread)
                for table in tables:
                    self._add_namespace(table, (*self._plan.modules, *self._near))

    def _add_context(self) -> None:
        """A context's table is a tree. Its nodes list their entries backwards, value before key."""
        reading = self._reading
        pending = [
            n for n in self._targets(Label.INTERNAL) if reading.cls(n).name.startswith("hamt")
        ]
        self._folded.update(pending)
        for table in pending:
            parts = iter(reading.successors(table)[::-1])
            for part in parts:
                if reading.role(part) is not Role.CONTEXT_VARIABLE:
                    pending.append(part)
                    continue
                if (value := next(parts, -1)) in self._wanted:
                    self._add(item(self._namer.node(part).label), value)
                self._add(item("<key>"), part)

    def _add_supplied(self) -> None:
        for edge in self._edges.get(Label.SUPPLIED, ()):
            target, name = self._reading.targets[edge], self._namer.supplied_name(self._node, edge)
            if not name:
                self._folded.add(target)
            elif name.startswith("local "):
                self._add(local(name.removeprefix("local ")), target)
            else:
                self._add(item(name[1:-1]) if name.startswith("[") else fixed(name), target)

    def _add_rest(self) -> None:
        """Name the references that no attribute, item or variable accounts for."""
        reading, covered = self._reading, self._folded | {target for _, target in self._named}
        for edge in reading.edges_to(self._node, self._wanted):
            if (target := reading.targets[edge]) not in covered:
                covered.add(target)
                is_class = reading.labels[edge] == Label.CLASS
                self._add(fixed(".__class__") if is_class else self._inner_field(target), target)

    def _inner_field(self, target: int) -> Reference:
        innards = self._plan.innards
        if innards == _INNARDS["_asyncio.Future"]:
            names = filter(None, map(_FUTURE_FIELDS.get, self._reading.cls(target).bases))
            if name := next(names, None):
                return _interned(ReferenceKind.FIXED, name, name, step_key=innards)
        return reference(ReferenceKind.FIXED, self._plan.cython_field or innards, innards)
