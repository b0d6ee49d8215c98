"""Judge the growth that no holder accounts for: the native heap, and the allocator's blocks."""

from collections.abc import Sequence
from dataclasses import replace

from cyclecheck._leaks import hints
from cyclecheck._leaks.explain import as_growth, drift_text
from cyclecheck._leaks.results import leak_result, unheld
from cyclecheck._leaks.rule import STEADY, GrowthRule, totals
from cyclecheck._model.findings import Finding, Result
from cyclecheck._model.rules import Rules
from cyclecheck._model.survivors import Drift, Survivors
from cyclecheck._model.text import counted, size

_SMALLEST_BLOCK = 16  # bytes
_BIAS = 2  # blocks an interval that the interpreter's own caches and queues can add


def steady(rule: GrowthRule) -> GrowthRule:
    return replace(rule, spread=STEADY)


def rises_text(steps: Sequence[int], rule: GrowthRule) -> str:
    """Say by how much, and how often, a number of bytes rose."""
    rises = sorted(step for step in steps if step > 0)
    usual = rises[len(rises) // 2]
    amount = f"{size(rises[0])} to {size(rises[-1])}"
    if steady(rule).holds(steps):
        amount = f"{'' if rises.count(usual) >= rule.needed(len(steps)) else 'about '}{size(usual)}"
    return f"by {amount} in {len(rises)} of {len(steps)} intervals"


def native_growth(steps: Sequence[int], rules: Rules) -> Finding:
    held = sum(step for step in steps if step > 0)
    finding = unheld("native heap", rules, held=held, fix=hints.NATIVE)
    return as_growth(finding, totals(steps), "bytes")


def block_growth(
    steps: Sequence[int], rule: GrowthRule, groups: Sequence[Survivors], rules: Rules
) -> list[Finding]:
    """Return a finding if the blocks rise steadily, and by much more than `groups` explain."""
    blocks = sum(step for step in steps if step > 0)
    explained = sum(group.objects + group.count for group in groups)
    explained += sum(abs(g.change) for g in groups if isinstance(g, Drift) and g.set_aside)
    if not steady(rule).holds(steps) or blocks <= 4 * explained + _BIAS * len(steps):
        return []
    text = f"Python's allocator has {counted(blocks, 'more block')} after {len(steps)} intervals"
    finding = unheld(
        "blocks", rules, blocks, blocks * _SMALLEST_BLOCK, [("Blocks", text)], hints.BLOCKS
    )
    return [as_growth(finding, totals(steps), "objects")]


def with_unheld(
    groups: Sequence[Survivors], others: Sequence[Finding], rules: Rules, growth: bool
) -> Result:
    """Objects that C code has lost refer to their class and the like. That drift is then a clue."""
    drifting = [group for group in groups if isinstance(group, Drift) and not group.set_aside]
    if others and drifting:
        clues = [("Clue", drift_text(group)) for group in drifting[:2]]
        detail = others[0]._detail
        others = [replace(others[0], _detail=replace(detail, facts=(*detail.facts, *clues)))]
        groups = [group for group in groups if not isinstance(group, Drift)]
    return leak_result(groups, rules, growth=growth, others=others)


def has_holder(result: Result) -> bool:
    return any(finding._detail.unit != "references" for finding in result.findings)
