"""How setuptools builds the reader. pyproject.toml names these; nothing imports them.

One build on the stable ABI serves every interpreter with a GIL. Free-threaded Python has no stable
ABI, and gets a build of its own.
"""

import sysconfig
from pathlib import Path

from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildReader(build_ext):
    def finalize_options(self) -> None:
        (reader,) = self.distribution.ext_modules
        folder = Path(reader.sources[0]).parent
        reader.sources = sorted(path.as_posix() for path in folder.glob("*.c"))
        reader.depends = sorted(path.as_posix() for path in folder.glob("*.h"))
        reader.py_limited_api = STABLE_ABI
        macro = ("Py_LIMITED_API", "0x030B0000") if STABLE_ABI else ("Py_GIL_DISABLED", "1")
        reader.define_macros = [macro]
        super().finalize_options()


class BuildWheel(bdist_wheel):
    def finalize_options(self) -> None:
        self.py_limited_api = "cp311" if STABLE_ABI else False
        super().finalize_options()
