"""Name the further holders of what a large holder has, and give each its equal part.

The references by which the first holder has its objects are taken away, and a new search shows
where those then accumulate. Each search costs as much as the first, so it is made only for a holder
that shares much.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import compress, islice

from cyclecheck._heap.format import Role
from cyclecheck._heap.graph import Ints
from cyclecheck._heap.notes import PROGRAM, STACKS
from cyclecheck._heap.paths import Tree
from cyclecheck._heap.places import Places
from cyclecheck._leaks.accumulation import accumulations
from cyclecheck._leaks.cuts import holder_step
from cyclecheck._leaks.largest_result import LargeHolder
from cyclecheck._model.survivors import Held, Survivors
from cyclecheck._source.routes import ROUNDS, Routes

# A holder has to share this part of its bytes, and that has to be this part of all bytes.
_MOSTLY_SHARED, _WORTH_A_SEARCH = 0.25, 0.02
_MIN_SHARED_BYTES = 500_000
_MAX_REFERRERS = 50  # of one object, to look at

_References = set[tuple[int, int]]
#: A further holder, and the bytes that it has in common with the first holder at each place.
_Claim = tuple[Survivors, Counter[int]]


def further_holders(
    routes: Routes,
    places: Places,
    sizes: Ints,
    holders: Mapping[int, LargeHolder],
    name: Callable[[Tree, int], Survivors],
) -> list[LargeHolder]:
    """`holders`, given by their places, lose the bytes that the further ones get."""
    heap, reading = routes.heap, routes.reading
    least = max(_WORTH_A_SEARCH * places.total(heap.whole_tree), _MIN_SHARED_BYTES)
    cuts = {
        p: _to_take_away(routes, places.firsts[p], h, least)
        for p, h in holders.items()
        if h.is_whole
    }
    if not (sharing := [place for place, references in cuts.items() if references]):
        return []
    owners = _tops_of(places, sharing)
    nodes = array("i", compress(range(len(reading)), map(owners.__contains__, places.of_node)))
    shared_sizes = array("q", [0]) * len(reading)
    for node in nodes:
        shared_sizes[node] = sizes[node]
    without: _References = set().union(*cuts.values())
    claims: list[_Claim] = []
    for _ in range(ROUNDS):
        tree = heap.tree(without=without)
        later = heap.places(tree, shared_sizes)
        found = [
            each.place
            for each in accumulations(reading, later, int(least / 2) + 1)
            if not each.apart
            and later.parents[each.place] >= 0
            and tree.phases[later.firsts[each.place]] <= STACKS
        ]
        if not found:
            break
        heirs, taken = _tops_of(later, found), {place: Counter[int]() for place in found}
        for node in nodes:
            if later.of_node[node] in heirs:
                taken[heirs[later.of_node[node]]][owners[places.of_node[node]]] += sizes[node]
        claims += [(name(tree, later.firsts[place]), taken[place]) for place in found]
        without.update((tree.parents[later.firsts[p]], later.firsts[p]) for p in found)
        del tree, later
    return _divide(holders, claims)


def _to_take_away(routes: Routes, node: int, holder: LargeHolder, least: float) -> _References:
    """Return the references to search without, or none if the holder shares too little.

    A holder's entries may have other holders, or it may itself: then its cut alone frees nothing.
    """
    tree, held = routes.heap.whole_tree, holder.survivors
    if held.bytes <= least or not isinstance(held, Held) or not (steps := holder_step(held)):
        return set()
    chain = tree.chain(node)
    if holder.shared > max(_MOSTLY_SHARED * held.bytes, least):
        return {(tree.parents[node], node), *_other_names(routes, chain[-2], node)[1]}
    for place in range(routes.name(chain).ends[steps[0]], len(chain)):
        has_others, mere_names = _other_names(routes, chain[place - 1], chain[place])
        if has_others:
            return {(chain[place - 1], chain[place]), *mere_names}
    return set()


def _other_names(routes: Routes, parent: int, node: int) -> tuple[bool, _References]:
    """Say whether a node has another holder than `parent`. Also return the references that are
    only further names for it: a running function's variable, and a global that was imported."""
    heap, reading, tree = routes.heap, routes.reading, routes.heap.whole_tree
    has_others, mere_names = False, set()
    for source in islice(reading.referrers(node), _MAX_REFERRERS):
        is_import = (
            source in heap.roots and parent in heap.roots and reading.role(source) is Role.DICT
        )
        if is_import or source in reading.running_frames:
            mere_names.add((source, node))
        elif source != parent and tree.phases[source] == PROGRAM:
            has_others = has_others or node not in tree.chain(source)
    return has_others, mere_names


def _tops_of(places: Places, tops: list[int]) -> dict[int, int]:
    """Return, for each place at or beneath one of `tops`, that one."""
    found = {place: place for place in tops}
    for place in range(min(tops), len(places.keys)):  # a place comes after its parent
        if places.parents[place] in found:
            found.setdefault(place, found[places.parents[place]])
    return found


def _divide(holders: Mapping[int, LargeHolder], claims: list[_Claim]) -> list[LargeHolder]:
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
    return [LargeHolder(survivors) for survivors, _ in claims]
