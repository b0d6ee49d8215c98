"""save_heap. tests/browser/test_devtools.py opens its files in DevTools."""

import os
import re
import secrets
import sys
import textwrap

import pytest

import cyclecheck
from cyclecheck._checks import save_heap as check
from cyclecheck._probe.reading import HeapTooLarge
from cyclecheck._render import heapsnapshot
from tests.heapsnapshots import Snapshot
from tests.support import ROOT, UNTRACED, python

SHOP = """
    import collections, contextvars, functools, gc, os, signal, threading, types, weakref
    from cyclecheck import Report, save_heap
    import cyclecheck

    class Order:
        def __init__(self, size=0):
            self.payload = bytearray(size)
        def total(self): pass
    class Line:
        __slots__ = ("order",)
    class Lost: pass
    class Unseen: pass

    def remember(order):
        return lambda: order
    def numbers(order):
        yield
    def fail(order):
        raise ValueError

    ORDERS = [Order(1000), Order(2000), Order(3000)]
    QUEUE, SEEN, BY_NAME = collections.deque(ORDERS), {ORDERS[0]}, {"first": ORDERS[0]}
    LINE = Line()
    LINE.order = ORDERS[1]
    SPACE = types.SimpleNamespace(order=ORDERS[2])
    CALLBACK, GENERATOR, METHOD = remember(ORDERS[0]), numbers(ORDERS[1]), ORDERS[2].total
    OTHERS = [functools.partial(fail, LINE), iter(ORDERS), weakref.ref(ORDERS[0], print), (LINE, 1)]
    OTHERS += [collections.defaultdict(list, first=LINE), collections.OrderedDict(first=LINE)]
    try:
        fail(ORDERS[2])
    except ValueError as error:
        ERROR = error
    signal.signal(signal.SIGINT, remember(Order(5000)))
"""
SCENE = """
    import ctypes
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(Unseen()))
    REPORT = cyclecheck.largest_holders()

    gc.disable()
    pages = [bytearray(6000)]
    lost = Lost()
    lost.me, lost.pages, lost.order = lost, pages, ORDERS[0]
    del lost, pages

    def serve():
        current = Order(4000)
        assert save_heap("heap.heapsnapshot") is True
    serve()
    print(id(ORDERS), id(ORDERS[0]))
"""


def run(folder, *parts, **variables):
    (folder / "shop.py").write_text("".join(map(textwrap.dedent, parts)))
    done = python(folder / "shop.py", cwd=folder, env={**UNTRACED, **variables})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    addresses = run(folder, SHOP, SCENE).split()
    snapshot = Snapshot(folder / "heap.heapsnapshot")
    snapshot.folder, snapshot.addresses = folder, addresses
    return snapshot


def test_every_node_hangs_from_the_root_without_shortcuts(shop):
    pending, reached = [shop.nodes[0]], {shop.nodes[0]}
    for node in pending:
        found = {edge.target for edge in node.edges if edge.type not in ("weak", "shortcut")}
        pending += found - reached
        reached |= found
    assert len(reached) == len(shop.nodes) > 10_000
    assert [node.id for node in shop.nodes] == list(range(1, 2 * len(shop.nodes), 2))


