"""Explain one shape: set aside what does not count, and describe what still loops."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from cyclecheck._cycles.cuts import Cut, Tangle, candidates, choose_cuts
from cyclecheck._cycles.edits import Edit, Edits, enters_namespace, is_named_in_code
from cyclecheck._cycles.former import FormerLoops
from cyclecheck._cycles.hints import Hints
from cyclecheck._cycles.loops import Loop, find_loops
from cyclecheck._cycles.ranking import Ranking
from cyclecheck._model.drawing import Drawing
from cyclecheck._model.findings import Detail, Edge, Finding, one_name
from cyclecheck._model.rules import BASELINE, OTHER_PACKAGES, Rules, first_reason
from cyclecheck._model.shapes import Link, ReferenceKind, Shape, cut_name, package
from cyclecheck._source.owners import Standing

_LOOPS_KEPT = 8
_SPELLED = 1000  # references of a ring


@dataclass(slots=True)
class Part:
    finding: Finding  # without totals
    shown: dict[int, int]  # the number in the finding of each node of the shape that it shows


@dataclass(slots=True)
class Piece:
    """A cycle that remains of a shape. Its parts share the weight of its members."""

    members: Sequence[int]
    parts: list[Part]


@dataclass(slots=True)
class Explanation:
    pieces: list[Piece] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)  # one for each cycle that is set aside
    accepted: set[str] = field(default_factory=set)  # the baseline's fingerprints that were met


def explain(shape: Shape, rules: Rules, edits: Edits) -> Explanation:
    return _Explainer(rules, edits).explain(Tangle(shape))


class _Explainer:
    def __init__(self, rules: Rules, edits: Edits) -> None:
        self._rules, self._edits = rules, edits
        self._found = Explanation()

    def explain(self, whole: Tangle) -> Explanation:
        pieces: Sequence[tuple[Tangle, Sequence[int]]] = [(whole, range(len(whole.shape.nodes)))]
        if removed := self._removed_by_rules(whole):
            pieces = whole.pieces_without(removed)
        for tangle, members in pieces:
            if not self._is_in_packages(tangle):
                self._found.reasons.append(OTHER_PACKAGES)
            elif parts := self._parts(tangle, members):
                self._found.pieces.append(Piece(members, parts))
        return self._found

    def _removed_by_rules(self, tangle: Tangle) -> list[Link]:
        active = self._rules.for_cycle(source for source, _, _ in tangle.links)
        verdicts = {link: why for link in tangle.links if (why := first_reason(active, *link))}
        if verdicts and self._rules.has_ignores:
            noise = active[len(self._rules.ignored) :]
            by_library = {
                link
                for link in verdicts
                if not (self._rules.names(*link[:2]) or first_reason(noise, *link))
            }
            for link in self._on_the_users_loops(tangle.without([*verdicts.keys() - by_library])):
                verdicts.pop(link, None)
        used = set(verdicts.values())
        self._found.reasons += [rule.reason for rule in active if rule.reason in used][:1]
        return list(verdicts)

    def _on_the_users_loops(self, tangle: Tangle) -> set[Link]:
        """Return the links of the loops that the user's attribute on an ignored object closes."""
        added = set(filter(self._is_added_to_ignored, tangle.links))
        if not added:
            return set()
        ranked = candidates(tangle, Ranking(tangle, self._edits, by_cut=False).judge)
        ranked.sort(key=lambda cut: added.isdisjoint(cut.links))
        cuts = choose_cuts(tangle.shape, ranked, lambda _: True)
        nodes = tangle.shape.nodes
        return {
            (nodes[source], name, nodes[target])
            for cut, loop in zip(cuts, find_loops(tangle.shape, cuts), strict=True)
            if not added.isdisjoint(cut.links)
            for source, name, target in loop
        }

    def _is_added_to_ignored(self, link: Link) -> bool:
        source, reference, _ = link
        if reference.kind is not ReferenceKind.ATTRIBUTE:
            return False
        if not self._rules.ignoring_code_of(source.module, reference.setter):
            return False
        edit = self._edits.of(link)
        is_own = self._edits.owners.standing(edit.module) is Standing.OWN
        return edit.from_outside and is_own and not self._rules.ignoring_code_of(edit.module)

    def _is_in_packages(self, tangle: Tangle) -> bool:
        rules = self._rules
        modules = {m for node, name, _ in tangle.links for m in (node.module, name.setter)}
        if rules.concerns(modules - {""} or [rules.origin.module]):
            return True
        if rules.known.former and not rules.known.updating:  # its release looked no further
            return False
        links = [link for link in tangle.links if is_named_in_code(link) or modules == {""}]
        return rules.concerns(self._edits.of(link).module for link in links)

    def _parts(self, tangle: Tangle, members: Sequence[int]) -> list[Part]:
        """Return one part for each cut, or one with all the cuts."""
        rules = self._rules
        former, fingerprint = None, ""
        if not rules.by_cut or rules.has_fingerprints or rules.known.former:
            former = FormerLoops(tangle, rules.origin)
            if not (kept := self._not_formerly_accepted(former)):
                return []
            fingerprint = former.fingerprint(kept)
            dropped = set(range(len(former.cuts))).difference(kept)
            tangle = tangle.without(
                [link for n in dropped for link in _links(former.cuts[n], tangle)]
            )
        tangle = tangle.without(self._accepted_links(tangle))
        ranking = Ranking(tangle, self._edits, rules.by_cut)
        cuts = ranking.cuts() if tangle.links else []
        if former and [cut.edges for cut in cuts] == [cut.edges for cut in former.cuts]:
            loops = former.loops
        else:
            loops = find_loops(tangle.shape, cuts)
        hints = Hints(tangle, cuts, ranking.points_back, self._rules.program.frameworks())
        describer = _Describer(tangle, members, hints, self._rules, self._edits)
        chosen = [
            (cut, loop, edit)
            for cut, loop in zip(cuts, loops, strict=True)
            for edit in [describer.edit(cut, loop)]
            if not self._is_set_aside(edit, describer.owner(edit, loop))
        ]
        if rules.by_cut:
            return [describer.part([one], one[2].keys[0]) for one in chosen]
        return [describer.part(chosen, fingerprint)] if chosen else []

    def _not_formerly_accepted(self, former: FormerLoops) -> Sequence[int]:
        """Return the loops that no fingerprint of scheme 1 sets aside."""
        rules, everything = self._rules, range(len(former.cuts))
        if not (rules.has_ignores or rules.known.former):
            return everything
        if reason := rules.ignoring(former.fingerprint(everything)):
            self._found.reasons.append(reason)
            return []
        kept = []
        for number in everything:
            key = former.fingerprint([number])
            reason = rules.ignoring(key)
            if reason is None and key in rules.known.former:
                self._found.accepted.add(key)
                reason = None if rules.known.updating else BASELINE
            if reason is None:
                kept.append(number)
            else:
                self._found.reasons.append(reason)
        return kept

    def _accepted_links(self, tangle: Tangle) -> list[Link]:
        """Return the links whose edits are in the baseline or in `ignore`."""
        if not (self._rules.has_ignores or self._rules.known.keys):
            return []
        verdicts: dict[str, bool] = {}
        links = []
        for link in filter(is_named_in_code, tangle.links):
            edit = self._edits.of(link)
            if edit.keys[0] not in verdicts:
                setter = edit.module if edit.from_outside else ""
                verdicts[edit.keys[0]] = self._is_set_aside(edit, setter)
            links += [link] * verdicts[edit.keys[0]]
        return links

    def _is_set_aside(self, edit: Edit, owner: str) -> bool:
        rules, known = self._rules, self._rules.known
        reason = rules.ignoring(edit.name, *edit.keys) or rules.ignoring_code_of(owner)
        if reason is None:
            met = known.keys.intersection(edit.keys) or known.moved.intersection(edit.moved_keys)
            self._found.accepted |= met
            reason = BASELINE if met and not known.updating else None
        self._found.reasons += [reason] if reason else []
        return reason is not None


