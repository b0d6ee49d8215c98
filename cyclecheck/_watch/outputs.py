"""Where a watch's reports go: the files, standard error, and from a forked worker to its parent."""

import contextlib
import importlib.metadata  # noqa: F401  # here, so that our thread has nothing to import
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cyclecheck._files import is_stream, write_atomically
from cyclecheck._model import codec
from cyclecheck._model.findings import Result
from cyclecheck._render import engine, formats, html, markdown, text  # noqa: F401
from cyclecheck._render.stderr import error_stream
from cyclecheck._report import Report
from cyclecheck._watch.record import Verdict
from cyclecheck._watch.session import Audience


class Outputs(Audience):
    def __init__(self, paths: Mapping[str, Path], gathers: bool = False) -> None:
        """With `gathers`, the findings of workers are kept for this process to tell."""
        self._paths, self._gathers = paths, gathers
        self._home = os.getpid()
        self._folder: Path | None = None  # where workers leave their findings
        self._drawn: object = None
        self._complained = False

    @property
    def in_worker(self) -> bool:
        return os.getpid() != self._home

    def paths(self) -> dict[str, Path]:
        """Return this process's files, by the names to show."""
        if not self.in_worker:
            return dict(self._paths)
        return {
            name if is_stream(path) else str(_marked(Path(name))): (
                path if is_stream(path) else _marked(path)
            )
            for name, path in self._paths.items()
        }

    def read(self, verdict: Verdict) -> None:
        """Graphviz is a child process, which the program could notice, so it runs seldom."""
        result = verdict.result
        if self.in_worker and result.timeline is None:
            return  # a child that is gone at once leaves no files
        drawn = (os.getpid(), sorted(finding.fingerprint for finding in result.findings))
        redraw, self._drawn = drawn != self._drawn and bool(result.findings or self._drawn), drawn
        self.hand_over(result)
        for name, path in self.paths().items():
            if not is_stream(path) and (redraw or path.suffix.lower() not in formats.PICTURES):
                self._save(result, name, path, charts=False)

    def asked(self, verdict: Verdict) -> None:
        self.hand_over(verdict.result)
        self.save(verdict.result)
        self.show(verdict.result)

    def failed(self, message: str) -> None:
        self._say(f"cyclecheck: {message}")

    def forking(self) -> None:
        if self._gathers and self._folder is None and not self.in_worker:
            with contextlib.suppress(OSError):  # then each worker speaks for itself
                self._folder = Path(tempfile.mkdtemp(prefix="cyclecheck-"))

    def show(self, result: Result) -> None:
        with contextlib.suppress(OSError), error_stream() as stream:
            text.show(_of_worker(result, os.getpid()) if self.in_worker else result, stream)

    def save(self, result: Result) -> None:
        for name, path in self.paths().items():
            self._save(result, name, path, charts=True)

    def _save(self, result: Result, name: str, path: Path, charts: bool) -> None:
        try:
            (formats.save if charts else save_lightly)(result, path)
        except (OSError, engine.GraphvizError) as error:
            if not self._complained:
                cause = error.strerror if isinstance(error, OSError) else error
                self._say(f"cyclecheck: cannot write {name}: {cause}. The watch goes on.")
            self._complained = True

    def _say(self, line: str) -> None:
        with contextlib.suppress(OSError), error_stream() as stream:
            text.write(line, stream)

    def hand_over(self, result: Result) -> bool:
        """Leave a worker's findings for the first process. Say whether it is there to get them."""
        if self._folder is None or not self.in_worker:
            return False
        path = self._folder / f"{os.getpid()}.json"
        try:
            found = self._folder.lstat()  # once it is removed, anybody can make one of that name
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                return False
            if result.findings:
                save_lightly(result, path)
            else:
                path.unlink(missing_ok=True)
        except OSError:
            return False
        return True

    def gather(self) -> list[Result]:
        """Return, once, the results of the workers that have findings."""
        folder, self._folder = self._folder, None
        results = []
        for path in sorted(folder.glob("*.json")) if folder else ():
            with contextlib.suppress(FileNotFoundError):  # it has just become clean
                results.append(_of_worker(Report.load(path)._result, int(path.stem)))
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return results


def save_lightly(result: Result, path: Path) -> None:
    """Leave out of a page the charts of Graphviz, and of JSON the indents, which make garbage."""
    result = formats.with_versions(result)
    match path.suffix.lower():
        case ".html":
            write_atomically(path, html.page(result, graphviz=False).encode())
        case ".json":
            write_atomically(path, json.dumps(codec.encode(result)).encode())
        case _:
            formats.save(result, path)


def _marked(path: Path) -> Path:
    return path.with_name(f"{path.stem}.{os.getpid()}{path.suffix}")


def _of_worker(result: Result, pid: int) -> Result:
    return replace(result, notes=(f"This is the forked process {pid}.", *result.notes))
