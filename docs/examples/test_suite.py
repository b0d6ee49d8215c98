"""Tests that know nothing of cyclecheck."""

import pytest
from jobs import Job


class Retrying(Job):
    def __init__(self):
        super().__init__()
        self.again = self.run


@pytest.mark.parametrize("kind", [Job, Retrying])
def test_a_failure_is_kept(kind):
    job = kind()
    job.run()
    assert job.err is not None
