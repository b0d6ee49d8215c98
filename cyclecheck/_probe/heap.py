"""One reading of the heap: the inert graph, with the live objects behind it until it is closed.

A graph of addresses is stale once other code has run, so the objects are held while what is to be
shown gets its names. Use `with Heap(...) as heap`, and let no live object leave the block.
"""

import gc
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextvars import Context
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from cyclecheck._probe import roots as phase
from cyclecheck._probe.experts import Experts, Storage
from cyclecheck._probe.roots import FORK_MARKS, CallerState, Root, Roots, root_node
from cyclecheck._heap.components import cyclic_components
from cyclecheck._heap.graph import ALIKE, BY_KEY, BY_POSITION, NAMESPACE, Graph, nonzero, view
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.places import Places, places_of
from cyclecheck._model.shapes import package
from cyclecheck._probe.forks import on_fork
from cyclecheck._probe.interpreter import LOCALS_SNAPSHOT
from cyclecheck._probe.introspect import class_module, class_name, dotted_name
from cyclecheck._probe.primitives import primitives

_COLLECTIONS = (list, set, frozenset, deque)
_ALSO_COLLECTIONS = ("hamt", "_lru_cache_wrapper", "ndarray")  # the starts of their names


class _OneAtATime:
    """The lock over readings: one would take the references of another for unexplained ones."""

    lock = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        cls.lock = threading.RLock()


on_fork(after_in_child=_OneAtATime.renew)


def collect_fully() -> None:
    for _ in range(3):  # finalizers can leave new garbage
        if not gc.collect():
            break


