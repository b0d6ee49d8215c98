"""One Reading of the whole heap, by the probe in C and by its twin."""

import ctypes
import gc
import json
import sys

import pytest

from cyclecheck._heap.format import MOST_OBJECTS, Label
from cyclecheck._heap.loading import from_columns
from cyclecheck._heap.notes import Notes
from cyclecheck._probe import reading as probe
from cyclecheck._probe import twin
from cyclecheck._probe.primitives import primitives
from cyclecheck._probe.supplement import Supplement
from cyclecheck._probe.walk_settings import trusted_classes
from tests.probe import specimens
from tests.support import ON_THE_TWIN, ROOT, UNTRACED, Node, needs_c_probe, python, run_code, slow

both = pytest.mark.parametrize("implementation", [primitives, twin], ids=["probe", "twin"])


@pytest.fixture(scope="module")
def descriptions():
    runs = [python("-m", specimens.__name__, cwd=ROOT, env=env) for env in ({}, ON_THE_TWIN)]
    assert [done.returncode for done in runs] == [0, 0], [done.stderr for done in runs]
    return [json.loads(done.stdout) for done in runs]


def flat(description, path=""):
    """Return a description as single facts, whose differences are easy to read."""
    found = {}
    for name, value in description.items():
        if isinstance(value, list) and isinstance(value[0], dict):
            for number, target in enumerate(value):
                found |= flat(target, f"{path}{name}[{number}].")
        else:
            found[path + name] = value
    return found


@needs_c_probe
@pytest.mark.parametrize("name", list(specimens.specimens()))
def test_the_twin_writes_the_same_reading(descriptions, name):
    ours, theirs = (flat(each[name]) for each in descriptions)
    assert ours == theirs


def test_what_a_reading_says_of_the_specimens(descriptions):
    found = {name: flat(each) for name, each in descriptions[0].items()}
    assert {facts["outside"] for facts in found.values() if "outside" in facts} == {0}
    assert found["tuple"]["ITEM[2].size"] == sys.getsizeof(bytes(100))
    assert found["dict"]["KEY[0].text"] == ["kéy\U0001f600\udc80", False]
    assert found["dict"]["VALUE[1].class"][0] == "bytes"
    assert "KEY[1].text" not in found["names"]
    assert found["plain"]["second[0].size"] == sys.getsizeof(bytes(40))
    assert found["slotted"]["a[0].class"] == found["slotted"]["b[0].class"]
    assert found["generator"]["other[0].ITEM[0].class"][0] == "list"
    assert found["coroutine"]["cr_await[0].code"][0] == "pausing"
    assert found["error"]["__traceback__[0].tb_frame[0].held[0].class"][0] == "list"
    assert found["weak"]["is"] == "__main__.Items"
    assert found["variable"]["text"][0] == "request"
    assert (found["truth"]["ITEM[0].is"], found["truth"]["ITEM[1].is"]) == (False, True)


def test_a_reference_from_c_and_a_change_both_show():
    lists = [[], [], []]
    before = probe.read_heap()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(lists[0]))
    lists[1].append(None)
    after = probe.read_heap()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(lists[0]))
    old, new = ([each.stamps[n] for n in each.nodes_at(map(id, lists))] for each in (before, after))
    assert [after.outside[node] for node in after.nodes_at(map(id, lists))] == [1, 0, 0]
    assert [a == b for a, b in zip(old, new, strict=True)] == [True, False, True]


class Box:
    __slots__ = ()


class Marked:
    __slots__ = ()
    marker = None


@both
def test_special_objects_are_handed_back_and_more_can_be_added(implementation):
    special, hidden = [Box(), type("Sub", (Box,), {})(), Marked()], ([bytes(77)],)
    writer = implementation.Writer((Box, "marker"), trusted_classes(), (), MOST_OBJECTS)
    assert writer.objects([*special, [1.5], special[0]], False) == special
    assert writer.objects([hidden, special[0]], True) == []
    writer.stand_ins([(Box, 99, 12345)])
    columns, handles = writer.finish(b"")
    reading = from_columns(columns, Notes(), handles)
    assert len(set(reading.addresses)) == len(reading)
    inner, payload, stand_in = reading.nodes_at([id(hidden[0]), id(hidden[0][0]), 99])
    assert list(reading.successors(inner)) == [payload]
    assert (reading.sizes[stand_in], reading.cls(stand_in).handle(None)()) == (12345, Box)


def test_a_supplied_reference_follows_the_others():
    source, target = [bytes(5)], []
    reading = probe.read_objects([source, target], {id(source): [("name", target)]})
    node, end = reading.nodes_at([id(source), id(target)])
    assert [reading.labels[edge] for edge in reading.edges(node)] == [Label.ITEM, Label.SUPPLIED]
    assert reading.successors(node)[1] == end


def test_an_error_after_the_walk_passes_through_and_nothing_stays_held(monkeypatch, gc_off):
    special = bytearray(5)
    count = sys.getrefcount(special)
    monkeypatch.setattr(Supplement, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        probe.read_heap()
    after = sys.getrefcount(special)
    assert after == count


@pytest.mark.parametrize("implementation", [primitives, *slow(twin)])
def test_instances_are_found_in_untracked_containers(implementation):
    wanted = [range(7), range(8), range(9)]
    keys = set(map(id, wanted))
    holder = Node(deep={"key": (wanted.pop(),)}, near=wanted.pop())
    gc.collect(1)
    assert keys <= set(map(id, implementation.find_instances([], (range,), True)))
    assert implementation.find_instances([holder.deep["key"]], (range,), False) == [range(9)]


@needs_c_probe
def test_a_tuple_that_is_being_filled_can_still_be_resized():
    run_code("""
        from cyclecheck._probe.reading import read_heap
        readings = []

        def items():
            for number in range(100):
                if number == 3:
                    readings.append(read_heap())
                yield [number]

        assert len(tuple(items())) == 100
    """)


@pytest.mark.slow
def test_the_checks_work_on_the_twin():
    run_code(
        """
        import cyclecheck
        KEPT = []
        cyclecheck.assert_no_new_objects(lambda: [[]])()
        try:
            cyclecheck.assert_no_new_objects(lambda: KEPT.append([]), output_dir=False)()
        except cyclecheck.LeakError as error:
            cuts = [finding.cuts for finding in error.report.findings]
        assert cuts == [("__main__.KEPT",)]
        assert "__main__.KEPT[4]" in str(cyclecheck.why_alive(KEPT[4]))
        assert not cyclecheck.largest_holders(min_bytes=1_000_000).findings
    """,
        env=ON_THE_TWIN | UNTRACED,
    )


@pytest.mark.skipif(sys.version_info < (3, 12), reason="no object is immortal")
def test_immortal_objects_stay_so():
    run_code("""
        import sys, cyclecheck
        immortal = [None, True, 1, "", (), int, str, type]
        before = list(map(sys.getrefcount, immortal))
        cyclecheck.why_alive(sys.path)
        cyclecheck.find_cycles(lambda: (loop := [*immortal]).append(loop))
        assert list(map(sys.getrefcount, immortal)) == before
    """)
