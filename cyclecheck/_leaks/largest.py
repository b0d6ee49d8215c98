"""Find and name the largest holders in one Reading."""

from array import array
from collections import Counter

from cyclecheck._heap.format import Role
from cyclecheck._heap.graph import Ints, view
from cyclecheck._heap.loops import loops
from cyclecheck._heap.notes import HIDDEN, OURS
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.places import Places
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.accumulation import Accumulation, accumulations
from cyclecheck._leaks.largest_result import LargeHolder, Largest
from cyclecheck._leaks.sharing import further_holders
from cyclecheck._leaks.tensors import describe_tensors, tensors_among
from cyclecheck._model.rules import Rules
from cyclecheck._model.survivors import Held, Hidden, Survivors
from cyclecheck._source.routes import Avoided, Routes

_MAX_NAMED = 100
_SMALL_ROOT = 10_000  # bytes
_SMALLEST = 1 / 2000  # of all bytes


def find_largest(heap: Heap, rules: Rules, tensors: bool, by_device: bool = False) -> Largest:
    """With `tensors`, only the memory of tensors counts. Either flag splits that by device."""
    return _Search(heap, rules, tensors).largest(tensors or by_device)


def dominated_bytes(heap: Heap, sizes: Ints) -> Ints:
    """Return for each node what would be freed with it, itself included."""
    tree, reading = heap.whole_tree, heap.reading
    roots = array("i", [root for root in tree.roots if tree.phases[root] < OURS])
    held: Ints = view(loops.dominators(reading.starts, reading.targets, sizes, roots), "q")
    return held


class _Search:
    def __init__(self, heap: Heap, rules: Rules, tensors: bool) -> None:
        self._heap, self._reading, self._routes = heap, heap.reading, Routes(heap, rules)
        self._tree, self._tensors = heap.whole_tree, tensors
        self._sizes = self._tensor_bytes(None) if tensors else heap.reading.sizes

    def largest(self, by_device: bool) -> Largest:
        heap, tree, notes = self._heap, self._tree, self._reading.notes
        alone = dominated_bytes(heap, self._sizes)
        places = heap.places(tree, self._sizes)
        # The places are the same, and in the same order, whatever the sizes.
        devices = {device for device, _ in notes.memory.values()} if by_device else ()
        on_devices = {device: heap.places(tree, self._tensor_bytes(device)) for device in devices}
        total = places.total(tree)
        holders: dict[int, LargeHolder] = {}  # by place
        for each in self._accumulations(places, total):
            node = places.firsts[each.place]
            survivors = self._name(tree, node)
            survivors.bytes, survivors.objects = (
                each.amount(places.bytes),
                each.amount(places.objects),
            )
            survivors.tensors.devices = +Counter(
                {d: each.amount(p.bytes) for d, p in on_devices.items()}
            )
            heads = places.counts[each.place] - places.links[each.place]
            is_whole = not each.apart and heads == 1 and node not in heap.roots
            shared = max(survivors.bytes - alone[node], 0) if is_whole else 0
            holders[each.place] = LargeHolder(survivors, is_whole, shared)
        del alone
        others = further_holders(self._routes, places, self._sizes, holders, self._name)
        totals = {device: each.total(tree) for device, each in on_devices.items()}
        garbage = tree.unreached(self._sizes)
        return Largest(
            [*holders.values(), *others],
            total,
            garbage,
            totals if self._tensors else None,
            notes.doubts,
        )

    def _accumulations(self, places: Places, total: int) -> list[Accumulation]:
        found = accumulations(self._reading, places, max(int(total * _SMALLEST), 1))
        telling = [each for each in found if not self._is_scattered(places, each.place)]
        return sorted(telling, key=lambda each: -each.amount(places.bytes))[:_MAX_NAMED]

    def _is_scattered(self, places: Places, place: int) -> bool:
        """The constants of code, and the like, are many small roots with only a class in common."""
        node, count = places.firsts[place], places.counts[place]
        if self._reading.role(node) is Role.FUNCTION and self._tree.phases[node] == HIDDEN:
            return True  # it is about to be called
        is_plain = self._reading.cls(node).dotted in ("tuple", "dict")
        return (
            places.parents[place] < 0
            and count > 1
            and is_plain
            and places.bytes[place] < _SMALL_ROOT * count
        )

    def _name(self, tree: Tree, node: int) -> Survivors:
        routes, chain = self._routes, tree.chain(node)
        named = routes.name(chain)
        survivors: Survivors
        if chain[0] in self._heap.roots:
            survivors = Held(named.route, keys=len(named.ends), way_back=routes.way_back(chain))
        else:
            survivors = Hidden(
                named.route, likely_holder="an extension, the interpreter or a running function"
            )
        survivors.count = 1
        survivors.set_aside = routes.objection(named, len(chain) - 1, Avoided())
        survivors.tensors.kinds = describe_tensors(
            self._reading, tensors_among(self._reading, [node])
        ).kinds
        return survivors

    def _tensor_bytes(self, device: str | None) -> Ints:
        """Return a column of sizes in which only the memory of tensors has any."""
        memory, column = self._reading.notes.memory, array("q", [0]) * len(self._reading)
        for node, (where, size) in zip(
            self._reading.nodes_at(memory), memory.values(), strict=True
        ):
            if node >= 0 and device in (None, where):
                column[node] = size
        return column
