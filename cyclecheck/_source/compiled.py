"""The code of a program in another process, compiled from its source files and never run."""

import ast
import os
import sys
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import resolve_name
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import NamedTuple

from cyclecheck._model.frameworks import Framework
from cyclecheck._model.program import CACHING_WORDS, Method, Program
from cyclecheck._model.source import with_nested

_LARGEST_FILE = 5_000_000  # bytes


class _File(NamedTuple):
    top: list[CodeType]  # its top-level code, unless it cannot be compiled
    imports: list[str]  # as they are spelled, with the dots of a relative one
    cached: set[int]  # the first lines of cached properties


class _ClassName(NamedTuple):
    module: str
    qualname: str
    stamp: int


class CompiledProgram(Program):
    """One serves all processes of a command, since they mostly have the same modules."""

    def __init__(self, frameworks: Mapping[str, Framework]) -> None:
        self._frameworks = frameworks
        self._paths: dict[str, str] = {}  # by module
        self._texts: dict[str, str] = {}  # the sources without files, by what their code calls them
        self._files: dict[tuple[str, str | None], _File] = {}
        self._classes: dict[_ClassName, _ClassName] = {}

    def turn_to(self, paths: Mapping[str, str], texts: Mapping[str, str]) -> None:
        """Take the modules, and the sources without files, of the process that is analysed next."""
        self._paths.update(paths)
        self._texts = dict(texts)

    def frameworks(self) -> Sequence[Framework]:
        return [each for name, each in self._frameworks.items() if name in self._paths]

    def modules(self) -> list[str]:
        return list(self._paths)

    def module_count(self) -> int:
        return len(self._paths)

    def file_of(self, module: str) -> str:
        path = self._paths.get(module, "")
        return path if os.path.isfile(path) else ""

    def imports_of(self, module: str) -> tuple[str, ...]:
        is_package = os.path.basename(self._paths.get(module, "")) == "__init__.py"
        home = module if is_package else module.rpartition(".")[0]
        found = set()
        for name in self._of_module(module).imports:
            try:
                found.add(resolve_name(name, home))
            except ImportError:  # it is relative, and there is no package
                continue
        return tuple(sorted(found & self._paths.keys() - {module}))

    def stamp_of(self, module: str) -> int:
        path = self._paths.get(module, "")
        return hash((path, self._texts.get(path)))

    def code_in(self, module: str) -> list[CodeType]:
        return [code for top in self._of_module(module).top for code in _functions_in(top)]

    def script(self) -> list[CodeType]:
        return self._of_module("__main__").top

    def sources_without_files(self) -> Iterable[str]:
        return self._texts.values()

    def code_at(self, file: str, qualname: str, line: int) -> CodeType | None:
        parts = (code for top in self._file(file).top for code in with_nested(top))
        return next(
            (c for c in parts if (c.co_qualname, c.co_firstlineno) == (qualname, line)), None
        )

    def class_named(self, module: str, qualname: str) -> _ClassName | None:
        if module not in self._paths or module == "builtins":
            return None
        name = _ClassName(module, qualname, self.stamp_of(module))
        return self._classes.setdefault(name, name) if self.methods_of(name) else None

    def methods_of(self, cls: _ClassName) -> list[Method]:
        file = self._of_module(cls.module)
        return [
            Method(code.co_name, code, cls.module, code.co_firstlineno in file.cached)
            for top in file.top
            for code in with_nested(top)
            if code.co_flags & CO_OPTIMIZED and code.co_qualname == f"{cls.qualname}.{code.co_name}"
        ]

    def _of_module(self, module: str) -> _File:
        return self._file(self._paths.get(module, ""))

    def _file(self, path: str) -> _File:
        """A file is read once, so a later deploy does not move the lines."""
        key = path, self._texts.get(path)
        if key not in self._files:
            self._files[key] = _compile(*key)
        return self._files[key]


def _compile(path: str, text: str | None) -> _File:
    try:
        if text is None:
            is_source = os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE
            if not is_source or path.endswith((".so", ".pyd", ".pyc")):
                return _File([], [], set())
            with tokenize.open(path) as file:
                text = file.read()
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, path)
            top = compile(tree, sys.intern(path), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return _File([], [], set())
    statements = list(_statements(tree))
    cached = {
        each.decorator_list[0].lineno
        for each in statements
        if isinstance(each, ast.FunctionDef) and any(map(_caches, each.decorator_list))
    }
    return _File([top], [name for each in statements for name in _imported(each)], cached)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.ExceptHandler)):
            yield child
            yield from _statements(child)


def _caches(decorator: ast.expr) -> bool:
    name = getattr(decorator, "id", None) or getattr(decorator, "attr", "")
    return any(word in name.lower() for word in CACHING_WORDS)


def _imported(statement: ast.AST) -> list[str]:
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    source = "." * statement.level + (statement.module or "")
    prefix = f"{source}." if statement.module else source
    return [source, *(prefix + alias.name for alias in statement.names)]


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    """Yield the functions of a module's code, and the methods of its classes."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from [inner] if inner.co_flags & CO_OPTIMIZED else _functions_in(inner)
