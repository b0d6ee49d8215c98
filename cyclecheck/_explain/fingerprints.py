"""Fingerprints. Baselines store them, so a change here needs a new scheme and a migration."""

import hashlib
from collections.abc import Iterable

from cyclecheck._model.shapes import Node, Reference


def fingerprint(
    kind: str, paths: Iterable[Iterable[tuple[Node, Reference]]], extra: str = ""
) -> str:
    """Hash each path as the set of its steps, which no rotation, length or order changes."""
    steps = {" ".join(sorted({f"{node.key}|{name.key}" for node, name in path})) for path in paths}
    text = "\n".join([kind, extra, *sorted(steps)])
    return hashlib.sha256(text.encode()).hexdigest()[:8]
