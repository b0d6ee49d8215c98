"""`gc.get_referents`, made safe for any object.

In Python 3.12 the `_asyncio` module can list freed objects among its referents. Taking a reference
to one frees it twice, and the next walk over that module never ends (CPython's gh-122695). So it is
not asked. Guarded by tests/heap/test_hostile.py.
"""

import functools
import gc
import operator
import sys
from collections.abc import Iterable
from typing import Any

from cyclecheck._runtime.interpreter import LISTS_FREED_OBJECTS


def safe_to_ask(objects: Iterable[object]) -> Iterable[object]:
    """Leave that module out, by an iterator that runs no Python code."""
    if LISTS_FREED_OBJECTS and (module := sys.modules.get("_asyncio")) is not None:
        return filter(functools.partial(operator.is_not, module), objects)
    return objects


def _careful(*objects: object) -> list[Any]:
    return gc.get_referents(*safe_to_ask(objects))


get_referents = _careful if LISTS_FREED_OBJECTS else gc.get_referents
