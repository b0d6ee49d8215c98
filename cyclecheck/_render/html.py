"""A result as one HTML page that needs no network, and as a fragment for a notebook."""

import base64
import hashlib
from html import escape
from importlib import resources

from cyclecheck._model.findings import Finding, Result
from cyclecheck._model.text import counted
from cyclecheck._render import cut_table, dot, engine, phrases, plots, text

_MAX_CHARTS_IN_NOTEBOOK = 5


def page(result: Result, graphviz: bool = True) -> str:
    assets = resources.files(__package__) / "assets"
    style, script = ((assets / name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}"
    )
    charts, trouble = _charts(result.findings) if graphviz else ([""] * len(result.findings), "")
    notes = [*result.notes, *phrases.closing(result), trouble]
    versions = ", ".join(f"{name} {number}" for name, number in sorted(result.versions.items()))
    sections = [
        _section(finding, plots.growth(finding, result.timeline), chart, opened=number < 3)
        for number, (finding, chart) in enumerate(zip(result.findings, charts, strict=True))
    ]
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>cyclecheck: {escape(phrases.headline(result))}</title>",
            f"<style>{style}</style>\n</head>\n<body>\n<header>\n<h1>cyclecheck</h1>",
            f'<p class="headline">{escape(phrases.headline(result))}</p>',
            *(f'<p class="note">{escape(note)}</p>' for note in notes if note),
            f"</header>\n{plots.overview(result)}{_table(result)}{_controls(result)}",
            '<main id="findings">',
            *sections,
            f"</main>\n<footer>{escape(versions)}</footer>",
            f"<script>{script}</script>\n</body>\n</html>\n",
        ]
    )


def fragment(result: Result) -> str:
    charts, trouble = _charts(result.findings[:_MAX_CHARTS_IN_NOTEBOOK])
    parts = [f"<pre>{escape(text.render(result))}</pre>", *charts]
    return f"<div>{''.join(parts)}{f'<p>{escape(trouble)}</p>' if trouble else ''}</div>"


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _charts(findings: tuple[Finding, ...]) -> tuple[list[str], str]:
    """Return an image for each finding, or none and the reason. Nothing in an image can run."""
    drawn = [finding for finding in findings if finding._detail.nodes]
    try:
        pictures = iter(engine.draw_svgs([dot.finding_source(finding) for finding in drawn]))
    except engine.GraphvizError as error:
        return [""] * len(findings), f"No charts: {error}."
    return [_image(f, next(pictures)) if f._detail.nodes else "" for f in findings], ""


def _image(finding: Finding, svg: str) -> str:
    data = base64.b64encode(svg[svg.find("<svg") :].encode()).decode()
    alt = escape(f"Chart of finding {finding.fingerprint}")
    return f'<img class="chart" alt="{alt}" src="data:image/svg+xml;base64,{data}">'


def _table(result: Result) -> str:
    """Return the table of cuts. Each row links to its finding."""
    if not (result.by_cut and result.findings):
        return ""
    rows = cut_table.cells(result.findings)

    def cell(tag: str, heading: str, content: str) -> str:
        style = ' class="number"' if heading in cut_table.NUMBERS else ""
        return f"<{tag}{style}>{content}</{tag}>"

    lines = [f"<tr>{''.join(cell('th', heading, heading) for heading in rows[0])}</tr>"]
    for number, (finding, row) in enumerate(zip(result.findings, rows, strict=True)):
        if cut_table.starts_foreign(result.findings, number):
            lines.append(f'<tr><th colspan="{len(row)}">{escape(cut_table.FOREIGN)}</th></tr>')
        texts = {heading: escape(content) for heading, content in row.items()}
        texts["Finding"] = f'<a href="#f{finding.fingerprint}">{texts["Finding"]}</a>'
        lines.append(f"<tr>{''.join(cell('td', *pair) for pair in texts.items())}</tr>")
    return '<table id="cuts" aria-label="The cuts">\n' + "\n".join(lines) + "\n</table>\n"


def _controls(result: Result) -> str:
    if not result.findings:
        return ""
    owners = sorted({finding.owner for finding in result.findings})
    options = "".join(f'<option value="{escape(name)}">{escape(name)}</option>' for name in owners)
    return (
        '<nav aria-label="Sort and filter">\n'
        '<label>Sort by <select id="sort"><option value="bytes">bytes</option>'
        '<option value="count">count</option></select></label>\n'
        f'<label>Owner <select id="owner"><option value="">all</option>{options}</select></label>\n'
        '<button id="expand" type="button">Expand all</button>\n'
        f'<span id="shown" role="status">{counted(len(result.findings), "finding")}</span>\n</nav>'
    )


def _section(finding: Finding, plot: str, chart: str, opened: bool) -> str:
    paths = text.unindented_paths(finding)
    facts = "".join(f"<dt>{escape(h)}</dt><dd>{escape(t)}</dd>" for h, t in phrases.facts(finding))
    tests = "".join(f"<li><code>{escape(test)}</code></li>" for test in finding._tests)
    if tests:
        summary = f"<summary>{counted(len(finding._tests), 'test')}</summary>"
        tests = f'<details class="tests">{summary}<ul>{tests}</ul></details>'
    badges = [phrases.shown_kind(finding)]
    if finding._foreign:
        badges.append(cut_table.FOREIGN.lower())
    kinds = "".join(f'<span class="kind">{escape(badge)}</span> ' for badge in badges)
    return (
        f'<details class="finding" id="f{finding.fingerprint}" '
        f'data-foreign="{finding._foreign:d}" '
        f'data-bytes="{finding.bytes}" data-count="{finding.count}" '
        f'data-owner="{escape(finding.owner)}"{" open" if opened else ""}>\n'
        f'<summary>{kinds}<code class="cuts">{escape(phrases.cuts(finding))}</code> '
        f'<span class="totals">{escape(phrases.title(finding))}</span></summary>\n'
        '<div class="body"><div class="words">'
        + (f'<pre tabindex="0">{escape(paths)}</pre>' if paths else "")
        + f"<dl>{facts}</dl>{plot}{tests}</div>{chart}</div>\n</details>"
    )
