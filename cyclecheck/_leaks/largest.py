"""Find and name the largest holders in one Reading."""

from array import array
from collections import Counter
from collections.abc import Mapping
from itertools import compress

from cyclecheck._heap.format import Role
from cyclecheck._heap.graph import Ints, view
from cyclecheck._heap.loops import loops
from cyclecheck._heap.notes import HIDDEN, OURS, STACKS
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.places import Places
from cyclecheck._heap.roots import Heap
from cyclecheck._leaks.accumulation import Accumulation, accumulations
from cyclecheck._leaks.largest_result import LargeHolder, Largest
from cyclecheck._leaks.tensors import describe_tensors, tensors_among
from cyclecheck._model.rules import Rules
from cyclecheck._model.survivors import Held, Hidden, Survivors
from cyclecheck._source.routes import ROUNDS, Avoided, Routes

_MAX_NAMED = 100
_SMALL_ROOT = 10_000  # bytes
_SMALLEST = 1 / 2000  # of all bytes
# Finding the other holders of the same objects takes a search of its own. It is made when a holder
# shares this part of its bytes, and that is this part of all bytes.
_MOSTLY_SHARED, _WORTH_A_SEARCH = 0.25, 0.02


def find_largest(heap: Heap, rules: Rules, tensors: bool) -> Largest:
    """With `tensors`, only the memory of tensors counts."""
    return _Search(heap, rules, tensors).largest()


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

    def largest(self) -> Largest:
        heap, tree, notes = self._heap, self._tree, self._reading.notes
        alone = dominated_bytes(heap, self._sizes)
        places = heap.places(tree, self._sizes)
        # The places are the same, and in the same order, whatever the sizes.
        devices = {device for device, _ in notes.memory.values()} if self._tensors else ()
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
            is_whole = not each.apart and places.counts[each.place] == 1 and node not in heap.roots
            holders[each.place] = LargeHolder(
                survivors, max(survivors.bytes - alone[node], 0) if is_whole else 0
            )
        del alone
        others = self._other_holders(places, holders, total)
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
        return count > 1 and is_plain and places.bytes[place] < _SMALL_ROOT * count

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

    def _other_holders(
        self, places: Places, holders: Mapping[int, LargeHolder], total: int
    ) -> list[LargeHolder]:
        """Name who else holds what `holders` share, and give each its equal part.

        The reference to such a holder is taken away, to see where its objects then accumulate.
        """
        sharing = [
            p
            for p, h in holders.items()
            if h.shared > max(_MOSTLY_SHARED * h.survivors.bytes, _WORTH_A_SEARCH * total)
        ]
        if not sharing:
            return []
        owners = self._owners(places, sharing)
        nodes = array(
            "i", compress(range(len(places.of_node)), map(owners.__contains__, places.of_node))
        )
        sizes = array("q", [0]) * len(self._reading)
        for node in nodes:
            sizes[node] = self._sizes[node]
        without = {(self._tree.parents[places.firsts[p]], places.firsts[p]) for p in sharing}
        claims: list[tuple[Survivors, Counter[int]]] = []  # each with its bytes by first holder
        for _ in range(ROUNDS):
            tree = self._heap.tree(without=without)
            later = self._heap.places(tree, sizes)
            found = [
                each.place
                for each in accumulations(
                    self._reading, later, int(total * _WORTH_A_SEARCH / 2) + 1
                )
                if not each.apart
                and later.parents[each.place] >= 0
                and tree.phases[later.firsts[each.place]] <= STACKS
            ]
            if not found:
                break
            heirs, taken = self._owners(later, found), {place: Counter[int]() for place in found}
            for node in nodes:
                if later.of_node[node] in heirs:
                    taken[heirs[later.of_node[node]]][owners[places.of_node[node]]] += sizes[node]
            claims += [(self._name(tree, later.firsts[place]), taken[place]) for place in found]
            without.update((tree.parents[later.firsts[p]], later.firsts[p]) for p in found)
            del tree, later
        return _divide(holders, claims)

    def _owners(self, places: Places, tops: list[int]) -> dict[int, int]:
        """Return, for each place at or beneath one of `tops`, that one."""
        owners = {place: place for place in tops}
        for place in range(min(tops), len(places.keys)):  # a place comes after its parent
            if places.parents[place] in owners:
                owners.setdefault(place, owners[places.parents[place]])
        return owners


def _divide(
    holders: Mapping[int, LargeHolder], claims: list[tuple[Survivors, Counter[int]]]
) -> list[LargeHolder]:
    """Move to each further holder an equal part of the bytes that it has in common with others."""
    sharers = Counter(place for _, taken in claims for place in taken)
    wholes = {
        place: (holders[place].survivors.bytes, holders[place].survivors.objects)
        for place in sharers
    }
    for survivors, taken in claims:
        for place, size in taken.items():
            first, part = holders[place].survivors, size // (sharers[place] + 1)
            devices = Counter(
                {d: n * part // max(first.bytes, 1) for d, n in first.tensors.devices.items()}
            )
            first.tensors.devices -= devices
            first.bytes, first.others_part = first.bytes - part, first.others_part + part
            survivors.tensors.devices += devices
            survivors.bytes += part
            survivors.others_part += size - part
            survivors.objects += wholes[place][1] * size // max(wholes[place][0], 1)
    return [LargeHolder(survivors, 0) for survivors, _ in claims]
