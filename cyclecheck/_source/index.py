"""Look up the code of the loaded modules by the names in it, importing and running nothing.

This happens at any point of the checked program, so the index keeps no object of the program
alive: it has names, and weak references to code.
"""

import gc
import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cyclecheck._model.source import Body
from cyclecheck._source.bytecode import body_of, is_generated, may_set, strings, with_nested
from cyclecheck._probe.introspect import (
    class_module,
    function_module,
    instance_dict,
    is_a,
    module_name,
    namespace,
)

_LARGEST_WRAPPER = 40  # referents of an object that may be a decorated function


class Index:
    """Pieces of one module's code, to be searched by the names in them."""

    def __init__(self, module: str, codes: Iterable[CodeType]) -> None:
        parts = {id(part): part for top in codes for part in with_nested(top)}.values()
        self._module = module
        self._codes = list(map(weakref.ref, parts))
        self._names = set().union(*[code.co_names for code in parts])
        self._callables: dict[str, list[Body]] | None = None
        self._strings: set[str] | None = None

    def where(self, test: Callable[[CodeType], object]) -> list[Body]:
        return [body_of(code, self._module) for code in self._living() if test(code)]

    def _living(self) -> list[CodeType]:
        return [code for reference in self._codes if (code := reference()) is not None]

    def using(self, *names: str) -> list[Body]:
        """Return the code that uses a global or an attribute of one of these names."""
        present = self._names.intersection(names)
        return self.where(lambda code: not present.isdisjoint(code.co_names)) if present else []

    def setting(self, name: str) -> list[Body]:
        """Return the code that may assign to an attribute."""
        return self.where(lambda code: may_set(code, name)) if name in self._names else []

    def spelling(self, name: str) -> list[Body]:
        """Return the code that has a name as a string or as a keyword."""
        if self._strings is None:
            self._strings = {text for code in self._living() for text in strings(code.co_consts)}
        if name not in self._strings:
            return []
        return self.where(lambda code: name in strings(code.co_consts))

    def callables(self) -> dict[str, list[Body]]:
        """Return by each name the code that a call of it may run."""
        if self._callables is None:
            found: dict[str, list[Body]] = {}
            for body in self.where(lambda _: True):
                name = body.qualname.removesuffix(".__init__").rpartition(".")[2]
                found.setdefault(name, []).append(body)
            self._callables = found
        return self._callables


@dataclass(slots=True)
class _Module:
    stamp: int
    imports: tuple[str, ...]
    index: Index | None = None


_known: dict[str, _Module] = {}
#: The code of the script that the command line runs. A module does not keep its top-level code.
PROGRAM: list[CodeType] = []


def remember_program(code: CodeType) -> CodeType:
    PROGRAM[:] = [code]
    return code


def globals_of(name: str) -> dict[Any, Any]:
    """Return the namespace of a loaded module, or an empty one."""
    module = sys.modules.get(name)
    return instance_dict(module) if is_a(module, ModuleType) else {}


def file_of(name: str) -> str:
    file = dict.get(globals_of(name), "__file__")
    return file if type(file) is str else ""


def modules_in(package: str) -> list[str]:
    prefix = package + "."
    names = [name for name in list(sys.modules) if type(name) is str]
    return sorted(name for name in names if name == package or name.startswith(prefix))


def imports_of(name: str) -> tuple[str, ...]:
    """Return the modules from which a module's globals come."""
    return _module(name).imports


def index_of(name: str) -> Index:
    module = _module(name)
    if module.index is None:
        module.index = Index(name, code_in(name))
    return module.index


def stamp_of(name: str) -> int:
    """Return a number that changes when a module gains a global, or defines a function anew."""
    values = list(dict.values(globals_of(name)))
    return hash((len(values), *map(id, filter(callable, values))))


def _module(name: str) -> _Module:
    module, stamp = _known.get(name), stamp_of(name)
    if module is None or module.stamp != stamp:
        values = list(dict.values(globals_of(name)))
        imports = tuple(sorted(set(map(_home, values)) - {"", "builtins", name}))
        module = _known[name] = _Module(stamp, imports)
    return module


def _home(value: Any) -> str:
    if type(value) is FunctionType:
        return function_module(value)
    if is_a(value, ModuleType):
        return module_name(instance_dict(value))
    return class_module(value) if is_a(value, type) else ""


def code_in(name: str) -> list[CodeType]:
    """Return the code of a module's functions and methods, also behind their decorators."""
    home = globals_of(name)
    codes = []
    seen = {id(home)}
    pending = [(value, 0) for value in list(dict.values(home))]
    for value, depth in pending:
        if id(value) in seen or depth > 4 or is_a(value, ModuleType):
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            if value.__globals__ is home and not is_generated(value.__code__):
                codes.append(value.__code__)
            inner = [*(value.__closure__ or ()), dict.get(instance_dict(value), "__wrapped__")]
            pending += [(part, depth + 1) for part in inner if part is not None]
        elif is_a(value, type):
            if class_module(value).partition(".")[0] == name.partition(".")[0]:
                pending += [(member, 0) for member in list(namespace(value).values())]
        elif gc.is_tracked(value) and not is_a(value, (dict, list, set, frozenset, tuple)):
            parts = [*gc.get_referents(value), *dict.values(instance_dict(value))]
            if len(parts) <= _LARGEST_WRAPPER:
                pending += [(part, depth + 1) for part in parts if callable(part)]
    return codes
