"""Judge the growth of a device's allocator that no tensor accounts for."""

from collections.abc import Sequence
from itertools import pairwise

from cyclecheck._leaks.results import unheld
from cyclecheck._leaks.explain import as_growth
from cyclecheck._model.rules import Rules
from cyclecheck._leaks.unheld_growth import rises_text
from cyclecheck._leaks.tracks import is_steady
from cyclecheck._probe.allocators.devices import DeviceHistory
from cyclecheck._model.findings import Finding
from cyclecheck._model.text import size

FIX = (
    "no tensor that Python can reach owns this memory. Look for what the framework keeps natively "
    "(compiled functions, datasets, variables in a session, an extension's buffers), or run its "
    "memory profiler."
)


def device_finding(device: str, rules: Rules, held: int = 0) -> Finding:
    fact = ("Device", f"memory on {device} that no tensor owns")
    return unheld(f"device {device}", rules, held=held, facts=[fact], fix=FIX)


def unowned_growth(device: str, unowned: Sequence[int], rules: Rules) -> Finding:
    return as_growth(device_finding(device, rules, unowned[-1] - unowned[0]), unowned, "bytes")


def device_note(device: str, history: DeviceHistory) -> str:
    total, owned = history.growth(device)
    return f"{device} grew by {size(total)}, and the tensors on it by {size(max(owned, 0))}."


def judge_devices(
    history: DeviceHistory, least: int, rules: Rules, *, enough: bool, any_pace: bool
) -> tuple[list[Finding], list[str]]:
    """Return findings and notes on the devices that grew in at least `least` intervals.

    Args:
        enough: There were enough intervals for a steady rise to mean something.
        any_pace: Growth need not be steady.
    """
    findings, notes = [], []
    for device in history.devices():
        # A tensor that grows may fit into the spare room of its block now and then.
        columns = (history.allocated(device), history.owned(device))
        if all(sum(step > 0 for step in _steps(column)) < least for column in columns):
            continue
        notes.append(device_note(device, history))
        unowned = history.unowned(device)
        steps = _steps(unowned)
        if not history.is_mostly_unowned(device) or sum(step > 0 for step in steps) < least:
            continue
        story = f"Memory on {device} that no tensor owns grew {rises_text(steps, least)}"
        if any_pace or (enough and is_steady(steps, least)):
            findings.append(unowned_growth(device, unowned, rules))
        else:
            story += ": too irregular or too few to fail without native=True"
        notes.append(f"{story}.")
    return findings, notes


def _steps(values: Sequence[int]) -> list[int]:
    return [after - before for before, after in pairwise(values)]
