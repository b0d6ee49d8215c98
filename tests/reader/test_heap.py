"""One reading of the whole heap, by the C reader and by its twin."""

import collections
import ctypes
import gc
import sys

import pytest

from cyclecheck._heap.graph import view
from cyclecheck._probe import twin
from cyclecheck._probe.primitives import IS_NATIVE, primitives
from tests.support import Node, run_code, slow

both = pytest.mark.parametrize("implementation", [reader, twin], ids=["reader", "twin"])


class Reading:
    def __init__(self, implementation, seeds, expert_for=lambda cls: None):
        with pytest.MonkeyPatch.context() as patch:  # pytest's own heap takes the twin seconds
            patch.setattr(gc, "get_objects", lambda: [seeds])
            objects, self.classes, _, columns = implementation.read_heap(seeds, expert_for)
        self.kinds, self.addresses, self.sizes, self.stamps, self.outside, *rest = map(
            view, columns, "iqqiiiii"
        )
        self.starts, self.targets, self.supplied = rest
        self.objects = {node: objects[node] for node in self.supplied}
        objects.clear()

    def successors(self, node):
        return [self.addresses[n] for n in self.targets[self.starts[node] : self.starts[node + 1]]]

    def facts(self, node):
        cls = self.classes[self.kinds[node]]
        return cls, self.sizes[node], self.outside[node], self.successors(node)


def specimens():
    text = "key" * 7 + str(id(sys))
    return [
        [text, 1.5, text],
        (bytes(100), bytearray(50)),
        {text: [], 3: None},
        collections.defaultdict(list, name=[]),
        {frozenset([text])},
        collections.deque([text], 5),
        Node(first=[], second=text),
        bytes(3000),
    ]


def test_the_reader_agrees_with_its_twin():
    seeds = specimens()
    ours = list(map(Reading(reader, seeds).facts, range(len(seeds))))
    assert ours == list(map(Reading(twin, seeds).facts, range(len(seeds))))
    assert [outside for _, _, outside, _ in ours] == [0] * len(seeds)
    assert ours[2][3] == [id(each) for pair in seeds[2].items() for each in pair]
    assert ours[-1][:2] == (bytes, sys.getsizeof(seeds[-1]))


@both
def test_a_reference_from_c_and_a_change_both_show(implementation):
    seeds = [[], [], []]
    before = Reading(implementation, seeds).stamps[:3].tolist()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(seeds[0]))
    seeds[1].append(None)
    after = Reading(implementation, seeds)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(seeds[0]))
    assert list(after.outside[:3]) == [1, 0, 0]
    assert [old == new for old, new in zip(before, after.stamps, strict=False)] == [
        True,
        False,
        True,
    ]


class Box:
    __slots__ = ()


@both
def test_an_expert_adds_sizes_and_references(implementation):
    def expert_for(cls):
        return (lambda box, size: (12345, [(bytes(77),)])) if cls is Box else None

    seeds = [Box(), [1.5], Box()]
    reading = Reading(implementation, seeds, expert_for)
    assert (reading.sizes[0], reading.successors(1)) == (12345, [id(seeds[1][0])])
    for source, target in zip(reading.supplied[::2], reading.supplied[1::2], strict=True):
        assert reading.successors(source) == [id(Box), reading.addresses[target]]
        assert reading.successors(target) == [id(reading.objects[target][0])]
    assert list(reading.supplied[:4:2]) == [0, 2]


@both
def test_an_experts_error_passes_through_and_nothing_stays_held(implementation, gc_off):
    seeds = [Box()]
    count = sys.getrefcount(seeds[0])
    with pytest.raises(ZeroDivisionError):
        Reading(implementation, seeds, lambda cls: (lambda *_: 1 / 0) if cls is Box else None)
    gc.collect()
    after = sys.getrefcount(seeds[0])
    assert after == count


@pytest.mark.parametrize("implementation", [reader, *slow(twin)])
def test_instances_are_found_in_untracked_containers(implementation):
    wanted = [range(7), range(8), range(9)]
    keys = set(map(id, wanted))
    holder = Node(deep={"key": (wanted.pop(),)}, near=wanted.pop())
    gc.collect(1)
    assert keys <= set(map(id, implementation.find_instances([], (range,), True)))
    assert implementation.find_instances([holder.deep["key"]], (range,), False) == [range(9)]


@pytest.mark.skipif(not IS_NATIVE, reason="the twin is not safe beside other threads")
def test_a_tuple_that_is_being_filled_can_still_be_resized():
    run_code("""
        from cyclecheck._probe.primitives import primitives
        readings = []

        def items():
            for number in range(100):
                if number == 3:
                    readings.append(primitives.read_heap([], lambda cls: None))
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
    """,
        env={"_CYCLECHECK_TWIN": "1"},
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
