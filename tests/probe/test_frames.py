"""A Reading finds every frame and every object once, and leaves the program as it was."""

import contextlib
import gc
import sys
import threading
import weakref

import pytest

from cyclecheck._heap.format import Label, State
from cyclecheck._probe import twin
from cyclecheck._probe.primitives import primitives
from cyclecheck._probe.reading import read_heap
from tests.support import FREE_THREADED, UNTRACED, Node, needs_c_probe, process_state, run_code

pytestmark = needs_c_probe

both = pytest.mark.parametrize("implementation", [primitives, twin], ids=["probe", "twin"])


def node_of(reading, obj):
    (node,) = reading.nodes_at([id(obj)])
    assert node >= 0
    return node


def holders(reading, function, name):
    """Return the target of one variable, by each frame or generator of a function that has it."""
    code = function.__code__
    label = Label.VARIABLE + code.co_varnames.index(name)
    return {
        node: target
        for node in reading.nodes_where(lambda kind: kind.namespace.whole_module == __name__)
        if reading.code(node).live is code
        for target in reading.labelled(node, label)
    }


def assert_held_once(reading, function, held):
    """Return the frame whose variable `held` is all that holds an object, but for known holders."""
    node = node_of(reading, held)
    (frame,) = [f for f, target in holders(reading, function, "held").items() if target == node]
    assert reading.outside[node] == 0
    assert len(set(reading.addresses)) == len(reading)
    return frame


@contextlib.contextmanager
def in_a_thread(function, box):
    """Run a function up to its call of `pause`."""
    arrived, go_on = threading.Event(), threading.Event()
    thread = threading.Thread(target=function, args=(box, lambda: arrived.set() or go_on.wait()))
    thread.start()
    try:
        arrived.wait()
        yield thread
    finally:
        go_on.set()
        thread.join()


def plain(box, pause):
    held = box[0]
    pause()
    return held


def generator(box, pause):
    held = box[0]
    yield pause()
    return held


class Pause:
    def __await__(self):
        yield


async def coroutine(box, pause):
    held = box[0]
    pause()
    await Pause()
    return held


def test_counts_settings_and_instances_stay_as_they_were(gc_off):
    paused = generator([[]], list)
    next(paused)
    text = str(id(paused))
    objects = [Node(name=text), paused, text, {text: ()}, bytearray(3), lambda: None, Pause()]

    def state():
        referents = [list(map(id, gc.get_referents(each))) for each in objects]
        return referents, list(map(sys.getrefcount, objects)), list(map(sys.getsizeof, objects))

    before = state(), process_state()
    reading = read_heap()
    assert (state(), process_state()) == before
    assert min(reading.nodes_at(map(id, objects))) >= 0


def test_a_reading_holds_no_object():
    cls = type("Made", (bytearray,), {})
    instance, function = cls(), lambda: None
    watched = list(map(weakref.ref, (cls, instance, function)))
    reading = read_heap()
    node = node_of(reading, instance)
    del cls, instance, function
    gc.collect()
    assert [each() for each in watched] == [None] * 3
    assert reading.cls(node).name == "Made"


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="exec cannot add a local")
def test_locals_are_not_rewritten():
    early = 1
    exec("rate = 5")
    snapshot = locals()
    early = 2
    read_heap()
    assert primitives.variables(sys._getframe())["early"] == early
    assert (snapshot["early"], snapshot["rate"]) == (1, 5)


def test_the_frames_of_all_threads_are_read_and_get_no_frame_objects():
    boxes = [[]], [[]]
    with in_a_thread(plain, boxes[0]) as first, in_a_thread(plain, boxes[1]) as second:
        readings = read_heap(), read_heap()
    for reading in readings:
        frames = [assert_held_once(reading, plain, box[0]) for box in boxes]
        assert [reading.running_frames[frame] for frame in frames] == [first.ident, second.ident]
    if sys.gettrace() is None:  # A tracer gives every frame its object.
        assert [reading.labelled(frame, Label.FRAME_OBJECT) for frame in frames] == [[], []]


