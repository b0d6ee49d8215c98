"""The sentences that every format shares."""

from collections.abc import Sequence

from cyclecheck._model.findings import Edge, Finding, Payload, Result
from cyclecheck._model.text import counted, duration, size
from cyclecheck._model.watching import Peak

_NOT_SHOWN_BY_STRICT = ("ignore=", "min_bytes=", "other packages", "the baseline")
_MOST_NAMED = 4  # in one line
_RESOURCES = {
    "threads": ("thread", "threads", "running"),
    "tasks": ("task", "tasks", "pending"),
    "greenlets": ("greenlet", "greenlets", "waiting"),
    "descriptors": ("descriptor", "descriptors", "open"),
    "processes": ("child process", "child processes", "there"),
}


def _bytes(findings: Sequence[Finding]) -> str:
    total = size(sum(f.bytes for f in findings))
    return f"about {total}" if any(f._estimated for f in findings) else total


def _resources(kind: str, count: int) -> str:
    one, several, state = _RESOURCES.get(kind, ("resource", "resources", "in use"))
    return f"{count:,} {one if count == 1 else several} still {state}"


def headline(result: Result) -> str:
    parts = []
    if cycles := [f for f in result.findings if f.kind == "cycle"]:
        times = sum(f.count for f in cycles)
        made = "once" if times == 1 else f"{times:,} times"
        parts.append(
            f"{counted(len(cycles), 'reference cycle')}, made {made}; "
            f"{_bytes(cycles)} wait for the collector"
        )
    if resources := [f for f in result.findings if f.kind == "resource"]:
        kinds = dict.fromkeys(f._resource for f in resources)
        counts = [(kind, sum(f.count for f in resources if f._resource == kind)) for kind in kinds]
        parts.append(", ".join(_resources(*pair) for pair in counts))
    if holders := [f for f in result.findings if f._holder]:
        parts.append(f"{counted(len(holders), 'holder')} of {_bytes(holders)}")
    leaks = [f for f in result.findings if f.kind not in ("cycle", "resource") and not f._holder]
    nothing = "no verdict" if result.undecided else "no findings"
    if timeline := result.timeline:
        parts = [counted(len(leaks), "leak"), *parts] if leaks else parts or [nothing]
        change = f"{'grew' if timeline.growth >= 0 else 'shrank'} by {size(abs(timeline.growth))}"
        who = "the process" if timeline.processes == 1 else f"{timeline.processes:,} processes"
        parts.append(f"{who} {change} in {duration(timeline.seconds)}")
    elif leaks:
        total = sum(f.bytes for f in leaks)
        parts.append(f"{counted(len(leaks), 'leak')}; {size(total)} never freed")
    return "; ".join(parts) or nothing


def _breakdown(result: Result) -> str:
    """Return the line on where a watched process's growth went, or "" if it did not grow."""
    if (timeline := result.timeline) is None or timeline.growth <= 0:
        return ""
    parts = {
        "in the findings": timeline.named,
        "in other objects": timeline.objects,
        "in garbage that waits": timeline.garbage,
        "native": timeline.native,
        "freed and not returned": timeline.unreturned,
    }
    parts["unexplained"] = timeline.growth - sum(parts.values())
    told = [f"{size(n)} {name}" for name, n in parts.items() if 200 * abs(n) >= timeline.growth]
    return f"Of the {size(timeline.growth)}: {', '.join(told)}"


def subject(finding: Finding) -> str:
    """Name a finding that has no cut."""
    detail = finding._detail
    if finding.kind == "resource":
        return _resources(finding._resource, finding.count)
    if finding._memory:
        return f"memory {finding._memory}"
    return detail.expression or next(iter(detail.nodes), "memory that no object holds")


def _pace(finding: Finding) -> str:
    """Say how fast a finding grows, in a unit of time that suits how long it was watched."""
    watched = max(finding._detail.positions, default=0) / 1000
    unit, seconds = "a second", 1
    if watched >= 60:
        unit, seconds = ("a minute", 60) if watched < 7200 else ("an hour", 3600)
    amount = finding._rate * seconds / 3600
    number = f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"
    return f"growing by {size(amount) if finding._detail.unit == 'bytes' else number} {unit}"


def cuts(finding: Finding) -> str:
    return ", ".join(finding.cuts[:3]) + (", ..." if len(finding.cuts) > 3 else "")


