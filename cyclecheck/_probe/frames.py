"""Read the variables of frames and generators, and leave them holding what they held."""

import gc
import inspect
import sys
from collections.abc import Iterable
from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, GeneratorType
from typing import Any

from cyclecheck._probe.interpreter import LOCALS_SNAPSHOT
from cyclecheck._probe.introspect import is_a, module_name
from cyclecheck._probe.primitives import primitives

GENERATORS = (GeneratorType, CoroutineType, AsyncGeneratorType)
_PREFIXES = {id(GeneratorType): "gi", id(CoroutineType): "cr", id(AsyncGeneratorType): "ag"}


def generator_frame(generator: object) -> FrameType | None:
    frame: FrameType | None = getattr(generator, _PREFIXES[id(type(generator))] + "_frame")
    return frame


def generator_code(generator: object) -> CodeType:
    code: CodeType = getattr(generator, _PREFIXES[id(type(generator))] + "_code")
    return code


def is_function_frame(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def is_ours(frame: FrameType) -> bool:
    return module_name(frame.f_globals).partition(".")[0] == "cyclecheck"


def running_loop() -> object:
    """Return the asyncio loop that is running in this thread, or None. It imports nothing."""
    ask = primitives.attributes(sys.modules.get("asyncio.events")).get("_get_running_loop")
    return None if ask is None else ask()


def _by_name(variables: Iterable[tuple[object, object]]) -> dict[str, Any]:
    """A namespace takes keys of any type, and hashing one could run its code."""
    pairs = enumerate(list(variables))
    return {key if type(key) is str else f"<key {n}>": value for n, (key, value) in pairs}


def running_locals(frame: FrameType, *, other_thread: bool = False) -> dict[str, Any]:
    """Return a copy of the variables of a frame that is on a stack."""
    variables = frame.f_locals
    if not is_function_frame(frame):
        return _by_name(dict.items(variables)) if is_a(variables, dict) else {}
    copy = _by_name(variables.items())
    if LOCALS_SNAPSHOT:
        # The snapshot would pin variables that the code deletes later. It must stay if the code
        # holds it, or if a trace function in another thread is about to copy it back.
        only_the_frame_holds_it = sys.getrefcount(variables) == 3
        if only_the_frame_holds_it and not (other_thread and frame.f_trace is not None):
            variables.clear()
    return copy


def stopped_locals(frame: FrameType, holder: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the variables of a finished or suspended frame, and its own `f_locals` snapshot.

    `holder` is the frame or its generator. A stale snapshot can be the very reference that closes
    a cycle, so it is put back as it was.
    """
    if not LOCALS_SNAPSHOT or not is_function_frame(frame):
        return running_locals(frame), {}
    dicts = {id(d): dict.copy(d) for d in gc.get_referents(holder) if type(d) is dict}
    snapshot = frame.f_locals
    variables = _by_name(snapshot.items())
    snapshot.clear()
    snapshot.update(dicts.get(id(snapshot), ()))
    if id(snapshot) not in dicts:
        primitives.untrack_if_empty(snapshot)
    return variables, snapshot
