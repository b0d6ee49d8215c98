"""watch: find the holders that keep growing while the program runs."""

import atexit
import contextlib
import importlib.util
import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self, TypeAlias

from cyclecheck._checks import options
from cyclecheck._checks.options import Ignore
from cyclecheck._render import formats
from cyclecheck._report import Report

_Path: TypeAlias = str | os.PathLike[str]


def why_not_here() -> str:
    """Return what keeps this installation from watching, or ""."""
    if sys.platform == "win32":
        return "a watch needs Linux or macOS"
    if importlib.util.find_spec("cyclecheck._probe._native") is None or sys.version_info < (3, 11, 1):
        return (
            "a watch needs the probe in C, which is not in use with this Python. Install "
            "cyclecheck from a wheel or with a C compiler, on Python 3.11.1 or later"
        )
    return ""
