"""A result as the contents of a file, by the file's suffix."""

import functools
import platform
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from cyclecheck._files import dump_json, write_atomically
from cyclecheck._model import codec
from cyclecheck._model.findings import Result
from cyclecheck._model.text import printable

PICTURES = (".svg", ".png", ".pdf")
SUFFIXES = (".txt", ".json", ".dot", *PICTURES, ".md", ".html", ".prom")
SNAPSHOT = ".heapsnapshot"  # of a Reading, and not of a result


def check_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(
            f"cannot tell a format from the suffix of {printable(str(path), 200)}; "
            f"use one of {' '.join(SUFFIXES)}"
        )
    return path.suffix.lower()


def check_all(paths: Iterable[Path], snapshots: bool = False) -> None:
    """Raise now what `save` would raise for want of a format or of Graphviz."""
    from cyclecheck._render import engine

    paths = [path for path in paths if not (snapshots and path.suffix.lower() == SNAPSHOT)]
    if set(map(check_suffix, paths)) & set(PICTURES):
        engine.require()


def save(result: Result, path: Path, suffix: str | None = None) -> None:
    from cyclecheck._render import dot, engine, html, markdown, prometheus, text

    match suffix or check_suffix(path):
        case ".txt":
            data = (text.render(result, max_lines=None) + "\n").encode()
        case ".json":
            data = dump_json(codec.encode(with_versions(result)))
        case ".md":
            data = markdown.render(with_versions(result)).encode()
        case ".html":
            data = html.page(with_versions(result)).encode()
        case ".prom":
            data = prometheus.render(result).encode()
        case ".dot":
            data = dot.result_source(result).encode()
        case picture:
            data = engine.draw([dot.result_source(result)], picture[1:])
    write_atomically(path, data)


def save_all(
    paths: Mapping[str, Path], write: Callable[[Path], object]
) -> dict[str, str]:
    """Write every file that can be written, and return by name what stopped the others."""
    from cyclecheck._render import engine

    problems = {}
    for name, path in paths.items():
        try:
            write(path)
        except OSError as error:
            problems[name] = f"cannot write {name}: {error.strerror}"
        except (engine.GraphvizError, ValueError, MemoryError) as error:
            problems[name] = f"cannot write {name}: {str(error) or 'there is not enough memory'}"
    return problems


def with_versions(result: Result) -> Result:
    """Add the versions of Python and of the owning packages, unless the result came with them."""
    if result.versions:
        return result
    names = {name for f in result.findings for name in (f.owner, *f._detail.packages)}
    versions = {name: version for name in sorted(names) if (version := _version(name))}
    python = platform.python_version() + ("t" if "t" in getattr(sys, "abiflags", "") else "")
    return replace(result, versions={"python": python, **versions})


def _version(package: str) -> str | None:
    from importlib import metadata

    if package in sys.stdlib_module_names or package == "__main__":
        return None
    module = sys.modules.get(package)
    version = vars(module).get("__version__") if type(module) is type(sys) else None
    if type(version) is not str:
        version = next(map(metadata.version, _distributions().get(package, ())), None)
    return version and printable(version, 40)


@functools.cache
def _distributions() -> dict[str, list[str]]:
    from importlib import metadata

    return {name: list(filter(None, d)) for name, d in metadata.packages_distributions().items()}
