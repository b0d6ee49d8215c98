"""Each hint is applied to each shape that gets it, and the cycle goes."""

import sys

import pytest

from cyclecheck import find_cycles
from cyclecheck._cycles.hints import HINTS
from tests.explain.projects import by_cut, loaded

pytestmark = pytest.mark.usefixtures("small_heap")

PRELUDE = """
import asyncio, functools, types, weakref
class Box:
    def method(self): pass
    def lines(self): yield
    async def wait(self): await Pause()
    async def stream(self): yield
class Pause:
    def __await__(self): yield
def fail(): raise KeyError
def drive(awaitable):
    try: awaitable.send(None)
    except StopIteration: pass
"""
CLEAR = ("# done", "box.err = None")
DELETE = ("# done", "del kept")

#: By name: the hint, the faulty code, and each edit that the hint offers as (old, new).
SHAPES = {
    "a local class": (
        "class",
        "def make():\n    class Local: pass\ndef run(): make()",
        ("def make():\n    class Local: pass", "class Local: pass\ndef make(): pass"),
    ),
    "an exec": (
        "namespace",
        "def run():\n    scope = {}\n    exec('def f(): pass', scope)\n    # done",
        ("# done", "scope.clear()"),
    ),
    "a dropped module": (
        "module",
        "def run():\n    m = types.ModuleType('m')\n    exec('def f(): pass', vars(m))\n    # done",
        ("# done", "m.__dict__.clear()"),
    ),
    "a caught exception in a variable": (
        "caught in a variable",
        "def run():\n    try: fail()\n    except KeyError as e: kept = e\n    # done",
        DELETE,
    ),
    "the same in a shared variable": (
        "caught in a variable",
        "def run():\n    try: fail()\n    except KeyError as e: kept = e\n"
        "    (lambda: kept)()\n    # done",
        DELETE,
    ),
    "a frame in its own variable": (
        "variable",
        "import sys\ndef run():\n    kept = sys._getframe()\n    # done",
        DELETE,
    ),
    "a stored exception": (
        "traceback",
        "def run():\n    box = Box()\n    try: fail()\n    except KeyError as e: box.err = e\n"
        "    # done",
        ("box.err = e", "box.err = e.with_traceback(None)"),
        CLEAR,
    ),
    "a chained exception": (
        "caught in an attribute",
        "def run():\n    box = Box()\n    try:\n        try: fail()\n"
        "        except KeyError: raise OSError from None\n"
        "    except OSError as e: box.err = e\n    # done",
        CLEAR,
    ),
    "a chained exception of the same class": (
        "caught in an attribute",
        "def run():\n    box = Box()\n    try:\n        try: fail()\n"
        "        except KeyError: fail()\n    except KeyError as e: box.err = e\n    # done",
        CLEAR,
    ),
    "a group of exceptions": (
        "caught in an attribute",
        "def run():\n    box = Box()\n    try:\n        try: fail()\n"
        "        except* KeyError: raise\n    except Exception as e: box.err = e\n    # done",
        CLEAR,
    ),
    "an exception that is stored and then raised": (
        "caught in an attribute",
        "def run():\n    box = Box()\n    box.err = KeyError()\n    try: raise box.err\n"
        "    except KeyError: pass\n    # done",
        CLEAR,
    ),
    "an exception that another function raises again": (
        "caught in an attribute",
        "def store(box):\n    try: fail()\n    except KeyError as e: box.err = e\n"
        "def run():\n    box = Box()\n    store(box)\n    try: raise box.err\n"
        "    except KeyError: pass\n    # done",
        CLEAR,
    ),
    "a stored exc_info": (
        "caught in an attribute",
        "import sys\ndef run():\n    box = Box()\n    try: fail()\n"
        "    except KeyError: box.err = sys.exc_info()\n    # done",
        CLEAR,
    ),
    "a generator": (
        "generator",
        "def run():\n    box = Box()\n    box.err = box.lines()\n    next(box.err)\n    # done",
        ("# done", "box.err.close()"),
        ("box.lines()", "Box.lines(1)"),
    ),
    "a coroutine": (
        "generator",
        "def run():\n    box = Box()\n    box.err = box.wait()\n    drive(box.err)\n    # done",
        ("# done", "box.err.close()"),
    ),
    "an async generator": (
        "async generator",
        "def run():\n    box = Box()\n    box.err = box.stream()\n    drive(box.err.asend(None))\n"
        "    # done",
        ("# done", "drive(box.err.aclose())"),
    ),
    "a generator beside the object itself": (
        "attribute",
        "def run():\n    box = Box()\n    box.err = [box.lines(), [[box]]]\n    # done",
        CLEAR,
    ),
    "a bound method": (
        "method",
        "def run():\n    box = Box()\n    box.err = {'a': box.method}",
        ("box.method", "Box.method"),
        ("box.method", "weakref.WeakMethod(box.method)"),
    ),
    "a bound method beside a closure": (
        "attribute",
        "def run():\n    box = Box()\n    box.err = [box.method, lambda: box]\n    # done",
        CLEAR,
    ),
    "a recursive function": (
        "recursion",
        "def run():\n    def walk(n): return n and walk(n - 1)\n    walk(2)\n    # done",
        ("# done", "walk = None"),
        ("def run():\n    def walk(n): return n and walk(n - 1)", "def walk(n): 0\ndef run():"),
    ),
    "a function in the list that it uses": (
        "closure",
        "def run():\n    steps = []\n    steps.append(lambda: steps)\n    # done",
        ("# done", "steps = None"),
    ),
    "a stored closure": (
        "function",
        "def run():\n    box = Box()\n    box.err = lambda: box",
        ("lambda: box", "lambda ref=weakref.ref(box): ref()"),
    ),
    "a stored partial": (
        "function",
        "def run():\n    box = Box()\n    box.err = functools.partial(print, box)",
        ("print, box", "print, weakref.ref(box)"),
    ),
    "stored locals": (
        "locals",
        "class Model:\n    def __init__(self, rate): self.given = dict(locals())\n"
        "def run(): Model(1)",
        ("dict(locals())", "{'rate': rate}"),
    ),
    "a cached property": (
        "cached",
        "class Graph:\n    @functools.cached_property\n    def view(self): return [self]\n"
        "def run():\n    graph = Graph()\n    graph.view\n    # done",
        ("functools.cached_property", "property"),
        ("# done", "del graph.view"),
    ),
    "a parent": (
        "weak",
        "class Child:\n    def __init__(self, box): self.box = box\n"
        "def run():\n    box = Box()\n    box.err = Child(box)\n    # done",
        ("self.box = box", "self.box = weakref.proxy(box)"),
        ("# done", "box.err.box = None"),
    ),
    "a parent that cannot be weak": (
        "attribute",
        "class Slim:\n    __slots__ = ('parent',)\n"
        "def run():\n    slim = Slim()\n    slim.parent = slim\n    # done",
        ("# done", "slim.parent = None"),
    ),
    "an exception that is its own cause": (
        "attribute",
        "def run():\n    error = KeyError()\n    error.__cause__ = error\n    # done",
        ("# done", "error.__cause__ = None"),
    ),
    "an attribute whose name is computed": (
        "unnamed attribute",
        "def run():\n    box, name = Box(), 'detour'.upper()\n"
        "    setattr(box, name, box)\n    # done",
        ("# done", "delattr(box, name)"),
    ),
    "a list": (
        "item",
        "def run():\n    items = []\n    items.append(items)\n    # done",
        ("# done", "items.pop()"),
    ),
}
CAUGHT = "def run():\n    try: fail()\n    except KeyError as e: kept = e\n    locals()\n"
SNAPSHOTS = {
    "a copied variable": ("snapshot", CAUGHT + "    # done", ("# done", "del kept; locals()")),
    "a deleted one": ("snapshot", CAUGHT + "    del kept # done", (" # done", "; locals()")),
}
if sys.version_info < (3, 13):
    SHAPES |= SNAPSHOTS


def findings(source):
    with loaded(shapes=PRELUDE + source) as module:
        return by_cut(module.run), find_cycles(module.run, scope="new").findings


def is_hint(text, name):
    rest = text
    for part in HINTS[name].replace("{holder}", "{name}").split("{name}"):
        _, found, rest = rest.partition(part)
        if not found:
            return False
    return not rest and text[:12].split(".")[0] == HINTS[name][:12].split(".")[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_hint_works(shape):
    hint, source, *edits = SHAPES[shape]
    (finding,), _ = findings(source)
    assert is_hint(finding._detail.fix, hint), finding._detail.fix
    for old, new in edits:
        assert old in source
        assert findings(source.replace(old, new)) == ((), ())


def test_every_hint_is_tried():
    assert {hint for hint, *_ in (SHAPES | SNAPSHOTS).values()} == set(HINTS)
