"""Fingerprints. Baselines store them, so a change here needs a new scheme and a migration."""

import hashlib
from collections.abc import Iterable

from cyclecheck._model.shapes import Node, Reference, Route


def fingerprint(
    kind: str, paths: Iterable[Iterable[tuple[Node, Reference]]], extra: str = ""
) -> str:
    """Hash each path as the set of its steps, whatever its rotation, length or order."""
    steps = {" ".join(sorted({_step(node, name) for node, name in path})) for path in paths}
    return digest(kind, extra, *sorted(steps))


def holder_fingerprint(route: Route, step: int | None) -> str:
    """Hash one step of the route to a leak, or the leaked object if it is itself a root."""
    if not route.steps:
        return fingerprint("retained", [[]], route.end.key)
    source, reference, _ = route.hops()[step or 0]
    return fingerprint("retained", [[(source, reference)]])


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]


def _step(node: Node, reference: Reference) -> str:
    return f"{node.step_key or node.key}|{reference.step_key or reference.key}"
