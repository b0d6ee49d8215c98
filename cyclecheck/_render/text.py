"""A result as plain text, within a budget of lines."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

from cyclecheck._model.findings import Edge, Finding, Result
from cyclecheck._model.text import counted, printable, size
from cyclecheck._render import phrases

MAX_LINES = 60

_WIDTH = 96
_IN_FULL = 10
_PATH_LINES = 26  # for one finding's loops
_BOLD, _RED, _PLAIN = "\x1b[1m", "\x1b[1;31m", "\x1b[0m"


def render(
    result: Result,
    charts: Mapping[str, str] | None = None,
    *,
    max_lines: int | None = MAX_LINES,
    colour: bool = False,
) -> str:
    """`charts` has, by fingerprint, the text of each finding's `Chart:` line."""
    return _compose(
        result, *_select(result, max_lines, charts is not None), charts, max_lines, colour
    )


def listing(result: Result, charts: Mapping[str, str]) -> str:
    """Return every finding of a test run: the largest in full, and the rest in a few lines each."""
    findings = list(result.findings)
    text = _compose(
        result, findings[:_IN_FULL], findings[_IN_FULL:], charts, MAX_LINES, False, True
    )
    digest = _digest(findings)
    return "\n".join([text, "", "The cuts, by the code to change:", *digest]) if digest else text


def _digest(findings: list[Finding]) -> list[str]:
    """Subclasses have fingerprints of their own and one line to fix. Say so where that shortens."""
    places: dict[str, list[Finding]] = {}
    for finding in findings:
        cut = next((e for path in finding._detail.paths for e in path if e.cut and e.site), None)
        place = f"{cut.name}, set at {cut.site}" if cut else phrases.cuts(finding)
        places.setdefault(place or finding.fingerprint, []).append(finding)
    if len(places) == len(findings) or len(findings) <= _IN_FULL // 2:
        return []
    totals = sorted((-sum(f.bytes for f in group), place) for place, group in places.items())
    return [
        f"    {size(-total):>9}  {place} ({counted(len(places[place]), 'finding')})"
        for total, place in totals
    ]


def _compose(
    result: Result,
    full: list[Finding],
    brief: list[Finding],
    charts: Mapping[str, str] | None,
    max_lines: int | None,
    colour: bool,
    loops: bool = False,
) -> str:
    lines = [_paint(f"cyclecheck: {phrases.headline(result)}", _BOLD, colour), *_notes(result)]
    for finding in full:
        lines += ["", _paint(phrases.title(finding), _BOLD, colour), ""]
        chart = (charts or {}).get(finding.fingerprint, "")
        lines += body(finding, _PATH_LINES if max_lines else None, colour, chart)
    lines += [""] if brief else []
    for finding in brief:
        lines.append(_one_line(finding))
        lines += _in_brief(finding) if loops else []
        if charts and finding.fingerprint in charts:
            lines.append(f"    Chart: {charts[finding.fingerprint]}")
    if rest := result.findings[len(full) + len(brief) :]:
        lines.append(
            f"Left out: {counted(len(rest), 'smaller finding')}, "
            f"{size(sum(f.bytes for f in rest))}. A report saved as .txt or .html has them all."
        )
    if aside := phrases.set_aside(result):
        lines += ["", aside]
    return "\n".join(lines)


def shown(result: Result, max_lines: int = MAX_LINES) -> list[Finding]:
    """Return the findings that fit in the text when each has a `Chart:` line."""
    full, brief = _select(result, max_lines, True)
    return full + brief


def _select(
    result: Result, max_lines: int | None, charts: bool
) -> tuple[list[Finding], list[Finding]]:
    """Return the findings to explain in full, and those that get a line each."""
    findings = result.findings
    if max_lines is None:
        return list(findings), []
    room = max_lines - 5 - len(_notes(result))
    full = 0
    for finding in findings:
        cost = 3 + len(body(finding, _PATH_LINES)) + charts
        reserve = min(len(findings) - full - 1, 4) * (1 + charts)
        if full and cost + reserve > room:
            break
        room -= cost
        full += 1
    return list(findings[:full]), list(findings[full : full + max(room, 0) // (1 + charts)])


def _notes(result: Result) -> list[str]:
    return list(result.notes[:6])


def _one_line(finding: Finding) -> str:
    return phrases.title(finding) + (f"; cut {phrases.cuts(finding)}" if finding.cuts else "")


def _in_brief(finding: Finding) -> list[str]:
    detail = finding._detail
    lines = [f"    Path:  {detail.expression}"] if detail.expression else []
    for path in [] if lines else detail.paths[:1]:
        steps = (f"{phrases.edge_name(edge)} -> {detail.nodes[edge.target]}" for edge in path)
        lines.append(f"    Loop:  {detail.nodes[path[0].source]} {' '.join(steps)}")
    return [*lines, f"    Tests: {phrases.tests(finding)}"]


def body(
    finding: Finding, path_lines: int | None = None, colour: bool = False, chart: str = ""
) -> list[str]:
    """Return a finding's paths and the facts below them."""
    lines = paths(finding, path_lines, colour)
    rows = phrases.facts(finding)
    if finding._tests:
        rows.append(("Tests", phrases.tests(finding)))
    rows += [("Chart", chart)] * bool(chart)
    for heading, text in rows:
        first = f"    {heading + ':':<6} "
        if heading in ("Path", "Tests", "Chart"):  # these are for copying
            lines.append(first + text)
        else:
            wrapped = textwrap.wrap(
                text, max(_WIDTH - len(first), 40), break_on_hyphens=False, max_lines=4
            )
            lines += [(" " * len(first) if n else first) + part for n, part in enumerate(wrapped)]
    return lines


def paths(finding: Finding, limit: int | None = None, colour: bool = False) -> list[str]:
    """Return each path as a block of lines that reads from top to bottom."""
    detail = finding._detail
    lines: list[str] = []
    drawn = 0
    for path in detail.paths:
        if lines and limit is not None and len(lines) + len(path) + 2 > limit:
            break
        lines += [*_path(path, detail.nodes, colour, finding.kind), ""]
        drawn += 1
    if not detail.paths and detail.nodes:
        lines += [f"    {detail.nodes[0]}", ""]
    if finding.kind == "cycle" and (more := finding.cuts[drawn:]):
        extra = f" and {len(more) - 12:,} more" if len(more) > 12 else ""
        lines.append(f"    Also cut: {printable(', '.join(more[:12]), 600)}{extra}")
    return lines


def _path(path: Sequence[Edge], nodes: Sequence[str], colour: bool, kind: str) -> list[str]:
    names = [phrases.edge_name(edge) for edge in path]
    targets = [nodes[edge.target] for edge in path]
    if phrases.is_loop(path):
        targets[-1] = f"back to {targets[-1]}"
    left = min(max(map(len, names)), 40)
    right = min(max(map(len, targets)), 40)
    lines = [f"    {nodes[path[0].source]}"]
    for edge, name, target in zip(path, names, targets, strict=True):
        line = f"      {name:<{left}}  -> {target}"
        if edge.cut:
            mark = _paint(f"<- {phrases.cut_mark(edge, kind)}", _RED, colour)
            line = f"      {name:<{left}}  -> {target:<{right}}  {mark}"
        lines.append(line)
    return lines


def _paint(text: str, style: str, colour: bool) -> str:
    return f"{style}{text}{_PLAIN}" if colour else text


def show(result: Result, stream: TextIO) -> None:
    """Print a result, in colour on a terminal, whatever the stream can encode."""
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    write(render(result, colour=colour), stream)


def write(text: str, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
