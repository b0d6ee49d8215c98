"""Our own objects are in no finding and on no path, and hide none of the program's."""

import asyncio
import sqlite3
import weakref

import pytest

from cyclecheck import MemoryChecker, assert_no_garbage_created, assert_no_new_objects, why_alive
from tests.support import Node, fails


def remembering():
    seen = []

    def remember(value):
        seen.append(value)

    return remember


CHECKED = assert_no_garbage_created(assert_no_garbage_created(remembering()))


def assert_only_the_programs(report):
    assert report.findings
    for finding in report.findings:
        assert "cyclecheck" not in " ".join([finding.owner, *finding._detail.nodes])


class Model:
    def score(self, value):
        return value


def test_bound_methods_that_c_code_holds():
    database, names = sqlite3.connect(":memory:"), iter(range(100))
    error = fails(
        assert_no_new_objects(lambda: database.create_function(f"f{next(names)}", 1, Model().score))
    )
    database.close()
    assert_only_the_programs(error.report)
    assert "Model.score" in str(error)


def test_a_path_goes_through_a_decorated_function_as_if_it_were_not():
    value = Node()
    CHECKED(value)
    report = why_alive(value)
    assert_only_the_programs(report)
    assert report.findings[0]._detail.expression == f"{__name__}.CHECKED.<closure seen>[0]"


def test_the_variables_of_a_decorated_coroutine():
    references = []

    @assert_no_garbage_created
    async def wait():
        value = Node()
        references.append(weakref.ref(value))
        await asyncio.sleep(0)

    async def main():
        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        report = why_alive(references[0])
        await task
        return report

    report = asyncio.run(main())
    assert_only_the_programs(report)
    assert report.findings[0].cuts[0].startswith("local value in ")


@pytest.mark.parametrize("value", [None, 0, "", (), int])
def test_recursion_is_no_drift(value):
    def descend(checker, depth, parent=value):
        checker.record_snapshot()
        if depth < 6:
            descend(checker, depth + 1)

    with MemoryChecker(native=False) as checker:
        descend(checker, 0)
    assert checker.report().ok
