"""Small questions about frames and the running event loop."""

import inspect
import sys
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType

from cyclecheck._probe.introspect import module_name
from cyclecheck._probe.primitives import primitives

GENERATORS = (GeneratorType, CoroutineType, AsyncGeneratorType)


def is_function_frame(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def is_ours(frame: FrameType) -> bool:
    return module_name(frame.f_globals).partition(".")[0] == "cyclecheck"


def running_loop() -> object:
    """Return the asyncio loop that is running in this thread, or None. It imports nothing."""
    ask = primitives.attributes(sys.modules.get("asyncio.events")).get("_get_running_loop")
    return None if ask is None else ask()
