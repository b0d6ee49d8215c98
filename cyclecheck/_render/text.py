"""A result as plain text, within a budget of lines."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TextIO

from cyclecheck._model.findings import Edge, Finding, Result
from cyclecheck._model.text import counted, printable, size
from cyclecheck._render import cut_table, phrases

MAX_LINES = 60

_WIDTH = 96
_MAX_NOTES = 6
_MAX_BELOW_TABLE = 5  # So many findings are shown in full below a table of cuts.
_PATH_LINES = 26  # One finding's paths take no more lines than this.
_BOLD, _RED, _PLAIN = "\x1b[1m", "\x1b[1;31m", "\x1b[0m"
_SAVED = "A report saved as .txt or .html has them all."


class _Layout(NamedTuple):
    """The findings in the table of cuts, those explained in full, and those given a line each."""

    table: Sequence[Finding]
    full: Sequence[Finding]
    brief: Sequence[Finding] = ()


def render(
    result: Result,
    charts: Mapping[str, str] | None = None,
    *,
    max_lines: int | None = MAX_LINES,
    colour: bool = False,
    rest: str = _SAVED,
) -> str:
    """Return the text of a result.

    `charts` has, by fingerprint, the text of each finding's `Chart:` line. `rest` says where to
    find what is left out.
    """
    table, full, brief = _lay_out(result, max_lines, chart_lines=0 if charts is None else 1)
    lines = [_paint(f"cyclecheck: {phrases.headline(result)}", _BOLD, colour)]
    lines += result.notes[:_MAX_NOTES]
    if table:
        lines += ["", *cut_table.lines(table)]
        if unlisted := result.findings[len(table) :]:
            lines.append(f"... and {len(unlisted):,} more, {size(sum(f.bytes for f in unlisted))}")
    for number, finding in enumerate(full):
        if cut_table.starts_foreign(full, number):
            lines += ["", f"{cut_table.FOREIGN}:"]
        lines += ["", _paint(phrases.title(finding), _BOLD, colour), ""]
        chart = (charts or {}).get(finding.fingerprint, "")
        lines += body(finding, _PATH_LINES if max_lines else None, colour, chart)
    others = result.findings[len(full) + len(brief) :]
    if brief or (table and others):
        lines.append("")
    for finding in brief:
        lines.append(_one_line(finding))
        if charts and finding.fingerprint in charts:
            lines.append(f"    Chart: {charts[finding.fingerprint]}")
    if others and table:
        lines.append(f"Not shown in full: {counted(len(others), 'finding')}. {rest}")
    elif others:
        total = size(sum(f.bytes for f in others))
        lines.append(f"Left out: {counted(len(others), 'smaller finding')}, {total}. {rest}")
    if closing := phrases.closing(result):
        lines += ["", *closing]
    return "\n".join(lines)


def shown(result: Result, max_lines: int = MAX_LINES) -> list[Finding]:
    """Return the findings that get a `Chart:` line in the text."""
    _, full, brief = _lay_out(result, max_lines, chart_lines=1)
    return [*full, *brief]


def _lay_out(result: Result, max_lines: int | None, chart_lines: int) -> _Layout:
    findings = result.findings
    # A test run always opens with the table. Elsewhere one finding has no need of it.
    tabled = result.by_cut and (len(findings) > 1 or any(f._tests for f in findings))
    if max_lines is None:
        return _Layout(findings if tabled else (), findings)
    room = max_lines - 4 - len(result.notes[:_MAX_NOTES]) - max(len(phrases.closing(result)), 1)

    def cost(number: int) -> int:
        heading = 2 if cut_table.starts_foreign(findings, number) else 0
        return heading + 3 + len(body(findings[number], _PATH_LINES)) + chart_lines

    if tabled:
        # The table also has a gap, its headings, that of others' code, and the count of the rest.
        room -= 4
        rows = min(len(findings), max(min(room * 4 // 7, room - cost(0)), 1))
        room -= rows
    full = 0
    while full < (min(len(findings), _MAX_BELOW_TABLE) if tabled else len(findings)):
        reserve = 0 if tabled else min(len(findings) - full - 1, 4) * (1 + chart_lines)
        if full and cost(full) + reserve > room:
            break
        room -= cost(full)
        full += 1
    if tabled:
        return _Layout(findings[: rows + max(room, 0)], findings[:full])
    return _Layout((), findings[:full], findings[full : full + max(room, 0) // (1 + chart_lines)])


def _one_line(finding: Finding) -> str:
    verb = "at" if finding._holder else "cut"
    return phrases.title(finding) + (f"; {verb} {phrases.cuts(finding)}" if finding.cuts else "")


def body(
    finding: Finding, path_lines: int | None = None, colour: bool = False, chart: str = ""
) -> list[str]:
    """Return a finding's paths and the facts below them."""
    lines = paths(finding, path_lines, colour)
    rows = phrases.facts(finding)
    if finding._tests:
        rows.append(("Tests", phrases.tests(finding)))
    if chart:
        rows.append(("Chart", chart))
    for heading, text in rows:
        first = f"    {heading + ':':<{8 if finding.kind == 'resource' else 6}} "
        if heading in ("Path", "Tests", "Chart"):  # These are for copying, so they stay whole.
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
        lines += [*_path(path, detail.nodes, colour, phrases.shown_kind(finding)), ""]
        drawn += 1
    if not detail.paths and detail.nodes:
        lines += [f"    {detail.nodes[0]}", ""]
    if finding.kind == "cycle" and (more := finding.cuts[drawn:]):
        extra = f" and {len(more) - 12:,} more" if len(more) > 12 else ""
        lines.append(f"    Also cut: {printable(', '.join(more[:12]), 600)}{extra}")
    return lines


def unindented_paths(finding: Finding) -> str:
    return "\n".join(line.removeprefix("    ") for line in paths(finding)).rstrip()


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
