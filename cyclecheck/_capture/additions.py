"""Find the lines that add to a holder, in the bytecode of the code around it.

The line that made a list is seldom the one to change. Nothing records who appended to it, so this
looks for the statements that could have: those that name the holder and then add to it.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cyclecheck._capture.roots import NOISY
from cyclecheck._model.shapes import package
from cyclecheck._runtime.introspect import (
    class_module,
    function_module,
    instance_dict,
    is_a,
    location,
    module_name,
    mro,
    namespace,
)

_ADDING = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
    | {"write", "writelines", "put", "put_nowait", "heappush", "insort"}
)
_SHOWN = 2

_Code = tuple[CodeType, str]  # with its module


def adding_lines(
    name: str, key: str, owner: object, nearby: Iterable[object], running: Iterable[_Code]
) -> str:
    """Return where the attribute or variable `name` of `owner`, or its item `key`, is added to.

    The first of the `nearby` functions and modules goes first, then the program's `running` code,
    the owner's own, and the others.
    """
    others = {"cyclecheck", *sys.stdlib_module_names, *NOISY}
    running = [(code, module) for code, module in running if package(module) not in others]
    entry, *rest = nearby
    for codes in (_code_of(entry), running, _code_of(owner), *map(_code_of, rest)):
        places = [
            location(part.co_filename, line, module)
            for code, module in codes
            for part in _parts(code)
            for line in _lines(part, name, key)
        ]
        if places := list(dict.fromkeys(places)):
            return " or ".join(places) if len(places) <= _SHOWN else f"{places[0]} or elsewhere"
    return ""


def _code_of(owner: Any) -> Iterator[_Code]:
    if type(owner) is FunctionType:
        members: list[Any] = [owner]
    elif is_a(owner, ModuleType):
        home = module_name(instance_dict(owner))
        members = list(instance_dict(owner).values())
        for cls in [each for each in members if is_a(each, type) and class_module(each) == home]:
            members += namespace(cls).values()
        members = [f for f in _functions(members) if function_module(f) == home]
    else:
        cls = owner if is_a(owner, type) else type(owner)
        members = [member for base in mro(cls) for member in list(namespace(base).values())]
        if is_a(module := sys.modules.get(class_module(cls)), ModuleType):
            members += instance_dict(module).values()
    for function in _functions(members):
        yield function.__code__, function_module(function)


def _functions(members: list[Any]) -> list[FunctionType]:
    plain = [
        m.__func__ if type(m) is classmethod or type(m) is staticmethod else m for m in members
    ]
    functions = [member for member in plain if type(member) is FunctionType]
    wrapped = [instance_dict(function).get("__wrapped__") for function in functions]
    return functions + [function for function in wrapped if type(function) is FunctionType]


def _parts(code: CodeType) -> list[CodeType]:
    parts = [code]
    for part in parts:
        parts += [constant for constant in part.co_consts if type(constant) is CodeType]
    return parts


def _lines(code: CodeType, name: str, key: str) -> Iterator[int]:
    if name not in code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars:
        return
    # Without other constants than text the disassembler has nothing to call repr() on.
    bare = code.replace(co_consts=tuple(c if type(c) is str else None for c in code.co_consts))
    by_line = groupby(dis.get_instructions(bare), lambda s: s.positions and s.positions.lineno)
    for line, group in by_line:
        steps = list(group)
        loaded = {each for step in steps if "LOAD" in step.opname for each in _names(step)}
        if line and name in loaded and (not key or key in loaded) and _adds(steps, name):
            yield line


def _names(step: dis.Instruction) -> tuple[object, ...]:
    return step.argval if type(step.argval) is tuple else (step.argval,)


def _adds(steps: list[dis.Instruction], name: str) -> bool:
    """Say whether a statement that reads `name` also stores into it, or calls a method to add."""
    first = next(
        n for n, step in enumerate(steps) if "LOAD" in step.opname and name in _names(step)
    )
    return any(step.argval in ("heappush", "insort") for step in steps[:first]) or any(
        step.opname == "STORE_SUBSCR"
        or (step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _ADDING)
        or (step.opname.startswith("STORE_") and name in _names(step))
        for step in steps[first + 1 :]
    )
