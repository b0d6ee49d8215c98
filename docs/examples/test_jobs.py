from jobs import Job

from cyclecheck import assert_no_garbage_created


@assert_no_garbage_created
def test_run():
    job = Job()
    job.run()
    assert job.err is not None
