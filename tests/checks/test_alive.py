import asyncio
import contextvars
import ctypes
import functools
import gc
import importlib
import shutil
import subprocess
import sys
import sysconfig
import threading
import weakref

import pytest

from cyclecheck import LeakError, assert_freed, show_backrefs, why_alive
from tests.support import Node, python, run_code

HERE = "tests.checks.test_alive"
HISTORY = []
BY_KEY = weakref.WeakKeyDictionary()
LOCAL = threading.local()
CURRENT = contextvars.ContextVar("request")
STATE = Node()


class Registry:
    instances = {}

    @functools.lru_cache  # noqa: B019
    def lookup(self):
        return 1


@pytest.fixture(autouse=True)
def _forget():
    yield
    for holder in (HISTORY, BY_KEY, vars(LOCAL), vars(STATE), Registry.instances):
        holder.clear()
    Registry.lookup.cache_clear()
    CURRENT.set(None)


def path(report):
    assert len(report.findings) == 1
    return next(line for line in str(report).splitlines() if "Path:" in line).split(None, 1)[1]


HOLDERS = {
    "HISTORY[3].owner": lambda obj: HISTORY.extend([0, 0, 0, Node(owner=obj)]),
    "Registry.instances['main']": lambda obj: Registry.instances.update(main=obj),
    "Registry.lookup.<cache>[0]": lambda obj: obj.lookup(),
    "BY_KEY.data[<ReferenceType>][0]": lambda obj: BY_KEY.update({obj: [obj]}),
    "STATE.callback.<closure obj>": lambda obj: setattr(STATE, "callback", lambda: obj),
    "LOCAL.session": lambda obj: setattr(LOCAL, "session", obj),
    "CURRENT.get()": CURRENT.set,
}


@pytest.mark.parametrize("expected", HOLDERS)
def test_the_path_reads_like_python_and_skips_the_callers_variable(expected):
    obj = Registry()
    HOLDERS[expected](obj)
    assert path(why_alive(obj)) == f"{HERE}.{expected}"
    assert path(why_alive(weakref.ref(obj))) == f"{HERE}.{expected}"


def test_the_callers_variable_when_nothing_else_holds_it():
    obj = Node()
    assert path(why_alive(obj)).startswith("obj (a local of test_the_callers_variable")
    holder = [obj]
    assert path(why_alive(obj)).startswith("holder[0] (a local of")


def test_a_variable_that_a_nested_function_shares():
    obj = Node()
    (lambda: obj)()
    assert path(why_alive(obj)).startswith("obj (a local of")


def test_nothing_holds_it():
    watcher = weakref.ref(Node())
    assert "is gone" in str(why_alive(watcher))
    report = why_alive(Node())
    assert report.ok
    assert "Nothing holds" in str(report)


def test_an_untracked_object():
    HISTORY.append({"buffer": (bytearray(5000),)})
    report = why_alive(HISTORY[0]["buffer"][0])
    assert path(report) == f"{HERE}.HISTORY[0]['buffer'][0]"
    assert report.findings[0].bytes > 5000


def test_a_cycle_that_waits_for_the_collector(gc_off):
    node = Node(payload=Node())
    node.me = node
    watcher = weakref.ref(node.payload)
    del node
    (finding,) = why_alive(watcher).findings
    assert (finding.kind, finding.cuts) == ("cycle", ("Node.me",))


@pytest.mark.parametrize("in_context", [False, True])
def test_another_thread(in_context):
    ready, done = threading.Event(), threading.Event()
    watchers = []

    def worker():
        batch = [Node()]
        watchers.append(weakref.ref(batch[0]))
        if in_context:
            CURRENT.set(batch.pop())
        ready.set()
        done.wait()

    thread = threading.Thread(target=worker, name="loader")
    thread.start()
    ready.wait()
    try:
        text = str(why_alive(watchers[0]))
    finally:
        done.set()
        thread.join()
    expected = ["[ContextVar request]"] if in_context else ["batch[0]", "in thread loader"]
    assert all(words in text for words in expected), text


def test_an_asyncio_task():
    async def worker(payload):
        await asyncio.sleep(60)

    async def main():
        watcher = weakref.ref(payload := Node())
        asyncio.get_running_loop().create_task(worker(payload))
        del payload
        await asyncio.sleep(0)
        return why_alive(watcher)

    assert path(asyncio.run(main())) == "<asyncio task>._coro.<local payload>"


def test_the_module_that_defines_the_holder_is_named(tmp_path, monkeypatch):
    (tmp_path / "a_user.py").write_text("from z_owner import CACHE")
    (tmp_path / "z_owner.py").write_text("CACHE = []")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("a_user").CACHE.append(obj := Node())
    try:
        report = why_alive(obj)
    finally:
        del sys.modules["a_user"], sys.modules["z_owner"]
    assert (path(report), report.findings[0].owner) == ("z_owner.CACHE[0]", "z_owner")


