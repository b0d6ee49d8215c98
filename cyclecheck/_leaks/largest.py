"""Find and name the largest holders in one reading."""

from array import array
from collections import Counter
from dataclasses import replace
from types import FunctionType

from cyclecheck._probe import adapters as _frameworks
from cyclecheck._probe.experts import Storage
from cyclecheck._probe.heap import Heap
from cyclecheck._probe.roots import HIDDEN, OURS, CallerState
from cyclecheck._source.routes import Detour, Routes
from cyclecheck._leaks.largest_result import Holder, Largest
from cyclecheck._model.rules import Rules
from cyclecheck._leaks.accumulation import accumulations
from cyclecheck._heap.dominators import dominators
from cyclecheck._heap.graph import Ints
from cyclecheck._heap.places import Places
from cyclecheck._model.survivors import Survivors
from cyclecheck._probe.interpreter import has_other_threads
from cyclecheck._probe.introspect import mro
from cyclecheck._probe.lazy import finish_our_imports
from cyclecheck._probe.primitives import IS_NATIVE, TWIN_BESIDE_THREADS

_NAMED = 100
_SMALL_ROOT = 10_000  # bytes
_SMALLEST = 1 / 2000  # of all bytes


def find_largest(rules: Rules, tensors: bool) -> Largest:
    finish_our_imports()
    with Heap(CallerState()) as heap:
        found = _Search(heap, rules, tensors).largest()
    found.doubts += [TWIN_BESIDE_THREADS] * (not IS_NATIVE and has_other_threads())
    return found


class _Search:
    def __init__(self, heap: Heap, rules: Rules, tensors: bool) -> None:
        self._heap, self._routes, self._tensors = heap, Routes(heap, rules), tensors
        self._tree, self._size = heap.whole_tree()
        types = [cls for adapter in _frameworks.active() for cls in adapter.tensor_types()]
        self._is_tensor = [any(b is t for b in mro(cls) for t in types) for cls in heap.classes]

    def largest(self) -> Largest:
        heap, tree, graph = self._heap, self._tree, self._heap.graph
        by_device = self._tensor_bytes() if self._tensors else {}
        sizes = self._column(sum(by_device.values(), Counter())) if self._tensors else graph.sizes
        places = self._places(sizes)
        on = {name: self._places(self._column(each)).bytes for name, each in by_device.items()}
        tops = {places.of_node[node] for node in tree.roots} - {-1}
        total = sum(places.bytes[place] for place in tops)
        found = accumulations(
            graph, places, max(int(total * _SMALLEST), 1), lambda n: self._is_tensor[graph.kinds[n]]
        )
        roots = [root for root in tree.roots if tree.phases[root] < OURS]
        alone = dominators(graph, roots, sizes).bytes
        holders = []
        telling = [each for each in found if not self._is_scattered(places, each.place)]
        for each in sorted(telling, key=lambda each: -each.amount(places.bytes))[:_NAMED]:
            node = places.firsts[each.place]
            survivors = self._name(node)
            survivors.count = 1
            survivors.bytes = each.amount(places.bytes)
            survivors.objects = each.amount(places.objects)
            survivors.devices = +Counter({name: each.amount(held) for name, held in on.items()})
            whole = not each.apart and places.counts[each.place] == 1 and node not in heap.roots
            holders.append(Holder(survivors, survivors.bytes - alone[node] if whole else 0))
        devices = {name: sum(held[place] for place in tops) for name, held in on.items()}
        return Largest(holders, total, tree.unreached(sizes), devices if self._tensors else None)

    def _is_scattered(self, places: Places, place: int) -> bool:
        """The constants of code, and the like, are many small roots with only a class in common."""
        node, count = places.firsts[place], places.counts[place]
        if self._heap.cls(node) is FunctionType and self._tree.phases[node] == HIDDEN:
            return True  # it is about to be called
        is_plain = self._heap.cls(node) is tuple or self._heap.cls(node) is dict
        return count > 1 and is_plain and places.bytes[place] < _SMALL_ROOT * count

    def _name(self, node: int) -> Survivors:
        routes, chain = self._routes, self._tree.chain(node)
        named = routes.name(chain)
        if chain[0] not in self._heap.roots:
            survivors = Survivors(named.route, hidden=True)
            survivors.innocent = "an extension, the interpreter or a running function"
        else:
            survivors = routes.survivors(named, keys=len(named.ends))
        survivors.set_aside = routes.objection(named, len(chain) - 1, Detour())
        for adapter, tensor in _frameworks.tensors([self._heap.object(node)]):
            survivors.tensors[str(adapter.describe(tensor))] += 1
        return survivors

    def _tensor_bytes(self) -> dict[str, Counter[int]]:
        """Return, by device, the bytes of each node that is the memory of tensors."""
        heap, graph = self._heap, self._heap.graph
        found: dict[str, Counter[int]] = {}
        for node in heap.instances(Storage):
            found.setdefault(heap.object(node).device, Counter())[node] = graph.sizes[node]
        for adapter in _frameworks.active():
            for cls in adapter.tensor_types() if adapter.weighs_itself else ():
                for node in heap.instances(cls):
                    if adapter.owns_memory(heap.object(node)):
                        info = adapter.describe(heap.object(node))
                        found.setdefault(info.device, Counter())[node] = info.new_bytes(set())
        return found

    def _column(self, amounts: Counter[int]) -> Ints:
        column = array("q", [0]) * len(self._heap.graph)
        for node, amount in amounts.items():
            column[node] = amount
        return column

    def _places(self, sizes: Ints) -> Places:
        """The places are the same, and in the same order, whatever the sizes."""
        self._tree.graph = replace(self._heap.graph, sizes=sizes)
        return self._heap.places(self._tree, self._size)[0]
