"""Where paths start, in the order in which a reader would want to hear of them."""

import contextvars
import functools
import re
import signal
import sys
import threading
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType
from typing import Any

from cyclecheck._source.nodes import code_node, make_node, node_of
from cyclecheck._model.shapes import Node, package
from cyclecheck._model.text import is_name, printable
from cyclecheck._probe.forks import on_fork
from cyclecheck._probe.frames import is_function_frame, is_ours, running_locals
from cyclecheck._probe.introspect import instance_dict, is_a, module_name

# The phases of a search.
PROGRAM = 1  # modules
STACKS = 2  # the variables of running functions
NOISE = 3  # test runners and shells refer to almost everything, so they explain the least
INTERPRETER = 4  # its own tables, which no module leads to
ECHOES = 5  # further names for the entries of a shell's output cache
RELEASED = 6  # what counts as let go: the checked function's result, a `with` block's variables
HIDDEN = 7  # objects with a reference that nothing visible explains
UNSEEN_LOOP = 8  # cycles through a reference that the collector does not see
OURS = 9

NOISY = frozenset(
    {"_pytest", "pytest", "pluggy", "xdist", "unittest", "IPython", "ipykernel", "sys", "builtins"}
)
_SHELL_NAMES = re.compile(r"Out|_oh|get_ipython|exit|quit|open")
_SHELL_ECHOES = re.compile(r"_{1,3}|_\d+")

#: No API lists the hooks of os.register_at_fork. A hook of ours that does nothing marks each list.
FORK_MARKS = {
    when: functools.partial(int) for when in ("before", "after_in_parent", "after_in_child")
}
on_fork(**FORK_MARKS)


@dataclass(slots=True)
class Root:
    """A start for paths: an object, or a dictionary of the variables of a module or a frame."""

    held: Any
    phase: int
    key: int  # the same in every reading
    owner: Any = None  # of the variables: a module, a piece of code, or a Node
    module: str = ""
    thread: str = ""  # says which, if it is not the one that reads
    yields: bool = False  # one of its variables is the answer only if nothing else holds an object
    uncounted: tuple[str, ...] = ()  # the variables that a frame holds, unseen by the collector

    @property
    def is_copy(self) -> bool:
        """Whether `held` is a dictionary of our making."""
        return self.owner is not None and self.held is not None and self.key != id(self.held)

    def start(self) -> Node:
        if type(self.owner) is not CodeType:
            return self.owner if type(self.owner) is Node else node_of(self.owner)
        node = code_node("frame", self.owner, self.module)
        if self.thread:
            return replace(node, label=printable(f"{node.label}, in {self.thread}", 200))
        return node


@dataclass(slots=True)
class CallerState:
    """What the code that asks holds by itself, and is not to be blamed for first."""

    entry: object = None  # the checked function
    arguments: Mapping[str, object] = field(default_factory=dict)
    frame: FrameType | None = None  # where a `with` block runs
    let_go: Container[str] = ()  # that frame's variables which count as released
    released: list[object] = field(default_factory=list)  # values that count as released
    new: Container[int] = ()  # ids of objects made during the check


def root_node(label: str, name: str = "", module: str = "") -> Node:
    return make_node(label, name or label, name or label, module, "root")


def modules() -> list[ModuleType]:
    """Return the modules in the order their imports ended: one that defines a name comes first."""
    loaded = {id(m): m for m in list(sys.modules.values()) if is_a(m, ModuleType)}
    return sorted(loaded.values(), key=_was_run_by_hand)


def _was_run_by_hand(module: ModuleType) -> bool:
    """`import` moves a module behind those that it imported. Python does not do so for a script,
    nor pytest for a test module in its importlib mode, and neither leaves import's private mark."""
    spec = instance_dict(module).get("__spec__")
    return not is_a(spec, ModuleSpec) or "_initializing" not in instance_dict(spec)


