"""Where a search for holders starts, in the order in which a reader would want to hear of it."""

import contextvars
import re
import sys
import threading
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

from cyclecheck._capture.nodes import make_node, node_of
from cyclecheck._capture.references import local, reference
from cyclecheck._model.shapes import Node, Reference, ReferenceKind, package
from cyclecheck._model.text import NAME_LIMIT, is_name, printable
from cyclecheck._runtime.frames import is_function_frame, is_ours, running_locals
from cyclecheck._runtime.introspect import instance_dict, is_a, module_name

# Test runners and shells refer to almost everything, so they explain the least.
_NOISE = frozenset(
    {"_pytest", "pytest", "pluggy", "xdist", "unittest", "IPython", "ipykernel", "sys", "builtins"}
)
_SHELL_NAMES = re.compile(r"Out|_oh|get_ipython|exit|quit|open")
_SHELL_ECHOES = re.compile(r"_{1,3}|_\d+")  # further names for entries of the output cache

PROGRAM, STACKS, NOISE, CALLER, RELEASED = range(5)


def is_noise(node: Node) -> bool:
    return package(node.module) in _NOISE and node.role == "object"


@dataclass(slots=True)
class Root:
    """`held` is reached from `node` through `name`; without a name, the root is `held` itself."""

    held: object
    node: Node | None = None
    name: Reference | None = None
    variable: object = None  # a context variable, whose node is worked out only if it is needed

    def start(self) -> Node:
        if self.node is None:
            self.node = node_of(self.held) if self.name is None else _variable_node(self.variable)
        return self.node


@dataclass(slots=True)
class CallerState:
    """What the code that asks holds by itself, and is not to be blamed for first."""

    entry: object = None  # the checked function
    arguments: Mapping[str, object] = field(default_factory=dict)
    frame: FrameType | None = None  # where a `with` block runs
    let_go: Container[str] = ()  # that frame's variables which count as released
    released: list[object] = field(default_factory=list)  # values that count as released
    new: Container[int] = ()  # ids of objects made during the check
    ours: Container[int] = ()  # ids of our own objects, which no root is meant to reach
    # If given, the caller's own variables for a target are counted here, by id, and are no roots.
    discounted: Counter[int] | None = None


def modules() -> list[ModuleType]:
    """Return the modules in the order their imports ended: one that defines a name comes first."""
    loaded = {id(m): m for m in list(sys.modules.values()) if is_a(m, ModuleType)}
    return sorted(loaded.values(), key=_was_run_by_hand)


def _was_run_by_hand(module: ModuleType) -> bool:
    """`import` moves a module behind those that it imported. Python does not do so for a script,
    nor pytest for a test module in its importlib mode, and neither leaves import's private mark."""
    spec = instance_dict(module).get("__spec__")
    return not is_a(spec, ModuleSpec) or "_initializing" not in instance_dict(spec)


