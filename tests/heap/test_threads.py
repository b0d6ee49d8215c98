"""Other threads go on while garbage is being examined."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cyclecheck import find_cycles
from cyclecheck._collector import observer as watch
from cyclecheck._collector.hook import Monitor
from cyclecheck._collector.pace import OUTPACED
from cyclecheck._explain.cycles import Tally
from tests.support import FREE_THREADED, Node, cuts, make_cycle, process_state

pytestmark = pytest.mark.cyclecheck_skip  # an outer check would set off the patches too

counts_the_backlog = pytest.mark.skipif(
    FREE_THREADED, reason="there the collector resets its count until memory has grown by a tenth"
)


def make_cycles(count):
    for _ in range(count):
        make_cycle()


@pytest.fixture
def meanwhile(monkeypatch):
    """A list of counts: while each cycle is examined, another thread makes the next that many."""
    counts, add = [], Tally.add
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        def add_slowly(self, cycle, imported):
            add(self, cycle, imported)
            if counts:
                pool.submit(make_cycles, counts.pop(0)).result()

        monkeypatch.setattr(Tally, "add", add_slowly)
        yield counts


@counts_the_backlog
@pytest.mark.parametrize("then", [gc.collect, lambda: [[] for _ in range(50_000)], list])
def test_a_backlog_goes_unexamined_and_the_report_says_so(meanwhile, then, scope):
    meanwhile.append(30_000)
    report = find_cycles(lambda: (make_cycle(), then()), scope=scope)
    assert cuts(report) == ["Node.me"]
    assert report.findings[0].count == 1
    assert OUTPACED in str(report)


@counts_the_backlog
def test_a_check_that_was_outpaced_does_not_pass_quietly(meanwhile, scope):
    meanwhile.append(30_000)
    with pytest.warns(RuntimeWarning, match=OUTPACED):
        assert find_cycles(make_cycle, scope=scope, ignore=["Node.me"]).ok


def test_a_check_ends_although_the_garbage_does_not(meanwhile, scope):
    meanwhile += [1] * 10_000
    report = find_cycles(lambda: make_cycles(150), scope=scope)
    assert 150 < report.findings[0].count <= 600


def test_beside_an_idle_thread_every_cycle_counts(meanwhile, scope, gc_off):
    report = find_cycles(lambda: make_cycles(15_000), scope=scope)
    assert report.findings[0].count == 15_000
    assert OUTPACED not in str(report)


@pytest.mark.parametrize("generation", [0, 1, 2])
@pytest.mark.parametrize("outlives", [False, True])
def test_what_a_thread_makes_as_a_collection_starts_is_new(generation, outlives, monkeypatch):
    note, kept, turns = watch.Observer.note, [], [None]

    def work():
        node = Node()
        node.me = node
        kept.extend([node] * outlives)

    def note_and_switch(self, *arguments):
        note(self, *arguments)
        if turns:
            turns.clear()
            pool.submit(work).result()

    monkeypatch.setattr(watch.Observer, "note", note_and_switch)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        report = find_cycles(lambda: (gc.collect(generation), kept.clear()), scope="new")
    assert (cuts(report), report.findings[0].count) == (["Node.me"], 1)


@pytest.mark.skipif(FREE_THREADED, reason="needs generations")
def test_no_collection_runs_while_the_generations_are_read(monkeypatch):
    young_objects, events = watch.young_objects, []
    thread = threading.Thread(target=lambda: (gc.collect(0), events.append("collected")))

    def read_slowly(generation):
        thread.start()
        thread.join(0.2)
        events.append("read")
        return young_objects(generation)

    monkeypatch.setattr(watch, "young_objects", read_slowly)
    assert cuts(find_cycles(make_cycle, scope="new")) == ["Node.me"]
    thread.join()
    assert events == ["read", "collected"]


def test_another_thread_collects_just_as_the_check_starts(monkeypatch):
    planted, thread = watch.Canary, threading.Thread(target=gc.collect, args=(0,))

    def plant_slowly():
        canary = planted()
        thread.start()
        thread.join(0.2)
        return canary

    monkeypatch.setattr(watch, "Canary", plant_slowly)
    assert "missed" not in str(find_cycles(thread.join, scope="new"))


def test_the_code_raises_while_another_thread_is_collecting(monkeypatch, scope):
    before, there, look = process_state(), threading.Event(), Monitor._look_ahead
    thread = threading.Thread(target=gc.collect)

    def look_slowly(*arguments):
        look(*arguments)
        there.set()
        time.sleep(0.2)

    def body():
        monkeypatch.setattr(Monitor, "_look_ahead", look_slowly)
        thread.start()
        there.wait()
        raise KeyError

    with pytest.raises(KeyError):
        find_cycles(body, scope=scope)
    thread.join()
    assert process_state() == before
