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

from cyclecheck._probe.roots import NOISY
from cyclecheck._model.shapes import package
from cyclecheck._source.bytecode import with_nested
from cyclecheck._probe.introspect import (
    class_module,
    class_name,
    function_module,
    instance_dict,
    is_a,
    location,
    module_name,
    mro,
    namespace,
)
from cyclecheck._source.index import code_in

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
            for part in with_nested(code)
            for line in _lines(part, name, key)
        ]
        if places := list(dict.fromkeys(places)):
            return " or ".join(places) if len(places) <= _SHOWN else f"{places[0]} or elsewhere"
    return ""


def _code_of(owner: Any) -> Iterator[_Code]:
    """Yield a function's code or a module's, or that of an object's classes and their modules."""
    if type(owner) is FunctionType:
        yield owner.__code__, function_module(owner)
    elif is_a(owner, ModuleType):
        module = module_name(instance_dict(owner))
        yield from ((code, module) for code in code_in(module))
    else:
        classes = mro(owner if is_a(owner, type) else type(owner))
        for module in dict.fromkeys(map(class_module, classes[:-1])):
            own = tuple(f"{class_name(cls)}." for cls in classes if class_module(cls) == module)
            methods = [
                m
                for cls in classes
                for m in list(namespace(cls).values())
                if type(m) is FunctionType
            ]
            codes = [
                *code_in(module),
                *(m.__code__ for m in methods if function_module(m) == module),
            ]
            # Another class of that module may well have an attribute of the same name.
            yield from (
                (c, module)
                for c in codes
                if c.co_qualname.startswith(own) or "." not in c.co_qualname
            )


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
