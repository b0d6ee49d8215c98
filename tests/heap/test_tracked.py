"""Listing the heap while tuples are being filled."""

import contextlib
import gc
import threading

import pytest

from cyclecheck import find_cycles
from cyclecheck._runtime.tracked import tracked_objects, young_ids
from tests.support import FREE_THREADED, Node, cuts, run_code

pytestmark = pytest.mark.skipif(FREE_THREADED, reason="nothing stops the other threads there")


@contextlib.contextmanager
def half_built_tuple(length):
    """Keep a thread inside `tuple()`, `length` items in. It goes on when the block ends."""
    there, go, made = threading.Event(), threading.Event(), []

    def items():
        yield from ([] for _ in range(length))
        there.set()
        go.wait()
        yield []

    thread = threading.Thread(target=lambda: made.append(tuple(items())))
    thread.start()
    there.wait()
    try:
        yield
    finally:
        go.set()
        thread.join()
    assert made == [([],) * (length + 1)]


@pytest.mark.parametrize("length", [0, 3, 10, 11, 25, 43, 66, 95])
@pytest.mark.parametrize("generation", [None, 0])
def test_a_thread_finishes_its_tuple_while_we_hold_the_list(length, generation, gc_off):
    marker = []
    with half_built_tuple(length):
        objects = tracked_objects(generation)
    assert any(obj is marker for obj in objects)


def test_the_list_has_the_finished_tuples_and_nothing_of_its_own(gc_off):
    with half_built_tuple(3):
        gc.collect()
        nested = [tuple(tuple([] for _ in range(10)) for _ in range(10))]
        ours, plain = tracked_objects(0), gc.get_objects(0)
    assert len(ours) >= 112
    assert sorted(map(id, [*ours, ours])) == sorted(map(id, plain))


def test_the_young_ids_are_those_of_the_young_objects(gc_off):
    old = []
    gc.collect()
    new = [[] for _ in range(100)]
    ids = set(young_ids())
    assert ids >= set(map(id, new))
    assert id(old) not in ids
    assert len(ids) < 110


def test_a_cycle_through_a_tuple_of_a_doubtful_length(scope):
    def body():
        node = Node()
        node.items = (node,) * 10

    with half_built_tuple(10):
        assert cuts(find_cycles(body, scope=scope)) == ["Node.items"]


def test_checks_beside_a_thread_that_builds_tuples():
    run_code("""
        import sys, threading, cyclecheck
        sys.setswitchinterval(1e-4)
        stop = []

        def build():
            while not stop:
                for length in (5, 12, 30):
                    tuple([number] for number in range(length))

        def body():
            return len([[] for _ in range(5000)])

        thread = threading.Thread(target=build)
        thread.start()
        try:
            for scope in ["new"] * 30 + ["heap"]:
                report = cyclecheck.find_cycles(body, scope=scope)
                assert report.ok, report
            cyclecheck.assert_no_new_objects(body, types=set)()
            assert thread.is_alive()
        finally:
            stop.append(True)
    """)


def test_the_holder_is_a_tuple_that_is_still_being_filled():
    output = run_code("""
        import weakref, cyclecheck

        class Item:
            pass

        def make():
            global watcher
            watcher = weakref.ref(item := Item())
            return item

        def items():
            yield make()
            print(cyclecheck.why_alive(watcher))

        tuple(items())
    """)
    assert "__main__.Item" in output
