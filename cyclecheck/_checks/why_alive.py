"""why_alive: what holds an object."""

import weakref

from cyclecheck._leaks.holders import find_holders
from cyclecheck._probe.roots import CallerState
from cyclecheck._leaks.results import leak_result
from cyclecheck._model.rules import Rules
from cyclecheck._checks.run import caller, origin_of_frame
from cyclecheck._model.findings import Result, merge_results
from cyclecheck._report import Report
from cyclecheck._probe.introspect import is_a


def why_alive(obj: object) -> Report:
    """Return a report of what keeps an object, or the target of a weak reference, alive.

    It has a finding for each holder that must let go, and the bytes count once. The caller's own
    variable is the answer only when nothing else holds the object.
    """
    if is_a(obj, weakref.ref):
        obj = weakref.ref.__call__(obj)  # type: ignore[arg-type]
        if obj is None:
            return Report(Result(notes=("The object is gone: its weak reference is dead.",)))
    suspects = [obj]
    del obj
    rules = Rules(origin_of_frame(caller()), strict=True)
    holders = find_holders(suspects, CallerState(), rules, every=True)
    result = merge_results([leak_result(holders.groups, rules), holders.cycles])
    if not result.findings:
        result = Result(notes=("Nothing holds the object but this call.",))
    return Report(result)
