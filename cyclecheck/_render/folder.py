"""Write the charts of a failure. Trouble here is a line in the message, never another verdict."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cyclecheck._files import write_atomically
from cyclecheck._model.findings import Finding

_DEFAULT = ".cyclecheck"


def default_folder() -> Path:
    return Path(os.environ.get("CYCLECHECK_DIR") or _DEFAULT)


def write_charts(
    findings: Sequence[Finding], folder: Path, names: Mapping[str, str]
) -> dict[str, str]:
    """Write a chart for each finding, and return by fingerprint what to say of its file.

    `names` has, by fingerprint, the start of each file's name.
    """
    if not findings:  # A clean run does not pay for importing Graphviz.
        return {}
    from cyclecheck._render import dot, engine

    sources = [dot.finding_source(finding) for finding in findings]
    suffix, remark = ".svg", ""
    try:
        pictures = engine.draw_svgs(sources)
    except engine.GraphvizError as error:
        pictures, suffix = sources, ".dot"
        remark = f" ({error}; `dot -Tsvg -O` on this file draws it)"
    lines = {}
    for finding, picture in zip(findings, pictures, strict=True):
        prefix = re.sub(r"[^A-Za-z0-9_.]+", "_", names[finding.fingerprint])[-60:].strip("_.")
        path = folder / f"{prefix or 'chart'}-{finding.fingerprint}{suffix}"
        try:
            write_atomically(path, picture.encode())
            if folder.name == _DEFAULT and not (folder / ".gitignore").exists():
                write_atomically(folder / ".gitignore", b"*\n")
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            lines[finding.fingerprint] = f"not written: cannot write to {folder}: {cause}"
        else:
            lines[finding.fingerprint] = f"{path}{remark}"
    return lines
