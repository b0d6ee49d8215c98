"""Which places keep growing over a series of readings, and which of them are to blame.

When a list gains an object, the bytes beneath all its ancestors rise, and so does the number of
objects in each place below it. The list is the holder: its own references rise while it stays one
list. Only the places that may still qualify are remembered, so a long series takes flat memory.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field

from cyclecheck._heap.graph import BY_KEY
from cyclecheck._heap.places import Change, Step

# A value that is replaced by one of random size rises three times in a row once in 24 tries. So
# until there are this many rises, such a value has to rise by like amounts too.
_NO_CHANCE = 7
_LINK = 4  # the references from one link of a chain to the next, at most


@dataclass(slots=True)
class Track:
    """The history of one place."""

    key: int
    parent: int | None  # its key
    kind: int  # the address of its class
    is_table: bool
    steps: dict[int, Step] = field(default_factory=dict)  # by interval, counted from 1
    gained: Counter[int] = field(default_factory=Counter)  # just beneath it, by class address

    def rises(self, measure: Callable[[Step], int]) -> list[int]:
        return [amount for amount in map(measure, self.steps.values()) if amount > 0]


@dataclass(slots=True)
class Growth:
    """A holder that grows. What another holder beneath it gains is not included."""

    key: int
    how: str  # "references", "size", "beneath", "chain", or "number" for roots that multiply
    entries: int  # the references, or the roots, that it gained
    objects: int
    bytes: dict[int, int]  # gained in each interval
    gained: Counter[int]  # by class address


def is_steady(amounts: Sequence[int], least: int, spread: float = 0.1) -> bool:
    """Say whether at least `least` of `amounts` are positive and close to one another."""
    ranked = sorted(amount for amount in amounts if amount > 0)
    pairs = zip(ranked, ranked[least - 1 :], strict=False)
    return any(high - low <= spread * low for low, high in pairs)


class Tracks:
    def __init__(self, misses: int = 0) -> None:
        """A place may stay level in `misses` intervals."""
        self.intervals = 0
        self._misses = misses
        self._tracks: dict[int, Track] = {}

    def __bool__(self) -> bool:
        return bool(self._tracks)

    @property
    def span(self) -> range:
        """The intervals that count."""
        return range(1, self.intervals + 1)

    @property
    def needed(self) -> int:
        return max(len(self.span) - self._misses, 1)

    def add(self, change: Change, loose_roots: Container[int]) -> None:
        """Add an interval. The root places in `loose_roots` count from zero when they are new."""
        self.intervals += 1
        places, graph, tracks = change.places, change.graph, self._tracks
        may_start = self.intervals <= self._misses + 1
        for place in change.stirred():
            key, parent = places.keys[place], places.parents[place]
            if not (key in tracks or may_start) or not (
                change.existed(place) or key in loose_roots
            ):
                continue
            step = change.step(place)
            if key not in tracks and (step.references > 0 or step.bytes > 0 or step.objects > 0):
                kind = graph.kinds[places.firsts[place]]
                above = places.keys[parent] if parent >= 0 else None
                tracks[key] = Track(key, above, graph.classes[kind], graph.layouts[kind] == BY_KEY)
            if key in tracks:
                tracks[key].steps[self.intervals] = step
        self._count_gains(change)
        self._forget()

    def _count_gains(self, change: Change) -> None:
        """Credit the objects that a place gained to the nearest tracked place at or above it."""
        places, graph = change.places, change.graph
        nearest: dict[int, Track | None] = {-1: None}
        for place, more in change.recounted().items() if self._tracks else ():
            way = [place]
            while way[-1] not in nearest and places.keys[way[-1]] not in self._tracks:
                way.append(places.parents[way[-1]])
            track = nearest[way[-1]] if way[-1] in nearest else self._tracks[places.keys[way[-1]]]
            nearest.update(dict.fromkeys(way, track))
            if track is not None:
                track.gained[graph.classes[graph.kinds[places.firsts[place]]]] += more

    def _forget(self) -> None:
        for key, track in list(self._tracks.items()):
            rises = len(track.rises(lambda step: max(step.references, step.bytes, step.objects)))
            if not rises or self.intervals - rises > self._misses:
                del self._tracks[key]

    def growing(self, loose_roots: Container[int]) -> list[Growth]:
        """Return the holders, largest first."""
        blamed: dict[int, str] = {}
        vague: set[int] = set()
        for key, track in self._tracks.items():
            how = self._how(track, key in loose_roots)
            if how == "beneath":
                vague.add(key)
            elif how:
                blamed[key] = how
        # Growth that no one place accounts for is held by the deepest place that has it all.
        explained: set[int] = set()
        for key in (*blamed, *vague):
            for above in self._above(key):
                if above.key in explained:
                    break
                explained.add(above.key)
        for key in vague - explained:
            start = self._start_of_chain(key, vague)
            blamed[start] = "beneath" if start == key else "chain"
        return sorted(self._totals(blamed), key=lambda growth: -sum(growth.bytes.values()))

    def _how(self, track: Track, loose: bool) -> str:
        def grows(measure: Callable[[Step], int], by_chance: bool) -> bool:
            amounts = track.rises(measure)
            if len(amounts) < self.needed or sum(map(measure, track.steps.values())) <= 0:
                return False
            return not by_chance or len(amounts) >= _NO_CHANCE or is_steady(amounts, self.needed, 1)

        if len(track.rises(lambda step: step.nodes)) >= self.needed:
            return "number" if loose else ""
        replaced = any(step.replaced for step in track.steps.values())
        if grows(lambda step: step.references, replaced):
            return "references"
        if grows(lambda step: step.own, replaced):
            return "size"
        if track.parent is None and not loose and self.needed > 1:
            return ""  # a module's variables have nothing to do with each other
        return "beneath" if grows(lambda step: step.objects, True) else ""

    def _above(self, key: int) -> Iterator[Track]:
        track = self._tracks[key]
        while track.parent in self._tracks:
            track = self._tracks[track.parent]
            yield track

    def _start_of_chain(self, key: int, vague: set[int]) -> int:
        """A linked list grows at its far end, and is held where it starts."""
        end, start, distance = self._tracks[key], key, 0
        for above in () if end.is_table else self._above(key):
            distance += 1
            if distance > _LINK or above.key not in vague:
                break
            if above.kind == end.kind:
                start, distance = above.key, 0
        return start

    def _totals(self, blamed: dict[int, str]) -> list[Growth]:
        found: dict[int, Growth] = {}
        for key, how in blamed.items():
            steps = self._tracks[key].steps
            entries = sum(s.nodes if how == "number" else s.references for s in steps.values())
            objects = sum(step.objects for step in steps.values())
            held = {interval: step.bytes for interval, step in steps.items()}
            found[key] = Growth(key, how, entries, objects, held, Counter())
        owners: dict[int | None, Growth | None] = {None: None}
        owners.update(found.items())

        def owner(key: int | None) -> Growth | None:
            way = []
            while key not in owners:
                way.append(key)
                key = self._tracks[key].parent if key in self._tracks else None
            owners.update(dict.fromkeys(way, owners[key]))
            return owners[key]

        for key, track in self._tracks.items():
            if (growth := owner(key)) is not None:
                growth.gained.update(track.gained)
            if key in found and (outer := owner(track.parent)) is not None:
                for interval, step in track.steps.items():
                    outer.objects -= step.objects
                    outer.bytes[interval] = outer.bytes.get(interval, 0) - step.bytes
        return list(found.values())
