"""A series of readings of a program that goes on running, for as long as it does."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

from cyclecheck._probe.heap import Heap
from cyclecheck._resources.history import ResourceHistory
from cyclecheck._probe.roots import CallerState
from cyclecheck._leaks.series import Series
from cyclecheck._model.rules import Rules
from cyclecheck._leaks.history import History
from cyclecheck._heap.paths import Tree
from cyclecheck._probe.allocators.blocks import LARGEST_BLOCK
from cyclecheck._probe.interpreter import FREE_THREADED

_BUILT_IN = frozenset(map(id, (bytes, bytearray, str, int, tuple, list, dict, set, frozenset)))


class Weights(NamedTuple):
    """The bytes of one reading."""

    reached: int
    garbage: int
    on_c_heap: int  # of the two


class LongSeries(Series):
    """Most readings let go of the objects at once. Only one that names holders keeps them."""

    def __init__(self, rules: Rules, grows: Callable[[Sequence[int]], bool]) -> None:
        """`grows` judges the number of some resource at each reading."""
        super().__init__(rules, collect=False)
        self._tracks = self.history = History(rules.min_bytes // 50)
        self._resources = self.resources = ResourceHistory(rules, grows)

    def look(self, name: bool, holding: Callable[[], AbstractContextManager[object]]) -> Weights:
        """Add a reading. The objects are held only inside `holding()`."""
        self.resources.count_descriptors()
        with ExitStack() as held:
            held.enter_context(holding())
            with Heap(CallerState()) as heap:
                self.resources.count(heap, name)
                if not name:
                    heap.let_go()
                    held.close()
                tree, size = heap.whole_tree()
                self._add(heap, tree, size, name)
                if not name:
                    self._growth = self._tracks.growing(self._loose)[: self.MOST_NAMED]
        return self._weigh(tree)

    def _weigh(self, tree: Tree) -> Weights:
        sizes = tree.graph.sizes
        garbage = tree.unreached(sizes)
        large = [n for n in sizes if n > LARGEST_BLOCK]
        if FREE_THREADED:  # its own allocator has all but the buffers of extensions
            foreign = [address not in _BUILT_IN for address in tree.graph.classes]
            pairs = zip(sizes, tree.graph.kinds, strict=True)
            large = [n for n, kind in pairs if n > LARGEST_BLOCK and foreign[kind]]
        return Weights(self.bytes, garbage, sum(large))

    def steps(self, unnamed: bool = False) -> list[list[int]]:
        """Return the bytes gained in each interval by each holder, or by each that has no name."""
        return [
            [growth.bytes.get(interval, 0) for interval in self._tracks.span]
            for growth in self._growth
            if not (unnamed and (growth.key in self._growers or growth.key in self.history.absent))
        ]

    @property
    def own_bytes(self) -> int:
        """The size of what is kept of the last reading."""
        columns: Any = self._baseline or ()
        return sum(column.nbytes for column in columns)
