"""Find the places where bytes accumulate.

From a root, go down into each single object that has a good part of what is above it. The way ends
at an object whose bytes are spread over many: that is a holder. Each byte has one holder.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cyclecheck._heap.graph import Ints
from cyclecheck._heap.places import Places
from cyclecheck._heap.reading import Reading
from cyclecheck._heap.twin import BY_POSITION, RECORD

_GOOD_PART, _MOST = 0.15, 0.8
_DEEPEST = 16
_FEW_LINKS = 8


@dataclass(slots=True)
class Accumulation:
    place: int
    apart: list[int] = field(default_factory=list)  # places just beneath that are told separately

    def amount(self, by_place: Ints) -> int:
        return by_place[self.place] - sum(by_place[place] for place in self.apart)


def accumulations(reading: Reading, places: Places, least: int) -> Iterator[Accumulation]:
    """Yield those of at least `least` bytes. A tensor is not looked into."""
    held = places.bytes
    beneath: dict[int, list[int]] = {}
    for place in [place for place, amount in enumerate(held) if amount >= least]:
        beneath.setdefault(places.parents[place], []).append(place)

    linked = [
        each for group in beneath.values() for each in group if places.links[each] > _FEW_LINKS
    ]
    trees = {_top_of_tree(reading, places, each) for each in linked}

    def kind(place: int) -> int:
        return reading.kinds[places.firsts[place]]

    def parts(place: int, above: tuple[int, ...]) -> list[int]:
        single = [
            each for each in beneath.get(place, ()) if places.counts[each] - places.links[each] == 1
        ]
        if not above:  # a module's variables have nothing to do with each other
            return single
        if place in trees:
            return []
        if (
            len(above) > _DEEPEST
            or reading.addresses[places.firsts[place]] in reading.notes.tensors
        ):
            return []
        large = [each for each in single if held[each] >= _GOOD_PART * held[place]]
        # Records of one class, side by side or one behind the other, are entries or links.
        records = Counter([*above[-2:], kind(place), *map(kind, large)])
        return [
            each
            for each in large
            if reading.layout(places.firsts[each]) != BY_POSITION
            or records[kind(each)] == 1
            or (held[each] >= _MOST * held[place] and kind(each) not in (*above, kind(place)))
        ]

    waiting: list[tuple[int, tuple[int, ...]]] = [(root, ()) for root in beneath.get(-1, ())]
    for place, above in waiting:
        found = Accumulation(place, parts(place, above))
        waiting += [(each, (*above, kind(place))) for each in found.apart]
        if found.amount(held) >= least:
            yield found


def _top_of_tree(reading: Reading, places: Places, place: int) -> int:
    """Containers within each other are one place only below the first few. Return the first."""
    top, kind = place, reading.kinds[places.firsts[place]]
    while (
        places.parents[place] >= 0
        and not reading.layouts[reading.kinds[places.firsts[place]]] & RECORD
    ):
        if reading.kinds[places.firsts[place]] == kind:
            top = place
        place = places.parents[place]
    return top
