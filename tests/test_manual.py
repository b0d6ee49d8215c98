"""The manual's examples run, and show what the manual says."""

import re
import shutil

import pytest

from cyclecheck import find_cycles
from cyclecheck._pytest import flags
from docs.examples import draw
from tests.support import ROOT, cuts, python

CUTS = {
    "closure": "closure count in faulty",
    "exception": "local last in faulty",
    "factory": "class make_class.<locals>.Buffer",
    "generator": "Reader.pending",
    "method": "Parser.rules",
    "parent": "Tree.parent",
    "view": "View._graph",
}


@pytest.mark.parametrize("name", draw.CYCLES)
def test_a_common_cycle_and_its_fix(name):
    example = draw.load(draw.EXAMPLES / "cycles" / f"{name}.py")
    assert cuts(find_cycles(example.faulty)) == [CUTS[name]]
    assert find_cycles(example.fixed, strict=True).ok
    page = (ROOT / "docs/cycles.md").read_text()
    assert (draw.EXAMPLES / "cycles" / f"{name}.py").read_text() in page
    assert f"images/{name}.png" in page


def words(text):
    """Leave out the sizes, which depend on the interpreter."""
    return " ".join(re.sub(r"[\d.,]+ (?:[kM]?B|objects)", "", text).split())


def test_the_tutorials_failure_and_its_fix(tmp_path, monkeypatch):
    folder = shutil.copytree(draw.EXAMPLES, tmp_path / "examples")
    monkeypatch.delenv("CYCLECHECK_DIR")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    output = python("-m", "pytest", "test_jobs.py", cwd=folder).stdout
    shown = (folder / "test_jobs.txt").read_text()
    assert words(shown).partition("Chart:")[0] in words(output)
    jobs = folder / "jobs.py"
    jobs.write_text(jobs.read_text().replace("self.err = e", "self.err = e.with_traceback(None)"))
    assert python("-m", "pytest", "test_jobs.py", cwd=folder).returncode == 0


def test_the_readmes_example(tmp_path):
    done = python("-m", "cyclecheck", "run", draw.EXAMPLES / "jobs.py", cwd=tmp_path)
    assert done.returncode == 1
    assert words(done.stderr) in words((ROOT / "README.md").read_text())


def test_every_flag_of_the_plugin_is_documented():
    page = (ROOT / "docs/pytest.md").read_text()
    names = (*flags._SWITCHES, *flags._VALUES, *flags._LISTS)
    assert [name for name in names if f"`{flags.spelling(name)}" not in page] == []
