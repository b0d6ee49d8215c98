"""Find the lines that add to a holder, in the bytecode of the code around it.

The line that made a list is seldom the one to change. Nothing records who appended to it, so this
looks for the statements that could have: those that name the holder and then add to it.
"""

import dis
import sys
from collections.abc import Iterator
from itertools import groupby
from types import CodeType

from cyclecheck._heap.format import Role
from cyclecheck._heap.notes import NOISY
from cyclecheck._heap.reading import Reading
from cyclecheck._model.names import location
from cyclecheck._model.program import Program
from cyclecheck._model.shapes import package
from cyclecheck._model.source import with_nested
from cyclecheck._source.routes import NamedChain, Routes

_ADDING = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
    | {"write", "writelines", "put", "put_nowait", "heappush", "insort"}
)
_SHOWN = 2

_Code = tuple[CodeType, str]  # with its module


def adding_lines(routes: Routes, named: NamedChain, first: int, last: int) -> str:
    """Return where the holder is added to whose cut is the steps from `first` to `last`.

    The checked function goes first, then the program's running code, the code of the holder's
    owner, and that of the root.
    """
    reading, program, steps = routes.reading, routes.rules.program, named.route.steps
    name = steps[first][0].key.removeprefix(".").rpartition(" ")[2]
    key = steps[last][0].name[2:-2] if last > first else ""
    others = {"cyclecheck", *sys.stdlib_module_names, *NOISY}
    running = [
        n for n in reading.running_frames if package(reading.namespace(n).module) not in others
    ]
    owners = [
        root.owner if root and root.owner is not None else node
        for node in (named.source(first), named.chain[0])
        for root in [routes.heap.roots.get(node)]
    ]
    for nodes in (reading.nodes_at([reading.notes.entry]), running, owners[:1], owners[1:]):
        codes = [
            each
            for n in nodes
            if isinstance(n, int) and n >= 0
            for each in _code_of(reading, program, n)
        ]
        places = [
            location(part.co_filename, line, module)
            for code, module in codes
            for part in with_nested(code)
            for line in _lines(part, name, key)
        ]
        if places := list(dict.fromkeys(places)):
            return " or ".join(places) if len(places) <= _SHOWN else f"{places[0]} or elsewhere"
    return ""


def _code_of(reading: Reading, program: Program, node: int) -> Iterator[_Code]:
    """Yield a function's code or a module's, or that of an object's classes and their modules."""
    module = reading.namespace(node).module
    if code := reading.code(node):
        yield from [(found, module)] if (found := code.handle(program)) else ()
    elif reading.role(node) is Role.MODULE:
        yield from ((each, module) for each in program.code_in(module))
    else:
        is_class = reading.role(node) is Role.CLASS
        classes = (reading.as_class(node) if is_class else reading.cls(node)).mro
        handles = filter(None, (cls.handle(program) for cls in classes))
        methods = [each for handle in handles for each in program.methods_of(handle)]
        for module in dict.fromkeys(cls.module for cls in classes[:-1]):
            own = tuple(f"{cls.name}." for cls in classes if cls.module == module)
            codes = [*program.code_in(module), *(m.code for m in methods if m.module == module)]
            # Another class of that module may well have an attribute of the same name.
            for each in codes:
                if each.co_qualname.startswith(own) or "." not in each.co_qualname:
                    yield each, module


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
