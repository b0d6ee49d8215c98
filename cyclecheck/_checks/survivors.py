"""From objects that should be gone to findings that name their holders."""

import functools
from collections import Counter
from collections.abc import Iterable

from cyclecheck import _frameworks
from cyclecheck._capture.holders import Holders, find_holders
from cyclecheck._capture.ownership import with_payload
from cyclecheck._capture.roots import CallerState
from cyclecheck._capture.sizes import Sizer
from cyclecheck._capture.tracing import allocation_site
from cyclecheck._explain.leak_noise import leak_rules
from cyclecheck._explain.leaks import explain_leak
from cyclecheck._explain.rules import OTHER_PACKAGES, Rules, first_reason
from cyclecheck._model.findings import Finding, Result, merge_findings
from cyclecheck._model.survivors import Survivors
from cyclecheck._model.text import counted

_DETAILS = 3


def investigate(suspects: list[object], caller_state: CallerState, rules: Rules) -> Holders:
    """Group the suspects by holder, without the groups that are ignored. Empties `suspects`."""
    holders = find_holders(
        suspects, caller_state, functools.partial(first_reason, leak_rules(rules))
    )
    kept = []
    for group in holders.groups:
        finding, end = explain_leak(group, rules.origin), group.route.end
        reason = rules.ignoring(finding.fingerprint, finding.owner, end.name, *end.bases)
        modules = [group.route.start.module, *(node.module for _, node in group.route.steps)]
        if reason or not rules.concerns(modules):
            holders.set_aside[reason or OTHER_PACKAGES] += group.count
        else:
            kept.append(group)
    holders.groups = kept
    return holders


def leak_result(holders: Holders, rules: Rules, notes: Iterable[str] = ()) -> Result:
    """Weigh the groups and explain them."""
    findings: list[Finding] = []
    storages: set[object] = set()
    sizer = Sizer()
    for group in _by_holder(holders.groups, rules):
        members = [holders.objects[key] for key in group.members]
        tensors = _frameworks.tensors(members)
        infos = [adapter.describe(tensor) for adapter, tensor in tensors]
        if len(tensors) == len(members):
            group.objects = len(members)
            group.bytes = sum(info.new_bytes(storages) for info in infos)
        else:
            everything = with_payload(members)
            group.objects, group.bytes = len(everything), sum(map(sizer, everything))
        group.details = _details(Counter(map(str, infos)))
        group.allocated_at = next(filter(None, map(allocation_site, members[:20])), "")
        findings.append(explain_leak(group, rules.origin))
    return Result(merge_findings(findings), dict(sorted(holders.set_aside.items())), tuple(notes))


def _by_holder(groups: list[Survivors], rules: Rules) -> list[Survivors]:
    """Join the groups of each fingerprint to the largest of them."""
    joined: dict[str, Survivors] = {}
    for group in sorted(groups, key=lambda group: -len(group.members)):
        first = joined.setdefault(explain_leak(group, rules.origin).fingerprint, group)
        if first is not group:
            first.count += group.count
            first.members += group.members
    return list(joined.values())


def _details(kinds: Counter[str]) -> tuple[str, ...]:
    shown = [text if n == 1 else f"{text} (x{n:,})" for text, n in kinds.most_common(_DETAILS)]
    more = len(kinds) - _DETAILS
    return (*shown, counted(more, "more kind")) if more > 0 else tuple(shown)


def narrow(group: Survivors, members: list[int]) -> bool:
    """Keep only `members` in a group, and say whether any are left."""
    group.members = members
    group.count = min(group.count, len(members))
    return bool(members)