@pytest.mark.parametrize("command", [[], ["-m", "pytest", "-s", "--import-mode=importlib"]])
def test_a_script_or_test_that_imports_the_holder_is_not_named(command, tmp_path):
    (tmp_path / "owner.py").write_text("CACHE = [[]]")
    (tmp_path / "test_user.py").write_text(
        "from owner import CACHE\nimport cyclecheck\n"
        "def test_it(): print(cyclecheck.why_alive(CACHE[0]))\n"
        "if __name__ == '__main__': test_it()"
    )
    assert "Path:  owner.CACHE[0]" in python(*command, "test_user.py", cwd=tmp_path).stdout


def test_in_a_script():
    text = run_code("""
        import cyclecheck
        class Item: pass
        item = Item()
        print(cyclecheck.why_alive(item))
        kept = {"deep": [item]}
        print(cyclecheck.why_alive(item))
    """)
    assert [line.split()[1] for line in text.splitlines() if "Path:" in line] == [
        "__main__.item",
        "__main__.kept['deep'][0]",
    ]


def test_the_last_exception(monkeypatch):
    def fail(obj):
        raise ValueError

    obj = Node()
    try:
        fail(obj)
    except ValueError as error:
        monkeypatch.setattr(sys, "last_exc", error, raising=False)
    report = why_alive(obj)
    assert path(report) == "sys.last_exc.__traceback__.<local obj>"
    assert "last unhandled exception" in str(report)


def test_a_forgotten_decref_is_named_before_the_callers_variable():
    obj = Node()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(obj))
    (finding,) = why_alive(obj).findings
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(obj))
    assert finding.kind == "hidden"


EXTENSION = """
#include <Python.h>
typedef struct { PyObject_HEAD PyObject *held; } Box;
static int init(PyObject *self, PyObject *args, PyObject *kwargs) {
    ((Box *)self)->held = Py_NewRef(args);
    return 0;
}
static PyType_Slot slots[] = {{Py_tp_init, init}, {0, NULL}};
static PyType_Spec spec = {"secretive.Box", sizeof(Box), 0, Py_TPFLAGS_DEFAULT, slots};
PyObject *make_type(void) { return PyType_FromSpec(&spec); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_extension_type_that_hides_a_reference(tmp_path):
    (tmp_path / "box.c").write_text(EXTENSION)
    include = sysconfig.get_path("include")
    command = ["cc", "-shared", "-fPIC", f"-I{include}", "box.c", "-o", "box.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    make_type = ctypes.PyDLL(str(tmp_path / "box.so")).make_type
    make_type.restype = ctypes.py_object
    node = Node()
    node.box = make_type()(node)
    watcher = weakref.ref(node)
    del node
    gc.collect()
    report = why_alive(watcher)
    text = " ".join(str(report).split())
    assert report.findings[0].kind == "hidden"
    assert ".box -> secretive.Box" in text
    assert "secretive.Box, which may hide a loop" in text


class TestAssertFreed:
    def test_objects_that_go(self):
        node, items, table = Node(), [], {}
        node.me = node
        items.append(items)
        table["others"] = [node, items]
        with assert_freed(node, items, table, node, weakref.ref(node)):
            del node, items, table

    def test_an_object_is_freed_inside_the_block(self):
        node = Node()
        watcher = weakref.ref(node)
        with assert_freed(node):
            del node
            assert watcher() is None

    @pytest.mark.parametrize("make", [Node, list, dict, lambda: bytearray(9)])
    def test_an_object_that_stays(self, make):
        obj, other = make(), make()
        with pytest.raises(LeakError, match=r"HISTORY\[0\]") as caught, assert_freed(obj, other):
            HISTORY.append(obj)
            del obj, other
        assert caught.value.report.findings[0].count == 1

    def test_a_variable_that_was_not_deleted(self):
        items = []
        with pytest.raises(LeakError, match="local items"), assert_freed(items):
            pass

    def test_each_holder_is_named(self):
        HISTORY.extend(Node() for _ in range(5))
        globals()["LAST"] = HISTORY[-1]
        try:
            with pytest.raises(LeakError) as caught, assert_freed(*HISTORY):
                pass
        finally:
            del globals()["LAST"]
        assert [(f.cuts, f.count) for f in caught.value.report.findings] == [
            ((f"{HERE}.HISTORY",), 5),
            ((f"{HERE}.LAST",), 1),
        ]

    def test_without_objects(self):
        with pytest.raises(TypeError, match="at least one"):
            assert_freed()


def test_show_backrefs(tmp_path, capsys):
    HISTORY.append(obj := Node())
    show_backrefs(obj, tmp_path / "refs.dot", max_depth=2)
    assert "HISTORY" in (tmp_path / "refs.dot").read_text()
    assert capsys.readouterr().out == ""
    with pytest.raises(ValueError, match="suffix"):
        show_backrefs(obj, tmp_path / "refs.jpg")
    show_backrefs(obj, tmp_path / "refs.png", max_depth=1)
    assert (tmp_path / "refs.png").read_bytes().startswith(b"\x89PNG")