@pytest.mark.parametrize("function", [generator, coroutine])
def test_a_generator_is_read_once_whether_it_runs_or_not(function):
    box, readings = [[]], []
    made = function(box, lambda: readings.append(read_heap()))
    made.send(None)
    running, suspended = readings.pop(), read_heap()
    made.close()
    closed = read_heap()
    assert assert_held_once(running, function, box[0]) in running.running_frames
    assert assert_held_once(suspended, function, box[0]) == node_of(suspended, made)
    assert closed.code(node_of(closed, made)).live is function.__code__
    assert not holders(closed, function, "held")


def test_a_frame_that_only_a_traceback_holds():
    box = [[]]
    with pytest.raises(ZeroDivisionError) as caught:
        plain(box, lambda: 1 / 0)
    reading, frame = read_heap(), caught.tb.tb_next.tb_frame
    assert assert_held_once(reading, plain, box[0]) == node_of(reading, frame)
    frame.clear()
    assert not holders(read_heap(), plain, "held")
    del caught, frame


def test_the_frame_of_a_closed_generator_has_no_variables():
    made = generator([[]], list)
    next(made)
    frame = made.gi_frame
    made.close()
    frame.clear()
    assert primitives.variables(frame) == {}


def test_a_field_that_has_a_running_frame_leads_to_no_second_stack():
    wrapper = sys._getframe().__repr__
    reading = read_heap()
    assert len(set(reading.addresses)) == len(reading)
    assert reading.attribute(node_of(reading, wrapper), "__self__") == node_of(
        reading, wrapper.__self__
    )
    del wrapper


def test_a_suspended_greenlet():
    greenlet = pytest.importorskip("greenlet")
    box, main = [[]], greenlet.getcurrent()
    worker = greenlet.greenlet(lambda: list(map(plain, [box], [main.switch])))
    worker.switch()
    reading = read_heap()
    worker.switch()
    frame = assert_held_once(reading, plain, box[0])
    assert reading.running_frames[frame] == 0
    assert frame in reading.successors(node_of(reading, worker))
    assert node_of(reading, box[0]) not in reading.successors(node_of(reading, worker))


def test_the_main_greenlet_is_read_from_another():
    greenlet = pytest.importorskip("greenlet")
    box, readings = [[]], []
    plain(box, greenlet.greenlet(lambda: readings.append(read_heap())).switch)
    assert readings[0].running_frames[assert_held_once(readings[0], plain, box[0])] == 0


def test_a_greenlet_whose_thread_has_ended():
    pytest.importorskip("greenlet")
    run_code("""
        import threading, greenlet
        from cyclecheck._probe.reading import read_heap
        left = []

        def work():
            main = greenlet.getcurrent()
            left.extend([main, greenlet.greenlet(lambda held: main.switch())])
            left[-1].switch([])

        for _ in range(5):
            (thread := threading.Thread(target=work)).start()
            thread.join()
            assert min(read_heap().nodes_at(map(id, left))) >= 0
    """)


@both
def test_positions_and_variables(implementation):
    with in_a_thread(plain, [[]]) as thread:
        found = [each for each in implementation.running_frames() if each[1] is plain.__code__]
    assert found == [(thread.ident, plain.__code__, globals(), plain.__code__.co_firstlineno + 2)]
    paused, finished, code = generator([[]], list), generator([[]], list), generator.__code__
    next(paused), list(finished)
    found = implementation.generator_frames([paused, finished, None])
    assert found == [(0, code, globals(), code.co_firstlineno + 2)]

    def inner(shared, deleted):
        del deleted
        return implementation.variables(sys._getframe()), lambda: shared

    assert inner(1, 2)[0] == {"shared": 1, "implementation": implementation}


def test_frozen_objects():
    run_code(f"""
        import gc
        from cyclecheck._probe.reading import read_heap
        old = [[bytes(9)]]
        gc.freeze()
        young = [old[0]]
        reading = read_heap()
        nodes = reading.nodes_at(map(id, [old, young, old[0][0]]))
        states = [reading.states[node] for node in nodes]
        assert min(nodes) >= 0 and states[1:] == [{State.TRACKED}, {State.UNTRACKED}]
        if {FREE_THREADED}:
            assert reading.notes.frozen
        else:
            assert states[0] == {State.FROZEN}
            assert bytes(reading.states).count({State.FROZEN}) >= gc.get_freeze_count() > 1000
    """)


