"""Say what kind of thing a live object is."""

import functools
from contextvars import ContextVar
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from cyclecheck._model.shapes import Node
from cyclecheck._model.text import is_name, printable
from cyclecheck._runtime.frames import GENERATORS, generator_code, generator_frame
from cyclecheck._runtime.introspect import (
    class_module,
    class_name,
    code_location,
    dotted_name,
    function_module,
    instance_dict,
    module_name,
    mro,
)

# A loop through these modules' types alone says nothing about whose code made it.
_GENERAL = frozenset(
    {"builtins", "collections", "functools", "types", "itertools", "weakref", "numpy"}
    | {"_collections", "_contextvars", "_functools", "_thread", "_weakrefset"}
)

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
    return make_node(name, name, class_name(cls), owner, role, _bases(cls))


def node_of(obj: Any) -> Node:
    kind = type(obj)
    if shared := class_node(kind):
        return shared
    if issubclass(kind, type):
        label = f"class {dotted_name(obj)}"
        return make_node(label, label, class_name(obj), class_module(obj), "class", _bases(obj))
    if issubclass(kind, ModuleType):
        name = module_name(instance_dict(obj))
        return make_node(f"module {name}", f"module {name}", name, name, "module")
    if kind is FunctionType:
        # mock.create_autospec compiles its stand-ins in a namespace without a module name.
        mocked = "_checksig_" in obj.__globals__
        return code_node(
            "function", obj.__code__, "unittest.mock" if mocked else function_module(obj)
        )
    if kind is FrameType:
        return code_node("frame", obj.f_code, module_name(obj.f_globals))
    if kind is MethodType:
        function = obj.__func__
        name = printable(function.__code__.co_qualname) if type(function) is FunctionType else ""
        label = f"bound method {name}".strip()
        return make_node(label, label, name or "method", "", "method")
    if kind is ContextVar:
        label = f"ContextVar {obj.name}" if is_name(obj.name) else "ContextVar"
        return make_node(label, label, "ContextVar", "", "object")
    frame = generator_frame(obj)
    module = module_name(frame.f_globals) if frame else ""
    return code_node(class_name(kind).replace("_", " "), generator_code(obj), module)


def code_node(noun: str, code: CodeType, module: str) -> Node:
    name = printable(code.co_qualname)
    label = f"{noun}{' of' if noun == 'frame' else ''} {name}, {code_location(code, module)}"
    role = noun if noun in ("function", "frame") else "generator"
    return make_node(label, f"{noun} {module}.{name}", name, module, role)


def _bases(cls: type) -> tuple[str, ...]:
    return tuple(map(dotted_name, mro(cls)))