def find_roots(
    targets: Container[int], caller_state: CallerState
) -> tuple[list[list[Root]], set[int]]:
    """Return the roots of each phase, and the ids of objects that no search should enter."""
    phases: list[list[Root]] = [[] for _ in range(RELEASED + 1)]
    closed = {id(sys.modules)}
    libraries: list[dict[str, object]] = []  # the globals of the modules so far
    stack = [frame for frame in _stack(sys._getframe(1)) if not is_ours(frame)]
    split = {id(frame.f_globals): frame for frame in stack[::-1] if not is_function_frame(frame)}

    def add(phase: int, frame: FrameType | None, name: str, root: Root) -> None:
        if frame is caller_state.frame and name in caller_state.let_go:
            phase = RELEASED
        elif id(root.held) in targets and (frame in stack[:1] or phase == STACKS):
            if caller_state.discounted is not None:
                caller_state.discounted[id(root.held)] += 1
                return
            phase = CALLER
        phases[phase].append(root)

    def add_globals(variables: dict[str, object], node: Node, phase: int) -> None:
        closed.add(id(variables))
        shell = "_oh" in variables
        for name, value in list(variables.items()):
            if type(name) is str and any(d.get(name, closed) is value for d in libraries):
                continue  # imported from there
            shown = name if is_name(name, NAME_LIMIT) else "<key>"
            root = Root(value, node, reference(ReferenceKind.ATTRIBUTE, f".{shown}"))
            if shell and _SHELL_ECHOES.fullmatch(shown):
                phases[CALLER].append(root)
            elif shell and _SHELL_NAMES.fullmatch(shown):
                phases[NOISE].insert(0 if shown == "Out" else len(phases[NOISE]), root)
            else:
                add(phase, split.get(id(variables)), shown, root)

    for module in modules():
        variables = instance_dict(module)
        closed.add(id(module))
        name = module_name(variables)
        phase = NOISE if package(name) in _NOISE else PROGRAM
        if package(name) == "cyclecheck":
            closed.add(id(variables))
        elif id(variables) in split or name == "__main__":
            add_globals(variables, node_of(module), phase)
        else:
            phases[phase].append(Root(module))
            libraries += [variables] * (phase == PROGRAM)
    phases[PROGRAM] += _context_roots()

    if caller_state.entry is not None:
        node = node_of(caller_state.entry)
        phases[STACKS] += [
            Root(value, node, local(n)) for n, value in caller_state.arguments.items()
        ]
        phases[STACKS].append(Root(caller_state.entry))
    for frame in stack:
        node = node_of(frame)
        phase = NOISE if package(node.module) in _NOISE else STACKS
        if id(frame.f_globals) in split and id(frame.f_globals) not in closed:  # as under exec()
            name = node.module or "<globals>"
            add_globals(
                frame.f_globals, make_node(f"module {name}", name, name, name, "module"), phase
            )
        if is_function_frame(frame) or frame.f_locals is not frame.f_globals:
            for name, value in running_locals(frame).items():
                add(phase, frame, name, Root(value, node, local(name)))
    phases[STACKS] += _other_threads()
    returned = make_node("the result", "result", "result", "", "root")
    phases[RELEASED] += [Root(value, returned, local("result")) for value in caller_state.released]
    return phases, closed


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def running_frames() -> list[tuple[int, FrameType]]:
    """Return every running frame that is not ours, with its thread's identifier.

    A frame of ours that held itself would keep all that it had looked at until a collection.
    """
    return [
        (thread, frame)
        for thread, top in sys._current_frames().items()
        for frame in _stack(top)
        if not is_ours(frame)
    ]


def our_variables() -> list[object]:
    """Return the values of the variables of our own functions that led to this call."""
    frames = [f for f in _stack(sys._getframe(1)) if is_ours(f) and is_function_frame(f)]
    return [value for frame in frames for value in running_locals(frame).values()]


def _other_threads() -> Iterator[Root]:
    names = {
        instance_dict(thread).get("_ident"): instance_dict(thread).get("_name")
        for thread in threading.enumerate()
    }
    for thread, frame in running_frames():
        if thread != threading.get_ident() and is_function_frame(frame):
            name = names.get(thread)
            where = f"thread {name}" if is_name(name) else "another thread"
            node = node_of(frame)
            node = replace(node, label=printable(f"{node.label}, in {where}", 200))
            for variable, value in running_locals(frame, other_thread=True).items():
                yield Root(value, node, local(variable))


def _context_roots() -> Iterator[Root]:
    for variable, value in contextvars.copy_context().items():
        yield Root(value, None, reference(ReferenceKind.ATTRIBUTE, ".get()"), variable)


def _variable_node(variable: object) -> Node:
    """Name a context variable by the global that holds it, if one does."""
    node = node_of(variable)
    for module in modules():
        for name, value in list(instance_dict(module).items()):
            if value is variable and is_name(name):
                owner = node_of(module).module
                path = f"{owner}.{name}"
                return make_node(f"{node.label} ({path})", path, path, owner, "root")
    return node