def test_the_counts_balance():
    run_code(
        """
        import asyncio, collections
        from cyclecheck._heap.format import Role
        from cyclecheck._probe.reading import read_heap

        class Plain:
            def __init__(self):
                self.items = [self, (set(),), {"key": [], 1: collections.OrderedDict(a=[])}]

        async def work(held):
            await asyncio.sleep(0, [held])

        async def main():
            made = [Plain() for _ in range(50)]
            dictionaries = [vars(each) for each in made[::2]]
            tasks = [asyncio.create_task(work(each)) for each in made]
            await asyncio.sleep(0)
            reading = read_heap()
            nodes = list(reading.nodes_at(map(id, made)))
            for node in nodes:
                nodes += [
                    n for n in reading.successors(node)
                    if reading.states[n] and reading.role(n) < Role.CLASS and n not in nodes
                ]
            assert len(nodes) >= 350 and {reading.outside[node] for node in nodes} == {0}
            # A cache's traversal reports the class of each of its entries, and so does the probe.
            negative = [
                (reading.as_class if reading.role(n) is Role.CLASS else reading.cls)(n).dotted
                for n, count in enumerate(reading.outside) if count < 0
            ]
            assert set(negative) <= {"functools._lru_list_elem"}, negative

        asyncio.run(main())
        """,
        env=UNTRACED,
    )


def test_the_table_of_interned_strings_holds_nothing():
    held = [sys.intern(f"made at {id(object())}")]
    reading = read_heap()
    assert reading.targets.tolist().count(node_of(reading, held[0])) == 1


def test_wide_and_deep_untracked_containers():
    run_code("""
        import gc
        from cyclecheck._probe.reading import read_heap

        wide = [(str(n), (float(n),)) for n in range(20_000)]
        table = {(n, "key"): (n, "value") for n in range(5000)}
        deep = combs = ()
        for n in range(200_000):
            deep = (deep, n)
        for _ in range(50):
            combs = (combs, *[(float(n),) for n in range(1100)], combs)
        for _ in range(3):
            gc.collect()
        expected = [*wide, *(pair[1][0] for pair in wide), *table, *table.values()]
        for nest in deep, combs:
            while nest:
                expected += nest
                nest = nest[0]
        addresses = list(map(id, expected))
        del expected
        reading = read_heap()
        assert not gc.is_tracked(wide[0][1])
        assert min(reading.nodes_at(addresses)) >= 0
        assert len(set(reading.addresses)) == len(reading)
        assert {reading.degree(node) for node in reading.nodes_at(map(id, wide))} == {2}
    """)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="a subinterpreter has no GIL of its own")
def test_beside_a_subinterpreter():
    run_code(
        r"""
        import sys, threading
        from cyclecheck._probe.reading import read_heap
        name = "_xxsubinterpreters" if sys.version_info < (3, 13) else "_interpreters"
        interpreters = __import__(name)
        CODE = "import time\ndef f(n): f(n - 1) if n else time.sleep(0.01)\n" + "f(20);" * 50

        def work():
            other = interpreters.create()
            interpreters.run_string(other, CODE)
            interpreters.destroy(other)

        (thread := threading.Thread(target=work)).start()
        while thread.is_alive():
            reading = read_heap()
            assert "f" not in {reading.code(node).qualname for node in reading.running_frames}
        """,
        env=UNTRACED,
    )


def test_threads_change_the_heap_during_readings():
    run_code("""
        import sys, threading
        from cyclecheck._probe.reading import read_heap
        sys.setswitchinterval(1e-4)
        shared, stop = {}, False

        def pausing(held):
            yield held

        def churn(number):
            while not stop:
                made = type("Made", (), {})()
                made.me, made.paused = made, pausing([made])
                next(made.paused)
                shared[number] = [made, tuple([n] for n in range(9)), {str(number): set(range(9))}]
                (brief := threading.Thread(target=shared.pop, args=(number - 1, None))).start()
                brief.join()

        threads = [threading.Thread(target=churn, args=(n,), daemon=True) for n in range(6)]
        for thread in threads:
            thread.start()
        for _ in range(25):
            reading = read_heap()
            assert len(set(reading.addresses)) == len(reading)
            assert {thread.ident for thread in threads} <= set(reading.running_frames.values())
        stop = True
        for thread in threads:
            thread.join()
    """)
