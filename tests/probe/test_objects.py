"""What the probe in C takes from an object's memory."""

import gc
import types

import pytest

from cyclecheck._probe import twin
from cyclecheck._probe.primitives import primitives
from tests.support import needs_c_probe

pytestmark = needs_c_probe


def instance_of(base, *arguments, **namespace):
    return lambda: type("Made", (base,), namespace)(*arguments)


MAKERS = [
    instance_of(object),
    instance_of(object, __slots__=("slot", "__dict__")),
    instance_of(object, __dict__=property(lambda self: 1 / 0)),
    instance_of(list),
    instance_of(dict),
    instance_of(tuple, (1, 2, 3)),
    instance_of(int, -(2**70)),
    instance_of(str, "text"),
    instance_of(ValueError),
    types.SimpleNamespace,
    lambda: lambda: None,
]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("count", [0, 3, 29, 40])
def test_attributes_are_read_without_changing_the_object(make, count):
    obj = make()
    values = {f"name{number}": [number] for number in range(count)}
    for name, value in values.items():
        setattr(obj, name, value)
    for name in list(values)[::3]:
        delattr(obj, name)
        del values[name]
    before = list(map(id, gc.get_referents(obj)))
    assert primitives.attributes(obj) == values
    assert list(map(id, gc.get_referents(obj))) == before
    assert twin.attributes(obj) == primitives.attributes(obj) == values


def test_each_instance_has_only_its_own_of_the_names_that_the_class_shares():
    class Shared:
        pass

    early = Shared()
    early.b = 1
    others = [Shared() for _ in range(50)]
    for number, other in enumerate(others):
        setattr(other, f"n{number}", number)
    assert primitives.attributes(early) == {"b": 1}
    assert [primitives.attributes(o) for o in others] == [{f"n{n}": n} for n in range(50)]


@pytest.mark.parametrize("obj", [1, None, "text", (), object(), len])
def test_an_object_without_attributes(obj):
    assert primitives.attributes(obj) == twin.attributes(obj) == {}


def borrows(box):
    return (box, box, (yield))


def owns(box):
    alias = box
    return (box[0], (yield))


def in_a_loop(box):
    for _ in range(3):
        with memoryview(b""):
            print(box, box[0], (yield))


@pytest.mark.parametrize("function", [borrows, owns, in_a_loop])
def test_only_the_references_that_a_generator_owns_are_subtracted(function):
    box = []
    box.append(box)
    box.append(function(box))
    next(box[1])
    objects = [box, box[1]]
    assert primitives.unreachable(objects, []) == []
    del box
    assert len(primitives.unreachable(objects, [])) == 2
    objects[0].clear()
