"""Writing a Reading and analysing it, on heaps of several shapes and sizes."""

import gc
import os
import weakref

import cyclecheck
from cyclecheck._checks.options import Common
from cyclecheck._heap.format import MOST_OBJECTS
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.largest import dominated_bytes, find_largest
from cyclecheck._model.shapes import Origin
from cyclecheck._probe.agent.reading import write_reading
from cyclecheck._probe.allocators.native import trim
from cyclecheck._probe.reading import read_heap
from cyclecheck._watch.loading import load
from tests.benchmarks.measure import Item, Row, cpu, in_new_process, in_turns, peak_growth

OBJECTS = 2_000_000
DEPTH = 100_000
FILE = "heap.reading"

KEPT = []


class Link:
    def __init__(self, following):
        self.following = following


class Branch:
    def __init__(self, left, right):
        self.left, self.right = left, right


def record(number):
    """Return four objects."""
    item = Item()
    item.name, item.parts = str(number), [number + 1000]
    return item


def instances_in_a_dict(size):
    return {item.name: item for item in map(record, range(size // 4))}


def linked_list(size, end=None):
    head = end
    for _ in range(size):
        head = Link(head)
    return head


def binary_tree(size):
    return Branch(binary_tree(size // 2), binary_tree((size - 1) // 2)) if size else None


def nested_dicts(size):
    sizes = {key: (size - 1 + n) // 4 for n, key in enumerate(["north", "east", "south", "west"])}
    return {key: nested_dicts(part) for key, part in sizes.items() if part}


def list_of_ints(size):
    return list(range(1000, 1000 + size))


SHAPES = {
    "instances in a dict": instances_in_a_dict,
    "a linked list": linked_list,
    "a binary tree": binary_tree,
    "nested dicts": nested_dicts,
    "a list of ints": list_of_ints,
}


def fill(shape, objects):
    """Bring the heap to this many objects, the interpreter's own included."""
    missing = objects - len(read_heap())
    gc.disable()
    KEPT.append(SHAPES[shape](missing))
    gc.enable()
    gc.collect()
    trim()


def write():
    write_reading(b"part", MOST_OBJECTS)
    os.replace("part", FILE)


def loaded():
    with open(FILE, "rb") as file:
        return load(file).reading


def analyse():
    rules = Common(strict=True).rules(Origin(__name__))
    holders = find_largest(Heap(loaded()), rules, tensors=False).holders
    route = holders[0].survivors.route
    assert ".KEPT" in [name.name for name, _ in route.steps]


def cost_of_writing(shape, objects):
    """Return the seconds of writing and of a collection, and the MB at the peak and before."""
    fill(shape, objects)
    before = cyclecheck.get_memory_usage("host") / 1e6
    peak = before + peak_growth(write)
    return *in_turns(write, gc.collect), peak, before


def writing():
    # A collection has next to nothing to do for a list of ints, so its time is no goal there.
    for shape, goal in [("instances in a dict", "<= 1.5"), ("a list of ints", "")]:
        ours, collection, peak, before = in_new_process(cost_of_writing, shape, OBJECTS)
        job = f"Write a reading of {OBJECTS:,} objects to a file, {shape}"
        yield Row(job, ours, "gc.collect()", collection, goal)
        yield Row(f"{job}: peak memory", peak, "before", before, "<= 1.05", "MB")


def cost_of_analysis(shape, objects):
    """Return the seconds, and the bytes for each object at the peak, the Reading included."""
    fill(shape, objects)
    write()
    trim()
    peak = peak_growth(analyse) * 1e6 / len(loaded())
    return cpu(analyse), peak


def analysis():
    for shape in SHAPES:
        small, _ = in_new_process(cost_of_analysis, shape, OBJECTS // 10)
        large, peak = in_new_process(cost_of_analysis, shape, OBJECTS)
        job = f"Load and analyse {OBJECTS:,} objects, {shape}"
        yield Row(job, large, f"{OBJECTS // 10:,} objects", small, "<= 12")
        yield Row(f"{job}: peak memory for each object", peak, goal="< 100", unit="B")


def cost_of_depth(links):
    KEPT.append(linked_list(links, end := Item()))
    watcher = weakref.ref(end)
    del end

    def ask():
        (finding,) = cyclecheck.why_alive(watcher).findings
        assert "KEPT" in finding._detail.expression

    return cpu(ask)


def depth():
    shallow, deep = (in_new_process(cost_of_depth, links) for links in (DEPTH, 10 * DEPTH))
    job = f"why_alive at the end of a chain of {10 * DEPTH:,}"
    yield Row(job, deep, f"a chain of {DEPTH:,}", shallow, "<= 12")


def read_with_dominators():
    """Return the number of objects."""
    heap = Heap(read_heap())
    return len(dominated_bytes(heap, heap.reading.sizes))


def in_memory():
    def grow_to(objects):
        gc.disable()
        KEPT.extend(map(record, range(len(KEPT), objects // 4)))
        gc.enable()
        return cpu(gc.collect)

    collection = grow_to(OBJECTS)
    trim()
    peak = peak_growth(read_with_dominators) * 1e6 / read_with_dominators()
    small = cpu(read_with_dominators)
    job = f"Read {OBJECTS:,} objects, with dominators"
    yield Row(job, small, "gc.collect()", collection, "<= 8")
    yield Row("Its peak memory, for each object", peak, goal="< 100", unit="B")
    grow_to(10 * OBJECTS)
    large = cpu(read_with_dominators, 2)
    yield Row(f"Read {10 * OBJECTS:,} objects", large, f"{OBJECTS:,} objects", small, "<= 12")


BENCHMARKS = [writing, analysis, depth, in_memory]
