import os

from cyclecheck import __version__
from cyclecheck._probe.primitives import IS_NATIVE
from tests.support import ON_THE_TWIN, python


def test_the_c_reader_is_in_use_unless_the_twin_was_asked_for():
    """The extension is optional, so a build that fails would otherwise pass every test."""
    assert ("_CYCLECHECK_TWIN" not in os.environ) == IS_NATIVE


def test_the_version_names_the_reader():
    said = python("-m", "cyclecheck", "--version").stdout
    assert (said == f"cyclecheck {__version__} (C reader)\n") == IS_NATIVE
    assert "(Python reader: " in python("-m", "cyclecheck", "--version", env=ON_THE_TWIN).stdout
