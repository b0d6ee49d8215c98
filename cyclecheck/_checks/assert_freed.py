"""assert_freed: particular objects must be gone after a block."""

import weakref
from contextlib import AbstractContextManager
from types import TracebackType

from cyclecheck._probe.heap import collect_fully
from cyclecheck._leaks.holders import find_holders
from cyclecheck._probe.roots import CallerState
from cyclecheck._leaks.results import leak_result
from cyclecheck._model.rules import Rules
from cyclecheck._checks.run import caller, failure, origin_of_frame
from cyclecheck._model.findings import Result, merge_results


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
        rules = Rules(origin_of_frame(caller()), strict=True)
        if self._strong:  # let go of those that only we hold, which may free the others
            suspects = self._strong.copy()
            holders = find_holders(suspects, CallerState(), rules, collected=True)
            held = {key for group in holders.groups for key in group.members}
            self._strong[:] = [obj for obj in self._strong if id(obj) in held]
            collect_fully()
        suspects = [obj for obj in map(weakref.ref.__call__, self._weak) if obj is not None]
        suspects += self._strong
        self._strong.clear()
        if not (count := len(suspects)):
            return None
        holders = find_holders(suspects, CallerState(), rules)
        note = f"Still alive after the block and a collection: {count:,} of the given objects."
        return merge_results(
            [leak_result(holders.groups, rules), holders.cycles, Result(notes=(note,))]
        )


def assert_freed(*objects: object) -> AbstractContextManager[None]:
    """Return a context manager that fails unless the objects are gone after the block.

    It collects first, and its :class:`LeakError` names each holder. Lists, dicts and other objects
    that cannot have a weak reference are kept alive until the block ends.
    """
    if not objects:
        raise TypeError("assert_freed needs at least one object")
    return _Freed(objects)
