"""The loops over integers: the C against its twin, and dominators against their definition."""

import random
from array import array
from itertools import accumulate, chain

import pytest

from cyclecheck._heap.graph import view
from cyclecheck._probe import twin
from cyclecheck._probe.primitives import primitives

KINDS = 5


def graph(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 40)
    edges = [rng.choices(range(size), k=rng.choice([0, 1, 1, 2, 2, 4, 10])) for _ in range(size)]
    return rng, edges, *columns(edges)


def columns(edges):
    return array("i", accumulate(map(len, edges), initial=0)), array("i", chain(*edges))


def reached(edges, roots, without=None):
    found = [root for root in dict.fromkeys(roots) if root != without]
    for node in found:
        found += [n for n in dict.fromkeys(edges[node]) if n not in found and n != without]
    return set(found)


@pytest.mark.parametrize("implementation", [reader, twin])
def test_a_node_dominates_what_dies_with_it(implementation):
    for seed in range(200):
        rng, edges, starts, targets = graph(seed)
        roots = array("i", rng.choices(range(len(edges)), k=rng.randint(1, 3)))
        sizes = array("q", (rng.randrange(2**40) for _ in edges))
        found = implementation.dominators(starts, targets, sizes, roots)
        holders, held, objects = map(view, found, "iqi")
        alive = reached(edges, roots)
        dying = [alive - reached(edges, roots, node) for node in range(len(edges))]
        assert list(objects) == list(map(len, dying))
        assert list(held) == [sum(sizes[n] for n in dead) for dead in dying]
        for node, holder in enumerate(holders):
            above = [n for n, dead in enumerate(dying) if node in dead and n != node]
            assert holder == min(above, key=objects.__getitem__, default=-1)


def test_a_long_chain_needs_no_recursion():
    size = 200_000 if reader is not twin else 2000
    starts, targets = columns([[min(n + 1, size - 1), max(n - 1, 0)] for n in range(size)])
    found = primitives.dominators(starts, targets, array("q", [1]) * size, array("i", [0]))
    assert list(view(found[2])) == list(range(size, 0, -1))


def search(implementation, seed):
    rng, edges, starts, targets = graph(seed)
    size = len(edges)
    kinds = array("i", rng.choices(range(KINDS), k=size))
    parents, order = array("i", [-1]) * size, array("i", [0]) * size
    phases = bytearray(rng.choices([0, 254, 255], [20, 1, 1], k=size))
    parents[0], phases[0] = 0, 1
    barriers = bytes([0, 0, 0, 1, 2])
    end, (stopped,) = implementation.spread(
        starts, targets, kinds, barriers, parents, phases, order, 0, 1, 1
    )
    addresses, sizes, classes = (
        array("q", (rng.randrange(2**48) for _ in range(length))) for length in (size, size, KINDS)
    )
    layouts = bytes(rng.choices(range(4), k=KINDS))
    tree = (parents, order[:end], array("q", [-7]))
    places = implementation.places(
        starts, targets, kinds, addresses, sizes, classes, layouts, *tree, 2
    )
    return tree, phases, bytes(stopped), list(map(bytes, places))


def test_searches_and_places_agree_with_the_twin():
    for seed in range(300):
        assert search(reader, seed) == search(twin, seed)


@pytest.mark.parametrize("implementation", [reader, twin])
@pytest.mark.parametrize("code", ["i", "q"])
def test_matching_two_readings(implementation, code):
    positions = view(implementation.match(array("q", [5, -9, 2**60, 7]), array("q", [2**60, 7, 5])))
    assert list(positions) == [2, -1, 0, 1]
    values, earlier = array(code, [1, 1, 1, 1]), array(code, [2, 1, 1])
    assert list(view(implementation.differing(values, earlier, positions))) == [1, 2]
    assert not view(implementation.match(array("q"), array("q")))