def test_classes_and_sizes(shop):
    order = shop.main.follow(".ORDERS", 2)
    assert (order.type, order.name) == ("object", "__main__.Order")
    assert (order[".payload"].name, order[".payload"].size // 100) == ("bytearray", 30)
    assert order[".__class__"].name == "class __main__.Order"
    assert shop.main[".remember"].name == "function remember, shop.py:15"


@pytest.mark.parametrize(
    ("path", "index"),
    [
        ([".QUEUE", 0], 0),
        ([".SEEN", "[<member>]"], 0),
        ([".BY_NAME", "['first']"], 0),
        ([".LINE", ".order"], 1),
        ([".SPACE", ".order"], 2),
        ([".CALLBACK", "closure order"], 0),
        ([".GENERATOR", "local order"], 1),
        ([".METHOD", ".__self__"], 2),
    ],
)
def test_the_names_of_references(shop, path, index):
    assert shop.main.follow(*path) is shop.main.follow(".ORDERS", index)


def test_an_exception_leads_to_the_variables_of_its_traceback(shop):
    frames = [edge.target for edge in shop.main[".ERROR"].edges if edge.name == ".__traceback__"]
    (frame,) = [frame for frame in frames if frame.name.startswith("frame of fail, shop.py")]
    assert frame["local order"] is shop.main.follow(".ORDERS", 2)


def test_every_reference_has_the_name_that_a_report_gives_it(tmp_path):
    compare = """
    from cyclecheck._checks.options import Common
    from cyclecheck._heap.roots import Heap
    from cyclecheck._model.shapes import Origin
    from cyclecheck._probe.reading import read_heap
    from cyclecheck._render.heapsnapshot_edges import EdgeNamer
    from cyclecheck._render.heapsnapshot_nodes import Selection
    from cyclecheck._source.references import Namer

    heap = Heap(read_heap())
    selection, namer = Selection(heap), Namer(heap.reading, Common().rules(Origin("__main__")))
    edge_namer, compared = EdgeNamer(namer, selection, {}), 0
    for node in selection:
        reported = {(name.name, end) for name, end in namer.references(node, selection)}
        # The name of an attribute is a string, to which no shortcut leads.
        reported = {(name, end) for name, end in reported if name != ".<key>"}
        edges = list(edge_namer.edges(node))
        written = {(f"[{name}]" if kind == "element" else name, end) for kind, name, end in edges}
        assert reported <= written, (namer.node(node).label, reported - written)
        direct = {end for kind, _, end in edges if kind != "shortcut"}
        assert direct == {end for end in heap.reading.successors(node) if end in selection}
        compared += len(reported)
    print(compared)
    """
    assert int(run(tmp_path, SHOP, compare)) > 10_000


def test_the_groups_of_roots(shop):
    assert {group.type for group in shop.groups.values()} == {"synthetic"}
    (frame,) = [e.target for e in shop.groups["(running functions)"].edges if "serve" in e.name]
    assert frame.follow("local current", ".payload").size // 100 == 40
    handler = shop.groups["(interpreter)"].follow("signal.getsignal(SIGINT)", ".<value>")
    assert handler.follow("closure order", ".payload").size // 100 == 50
    assert "__main__.Unseen" in [edge.target.name for edge in shop.groups["(hidden holders)"].edges]


def test_garbage_hangs_from_its_cycle_and_retains_nothing_alive(shop):
    (lost,) = shop.named("__main__.Lost")
    roots = [edge.target for edge in shop.groups["(garbage)"].edges]
    assert lost in roots
    assert lost[".pages"] not in roots
    assert lost.follow(".pages", 0).size // 100 == 60
    kinds = {edge.name: edge.type for edge in lost.edges}
    assert (kinds[".me"], kinds[".order"]) == ("property", "weak")


def test_nothing_of_ours_is_there(shop):
    assert [name for name in shop.strings if re.search(r"(?<![.\w'])cyclecheck\b", name)] == []
    assert not {".REPORT", ".Report", ".save_heap"} & {edge.name for edge in shop.main.edges}


def test_no_address_and_no_path(shop):
    for address in shop.addresses:
        assert address not in shop.text
        assert f"{int(address):x}" not in shop.text
    for folder in (shop.folder, ROOT, sys.base_prefix):
        assert str(folder) not in shop.text


def test_no_string_that_was_made_at_run_time(tmp_path):
    program = """
    def leak(token):
        HELD = [token, token.encode(), {token: Order()}, Order(), types.SimpleNamespace()]
        for holder in (HELD[3], HELD[4], Order, remember, LOCAL, os):
            setattr(holder, token, Order())
        globals()[token] = HELD
        contextvars.ContextVar(token).set(Order())
        started, scope = threading.Event(), {token: Order(), "wait": DONE.wait}
        def work():
            started.set()
            exec("wait()", scope)
        for name in (token, "written-in-the-code"):
            threading.Thread(target=work, name=name).start()
            started.wait()
            started.clear()

    LOCAL, DONE = threading.local(), threading.Event()
    leak(os.environ["TOKEN"])
    try:
        save_heap("heap.heapsnapshot")
    finally:
        DONE.set()
    """
    token = f"sk_{secrets.token_hex(12)}"
    run(tmp_path, SHOP, program, TOKEN=token)
    snapshot = Snapshot(tmp_path / "heap.heapsnapshot")
    assert token not in snapshot.text
    held = snapshot.main[".<str>"]
    assert held.follow(2, "[<str>]").name == held.follow(4, ".<str>").name == "__main__.Order"
    frames = [edge.name for edge in snapshot.groups["(running functions)"].edges]
    threads = {name.partition(", in ")[2] for name in frames}
    assert threads == {"", "another thread", "thread written-in-the-code"}


def test_an_object_too_large_for_devtools_is_split(tmp_path):
    program = """
    from cyclecheck._render import heapsnapshot
    heapsnapshot.LARGEST_NODE = 1_000_000
    LARGE = [bytes(2_500_000), bytes(1_200_000)]
    save_heap("heap.heapsnapshot")
    """
    run(tmp_path, SHOP, program)
    snapshot = Snapshot(tmp_path / "heap.heapsnapshot")
    for index, length in enumerate([2_500_000, 1_200_000]):
        large = snapshot.main.follow(".LARGE", index)
        sizes = [large.size, *(edge.target.size for edge in large.edges)]
        assert (max(sizes), sum(sizes)) == (1_000_000, sys.getsizeof(bytes(length)))


def test_it_replaces_a_file_and_leaves_no_garbage(tmp_path):
    (tmp_path / "heap.heapsnapshot").write_text("earlier")
    program = """
    save_heap("heap.heapsnapshot")
    cyclecheck.assert_no_garbage_created(lambda: save_heap("heap.heapsnapshot"))()
    """
    run(tmp_path, SHOP, program)
    assert Snapshot(tmp_path / "heap.heapsnapshot").main[".ORDERS"].name == "list"
    assert sorted(os.listdir(tmp_path)) == ["heap.heapsnapshot", "shop.py"]


def raising(error):
    def function(*_):
        raise error

    return function


@pytest.fixture
def earlier(tmp_path):
    """A file that has to stay as it is, and alone in its folder."""
    (path := tmp_path / "heap.heapsnapshot").write_text("earlier")
    yield path
    assert (os.listdir(tmp_path), path.read_text()) == ([path.name], "earlier")


@pytest.mark.parametrize(
    ("error", "cause"),
    [(MemoryError, "not enough memory"), (HeapTooLarge, "more than 500,000,000")],
)
def test_a_heap_that_cannot_be_read(earlier, monkeypatch, error, cause):
    monkeypatch.setattr(check, "read_heap", raising(error))
    with pytest.warns(
        RuntimeWarning, match=f"heap.heapsnapshot was not written: .*{cause}"
    ) as said:
        assert cyclecheck.save_heap(earlier) is False
    assert said[0].filename == __file__


@pytest.mark.parametrize("error", [MemoryError, OSError, KeyboardInterrupt])
def test_a_failure_halfway_through_the_file(earlier, monkeypatch, error):
    monkeypatch.setattr(heapsnapshot._Snapshot, "edge_rows", lambda _: iter(["2,0,0"]))
    monkeypatch.setattr(heapsnapshot._Snapshot, "node_rows", raising(error))
    is_memory = error is MemoryError
    with pytest.warns(match="was not written") if is_memory else pytest.raises(error):
        assert cyclecheck.save_heap(earlier) is False


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("heap.json", ValueError, "its suffix is .heapsnapshot"),
        ("missing/heap.heapsnapshot", FileNotFoundError, "no folder .*missing"),
        ("folder.heapsnapshot", IsADirectoryError, "name a file"),
        (3, TypeError, "path must be a path, not int"),
    ],
)
def test_a_wrong_path_is_refused_before_the_reading(tmp_path, monkeypatch, name, error, words):
    (tmp_path / "folder.heapsnapshot").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(check, "read_heap", raising(AssertionError))
    with pytest.raises(error, match=words):
        cyclecheck.save_heap(name)
    assert os.listdir(tmp_path) == ["folder.heapsnapshot"]