class Heap:
    graph: Graph
    classes: list[type]  # by kind
    suspects: list[int]  # the node of each object that was asked about
    roots: dict[int, Root]  # by node; the interpreter's are among them
    supplied: set[tuple[int, int]]  # the references that the collector does not see
    hidden: list[int]  # the tracked nodes with a reference that nothing explains

    def __init__(self, caller: CallerState, suspects: Sequence[object] = ()) -> None:
        self.caller, self._wanted, self._lock = caller, suspects, _OneAtATime.lock

    def __enter__(self) -> "Heap":
        self._lock.acquire()
        try:
            self._read(self.caller, self._wanted)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        lock = self._lock
        try:
            vars(self).clear()
        finally:
            lock.release()

    def _read(self, caller: CallerState, suspects: Sequence[object]) -> None:
        self.listed_roots = found = Roots(caller)
        self.experts = Experts()
        # Node 0 is this list, which the call's own arguments would make a hidden holder.
        self._seeds: list[object] = []
        seeds = self._seeds
        seeds += [seeds, self, found.context, *FORK_MARKS.values(), *suspects]
        seeds += [root.held for root in found.all]
        seeds[:] = {id(seed): seed for seed in seeds}.values()
        self._number = number = {id(seed): node for node, seed in enumerate(seeds)}
        try:
            self._objects, self.classes, self._listed, columns = primitives.read_heap(
                seeds, self.experts
            )
        finally:
            seeds.clear()
        *arrays, supplied = map(view, columns, "iqqiiiii")
        layouts = bytes(map(_layout, self.classes))
        self.graph = Graph(*arrays, array("q", map(id, self.classes)), layouts)  # type: ignore[call-arg]
        self.barriers = bytes(map(_barrier, self.classes))
        self.supplied = set(zip(supplied[::2], supplied[1::2], strict=True))
        self.concealed = set(supplied[1::2])
        self.suspects = [number[id(suspect)] for suspect in suspects]
        self.roots = {}
        for root in found.all:
            self.roots.setdefault(number[id(root.held)], root)
        self._credit_frames(arrays[4])
        self._sort_unexplained()

    def let_go(self) -> None:
        """Release the objects early. The graph, its trees and its places need none of them."""
        for root in self.listed_roots.all:
            root.held = None
        del self._objects, self.listed_roots

    def object(self, node: int) -> Any:
        obj = self._objects[node]
        if obj is None and self.cls(node) is tuple:  # the reader could not hold it
            obj = self._objects[node] = tuple(self._objects[n] for n in self.graph.successors(node))
        return obj

    def cls(self, node: int) -> type:
        return self.classes[self.graph.kinds[node]]

    def is_storage(self, node: int) -> bool:
        return self.cls(node) is Storage

    def instances(self, base: type) -> list[int]:
        """Return the nodes of a class that has no metaclass, and of its subclasses."""
        chosen = [kind for kind, cls in enumerate(self.classes) if issubclass(cls, base)]
        return self.graph.nodes_of_kinds(chosen)

    def nodes_of(self, objects: Iterable[Any]) -> Sequence[int]:
        """Return the node of each object, or -1 if it is newer than the reading."""
        nodes: Sequence[int] = view(
            primitives.match(array("q", map(id, objects)), self.graph.addresses)
        )
        return nodes

    def _credit_frames(self, outside: Any) -> None:
        """The collector does not see the references of a running function, but we have a copy."""
        for node, root in self.roots.items():
            edges = self.graph.successors(node) if root.uncounted else ()
            for name, value in zip(edges[::2], edges[1::2], strict=True):
                if self._objects[name] in root.uncounted and outside[value] < 1 << 29:
                    outside[value] -= 1

    def _sort_unexplained(self) -> None:
        """Tell the interpreter's own holders from the references that nobody owns up to."""
        graph, self.hidden, self._plumbing = self.graph, [], []
        marks = {self._number[id(mark)]: when for when, mark in FORK_MARKS.items()}
        table = list(graph.successors(self._number[id(self.listed_roots.context)]))[-1:]
        for node in nonzero(graph.outside[: self._listed]):
            if not node or graph.outside[node] < 0 or node in self.concealed or node in self.roots:
                continue
            cls = self.classes[graph.kinds[node]]
            if cls is list and (ours := marks.keys() & graph.successors(node)):
                name = f"os.register_at_fork({marks[ours.pop()]}=...)"
                self._adopt(node, name, "os")
            elif cls is Context:
                current = list(graph.successors(node))[-1:] == table
                self.roots[node] = Root(None, phase.INTERPRETER, hash(("context", current)))
                self.roots[node].yields = current
            elif cls is MethodType and _starts_a_thread(self._objects[node]):
                self._adopt(node, "a running thread", "threading")
            elif self._is_plumbing(node, cls) or self.barriers[graph.kinds[node]] == phase.OURS:
                self._plumbing.append(node)
            else:
                self.hidden.append(node)

    def _adopt(self, node: int, name: str, module: str) -> None:
        self.roots[node] = Root(None, phase.INTERPRETER, hash(name), root_node(name, module=module))

    def _is_plumbing(self, node: int, cls: type) -> bool:
        """Say whether a node is a part of a running frame, or a class's table of subclasses."""
        if cls is dict:
            edges = self.graph.successors(node)
            if len(edges) < 2:
                return LOCALS_SNAPSHOT  # reading a frame's variables left it there
            return (
                self.cls(edges[0]) is int
                and self.cls(edges[1]) is weakref.ref
                and (self._objects[edges[0]] == id(self._objects[edges[1]]()))
            )
        if cls is CellType:
            held = map(self.graph.addresses.__getitem__, self.graph.successors(node))
            return self.listed_roots.in_cells.issuperset(held)
        return cls is FunctionType and id(self._objects[node].__code__) in self.listed_roots.running

    def tree(self, watched: Iterable[int] = (), without: Collection[tuple[int, int]] = ()) -> Tree:
        """Search from all roots up to the hidden ones."""
        tree = Tree(self.graph, self.barriers, without)
        by_phase: dict[int, list[int]] = {}
        for node, root in self.roots.items():
            by_phase.setdefault(root.phase, []).append(node)
        tree.close([0, *(node for node, root in self.roots.items() if root.owner is not None)])
        tree.watch(closed := set(watched))
        by_phase[phase.HIDDEN] = self.hidden
        for number in range(phase.PROGRAM, phase.HIDDEN + 1):
            tree.plant([n for n in by_phase.get(number, ()) if n not in closed], number)
        return tree

    def unseen_loops(self, tree: Tree) -> list[int]:
        """Return a node of each cycle that a tree has not reached and that no collection frees."""
        graph = self.graph
        nodes = list({end for _, end in self.supplied if not tree.reached(end)})
        index = {node: number for number, node in enumerate(nodes)}
        successors = []
        for node in nodes:
            ends = [end for end in graph.successors(node) if not tree.phases[end]]
            for end in ends:
                if index.setdefault(end, len(nodes)) == len(nodes):
                    nodes.append(end)
            successors.append([index[end] for end in ends])
        starts = []
        for component in cyclic_components(successors):
            members = {nodes[number] for number in component}
            ends = [
                end
                for node in members
                for end in graph.successors(node)
                if end in members and (node, end) in self.supplied
            ]
            if ends:
                starts.append(min(ends, key=lambda end: (dotted_name(self.cls(end)), end)))
        return starts

    def plant_ours(self, tree: Tree) -> None:
        ours = [node for node, root in self.roots.items() if root.phase == phase.OURS]
        tree.plant([0, 1, *ours, *self._plumbing, *tree.barred()], phase.OURS)

    def whole_tree(self) -> tuple[Tree, int]:
        """Search from every root. Also return how many of the tree's nodes are not ours."""
        tree = self.tree()
        for start in self.unseen_loops(tree):
            tree.plant([start], phase.UNSEEN_LOOP)
        size = tree.size
        self.plant_ours(tree)
        return tree, size

    def places(self, tree: Tree, size: int) -> tuple[Places, set[int]]:
        """Return the places of a whole tree, and the keys of the roots that are told by class."""
        graph, keys, loose = self.graph, [], set()
        for node in tree.roots:
            if node in self.roots:
                keys.append(self.roots[node].key)
            elif tree.phases[node] < phase.OURS:
                keys.append(graph.classes[graph.kinds[node]] + tree.phases[node])
                loose.add(keys[-1])
            else:
                break
        return places_of(tree, size, keys), loose

    def has_garbage(self, tree: Tree) -> bool:
        """Say whether a tree that has all roots misses an object that the collector tracks."""
        return tree.phases.find(0, 0, self._listed) >= 0


def _starts_a_thread(method: MethodType) -> bool:
    function = method.__func__
    return type(function) is FunctionType and function.__code__.co_qualname == "Thread._bootstrap"


def _layout(cls: type) -> int:
    if issubclass(cls, dict):
        return BY_KEY
    if issubclass(cls, (type, ModuleType)):
        return NAMESPACE
    alike = issubclass(cls, _COLLECTIONS) or class_name(cls).startswith(_ALSO_COLLECTIONS)
    return ALIKE if alike else BY_POSITION


def _barrier(cls: type) -> int:
    """Return the first phase that may enter the instances of a class."""
    home = package(class_module(cls))
    if home == "cyclecheck" and cls is not Storage:
        return phase.OURS
    return phase.NOISE if home in phase.NOISY and home not in ("sys", "builtins") else 0
