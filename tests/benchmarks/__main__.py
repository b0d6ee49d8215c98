"""Print the table of figures: python -m tests.benchmarks [NAME ...]

Each benchmark runs in a process of its own, and measures us and the peer in that one run.
"""

import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from tests.benchmarks import cycles, leaks, resources, tools, watching
from tests.benchmarks.measure import child

BENCHMARKS = {
    f.__name__: f
    for module in (cycles, leaks, resources, tools, watching)
    for f in module.BENCHMARKS
}


def main(names):
    if names[:1] == ["--one"]:
        rows = [row.cells() for row in BENCHMARKS[names[1]]()]
        print("\n" + json.dumps(rows))
        return
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"unknown benchmark {unknown.pop()}; the names are {', '.join(BENCHMARKS)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores\n")
    print("| Job | cyclecheck | Against | Its figure | Ratio |\n|---|--:|---|--:|--:|")
    goals = []
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", __package__, "--one", name]
            for *cells, goal in json.loads(child(command, cwd=folder, env=env)[1].splitlines()[-1]):
                print(f"| {' | '.join(cells)} |", flush=True)
                goals += [f"- {cells[0]}: {goal}"] * bool(goal)
    print("\nGoals", *goals, sep="\n")


main(sys.argv[1:])
