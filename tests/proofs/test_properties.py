"""The verdicts against an independent oracle. CYCLECHECK_GRAPHS sets how many graphs to try."""

import gc
import os
import weakref

import pytest
from hypothesis import HealthCheck, given, settings

from cyclecheck import find_cycles
from tests.proofs import graphs
from tests.support import FREE_THREADED, cuts

pytestmark = [
    pytest.mark.usefixtures("small_heap"),
    # On 3.15 Hypothesis cannot find the holder of its own generator in a frozen heap.
    pytest.mark.filterwarnings("ignore:It looks like `register_random`"),
]

GRAPHS = int(os.environ.get("CYCLECHECK_GRAPHS", 25 if FREE_THREADED else 100))


def alive(watchers):
    return {number for number, watcher in enumerate(watchers) if watcher() is not None}


def left_for_the_collector(spec, remove=(), among=()):
    """Return the nodes that reference counting alone fails to free, once `remove` is cut.

    Only the nodes in `among` are cut: cutting a live one could let go of a further cycle.
    """
    kinds, edges, keep, _ = spec
    nodes, tags = graphs.build(kinds, edges, range(len(kinds)))
    watchers, kept = list(map(weakref.ref, tags)), [nodes[number] for number in keep]
    for name in remove:
        graphs.cut([nodes[number] for number in among], name)
    del nodes, tags
    before = alive(watchers)
    gc.collect(2 if FREE_THREADED else 0)
    return before - alive(watchers)


def check(spec, order, scope, collect=False):
    kinds, edges, keep, _ = spec
    kept = []

    def body():
        nodes, _ = graphs.build(kinds, edges, order)
        kept.extend([nodes[number] for number in keep])
        del nodes, _
        if collect:
            gc.collect(0)

    report = find_cycles(body, scope=scope)
    kept.clear()  # a kept exception's traceback leads back to this frame
    return report


@settings(
    max_examples=GRAPHS,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(graphs.specs())
def test_random_graphs(gc_off, spec):
    kinds, edges, _, shuffled = spec
    natural = range(len(kinds))
    report = check(spec, natural, "new")

    garbage = left_for_the_collector(spec)
    assert report.ok == (not garbage)
    assert not left_for_the_collector(spec, remove=cuts(report), among=garbage)

    nodes, _ = graphs.build(kinds, edges, natural)
    errors = [node for node in nodes if isinstance(node, LookupError)]
    starts = (
        nodes
        + [error.__traceback__.tb_frame for error in errors]
        + list(map(graphs.box_of, errors))
    )
    for finding in report.findings:
        for path in finding._detail.paths:
            if not any("more references" in edge.name for edge in path):
                assert any(graphs.closes(start, path) for start in starts), report

    def summary(report):
        return sorted((finding.fingerprint, finding.count) for finding in report.findings)

    assert summary(check(spec, shuffled, "new", collect=True)) == summary(report)
    if len(edges) % 8 == 0:  # two full collections each, so only for a sample
        assert summary(check(spec, shuffled, "heap")) == summary(report)
