"""When the heap is too large for a Reading, each check says so, and the program goes on."""

import threading

import pytest

import cyclecheck
from cyclecheck._heap import format as layout
from tests.support import Node, fails

KEPT = []
SAYS_SO = "may have missed something: the heap has more than 1,000 objects"


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(layout, "MOST_OBJECTS", 1000)
    yield
    KEPT.clear()


@pytest.mark.parametrize("ask", [cyclecheck.largest_holders, lambda: cyclecheck.why_alive(KEPT)])
def test_a_report_says_so(ask):
    with pytest.warns(RuntimeWarning, match=SAYS_SO):
        report = ask()
    assert SAYS_SO in " ".join(str(report).split())


def test_the_check_for_objects_warns_and_gives_the_result():
    with pytest.warns(RuntimeWarning, match=SAYS_SO):
        assert cyclecheck.assert_no_new_objects(lambda: KEPT.append(Node()) or 7)() == 7


def test_the_check_for_tensors_warns():
    numpy = pytest.importorskip("numpy")
    with pytest.warns(RuntimeWarning, match=SAYS_SO):
        cyclecheck.assert_no_new_tensors(lambda: KEPT.append(numpy.zeros(3)))()


def test_the_memory_checker_warns():
    with cyclecheck.MemoryChecker() as checker:
        for _ in range(3):
            checker.record_snapshot()
    with pytest.warns(RuntimeWarning, match=SAYS_SO):
        checker.assert_no_leak_if_all_possibly_except_one()
    with pytest.warns(RuntimeWarning, match=SAYS_SO):
        checker.assert_no_new_python_objects()


def test_an_object_that_is_known_to_be_alive_still_fails():
    KEPT.append(Node())

    def block():
        with cyclecheck.assert_freed(KEPT[0]):
            pass

    assert "not looked for: the heap has more than" in str(fails(block))


def test_a_thread_that_is_known_to_run_still_fails():
    end = threading.Event()
    start = threading.Thread(target=end.wait).start
    try:
        text = " ".join(str(fails(cyclecheck.assert_no_new_resources(start, grace=0))).split())
    finally:
        end.set()
    assert "1 thread still running" in text and SAYS_SO in text and "kept no reference" not in text
