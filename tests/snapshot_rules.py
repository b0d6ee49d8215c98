"""TensorFlow's rules for MemoryChecker, to run with any kind of allocation."""

import pytest

from cyclecheck import MemoryChecker
from tests.support import fails


def snapshots(count, step, **options):
    with MemoryChecker(**options) as checker:
        for number in range(count):
            step(number)
            checker.record_snapshot()
    return checker


class SnapshotRules:
    allocate = type_name = None

    def loop(self, count, passes, kept):
        type(self).allocate()  # fills a framework's caches
        return snapshots(count, lambda n: n in passes and kept.append(type(self).allocate()))

    @pytest.mark.parametrize(
        ("count", "passes"), [(4, []), (4, [1]), (10, [0, 1, 2, 3, 4, 6, 8, 9])]
    )
    def test_no_leak(self, count, passes):
        self.loop(count, passes, []).assert_no_leak_if_all_possibly_except_one()

    @pytest.mark.parametrize("passes", [range(10), [0, 1, 2, 3, 4, 6, 7, 8, 9]])
    def test_a_leak_names_its_holder(self, passes):
        history = []
        error = fails(self.loop(10, passes, history).assert_no_leak_if_all_possibly_except_one)
        assert "Path:" in str(error)
        assert "history[" in str(error)

    def test_one_new_object(self):
        history = []
        checker = self.loop(2, [1], history)
        error = fails(checker.assert_no_new_python_objects)
        assert "New Python objects" in str(error)
        assert "history[0]" in str(error)
        for allowed in (1, 2):
            checker.assert_no_new_python_objects(threshold={self.type_name: allowed})

    def test_an_object_that_is_deleted_before_the_snapshot(self):
        type(self).allocate()
        snapshots(2, lambda _: type(self).allocate()).assert_no_new_python_objects()
