"""Find the line of a class's code that sets an attribute."""

import dis
import functools
from types import CodeType, FunctionType
from typing import NamedTuple

from cyclecheck._runtime.introspect import (
    code_location,
    function_module,
    instance_dict,
    is_a,
    location,
    mro,
    namespace,
)

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_COPIERS = ("__setstate__", "__copy__", "__deepcopy__")  # these repeat what another line set up


class Site(NamedTuple):
    where: str = ""
    module: str = ""


def attribute_site(cls: type, name: str) -> Site:
    """Return where `self.name` is given a value that is not a constant, nearest class first."""
    for base in mro(cls):
        members = namespace(base)
        cached = members.get(name)
        if is_a(cached, functools.cached_property):
            function = instance_dict(cached).get("func")
            if type(function) is FunctionType:
                module = function_module(function)
                return Site(code_location(function.__code__, module), module)
        sites = [
            Site(location(function.__code__.co_filename, line, module), module)
            for key, member in list(members.items())
            if type(key) is str and key not in _COPIERS
            for function in _functions(member)
            for line in _lines(function.__code__, name)
            for module in [function_module(function)]
        ]
        if sites:
            places = list(dict.fromkeys(site.where for site in sites))
            more = " or elsewhere" if len(places) > 2 else ""
            return Site(" or ".join(places[: 1 if more else 2]) + more, sites[0].module)
    return Site()


def _functions(member: object) -> list[FunctionType]:
    """Return the Python functions behind a method, a decorated method or a property."""
    pending = [member]
    if type(member) is property:
        pending = [member.fget, member.fset]
    functions: list[FunctionType] = []
    while pending and len(functions) < 8:
        candidate = pending.pop()
        if type(candidate) is FunctionType:
            functions.append(candidate)
            pending.append(candidate.__dict__.get("__wrapped__"))
    return functions


def _lines(code: CodeType, name: str) -> list[int]:
    """Return the lines of a method, and of the functions inside it, that set `self.name`."""
    if not code.co_argcount:
        return []
    lines: list[int] = []
    codes = [code]
    for part in codes:
        codes += [const for const in part.co_consts if type(const) is CodeType]
        if name in part.co_names:
            lines += _stores(_Code(part), code.co_varnames[0]).get(name, ())
    return lines


class _Code:
    """A cache key. Hashing the code object itself would hash its constants."""

    def __init__(self, code: CodeType) -> None:
        self.code = code

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and other.code is self.code


@functools.lru_cache(maxsize=256)
def _stores(key: _Code, receiver: str) -> dict[str, list[int]]:
    stores: dict[str, list[int]] = {}
    code = key.code
    # Without constants the disassembler has nothing to call repr() on.
    bare = code.replace(co_consts=(None,) * len(code.co_consts))
    steps = [step for step in dis.get_instructions(bare) if step.opname != "EXTENDED_ARG"]
    for value, owner, store in zip(steps, steps[1:], steps[2:], strict=False):
        if store.opname != "STORE_ATTR" or not store.positions or not store.positions.lineno:
            continue
        fused = type(owner.argval) is tuple  # one instruction loads both the value and `self`
        loaded = owner.argval[-1] if fused else owner.argval
        if loaded == receiver and (fused or value.opname not in _CONSTANTS):
            stores.setdefault(store.argval, []).append(store.positions.lineno)
    return stores
