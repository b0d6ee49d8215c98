"""A result as Markdown for a GitHub issue, with Mermaid diagrams."""

import re

from cyclecheck._model.findings import Finding, Result
from cyclecheck._model.text import counted
from cyclecheck._render import chart, phrases, text

_MAX_IN_FULL = 10
_MAX_CHARACTERS = 50_000  # GitHub takes 65,536 in a comment.
_MAX_LISTED = 40
_SPECIAL = re.compile(
    r"(?<!\S)(?:(?P<code>`[\w %=.-]{1,100}`(?=[\s.,]|$))|(?P<link>\S*(?:@|://|www\.|#\d)\S*))"
    r"|[\\`*_\[\]<>&|~#$!]|^[-+=]"
)


def render(result: Result) -> str:
    blocks = [f"## cyclecheck: {phrases.headline(result)}", *map(_prose, result.notes)]
    done = 0
    for finding in result.findings[:_MAX_IN_FULL]:
        section = _finding(finding)
        if done and sum(map(len, blocks + section)) > _MAX_CHARACTERS:
            break
        blocks += section
        done += 1
    if rest := result.findings[done:]:
        rows = [
            f"- {_title(f)}"
            + (f"; {'at' if f._holder else 'cut'} {_code(f.cuts[0])}" if f.cuts else "")
            for f in rest[:_MAX_LISTED]
        ]
        if len(rest) > _MAX_LISTED:
            rows.append(f"- {counted(len(rest) - _MAX_LISTED, 'smaller finding')} left out")
        blocks += ["### Smaller findings", "\n".join(rows)]
    blocks += map(_prose, phrases.closing(result))
    versions = sorted(result.versions.items(), key=lambda pair: (pair[0] != "python", pair))
    listed = [f"{'Python' if name == 'python' else name} {number}" for name, number in versions]
    blocks.append(f"**Versions:** {_prose(', '.join(listed))}")
    return "\n\n".join(blocks) + "\n"


def _title(finding: Finding) -> str:
    return f"`{finding.fingerprint}` in {_code(finding.owner)}: {phrases.totals(finding)}"


def _finding(finding: Finding) -> list[str]:
    blocks = [f"### {_title(finding)}"]
    if finding._detail.nodes:
        paths = text.unindented_paths(finding)
        fence = "`" * max(3, _longest_run(paths) + 1)
        blocks += [f"{fence}text\n{paths}\n{fence}", f"```mermaid\n{mermaid(finding)}\n```"]
    heading = "Holder" if finding._holder else "Cut"
    rows = [(heading, ", ".join(map(_code, finding.cuts[:12])))] if finding.cuts else []
    for heading, fact in phrases.facts(finding):
        rows.append((heading, _code(fact) if heading == "Path" else _prose(fact)))
    if finding._tests:
        rows.append(("Tests", f"{len(finding._tests):,}, such as {_code(finding._tests[0])}"))
    return [*blocks, "\n".join(f"- **{_prose(heading)}:** {fact}" for heading, fact in rows)]


def mermaid(finding: Finding) -> str:
    boxes, arrows = chart.layout(finding)
    lines = ["flowchart TD"]
    for number, box in boxes.items():
        opening, closing = ("[(", ")]") if box.style == "payload" else ("(", ")")
        lines.append(f"    n{number}{opening}{_label(box.lines)}{closing}")
    for arrow in arrows:
        line = {"cut": "-.->", "path": "==>"}.get(arrow.style, "-->")
        label = f"|{_label(arrow.lines)}|" if arrow.lines else ""
        lines.append(f"    n{arrow.source} {line}{label} n{arrow.target}")
    if cuts := [str(number) for number, arrow in enumerate(arrows) if arrow.style == "cut"]:
        lines.append(f"    linkStyle {','.join(cuts)} stroke:#d93025,stroke-width:3px")
    return "\n".join(lines)


def _label(lines: tuple[str, ...]) -> str:
    """Spell as an entity every character that Mermaid, its Markdown or HTML gives a meaning."""
    special = r"[^\w ,.]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=\d)\.(?= |$)|(?<=www)\."
    safe = (re.sub(special, lambda match: f"#{ord(match[0])};", line) for line in lines)
    # It looks for $$maths$$ and fa:icons after decoding, so a zero-width space breaks those up.
    label = re.sub(r"#36;(?=#36;)|#58;(?=fa)", r"\g<0>#8203;", "<br>".join(safe))
    # In a box it also reads Markdown after decoding, which would make `__main__` a bold "main".
    if re.search("#42;|#95;", label):
        label = f"<div>{label}</div>"
    return f'"{label.strip() or "#32;"}"'


def _longest_run(content: str) -> int:
    return max(map(len, re.findall("`+", content)), default=0)


def _code(content: str) -> str:
    ticks = "`" * (_longest_run(content) + 1)
    pad = " " if "`" in content or not content.strip() else ""
    return f"{ticks}{pad}{content}{pad}{ticks}"


def _prose(content: str) -> str:
    """Escape running text. Short `code` stays code, and no word becomes a link or a mention."""

    def escape(match: re.Match[str]) -> str:
        if match["code"]:
            return match["code"]
        return _code(match["link"]) if match["link"] else "\\" + match[0]

    return _SPECIAL.sub(escape, content.strip())