class Roots:
    """The roots that Python code can list. `heap.py` finds the others by their reference counts."""

    def __init__(self, caller: CallerState) -> None:
        self.all: list[Root] = []
        self.running: dict[int, tuple[CodeType, str]] = {}  # by id, with its module
        self.in_cells: set[int] = set()  # the ids of the variables that frames hold through a cell
        self._caller = caller
        here = threading.get_ident()
        frames = list(_running_frames())
        mine = [frame for thread, frame in frames if thread == here and not is_ours(frame)]
        self._nearest = mine[0] if mine else None
        self._add_modules({id(f.f_globals): f for f in mine[::-1] if not is_function_frame(f)})
        if caller.entry is not None:
            node, arguments = node_of(caller.entry), dict(caller.arguments)
            self.all.append(Root(arguments, STACKS, hash("arguments"), node, yields=True))
            self.all.append(Root(caller.entry, STACKS, hash("entry")))
        names = {
            instance_dict(thread).get("_ident"): instance_dict(thread).get("_name")
            for thread in threading.enumerate()
        }
        frames.reverse()  # an outer function owns what it passes to an inner one
        for thread, frame in sorted(frames, key=lambda pair: pair[0] != here):
            where = f"thread {names[thread]}" if is_name(names.get(thread)) else "another thread"
            self._add_frame(frame, "" if thread == here else where)
        result = {"result": list(caller.released)}
        self.all.append(Root(result, RELEASED, hash("result"), root_node("the result", "result")))
        self._add_interpreter()
        self._nearest = None
        frames.clear()  # a frame of ours that held itself would be a cycle

    def _add_modules(self, executing: dict[int, FrameType]) -> None:
        for module in modules():
            variables = instance_dict(module)
            name = module_name(variables)
            phase = NOISE if package(name) in NOISY else PROGRAM
            if package(name) == "cyclecheck":
                self.all.append(Root(variables, OURS, id(variables), module))
            elif id(variables) in executing or name == "__main__":
                self._add_globals(variables, module, phase, executing.pop(id(variables), None))
            else:
                self.all.append(Root(variables, phase, id(variables), module))
        for frame in executing.values():  # as under exec()
            name = module_name(frame.f_globals) or "<globals>"
            node = make_node(f"module {name}", name, name, name, "module")
            phase = NOISE if package(name) in NOISY else STACKS
            self._add_globals(frame.f_globals, node, phase, frame)

    def _add_globals(
        self, variables: dict[Any, Any], owner: object, phase: int, frame: FrameType | None
    ) -> None:
        """Stand in for a script's variables with copies, since they are of several phases."""
        parts: dict[int, dict[str, object]] = {phase: {}}
        shell = dict.__contains__(variables, "_oh")
        for name, value in list(dict.items(variables)):
            if type(name) is not str:
                name = f"<key {len(parts[phase])}>"
            part = phase
            if frame is self._caller.frame and name in self._caller.let_go:
                part = RELEASED
            elif shell and _SHELL_ECHOES.fullmatch(name):
                part = ECHOES
            elif shell and _SHELL_NAMES.fullmatch(name):
                part = NOISE
            parts.setdefault(part, {})[name] = value
        if shell and "Out" in parts.get(NOISE, ()):  # the name that a user knows goes first
            parts[NOISE] = {"Out": None} | parts[NOISE]
        self.all.append(Root(variables, OURS, id(variables), owner))
        for part, copy in parts.items():
            root = Root(copy, part, hash((id(variables), part)), owner)
            root.yields = frame is self._nearest and part == phase
            self.all.insert(0 if part == NOISE else len(self.all), root)

    def _add_frame(self, frame: FrameType, thread: str) -> None:
        code, module = frame.f_code, module_name(frame.f_globals)
        self.running[id(code)] = (code, module)
        function = is_function_frame(frame)
        if not function and (thread or frame.f_locals is frame.f_globals):
            return
        variables = running_locals(frame, other_thread=bool(thread))
        shared = {*code.co_cellvars, *code.co_freevars}
        self.in_cells.update(id(variables[name]) for name in shared & variables.keys())
        phase = OURS if is_ours(frame) else NOISE if package(module) in NOISY else STACKS
        parts = {phase: variables}
        if frame is self._caller.frame:
            let_go = [name for name in variables if name in self._caller.let_go]
            parts[RELEASED] = {name: variables.pop(name) for name in let_go}
        for part, held in parts.items():
            uncounted = tuple(held.keys() - shared) if function else ()
            key = hash((id(code), part))
            self.all.append(Root(held, part, key, code, module, thread, not thread, uncounted))

    def _add_interpreter(self) -> None:
        hooks = {"gettrace": sys.gettrace(), "getprofile": sys.getprofile()}
        hooks["exception"] = sys.exception()  # type: ignore[assignment]
        for name, value in hooks.items():
            if value is not None:
                node = root_node(f"sys.{name}()", module="sys")
                self.all.append(Root({"": value}, INTERPRETER, hash(name), node))
        for number in signal.Signals:
            if callable(handler := signal.getsignal(number)):
                node = root_node(f"signal.getsignal({number.name})", module="signal")
                self.all.append(Root({"": handler}, INTERPRETER, hash((number.name,)), node))
        # A copy shares the current context's table, which tells that context from the others.
        self.context = contextvars.copy_context()


def _running_frames() -> Iterator[tuple[int, FrameType]]:
    """Yield each running frame with its thread, this thread's first, and none from this module."""
    tops = sys._current_frames()
    here = threading.get_ident()
    tops[here] = sys._getframe()
    for thread in sorted(tops, key=lambda thread: thread != here):
        frame: FrameType | None = tops.pop(thread)
        while frame is not None:
            if frame.f_globals is not globals():
                yield thread, frame
            frame = frame.f_back


def variable_node(variable: object) -> Node:
    """Name a context variable by the global that holds it, if one does."""
    node = node_of(variable)
    for module in modules():
        for name, value in list(instance_dict(module).items()):
            if value is variable and is_name(name):
                owner = node_of(module).module
                path = f"{owner}.{name}"
                return make_node(f"{node.label} ({path})", path, path, owner, "root")
    return node


def touch_frames() -> None:
    """Leave the running frames as a reading would: with a frame object, and a dictionary in it."""
    here = threading.get_ident()
    for thread, frame in _running_frames():
        if is_function_frame(frame):
            running_locals(frame, other_thread=thread != here)


def running_variables() -> list[object]:
    """Return the values of the variables of all running functions but ours."""
    here = threading.get_ident()
    return [
        value
        for thread, frame in _running_frames()
        if is_function_frame(frame) and not is_ours(frame)
        for value in running_locals(frame, other_thread=thread != here).values()
    ]
