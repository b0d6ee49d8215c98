"""Say what kind of thing a node of a Reading is."""

import functools

from cyclecheck._heap.format import Role
from cyclecheck._heap.notes import Title
from cyclecheck._heap.reading import Reading
from cyclecheck._heap.records import TAKES_WEAK_REFERENCES, Class, Code, Namespace
from cyclecheck._model.names import location
from cyclecheck._model.program import Program
from cyclecheck._model.shapes import Node
from cyclecheck._model.text import is_name, printable
from cyclecheck._source.bytecode import body_of
from cyclecheck._source.literals import Literals

# A loop through these modules' types alone says nothing about whose code made it.
_GENERAL_PURPOSE = frozenset(
    {"builtins", "collections", "functools", "types", "itertools", "weakref", "numpy"}
    | {"_collections", "_contextvars", "_functools", "_thread", "_weakrefset"}
)

#: Nodes compare by identity, so each kind of thing has only one.
make_node = functools.lru_cache(maxsize=4096)(Node)


def titled(title: Title) -> Node:
    name = title.name or title.label
    return make_node(title.label, name, name, title.module, title.role)


def instance_node(cls: Class) -> Node | None:
    """Return the node that all instances of `cls` share, or None if each needs its own."""
    if Role.CLASS <= cls.role <= Role.GENERATOR or cls.role is Role.CONTEXT_VARIABLE:
        return None
    role = "exception" if "BaseException" in cls.bases else "object"
    owner = "" if cls.module in _GENERAL_PURPOSE else cls.module
    whole = _with_folders(cls.dotted, cls.module, cls.whole_module)
    weak = bool(cls.flags & TAKES_WEAK_REFERENCES)
    return make_node(cls.dotted, cls.dotted, cls.name, owner, role, cls.bases, whole, weak)


def own_node(reading: Reading, node: int, literals: Literals) -> Node:
    """Return the node of an object that has a name of its own."""
    role, code, namespace = reading.role(node), reading.code(node), reading.namespace(node)
    if role is Role.CLASS:
        cls = reading.as_class(node)
        label = f"class {cls.dotted}"
        whole = _with_folders(label, cls.module, cls.whole_module, "class ")
        return make_node(label, label, cls.name, cls.module, "class", cls.bases, whole)
    if role is Role.MODULE:
        name = namespace.module
        label = f"module {name}"
        whole = _with_folders(label, name, namespace.whole_module, "module ")
        return make_node(label, label, name, name, "module", (), whole)
    if role is Role.CONTEXT_VARIABLE:
        text = reading.text(node)
        name = text.text if text and literals.has(text.text) else ""
        key = f"ContextVar {name}" if is_name(name) else "ContextVar"
        return make_node(printable(f"ContextVar {name}".strip()), key, "ContextVar", "", "object")
    if role is Role.METHOD or code is None:
        name = "" if code is None else printable(code.qualname)
        label = f"bound method {name}".strip()
        return make_node(label, label, name or "method", "", "method")
    if role is Role.FUNCTION and "_checksig_" in (namespace.first_keys or ()):
        # mock.create_autospec compiles its stand-ins in a namespace without a module name.
        namespace = Namespace("unittest.mock", "unittest.mock", None)
    return _code_node(reading.cls(node).name.replace("_", " "), code, namespace, literals.program)


def _code_node(noun: str, code: Code, namespace: Namespace, program: Program) -> Node:
    module, name, given = namespace.module, printable(code.qualname), _given(namespace)
    where = location(code.file, code.line, module)
    label = f"{noun}{' of' if noun == 'frame' else ''} {name}, {where}"
    role = noun if noun in ("function", "frame") else "generator"
    key = f"{noun} {module}.{name}"
    whole = _with_folders(key, module, namespace.whole_module, f"{noun} ")
    # Code that is compiled again and again would make a new node each time, for nothing.
    is_bare = role == "function" and given and "__spec__" not in given and not code.closure
    found = None if is_bare else code.handle(program)
    body = None if found is None else body_of(found, module)
    return make_node(label, key, name, module, role, (), whole, True, body, given)


def _given(namespace: Namespace) -> tuple[str, ...] | None:
    """Return the names that `exec` was given. It adds __builtins__ after them."""
    if namespace.first_keys is None:
        return None
    names = list(filter(is_name, namespace.first_keys))
    return tuple(names[: names.index("__builtins__")] if "__builtins__" in names else names)


def _with_folders(key: str, module: str, whole: str, prefix: str = "") -> str:
    """Return `key` with its module's whole path, or "" unless the module is named by a path."""
    whole = printable(whole)
    return "" if whole == module else prefix + whole + key.removeprefix(prefix + module)
