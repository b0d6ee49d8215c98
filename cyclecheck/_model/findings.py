"""Findings, and the result of a check as plain data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cyclecheck._model.text import size

Kind = Literal["cycle", "retained", "hidden", "growth", "resource"]


@dataclass(frozen=True, order=True, slots=True)
class Edge:
    """A named reference between two of a finding's nodes, given by their indices."""

    source: int
    target: int
    name: str
    cut: bool = False
    site: str = ""
    repeat: int = 1


@dataclass(frozen=True, order=True, slots=True)
class Payload:
    """The largest thing that a cycle holds. It hangs on the node with index `source`."""

    source: int
    name: str
    label: str
    bytes: int
    holder: str


@dataclass(frozen=True, order=True, slots=True)
class Detail:
    """All that is shown of a finding beside its totals."""

    nodes: tuple[str, ...] = ()
    paths: tuple[tuple[Edge, ...], ...] = ()  # a path that returns to its start is a loop
    expression: str = ""  # the path from a root, as Python
    payloads: tuple[Payload, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()  # (heading, text)
    fix: str = ""
    series: tuple[int, ...] = ()  # growth since the first reading, in `unit`
    positions: tuple[int, ...] = ()  # the iteration of each reading
    unit: str = ""
    packages: tuple[str, ...] = ()  # whose code the paths run through


@dataclass(frozen=True, slots=True)
class Finding:
    """One kind of cycle or leak, with its totals.

    Attributes:
        kind: ``"cycle"`` (freed late), ``"retained"`` (a root holds it), ``"hidden"`` (held by
            something that the collector cannot see), ``"growth"`` or ``"resource"``.
        fingerprint: Eight hex digits that name the finding across runs.
        owner: The top-level package that holds the first cut or, for a leak, of the holder.
        count: How often the fingerprint occurred.
        objects: The objects in all occurrences, payload included.
        bytes: Their size.
        cuts: The references to remove, such as ``"Job.err"``.
    """

    kind: Kind
    fingerprint: str
    owner: str
    count: int
    objects: int
    bytes: int
    cuts: tuple[str, ...]
    _detail: Detail = field(default=Detail(), repr=False)
    _tests: tuple[str, ...] = field(default=(), repr=False)
    _estimated: bool = field(default=False, repr=False)  # of `bytes`
    # Its fingerprints under earlier schemes, which `ignore` and baselines go on accepting.
    _former: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class Result:
    """What a report holds."""

    findings: tuple[Finding, ...] = ()
    set_aside: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)


def doubt_notes(doubts: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"The check may have missed something: {doubt}." for doubt in doubts)


def without_small(result: Result, min_bytes: int) -> Result:
    """Set aside, and count, the findings of fewer than `min_bytes`."""
    small = sum(finding.count for finding in result.findings if finding.bytes < min_bytes)
    if not small:
        return result
    large = tuple(finding for finding in result.findings if finding.bytes >= min_bytes)
    aside = Counter(result.set_aside) + Counter({f"min_bytes={size(min_bytes)}": small})
    return replace(result, findings=large, set_aside=dict(sorted(aside.items())))


def merge_findings(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Add up the findings of each fingerprint, largest first, whatever order they come in."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.fingerprint, finding.kind), []).append(finding)
    merged = [group[0] if len(group) == 1 else _add_up(group) for group in groups.values()]
    return tuple(sorted(merged, key=lambda f: (-f.bytes, -f.count, f.fingerprint, f.kind)))


def _add_up(group: list[Finding]) -> Finding:
    example = min(group, key=lambda f: (-f.bytes // max(f.count, 1), f.cuts, f._detail, f.owner))
    return replace(
        example,
        count=sum(f.count for f in group),
        objects=sum(f.objects for f in group),
        bytes=sum(f.bytes for f in group),
        cuts=join_cuts(example.cuts, {cut for f in group for cut in f.cuts}),
        _tests=tuple(sorted({test for f in group for test in f._tests})),
        _estimated=any(f._estimated for f in group),
        _former=tuple(sorted({former for f in group for former in f._former})),
    )


def join_cuts(shown: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    """Return cuts that serve all occurrences. Items that differ in their index become `[*]`."""
    joined: dict[str, str] = {}
    for cut in (*shown, *sorted(others)):
        general = re.sub(r"\[[^\[]*\]$", "[*]", cut)
        if joined.setdefault(general, cut) != cut:
            joined[general] = general
    return tuple(joined.values())


def merge_results(results: Iterable[Result]) -> Result:
    findings: list[Finding] = []
    set_aside: Counter[str] = Counter()
    notes: set[str] = set()
    versions: dict[str, set[str]] = {}
    for result in results:
        findings += result.findings
        set_aside.update(result.set_aside)
        notes.update(result.notes)
        for name, version in result.versions.items():
            versions.setdefault(name, set()).update(version.split(", "))
    return Result(
        merge_findings(findings),
        dict(sorted(set_aside.items())),
        tuple(sorted(notes)),
        {name: ", ".join(sorted(versions[name])) for name in sorted(versions)},
    )
