"""why_alive: what holds an object."""

import weakref

from cyclecheck._checks.holders import holders_of
from cyclecheck._checks.options import Common
from cyclecheck._checks.run import caller, origin_of_frame, unread_report
from cyclecheck._model.findings import Result
from cyclecheck._probe.introspect import is_a
from cyclecheck._report import Report


def why_alive(obj: object) -> Report:
    """Return a report of what keeps an object, or the target of a weak reference, alive.

    It has a finding for each holder that must let go, and they divide the bytes. The caller's own
    variable is the answer only when nothing else holds the object.
    """
    if is_a(obj, weakref.ref):
        obj = weakref.ref.__call__(obj)  # type: ignore[arg-type]
        if obj is None:
            return Report(Result(notes=("The object is gone: its weak reference is dead.",)))
    suspects = [obj]
    del obj
    try:
        result = holders_of(suspects, Common(strict=True).rules(origin_of_frame(caller())))
    except MemoryError as error:
        return unread_report(error)
    if not result.findings:
        result = Result(notes=(*result.notes, "Nothing holds the object but this call."))
    return Report(result)
