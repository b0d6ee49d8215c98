"""Every kind of reference has a name."""

import asyncio
import collections
import contextvars
import functools
import threading
import types
import weakref

import pytest

from cyclecheck._capture.references import Namer
from tests.support import Node


class Target:
    def method(self):
        pass

    __call__ = method


class Slots:
    __slots__ = ("__private", "slot")

    def __init__(self, value, private=False):
        setattr(self, "_Slots__private" if private else "slot", value)


def suspended(target):
    yield


def with_attribute(holder, name, target):
    setattr(holder, name, target)
    return holder


def context(target):
    holder = contextvars.Context()
    holder.run(contextvars.ContextVar("request").set, target)
    return holder


def cached(target):
    function = functools.lru_cache(4)(lambda: None)
    function.cache_info = None
    return with_attribute(function, "extra", target)


def future(target):
    holder = asyncio.Future(loop=types.SimpleNamespace(get_debug=bool))
    holder.set_result(target)
    return holder


KEEP = Node()
HOLDERS = {
    ".name": lambda t: Node(name=t),
    ".<str>": lambda t: Node(**{"not a name": t}),
    ".slot": Slots,
    "._Slots__private": lambda t: Slots(t, private=True),
    "[1]": lambda t: [0, t],
    "[0]": lambda t: (t,),
    "[2]": lambda t: collections.deque([0, 0, t]),
    "[<member>]": lambda t: {t},
    "['key']": lambda t: {"key": t},
    "['ordered']": lambda t: collections.OrderedDict(ordered=t),
    "[<str>]": lambda t: {"k" * 41: t},
    "[<int>]": lambda t: {12345: t},
    "[<key>]": lambda t: {t: 1},
    ".default_factory": collections.defaultdict,
    "closure t": lambda t: lambda: t,
    ".cell_contents": types.CellType,
    ".__self__": lambda t: t.method,
    ".__func__": lambda t: types.MethodType(t, 1),
    ".func": functools.partial,
    ".fget": property,
    ".__callback__": lambda t: weakref.ref(KEEP, t),
    ".obj": lambda t: AttributeError(obj=t),
    ".start": lambda t: slice(t, None),
    ".attribute": lambda t: type("Class", (), {"attribute": t}),
    ".tag": lambda t: with_attribute(lambda: None, "tag", t),
    ".note": lambda t: with_attribute(ValueError(), "note", t),
    ".value": lambda t: with_attribute(threading.local(), "value", t),
    ".extra": cached,
    "._result": future,
    "local target": suspended,
    "[ContextVar request]": context,
    ".<iterable>": lambda t: iter(t, None),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_the_name(name):
    target = Target()
    holder = HOLDERS[name](target)
    named = Namer().references(holder, {id(target)})
    assert {(reference.name, held is target) for reference, held in named} == {(name, True)}
