"""The C callback names one cycle of each shape and counts the rest. The twin names them all."""

import gc
import json
import threading

import pytest

from cyclecheck import find_cycles
from tests.probe import repeats
from tests.support import FREE_THREADED, ON_THE_TWIN, ROOT, Node, needs_c_probe, python

pytestmark = [pytest.mark.usefixtures("small_heap"), needs_c_probe, pytest.mark.cyclecheck_skip]


@pytest.mark.skipif(FREE_THREADED, reason="the twin cannot see a dead class there")
def test_both_give_the_same_report():
    runs = [python("-m", repeats.__name__, cwd=ROOT, env=env) for env in ({}, ON_THE_TWIN)]
    assert [len(done.stderr.splitlines()) for done in runs] == [0, 1]  # The twin announces itself.
    ours, theirs = (json.loads(done.stdout) for done in runs)
    assert ours == theirs
    assert len(ours[0][0]) >= 20


def test_each_kind_is_counted_in_full(scope):
    report = find_cycles(repeats.make_them_all, scope=scope)
    counts = {finding.cuts: finding.count for finding in report.findings}
    for cut in ("Job.a", "Other.a", "Slotted.b", "local b in variable", "class Late", "Early.me"):
        assert counts[cut,] == 60


def test_objects_and_bytes_are_those_of_one_cycle_at_a_time(scope):
    apart = [find_cycles(lambda n=n: repeats.with_payload(n), scope=scope) for n in range(5, 9)]
    report = find_cycles(
        lambda: [repeats.with_payload(5 + n % 4) for n in range(4000)], scope=scope
    )
    (finding,) = report.findings
    assert finding.objects == 1000 * sum(one.findings[0].objects for one in apart)
    assert finding.bytes == 1000 * sum(one.findings[0].bytes for one in apart)
    assert "about" not in str(report)


def test_bytes_that_the_probe_cannot_weigh_are_said_to_be_an_estimate():
    numpy = pytest.importorskip("numpy")

    def make():
        node = Node(view=numpy.zeros(1000)[:1])
        node.me = node

    assert "about" not in str(find_cycles(make))
    report = find_cycles(lambda: [make() for _ in range(2000)])
    assert "made 2,000 times; about " in str(report)
    assert 2000 * 8000 < report.findings[0].bytes < 2000 * 9000


@pytest.mark.skipif(FREE_THREADED, reason="its collections are too few to leave a backlog")
def test_a_worker_with_endless_kinds_of_cycle_is_counted_while_the_main_thread_waits():
    def work():
        for number in range(4000):
            nodes = [Node() for _ in range(2 + number % 7)]
            for place, node in enumerate(nodes):
                node.items = [None] * (number // 7) + [nodes[place - 1]]

    def body():
        (thread := threading.Thread(target=work)).start()
        thread.join()

    report = find_cycles(body)
    assert [finding.count for finding in report.findings] == [4000]
    assert "about" in str(report)
    with pytest.warns(RuntimeWarning, match="only roughly alike"):
        assert find_cycles(body, ignore=["Node.items"]).ok


def test_the_callback_refuses_other_callers():
    with pytest.raises(TypeError, match="only the collector"):
        find_cycles(lambda: gc.callbacks[-1]("start", {}))
