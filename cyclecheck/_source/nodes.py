"""Say what kind of thing a live object is."""

import functools
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from cyclecheck._model.shapes import Node
from cyclecheck._model.text import is_name, printable
from cyclecheck._source.bytecode import body_of
from cyclecheck._probe.frames import GENERATORS, generator_code, generator_frame
from cyclecheck._probe.introspect import (
    class_module,
    class_name,
    code_location,
    dotted_name,
    instance_dict,
    module_name,
    mro,
)
from cyclecheck._source.index import globals_of

# A loop through these modules' types alone says nothing about whose code made it.
_GENERAL = frozenset(
    {"builtins", "collections", "functools", "types", "itertools", "weakref", "numpy"}
    | {"_collections", "_contextvars", "_functools", "_thread", "_weakrefset"}
)

_weak_offset = type.__dict__["__weakrefoffset__"].__get__
_GIVEN = 8  # names that tell one `exec` from another

#: One Node for each kind of thing.
make_node = functools.lru_cache(maxsize=4096)(Node)


def class_node(cls: type) -> Node | None:
    """Return the node that all instances of `cls` share, or None if each needs its own."""
    if issubclass(cls, (type, FunctionType, MethodType, FrameType, ModuleType, ContextVar)):
        return None
    if issubclass(cls, GENERATORS):
        return None
    module = class_module(cls)
    role = "exception" if issubclass(cls, BaseException) else "object"
    name = dotted_name(cls)
    owner = "" if module in _GENERAL else module
    former = _former_key(name, module, class_module(cls, whole=True))
    return make_node(
        name, name, class_name(cls), owner, role, _bases(cls), former, bool(_weak_offset(cls))
    )


def node_of(obj: Any) -> Node:
    kind = type(obj)
    if shared := class_node(kind):
        return shared
    if issubclass(kind, type):
        label = f"class {dotted_name(obj)}"
        module = class_module(obj)
        former = _former_key(label, module, class_module(obj, whole=True), "class ")
        return make_node(label, label, class_name(obj), module, "class", _bases(obj), former)
    if issubclass(kind, ModuleType):
        name, whole = module_name(instance_dict(obj)), module_name(instance_dict(obj), whole=True)
        label = f"module {name}"
        return make_node(
            label, label, name, name, "module", (), _former_key(label, name, whole, "module ")
        )
    if kind is FunctionType:
        # mock.create_autospec compiles its stand-ins in a namespace without a module name.
        mocked = "_checksig_" in obj.__globals__
        if mocked:
            return code_node("function", obj.__code__, "unittest.mock")
        return _running_in("function", obj.__code__, obj.__globals__)
    if kind is FrameType:
        return _running_in("frame", obj.f_code, obj.f_globals)
    if kind is MethodType:
        function = obj.__func__
        name = printable(function.__code__.co_qualname) if type(function) is FunctionType else ""
        label = f"bound method {name}".strip()
        return make_node(label, label, name or "method", "", "method")
    if kind is ContextVar:
        label = f"ContextVar {obj.name}" if is_name(obj.name) else "ContextVar"
        return make_node(label, label, "ContextVar", "", "object")
    frame = generator_frame(obj)
    noun = class_name(kind).replace("_", " ")
    return _running_in(noun, generator_code(obj), frame.f_globals if frame else {})


def _running_in(noun: str, code: CodeType, namespace: dict[str, Any]) -> Node:
    module, whole = module_name(namespace), module_name(namespace, whole=True)
    given = None
    if namespace and namespace is not globals_of(whole):
        # `exec` adds __builtins__ to the dictionary, after what its caller put there.
        names = [name for name in list(dict.keys(namespace))[:_GIVEN] if is_name(name)]
        given = tuple(names[: names.index("__builtins__")] if "__builtins__" in names else names)
    return code_node(noun, code, module, whole, given)


def code_node(
    noun: str,
    code: CodeType,
    module: str,
    whole_module: str = "",
    given: tuple[str, ...] | None = None,
) -> Node:
    name = printable(code.co_qualname)
    label = f"{noun}{' of' if noun == 'frame' else ''} {name}, {code_location(code, module)}"
    role = noun if noun in ("function", "frame") else "generator"
    key = f"{noun} {module}.{name}"
    former = _former_key(key, module, whole_module or module, f"{noun} ")
    # Code that is compiled again and again would make a new node each time, for nothing.
    is_bare = role == "function" and given and "__spec__" not in given and not code.co_freevars
    body = None if is_bare else body_of(code, module)
    return make_node(label, key, name, module, role, (), former, True, body, given)


def _former_key(key: str, module: str, whole: str, prefix: str = "") -> str:
    """Scheme 1 fingerprints a module that is named by a path with its folders."""
    return "" if whole == module else prefix + whole + key.removeprefix(prefix + module)


def _bases(cls: type) -> tuple[str, ...]:
    return tuple(map(dotted_name, mro(cls)))
