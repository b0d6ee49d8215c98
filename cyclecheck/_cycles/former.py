"""The loops from which a cycle's fingerprint of scheme 1 is made.

Scheme 1 hashes one loop for each cut, so it depends on how cuts were ranked when it was released.
Users have those fingerprints in `ignore` and in baselines. That ranking therefore stays here,
unchanged, however the cuts that we advise are chosen.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from cyclecheck._cycles.cuts import Cut, Tangle, candidates, choose_cuts
from cyclecheck._cycles.loops import Loop, find_loops
from cyclecheck._model.fingerprints import fingerprint
from cyclecheck._model.shapes import Link, Origin, cut_name

_POINTS_BACK = re.compile(r"parent|owner|prev|back|root|graph|manager|context|self", re.IGNORECASE)


def _judge(link: Link) -> tuple[Hashable, tuple[Any, ...]]:
    source, reference, _ = link
    if reference.former_key:
        reference = replace(reference, key=reference.former_key)
    name = cut_name(source, reference)
    rank = (reference.kind, not _POINTS_BACK.search(reference.key), name, source.module)
    return (name, source.module), rank


class FormerLoops:
    def __init__(self, tangle: Tangle, origin: Origin) -> None:
        self._origin = origin
        nodes = tangle.shape.nodes
        self.cuts: list[Cut] = choose_cuts(tangle.shape, candidates(tangle, _judge))
        self.loops: list[Loop] = find_loops(tangle.shape, self.cuts)
        self._steps = [{(nodes[source], name) for source, name, _ in loop} for loop in self.loops]

    def has_no_owner(self, chosen: Sequence[int]) -> bool:
        return not any(node.module for number in chosen for node, _ in self._steps[number])

    def fingerprint(self, chosen: Sequence[int]) -> str:
        """A loop of built-in types is told from the others by the code that made it."""
        extra = self._origin.module if self.has_no_owner(chosen) else ""
        return fingerprint("cycle", [self._steps[number] for number in chosen], extra)
