"""Cycles and leaks, whose fingerprints under each scheme are in fingerprints-v*.json.

Each of those files is the output of this program under the last release of its scheme. The
fingerprints take in the names here, so add cases and change none. Given such a file, the program
ignores the fingerprints in it, and prints those that remain.
"""

import collections
import functools
import json
import queue
import sys
import threading
import types
from pathlib import Path

import cyclecheck


class Node:
    def method(self):
        pass

    def lines(self):
        yield


class Child:
    def __init__(self, parent):
        self.parent = parent


class Slotted:
    __slots__ = ("owner",)


class Registry:
    instances = []


def attribute():
    node = Node()
    node.me = node


def children():
    node = Node()
    node.children = [Child(node) for _ in range(3)]


def two_loops():
    node = Node()
    node.first, node.second = [node], {"key": node}


def ring():
    nodes = [Node() for _ in range(20)]
    for number, node in enumerate(nodes):
        node.next = nodes[number - 1]


def doubly_linked():
    first, second = Node(), Node()
    first.next, second.prev = second, first


def slot():
    node = Node()
    node.part = Slotted()
    node.part.owner = node


def bound_method():
    node = Node()
    node.callback = node.method


def partial():
    node = Node()
    node.callback = functools.partial(print, node)


def generator():
    node = Node()
    node.source = node.lines()


def closure():
    node = Node()
    node.callback = lambda: node


def recursion():
    def walk():
        return walk


def stored_exception():
    node = Node()
    try:
        raise KeyError
    except KeyError as error:
        node.error = error


def caught_exception():
    try:
        raise KeyError
    except KeyError as error:
        kept = error


def containers():
    table = {}
    table["self"] = (collections.deque([table]),)


def local_class():
    class Local:
        pass


def module_named_by_a_path():
    node = Page()
    node.me = node


Page = type("Page", (), {"__module__": "templates/shop/page.html"})
KEPT = []
STATE = {"log": [], "seen": {}}
SETTINGS = types.SimpleNamespace(history=[])
JOBS = queue.Queue()
LOCAL = threading.local()
SERVICE = Node()
SERVICE.pending, SERVICE.inner = collections.deque(), Node()
SERVICE.inner.results, SERVICE.last = [], None
CHAIN = Node()
CHAIN.head = None


def global_list():
    KEPT.append(Node())


def literal_key():
    STATE["log"].append(Node())


def keys_of_a_table():
    STATE["seen"][Node()] = None


def namespace():
    SETTINGS.history.append(Node())


def standard_queue():
    JOBS.put(Node())


def class_attribute():
    Registry.instances.append(Node())


def instance_attribute():
    SERVICE.pending.append(Node())


def nested_attribute():
    SERVICE.inner.results.append(Node())


def object_with_parts():
    KEPT.append(Child(Node()))


def chain_of_the_holders_class():
    node = Node()
    node.before, SERVICE.last = SERVICE.last, node


def chain():
    CHAIN.head = Child(CHAIN.head)


def default_argument(seen=[]):  # noqa: B006
    seen.append(Node())


def thread_local():
    vars(LOCAL).setdefault("stack", []).append(Node())


CYCLES = [
    *(attribute, children, two_loops, ring, doubly_linked, slot, bound_method, partial, generator),
    *(closure, recursion, stored_exception, caught_exception, containers, local_class),
    module_named_by_a_path,
]
LEAKS = [
    *(global_list, literal_key, keys_of_a_table, namespace, standard_queue, class_attribute),
    *(instance_attribute, nested_attribute, object_with_parts, chain, default_argument),
    *(thread_local, chain_of_the_holders_class),
]


def findings(case, ignore):
    if case in CYCLES:
        return cyclecheck.find_cycles(case, scope="new", strict=True, ignore=ignore).findings
    try:
        cyclecheck.assert_no_new_objects(case, ignore=ignore, output_dir=False)()
    except cyclecheck.LeakError as error:
        return error.report.findings
    return ()


if __name__ == "__main__":
    ignored = json.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else {}
    found = {
        case.__name__: sorted(f.fingerprint for f in findings(case, ignored.get(case.__name__, ())))
        for case in CYCLES + LEAKS
    }
    print(json.dumps(found, indent=2))
