import importlib.util
import sys

import pytest

# The `frameworks` tox environment has all of them, and fails if it finds no test here.
collect_ignore_glob = [] if importlib.util.find_spec("tensorflow") else ["test_*.py"]


@pytest.fixture
def reads_saved_tensors():
    if not hasattr(sys.modules["torch"]._C._autograd.SavedTensor, "data"):
        pytest.skip("before 2.10, torch does not show what a graph saved")


@pytest.fixture(autouse=True)
def _forget(request):
    yield
    request.module.HISTORY.clear()
