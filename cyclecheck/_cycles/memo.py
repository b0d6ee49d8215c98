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

_MAX_SHAPES = 1000
_MAX_EDGES = 1000  # A larger shape is not remembered.

_explanations: dict[Hashable, Explanation] = {}


def explain_once(shape: Shape, rules: Rules, edits: Edits) -> Explanation:
    if len(shape.edges) > _MAX_EDGES:
        return explain(shape, rules, edits)
    key = (shape, rules.settings, edits.surroundings_number)
    own_key = (key, edits.checked)
    if (found := _explanations.get(own_key)) is not None:
        return found
    names = {name.key[1:] for _, name, _ in shape.edges if name.kind is ReferenceKind.ATTRIBUTE}
    can_share = not edits.checked_code_may_set(names)
    if not can_share or (found := _explanations.get(key)) is None:
        before = edits.function_specific
        found = explain(shape, rules, edits)
        # The classes that a test defines are noise in that test alone.
        has_class = any(node.role == "class" for node in shape.nodes)
        if len(_explanations) > _MAX_SHAPES:
            _explanations.clear()
        if can_share and edits.function_specific == before and not has_class:
            _explanations[key] = found
    _explanations[own_key] = found
    return found
