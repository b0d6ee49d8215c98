"""Questions about particular objects."""

import io
import os
import weakref
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType

from cyclecheck._capture.deletion import keep_garbage
from cyclecheck._capture.garbage import cycles_in
from cyclecheck._capture.holders import Holders
from cyclecheck._capture.roots import CallerState
from cyclecheck._checks.survivors import investigate, leak_result
from cyclecheck._collector.census import collect_fully
from cyclecheck._collector.tensors import alive
from cyclecheck._explain.cycles import Tally
from cyclecheck._explain.rules import Rules
from cyclecheck._files import write_atomically
from cyclecheck._harness import options
from cyclecheck._harness.run import caller, failure, origin_of_frame
from cyclecheck._model.findings import Result, merge_results
from cyclecheck._report import Report
from cyclecheck._runtime.introspect import is_a
from cyclecheck._runtime.neighbours import reachable, stays_local

_PICTURES = (".dot", ".svg", ".png", ".pdf")


def why_alive(obj: object) -> Report:
    """Return a report of what keeps an object, or the target of a weak reference, alive.

    The caller's own variable is the answer only when nothing else holds the object.
    """
    if is_a(obj, weakref.ref):
        obj = weakref.ref.__call__(obj)  # type: ignore[arg-type]
        if obj is None:
            return Report(Result(notes=("The object is gone: its weak reference is dead.",)))
    suspects = [obj]
    del obj
    rules = Rules(origin_of_frame(caller()), strict=True)
    variables: Counter[int] = Counter()
    holders = investigate(suspects, CallerState(discounted=variables), rules)
    if variables and not holders.groups:
        suspects = list(holders.objects.values())
        holders = Holders()
        holders = investigate(suspects, CallerState(), rules)
    result = _explain(holders, rules)
    if not result.findings:
        result = Result(notes=("Nothing holds the object but this call.",))
    return Report(result)


def _explain(holders: Holders, rules: Rules) -> Result:
    tally = Tally(rules)
    for cycle in cycles_in(holders.garbage):
        tally.add(cycle, False)
    return merge_results([leak_result(holders, rules), tally.result()])


class _Freed(AbstractContextManager[None]):
    def __init__(self, objects: tuple[object, ...]) -> None:
        self._weak: list[weakref.ref[object]] = []
        self._strong: list[object] = []  # what cannot have a weak reference
        for obj in {id(obj): obj for obj in objects}.values():
            try:
                self._weak.append(obj if type(obj) is weakref.ref else weakref.ref(obj))
            except TypeError:
                self._strong.append(obj)

    def __enter__(self) -> None:
        return None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        __tracebackhide__ = True
        try:
            result = None if kind else self._verdict()
        finally:
            self._strong.clear()
        if result is not None:
            raise failure(result, None, caller().f_code.co_qualname)

    def _verdict(self) -> Result | None:
        collect_fully()
        while self._drop_unheld():
            collect_fully()
        suspects = alive(self._weak) + self._strong
        self._strong.clear()
        if not (count := len(suspects)):
            return None
        rules = Rules(origin_of_frame(caller()), strict=True)
        note = f"Still alive after the block and a collection: {count:,} of the given objects."
        return merge_results(
            [_explain(investigate(suspects, CallerState(), rules), rules), Result(notes=(note,))]
        )

    def _drop_unheld(self) -> bool:
        """Let go of the objects that only we keep alive, and say whether there were any."""
        held = len(self._strong)
        objects = reachable(self._strong, stays_local)
        keep_garbage(objects, Counter(map(id, self._strong)))
        freed = set(map(id, objects))
        self._strong[:] = [obj for obj in self._strong if id(obj) not in freed]
        return len(self._strong) < held


def assert_freed(*objects: object) -> AbstractContextManager[None]:
    """Return a context manager that fails unless the objects are gone after the block.

    It collects first, and its :class:`LeakError` names each holder. Lists, dicts and other objects
    that cannot have a weak reference are kept alive until the block ends.
    """
    if not objects:
        raise TypeError("assert_freed needs at least one object")
    return _Freed(objects)


def show_backrefs(obj: object, path: str | os.PathLike[str], *, max_depth: int = 3) -> None:
    """Draw everything that refers to a live object, with objgraph, as .dot, .svg, .png or .pdf.

    Unlike the rest of cyclecheck, objgraph calls ``repr()`` and puts values in the picture.
    """
    import objgraph

    from cyclecheck._render import engine

    target = Path(path)
    suffix = target.suffix.lower()
    if suffix not in _PICTURES:
        raise ValueError(
            f"cannot draw {target.name}: its suffix must be one of {' '.join(_PICTURES)}"
        )
    source = io.StringIO()
    objgraph.show_backrefs([obj], options.number("max_depth", max_depth, 1), output=source)
    text = source.getvalue().encode(errors="backslashreplace").decode()
    write_atomically(target, text.encode() if suffix == ".dot" else engine.draw([text], suffix[1:]))