def totals(finding: Finding) -> str:
    objects, held = counted(finding.objects, "object"), _bytes([finding])
    if finding.kind == "cycle":
        return f"{counted(finding.count, 'cycle')}, {objects}, {held}"
    if finding.kind == "resource":
        words = [_resources(finding._resource, finding.count)]
        if finding.bytes > 10_000:
            words.append(held)
        return ", ".join([*words, f"and {_pace(finding)}"] if finding._rate else words)
    if finding._holder or finding._rate:
        amount = f"{held} in {objects}" if finding.objects else held
        amount = f"{amount} {finding._memory}".rstrip()
        return f"{amount}, and {_pace(finding)}" if finding._rate else amount
    if finding._detail.unit == "references":
        return "a reference count that drifts"
    if not finding.objects:
        return f"{held} of growth"
    state = {"retained": "retained", "hidden": "with a hidden holder", "growth": "of growth"}
    return f"{objects} {state[finding.kind]}, {held}"


def title(finding: Finding) -> str:
    return f"[{finding.fingerprint}] in {finding.owner}: {totals(finding)}"


def edge_name(edge: Edge) -> str:
    return edge.name if edge.repeat == 1 else f"{edge.name} (x{edge.repeat:,})"


def shown_kind(finding: Finding) -> str:
    """Return a finding's kind, or "holder" if it is only large."""
    return "holder" if finding._holder else finding.kind


def cut_words(kind: str) -> tuple[str, str]:
    """Return how the reference to change is marked, and what its line does to it."""
    if kind == "holder":
        return "held here", "set"
    return ("grows here", "added to") if kind == "growth" else ("cut here", "set")


def cut_mark(edge: Edge, kind: str) -> str:
    mark, verb = cut_words(kind)
    return f"{mark} ({verb} at {edge.site})" if edge.site else mark


def is_loop(path: Sequence[Edge]) -> bool:
    return path[-1].target == path[0].source


def _holds(payload: Payload, finding: Finding) -> str:
    gap = "" if payload.name[:1] in ".[" else " "
    article = "an" if payload.label[:1].lower() in "aeiou" else "a"
    each = ""
    if finding.count > 1:
        each = ", in each" if payload.bytes * finding.count <= finding.bytes else ", in the largest"
    what = f"{article} {payload.label} of {size(payload.bytes)}"
    return f"{payload.holder}{gap}{payload.name}, {what}{each}"


def facts(finding: Finding) -> list[tuple[str, str]]:
    """Return what is said below a finding's paths, as (heading, text)."""
    detail = finding._detail
    rows = [("Path", detail.expression)] if detail.expression else []
    rows += [("Holds", _holds(payload, finding)) for payload in detail.payloads]
    rows += detail.facts
    if finding._processes > 1:
        rows.append(("In", _processes(finding)))
    return [*rows, ("Fix", detail.fix)] if detail.fix else rows


def _processes(finding: Finding) -> str:
    spell = size if finding._detail.unit == "bytes" else "{:,}".format
    named = [curve for curve in finding._curves[:_MOST_NAMED] if curve.process]
    largest = ", ".join(f"{curve.process} ({spell(curve.series[-1])})" for curve in named)
    joint = ", most of all " if len(named) < finding._processes else ": "
    return f"{finding._processes:,} processes{joint if named else ''}{largest}"


def tests(finding: Finding) -> str:
    first, *others = finding._tests
    return f"{len(finding._tests):,} tests, such as {first}" if others else f"1 test, {first}"


def closing(result: Result) -> list[str]:
    """Return the lines that follow the findings."""
    peaks = [line for peak in result.peaks for line in _peak(peak)]
    return [*peaks, *filter(None, (_breakdown(result), _set_aside(result), _small(result)))]


def _peak(peak: Peak) -> list[str]:
    return [
        f"Process {peak.process} peaked at {size(peak.bytes)} after "
        f"{duration(peak.milliseconds / 1000)}, and then {peak.sequel}. "
        f"What held memory at {size(peak.read_at)}:",
        *(
            f"    {size(each.bytes):>9}{each.device and f' on {each.device}'}  {each.path}"
            for each in peak.holders
        ),
    ]


def _small(result: Result) -> str:
    named = [f"{name} ({size(gain)})" for name, gain in list(result.small.items())[:_MOST_NAMED]]
    more = len(result.small) - len(named)
    rest = f", and {counted(more, 'more holder')}" if more else ""
    return f"Growing, but under min_bytes: {', '.join(named)}{rest}" if named else ""


def _set_aside(result: Result) -> str:
    """Return the line on what was set aside, or "" if nothing was."""
    if not result.set_aside:
        return ""
    parts = [f"{number:,} from {reason}" for reason, number in sorted(result.set_aside.items())]
    noise = any(not reason.startswith(_NOT_SHOWN_BY_STRICT) for reason in result.set_aside)
    return f"Set aside: {'; '.join(parts)}{' (strict=True shows the noise)' if noise else ''}"
