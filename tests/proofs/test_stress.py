"""Programs give the same results checked and unchecked. CYCLECHECK_SEEDS sets how many to try."""

import importlib.util
import json
import os
import re

import pytest

from tests.proofs import stress
from tests.support import ROOT, UNTRACED, needs_c_probe, python

pytestmark = needs_c_probe


def outcome(seed, scope):
    done = python("-m", stress.__name__, seed, scope, cwd=ROOT, env=UNTRACED)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CYCLECHECK_SEEDS", 2))))
def test_threads_signals_and_forks(seed):
    expected, _ = outcome(seed, "plain")
    results, rings = outcome(seed, ["heap", "new"][seed % 2])
    assert results == expected
    assert results["finalized"] == results["make_cycles 0"] + results["make_cycles 1"]
    # A signal's exception can strike just as a cycle is added up, which is then done again.
    assert 0 <= rings - 200 * stress.ROUNDS <= stress.ROUNDS


#: They depend on the very bytecode at which the collector's counter starts a collection.
CAN_DIFFER = {"test_bug1055820c", "test_bug1055820d"}


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["test_gc", "test_weakref"])
def test_cpythons_own_tests(suite, tmp_path):
    if not (importlib.util.find_spec("test") and importlib.util.find_spec(f"test.{suite}")):
        pytest.skip("this interpreter comes without its tests")

    def failures(*launcher):
        done = python(*launcher, "-m", "unittest", f"test.{suite}", cwd=tmp_path, env=UNTRACED)
        ran = re.search(r"(?m)^Ran (\d+) tests", done.stderr)[1]
        return ran, set(re.findall(r"(?m)^(?:FAIL|ERROR): (\w+)", done.stderr)) - CAN_DIFFER

    assert failures("-m", "cyclecheck", "run") == failures()
