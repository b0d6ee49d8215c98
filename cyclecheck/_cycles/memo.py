"""Explain a shape once for many checks.

A suite leaves the same few shapes in test after test. An explanation may depend on the checked
function, whose code is searched for lines and whose name is in some fingerprints. So it serves the
other cases of that function, and other functions only if none of it came from there.
"""

from collections.abc import Hashable

from cyclecheck._cycles.edits import Edits
from cyclecheck._cycles.parts import Explanation, explain
from cyclecheck._model.rules import Rules
from cyclecheck._model.shapes import ReferenceKind, Shape

_REMEMBERED = 1000  # shapes, of at most this many edges each

_known: dict[Hashable, Explanation] = {}


def explain_once(shape: Shape, rules: Rules, edits: Edits) -> Explanation:
    if len(shape.edges) > _REMEMBERED:
        return explain(shape, rules, edits)
    key = (shape, rules.settings, edits.surroundings_number)
    own_key = (key, edits.checked)
    if (found := _known.get(own_key)) is not None:
        return found
    names = {name.key[1:] for _, name, _ in shape.edges if name.kind is ReferenceKind.ATTRIBUTE}
    is_apart = edits.checked_code_stays_out(names)
    if not is_apart or (found := _known.get(key)) is None:
        before = edits.particular
        found = explain(shape, rules, edits)
        # The classes that a test defines are noise in that test alone.
        is_general = edits.particular == before and all(n.role != "class" for n in shape.nodes)
        if len(_known) > _REMEMBERED:
            _known.clear()
        if is_apart and is_general:
            _known[key] = found
    _known[own_key] = found
    return found
