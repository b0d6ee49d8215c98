"""Build the package as a release would, and use it outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest

from tests.support import ROOT

JOBS = ROOT / "docs/examples/jobs.py"
VERSIONS = ["3.11", "3.12", "3.13", "3.14", "3.15", "3.14t"]
EXTENSIONS = ["cyclecheck._probe._native", "cyclecheck._heap._loops"]
ON_THE_TWIN = "the probe in C is not in use"
GROWS = """
import time
KEPT = []
for _ in range(400):
    KEPT.append(bytes(100_000))
    time.sleep(0.01)
"""


def run(*command, status=0, cwd=None, **variables):
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(requirement, folder, interpreter=sys.executable, **variables):
    """Return the `cyclecheck` command of a new environment."""
    run(interpreter, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    run(*pip, "install", "--no-compile", requirement, **variables)
    return folder / "venv/bin/cyclecheck"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the files that are not ignored."""
    folder = tmp_path_factory.mktemp("source")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "All"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    """`build` makes the wheel from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return folder


def test_the_sdist_has_all_of_the_c_and_nothing_built(dist, source):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    written = {path.relative_to(source).as_posix() for path in source.glob("cyclecheck/*/c/*")}
    assert {"cyclecheck/_probe/c/compat.h", "cyclecheck/_heap/c/loops.c"} <= written <= names
    assert [name for name in names if name.endswith(".so")] == []


def test_the_wheel_is_for_one_interpreter_and_has_no_c(dist, source):
    (wheel,) = dist.glob("*.whl")
    assert "-cp{0}{1}-cp{0}{1}".format(*sys.version_info) in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if name.startswith("cyclecheck/")}
    files = (path for path in source.glob("cyclecheck/**/*") if path.is_file())
    expected = {path.relative_to(source).as_posix() for path in files if path.parent.name != "c"}
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    assert names == expected | {name.replace(".", "/") + suffix for name in EXTENSIONS}


@pytest.mark.parametrize("version", VERSIONS)
def test_each_interpreter_builds_its_own_extensions(dist, version, tmp_path):
    interpreter = shutil.which(f"python{version}")
    if not interpreter or subprocess.run([interpreter, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs python{version}")
    command = install(*dist.glob("*.tar.gz"), tmp_path, interpreter)
    run(command.with_name("python"), "-c", f"import {', '.join(EXTENSIONS)}", cwd=tmp_path)
    assert "(C reader)" in run(command, "--version", cwd=tmp_path)
    said = run(command, "run", JOBS, status=1, cwd=tmp_path)
    assert "made 200 times" in said
    assert ON_THE_TWIN not in said


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_charts_need_no_system_graphviz(origin, dist, source, tmp_path):
    place = next(dist.glob("*.whl")).as_uri() if origin == "wheel" else f"git+{source.as_uri()}"
    command = install(f"cyclecheck[render] @ {place}", tmp_path)
    assert "(C reader)" in run(command, "--version", cwd=tmp_path)
    for words in (["run", JOBS], ["watch", "-c", GROWS]):
        outputs = ["-o", f"{words[0]}.png", "-o", f"{words[0]}.html"]
        run(command, words[0], *outputs, *words[1:], status=1, cwd=tmp_path, PATH=str(tmp_path))
        assert (tmp_path / f"{words[0]}.png").read_bytes().startswith(b"\x89PNG")
        assert 'class="chart"' in (tmp_path / f"{words[0]}.html").read_text()


def test_without_a_compiler_the_twins_take_over_and_say_so(dist, tmp_path):
    command = install(*dist.glob("*.tar.gz"), tmp_path, CC="/no/compiler", PIP_NO_CACHE_DIR="1")
    assert "(Python reader: " in run(command, "--version", cwd=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/cyclecheck/*/*.so")) == []
    said = run(command, "run", JOBS, status=1, cwd=tmp_path)
    assert "made 200 times" in said
    assert said.count(ON_THE_TWIN) == 1
    holders = "import cyclecheck; KEPT = bytes(9_000_000); print(cyclecheck.largest_holders())"
    said = run(command.with_name("python"), "-c", holders, cwd=tmp_path)
    assert "__main__.KEPT" in said
    assert said.count(ON_THE_TWIN) == 1


def test_the_configuration_of_cibuildwheel():
    for platform, tag in [("linux", "musllinux"), ("macos", "arm64"), ("windows", "win_amd64")]:
        words = ["--print-build-identifiers", "--platform", platform]
        names = run(sys.executable, "-m", "cibuildwheel", *words, cwd=ROOT).split()
        built = {name.partition("-")[0] for name in names if tag in name}
        assert built == {f"cp{version.replace('.', '')}" for version in VERSIONS}
