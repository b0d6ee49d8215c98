"""Read classes, instances and code without running any of their code.

`isinstance`, `cls.__name__`, `vars(obj)` and hashing a class can all reach a user's hook. The
descriptors of `type` itself cannot. Guarded by tests/heap/test_hostile.py.
"""

import gc
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from cyclecheck._model.text import NAME_LIMIT, printable
from cyclecheck._probe.primitives import primitives

_mro = type.__dict__["__mro__"].__get__
flags: Callable[[type], int] = type.__dict__["__flags__"].__get__
dict_offset: Callable[[type], int] = type.__dict__["__dictoffset__"].__get__
_namespace_proxy = type.__dict__["__dict__"].__get__
_qualname = type.__dict__["__qualname__"].__get__
_module = type.__dict__["__module__"].__get__

#: Bits of `flags`.
IMMUTABLE_TYPE, HEAP_TYPE, HAS_GC = 1 << 8, 1 << 9, 1 << 14

#: Return the attributes of an object that is no class. The result may be a copy.
instance_dict = primitives.attributes


def mro(cls: type) -> tuple[type, ...]:
    """Return a class and its bases. A C type that was never readied has no list of its own."""
    return _mro(cls) or (object,)


def is_a(obj: object, kinds: type | tuple[type, ...]) -> bool:
    """`isinstance`, for `kinds` without an abstract metaclass, that ignores `__class__`."""
    return issubclass(type(obj), kinds)


def namespace(cls: type) -> dict[Any, Any]:
    """Return the dictionary behind `cls.__dict__`."""
    found: dict[Any, Any] = gc.get_referents(_namespace_proxy(cls))[0]
    return found


def class_name(cls: type) -> str:
    name = str.__str__(_qualname(cls))
    if len(name) > NAME_LIMIT:  # the end of a nested class's name says the most
        return f"{printable(name[:30], 30)}...{printable(name[-47:], 47)}"
    return printable(name)


def class_module(cls: type, whole: bool = False) -> str:
    """Return the name of a class's module. A `whole` name may be a path, so it is never shown."""
    try:
        name = _module(cls)
    except AttributeError:
        return ""
    return printable(name if whole else _without_folders(name)) if is_a(name, str) else ""


def dotted_name(cls: type) -> str:
    module = class_module(cls)
    return class_name(cls) if module in ("", "builtins") else f"{module}.{class_name(cls)}"


def module_name(module_globals: dict[str, Any], whole: bool = False) -> str:
    """Return the name of a namespace. A `whole` name may be a path, so it is never shown."""
    name = dict.get(module_globals, "__name__")
    return printable(name if whole else _without_folders(name)) if type(name) is str else ""


def _without_folders(name: str) -> str:
    """Template engines and plugin loaders name a module by the path of its file."""
    return str.rstrip(name, "/\\").rpartition("/")[2].rpartition("\\")[2]


def function_module(function: FunctionType) -> str:
    """Return the module whose code this is, which `functools.wraps` does not change."""
    return module_name(function.__globals__)


def location(filename: str, line: int, module: str = "") -> str:
    """Return `package/file.py:line`, with no more folders than the module's name implies."""
    parts = str.replace(filename, "\\", "/").split("/")
    depth = module.count(".") + 1 + (parts[-1] == "__init__.py")
    if depth > 1 and parts[-depth:][0] != (module.partition(".")[0] or parts[-depth:][0]):
        depth = 1
    return f"{printable('/'.join(parts[-depth:]))}:{line}"


def code_location(code: CodeType, module: str) -> str:
    return location(code.co_filename, code.co_firstlineno, module)
