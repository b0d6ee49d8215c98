"""Name the references of an object that is neither a plain instance nor a bare container.

Each built-in class has its own plumbing, which is folded away here: cells, tracebacks, the
dictionaries of frames and classes, and the tree inside a context.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING

from cyclecheck._heap.format import Label, Role
from cyclecheck._heap.twin import WIDEST
from cyclecheck._model.shapes import Reference, ReferenceKind
from cyclecheck._model.text import NAME_LIMIT, printable
from cyclecheck._source.spelling import Named, fixed, interned, item, local, reference

if TYPE_CHECKING:
    from cyclecheck._source.references import Namer

FUTURE_INNARDS = "._callbacks"

_WRITABLE = frozenset(
    {"__traceback__", "__context__", "__cause__", "args", "__defaults__", "__kwdefaults__"}
    | {"cell_contents", "default_factory", "obj", "value"}
)
# A future has more fields without a getter than its callbacks. Their types tell them apart.
_FUTURE_FIELDS = {
    "BaseException": "._cancelled_exc",
    "traceback": "._exception_tb",
    "_contextvars.Context": "._context",
}
_MANY = frozenset({Label.KEY, Label.VALUE, Label.ITEM, Label.SUPPLIED})  # a container has millions


class References:
    """The references of one node, as they are being named."""

    def __init__(
        self, namer: "Namer", node: int, wanted: Container[int], near: Sequence[str]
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
                interned(ReferenceKind.LOCAL, stale, stale, in_snapshot=True)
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
        if innards == FUTURE_INNARDS:
            names = filter(None, map(_FUTURE_FIELDS.get, self._reading.cls(target).bases))
            if name := next(names, None):
                return interned(ReferenceKind.FIXED, name, name, step_key=innards)
        return reference(ReferenceKind.FIXED, self._plan.cython_field or innards, innards)
