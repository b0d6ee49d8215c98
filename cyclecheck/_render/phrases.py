"""The sentences that every format shares."""

from collections.abc import Sequence

from cyclecheck._model.findings import Edge, Finding, Payload, Result
from cyclecheck._model.text import counted, size

_NOT_SHOWN_BY_STRICT = ("ignore=", "min_bytes=", "other packages", "the baseline")
_RESOURCES = {
    "threads": ("thread", "threads", "running"),
    "tasks": ("task", "tasks", "pending"),
    "descriptors": ("descriptor", "descriptors", "open"),
    "processes": ("child process", "child processes", "there"),
}


def _bytes(findings: Sequence[Finding]) -> str:
    return "about " * any(f._estimated for f in findings) + size(sum(f.bytes for f in findings))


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
    if leaks := [f for f in result.findings if f.kind not in ("cycle", "resource")]:
        total = sum(f.bytes for f in leaks)
        parts.append(f"{counted(len(leaks), 'leak')}; {size(total)} never freed")
    return "; ".join(parts) or "no findings"


def cuts(finding: Finding) -> str:
    return ", ".join(finding.cuts[:3]) + (", ..." if len(finding.cuts) > 3 else "")


def totals(finding: Finding) -> str:
    objects, held = counted(finding.objects, "object"), _bytes([finding])
    if finding.kind == "cycle":
        return f"{counted(finding.count, 'cycle')}, {objects}, {held}"
    if finding.kind == "resource":
        return _resources(finding._resource, finding.count) + f", {held}" * (finding.bytes > 10_000)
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


def cut_words(kind: str) -> tuple[str, str]:
    """Return how the reference to change is marked, and what its line does to it."""
    return ("grows here", "added to") if kind == "growth" else ("cut here", "set")


def cut_mark(edge: Edge, kind: str = "cycle") -> str:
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
    return [*rows, ("Fix", detail.fix)] if detail.fix else rows


def tests(finding: Finding) -> str:
    many = len(finding._tests) > 1
    return f"{counted(len(finding._tests), 'test')}, {'such as ' * many}{finding._tests[0]}"


def set_aside(result: Result) -> str:
    """Return the line on what was set aside, or "" if nothing was."""
    if not result.set_aside:
        return ""
    parts = [f"{number:,} from {reason}" for reason, number in sorted(result.set_aside.items())]
    noise = any(not reason.startswith(_NOT_SHOWN_BY_STRICT) for reason in result.set_aside)
    return f"Set aside: {'; '.join(parts)}{' (strict=True shows the noise)' if noise else ''}"
