"""A file of `save_heap`, in the code that Chromium's Memory panel loads snapshots with."""

import json

import pytest

from tests.browser.test_pages import browser  # noqa: F401
from tests.support import run_code

WORKER = "devtools://devtools/bundled/entrypoints/heap_snapshot_worker/heap_snapshot_worker.js"

# One `Order` is in the cache alone, one is shared with a variable, and one with garbage.
PROGRAM = """
    import gc, json, types, cyclecheck
    from cyclecheck._heap.roots import Heap
    from cyclecheck._leaks.largest import dominated_bytes
    from cyclecheck._probe.reading import read_heap

    class Cache: pass
    class Lost: pass
    class Order:
        def __init__(self, size):
            self.payload = types.SimpleNamespace(data=bytearray(size))
            self.callback = lambda: size

    gc.disable()
    CACHE, lost = Cache(), Lost()
    CACHE.orders = {"alone": Order(1_000_000), "shared": Order(2_000_000), "lost": Order(4_000_000)}
    SHARED = CACHE.orders["shared"]
    lost.me, lost.order, lost.data = lost, CACHE.orders["lost"], bytearray(8_000_000)
    del lost
    assert cyclecheck.save_heap("heap.heapsnapshot")

    reading = read_heap()
    held = dominated_bytes(Heap(reading), reading.sizes)
    ours = {
        name: sorted(held[node] for node in reading.nodes_where(lambda k: k.cls.dotted == name))
        for name in ("__main__.Cache", "__main__.Order")
    }
    print(json.dumps(ours))
"""

# DevTools works out the dominators behind a message port, which is usually a second worker's.
LOAD = """async text => {
    const {HeapSnapshot, HeapSnapshotLoader} = await import(location.href);
    const problems = [];
    const sendEvent = (name, data) => name === "BrokenSnapshot" && problems.push(data);
    const loader = new HeapSnapshotLoader.HeapSnapshotLoader({sendEvent});
    for (let at = 0; at < text.length; at += 100000) loader.write(text.slice(at, at + 100000));
    loader.close();
    const channel = new MessageChannel();
    channel.port2.addEventListener("message", ({data}) => {
        if (data.problemReport) problems.push(data.problemReport);
    });
    new HeapSnapshot.SecondaryInitManager(channel.port1);
    const snapshot = await loader.buildSnapshot(channel.port2);
    const retained = {}, retainers = {};
    for (const nodes = snapshot.allNodes(); nodes.hasNext(); nodes.next()) {
        const node = nodes.item(), name = node.className();
        if (!name.startsWith("__main__.")) continue;
        (retained[name] ??= []).push(node.retainedSize());
        for (const edges = node.retainers(); edges.hasNext(); edges.next()) {
            const edge = edges.item();
            (retainers[name] ??= []).push(`${edge.name()} in ${edge.node().name()}`);
        }
    }
    return {problems, retained, retainers};
}"""


@pytest.fixture(scope="module")
def sizes(browser, tmp_path_factory):  # noqa: F811
    """What DevTools makes of a snapshot, and our own retained sizes in the same heap."""
    folder = tmp_path_factory.mktemp("snapshot")
    ours = json.loads(run_code(PROGRAM, cwd=folder))
    page = browser.new_page(offline=True)
    page.goto(WORKER)
    devtools = page.evaluate(LOAD, (folder / "heap.heapsnapshot").read_text())
    page.close()
    return devtools, ours


def test_devtools_finds_nothing_wrong_and_shows_our_names(sizes):
    devtools, _ = sizes
    assert devtools["problems"] == []
    assert devtools["retainers"]["__main__.Cache"] == [".CACHE in variables of module __main__"]
    assert "['alone'] in dict" in devtools["retainers"]["__main__.Order"]


def test_its_retained_sizes_are_ours(sizes):
    devtools, ours = sizes
    assert {name: sorted(devtools["retained"][name]) for name in ours} == ours
    assert [size // 100_000 for size in ours["__main__.Cache"]] == [50]
    assert [size // 100_000 for size in devtools["retained"]["__main__.Lost"]] == [80]
