"""Redraw the manual's pictures: python docs/examples/draw.py"""

import importlib.util
from pathlib import Path

from cyclecheck import find_cycles

EXAMPLES = Path(__file__).parent
CYCLES = sorted(path.stem for path in (EXAMPLES / "cycles").glob("*.py"))


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reports():
    jobs = load(EXAMPLES / "jobs.py")
    yield "jobs", find_cycles(lambda: [jobs.Job().run() for _ in range(200)])
    for name in CYCLES:
        yield name, find_cycles(load(EXAMPLES / "cycles" / f"{name}.py").faulty)


if __name__ == "__main__":
    for name, report in reports():
        report.save(EXAMPLES.parent / "images" / f"{name}.png")
