"""Print what a Reading says of varied objects: python -m tests.probe.specimens"""

import collections
import contextvars
import functools
import gc
import json
import types
import weakref

from cyclecheck._heap.format import Label, Role
from cyclecheck._probe.reading import read_heap


class Plain:
    def __init__(self):
        self.first, self.second = [], bytes(40)

    def method(self):
        pass


class Slotted:
    __slots__ = ("a", "b", "unset")

    def __init__(self):
        self.a = self.b = []


class Items(list):
    pass


class Table(dict):
    pass


class Boastful:
    __slots__ = ()

    def __sizeof__(self):
        raise AssertionError


def closure(held):
    def inner(default=[], *, named=bytes(9)):  # noqa: B006
        return held

    return inner


@types.coroutine
def pausing(held):
    other = [held]
    yield other


async def waiting(held):
    await pausing(held)


def started(generator):
    """The twin has to give a generator its frame object, so each has one from the start."""
    generator.send(None)
    for each in filter(None, [generator, getattr(generator, "cr_await", None)]):
        assert getattr(each, "gi_frame", None) or each.cr_frame
    return generator


def failing(held):
    raise KeyError(held)


def caught():
    try:
        failing([])
    except KeyError as error:
        return error.with_traceback(error.__traceback__.tb_next)


def specimens():
    text, items = "".join(["ké", "y\U0001f600\udc80"]), Items([[], bytes(5)])
    items.name = []
    return {
        "list": [text, float("1.5"), text, 10 ** int("40")],
        "tuple": (bytes(100), bytearray(50), []),
        "dict": {text: [], int("3000"): bytes(3)},
        "names": {"name": [], "long" * int("30"): []},
        "defaultdict": collections.defaultdict(list, name=[]),
        "ordered": collections.OrderedDict(name=[]),
        "set": {frozenset([bytes(7)])},
        "deque": collections.deque([text], 5),
        "plain": Plain(),
        "slotted": Slotted(),
        "boastful": Boastful(),
        "items": items,
        "table": Table(name=[]),
        "namespace": types.SimpleNamespace(name=[]),
        "method": Plain().method,
        "closure": closure([]),
        "partial": functools.partial(len, [], name=[]),
        "generator": started(pausing([])),
        "coroutine": started(waiting([])),
        "error": caught(),
        "weak": weakref.ref(items),
        "variable": contextvars.ContextVar("".join(["re", "quest"])),
        "truth": [True, False],
        "class": [Plain, types],
    }


def label_name(reading, node, label):
    """The twin numbers the fields of a class in another order."""
    if label >= Label.VARIABLE:
        return reading.code(node).variables[label - Label.VARIABLE]
    if label >= Label.FIELD:
        return reading.cls(node).fields[label - Label.FIELD].name
    return Label(label).name


def describe(reading, node, above=()):
    """Describe a node and what it leads to, up to the objects that the whole program shares."""
    cls, code, text = reading.cls(node), reading.code(node), reading.text(node)
    found = {"class": [cls.dotted, cls.role.name, cls.flags, cls.header, cls.bases]}
    if code:
        found["code"] = [*code[:-1], *reading.namespace(node)]
    if text:
        found["text"] = text
    if cls.role is Role.CLASS:
        return found | {"is": reading.as_class(node).bases}
    if cls.role is Role.MODULE:
        return found | {"is": reading.namespace(node)}
    if cls.role is Role.BOOL:
        return found | {"is": reading.is_true(node)}
    is_shared = cls.dotted in ("code", "builtin_function_or_method")
    if is_shared or node in above or (text and text.is_interned) or reading.degree(node) > 24:
        return found
    if (target := reading.weak_target(node)) is not None:
        found["is"] = reading.cls(target).dotted
    found |= {"size": reading.sizes[node], "state": reading.states[node]}
    found["outside"] = reading.outside[node] if cls.dotted not in ("str", "int") else None
    for edge in reading.edges(node):
        name, target = label_name(reading, node, reading.labels[edge]), reading.targets[edge]
        # The twin takes an empty field for None, and up to 3.12 it gives each frame its locals.
        if reading.is_exactly(target, "NoneType") or name == "LOCALS":
            continue
        if cls.role is not Role.FUNCTION or name.startswith(("__closure", "__def", "__kwdef")):
            found.setdefault(name, []).append(describe(reading, target, (*above, node)))
    return found


if __name__ == "__main__":
    gc.disable()
    SPECIMENS = specimens()
    READING = read_heap()
    NODES = dict(zip(SPECIMENS, READING.nodes_at(map(id, SPECIMENS.values())), strict=True))
    print(json.dumps({name: describe(READING, node) for name, node in NODES.items()}))