def _links(cut: Cut, tangle: Tangle) -> Iterable[Link]:
    """Return the links that go with a cut. With a class goes every reference to it."""
    if not cut.is_class:
        return cut.links
    classes = {target for _, _, target in cut.links}
    return [link for link in tangle.links if link[2] in classes]


class _Describer:
    """Turns the cuts of one piece into findings."""

    def __init__(
        self, tangle: Tangle, members: Sequence[int], hints: Hints, rules: Rules, edits: Edits
    ) -> None:
        self._members, self._hints, self._rules, self._edits = members, hints, rules, edits
        self._nodes = tangle.shape.nodes
        self._is_uniform_ring = len(tangle.links) == 1

    def _start(self, loop: Loop) -> list[Link]:
        return [(self._nodes[s], name, self._nodes[t]) for s, name, t in loop[:50]]

    def edit(self, cut: Cut, loop: Loop) -> Edit:
        """Return the edit for a cut. An item of an exec's namespace is set by that exec."""
        links = self._start(loop)
        if links[0][1].kind is ReferenceKind.ITEM:
            links.sort(key=lambda link: not enters_namespace(*link))
        return self._edits.of(links[0])

    def owner(self, edit: Edit, loop: Loop) -> str:
        """A container that no known line fills belongs to the nearest object that holds it."""
        holders = (self._nodes[source].module for source, _, _ in reversed(loop))
        return edit.module or next(filter(None, holders), self._rules.origin.module)

    def part(self, chosen: Sequence[tuple[Cut, Loop, Edit]], fingerprint: str) -> Part:
        nodes = self._nodes
        drawing = Drawing()
        for _, loop, edit in chosen[:_LOOPS_KEPT]:
            source, name, target = loop[0]
            name = replace(name, site=edit.site())
            if self._is_uniform_ring and len(loop) > _SPELLED:  # spares a tuple for each link
                number = drawing.number((source, nodes[source]))
                drawing.paths.append((Edge(number, number, name.key, True, name.site, len(loop)),))
            else:
                steps = [(source, name, target), *loop[1:]]
                drawing.add([((s, nodes[s]), r, (t, nodes[t])) for s, r, t in steps], cut=0)
        cut, loop, edit = chosen[0]
        modules = {nodes[edge[0]].module for _, loop, _ in chosen for edge in loop} - {""}
        detail = Detail(
            nodes=tuple(drawing.labels),
            paths=tuple(drawing.paths),
            fix=self._hints.for_cut(cut, edit, self._start(loop)),
            packages=tuple(sorted(set(map(package, modules)))),
        )
        owner = self.owner(edit, loop)
        keys = (*edit.keys, *edit.moved_keys) if len(chosen) == 1 else ()
        finding = Finding(
            kind="cycle",
            fingerprint=fingerprint,
            owner=package(owner),
            count=0,
            objects=0,
            bytes=0,
            cuts=tuple(self._name(cut) for cut, _, _ in chosen),
            _detail=detail,
            _aliases=tuple(key for key in keys if key != fingerprint),
            _foreign=self._rules.by_cut and self._edits.owners.standing(owner) is not Standing.OWN,
        )
        return Part(finding, {self._members[node]: n for node, n in drawing.numbers.items()})

    def _name(self, cut: Cut) -> str:
        """Name an item by its index or key when all the cut edges share it."""
        source, reference, _ = cut.links[0]
        if reference.key == "[*]" and all(link[1].name == reference.name for link in cut.links):
            return source.name + reference.name
        if self._rules.by_cut and is_named_in_code(cut.links[0]):
            return one_name([self._edits.of(link).name for link in cut.links])
        return cut_name(source, reference)
