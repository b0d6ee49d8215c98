import importlib.util

import pytest

# The `frameworks` tox environment has all of them, and fails if it finds no test here.
collect_ignore_glob = [] if importlib.util.find_spec("tensorflow") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _forget(request):
    yield
    request.module.HISTORY.clear()
