"""What the walk may call. A watched program imports this, so it needs built-in modules only."""

import _collections  # type: ignore[import-not-found]
import _io
import builtins
import itertools
from sys import _getframe, modules

globals()["__builtins__"] = dict(vars(builtins))  # out of a mock's reach

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Iterator
    from typing import Any


def _generator() -> "Iterator[None]":
    yield


async def _coroutine() -> None:
    pass


async def _async_generator() -> "AsyncIterator[None]":
    yield


def _class_of_coroutines() -> type:
    (coroutine := _coroutine()).close()
    return type(coroutine)


Module = type(builtins)
_Generator, _Coroutine = type(_generator()), _class_of_coroutines()
_AsyncGenerator = type(_async_generator())
_Getter, _Method = type(vars(type)["__name__"]), type(list.append)
_UNNAMED = (_Generator, _Coroutine, _AsyncGenerator, type(_getframe()), type(_generator.__code__))

# These classes' __sizeof__ runs no Python code.
_TRUSTED = tuple(
    cls
    for module in (builtins, _collections, _io, itertools)
    for cls in (*vars(module).values(), *(_UNNAMED if module is builtins else ()))
    if type(cls) is type and type(vars(cls).get("__sizeof__")) is _Method
)


def loaded(module: str, name: str) -> "Any":
    """Return a global of a module that is imported, or None. No lazy module wakes for it."""
    found = modules.get(module)
    if not issubclass(type(found), Module):
        return None
    return vars(Module)["__dict__"].__get__(found).get(name)


def loaded_class(module: str, name: str) -> "Any":
    cls = loaded(module, name)
    return cls if type(cls) is type else None


def trusted_classes() -> "tuple[type, ...]":
    return (*_TRUSTED, *filter(None, [loaded_class("_decimal", "Decimal")]))


def getters() -> "tuple[Any, ...]":
    """These only load a field. Others may compute, cache or call back into Python."""
    wanted = [
        (type(object().__str__), ("__self__",)),
        (_Generator, ("gi_yieldfrom",)),
        (_Coroutine, ("cr_await",)),
        (_AsyncGenerator, ("ag_await",)),
        (loaded_class("_asyncio", "Future"), ("_loop", "_result", "_exception")),
        (loaded_class("_asyncio", "Task"), ("_coro", "_fut_waiter")),
        (loaded_class("greenlet._greenlet", "greenlet"), ("gr_frame",)),
    ]
    members = [vars(cls).get(name) for cls, names in wanted if cls for name in names]
    return tuple([each for each in members if type(each) is _Getter])
