import asyncio
import contextlib
import functools
import inspect
import unittest

import pytest
import trio

import cyclecheck
from cyclecheck import LeakError, assert_no_garbage_created, find_cycles
from tests.support import Node, cuts, fails, make_cycle

pytestmark = pytest.mark.usefixtures("small_heap")

KEPT = []


@pytest.fixture
def answer():
    return 42


@assert_no_garbage_created
@pytest.mark.parametrize("number", [1, 2])
def test_fixtures_and_parametrize_work(answer, number):
    assert (answer, number) in ((42, 1), (42, 2))


def test_arguments_result_and_signature_pass_through():
    def add(first, /, second=1, *rest, scale):
        """Add."""
        return (first + second + sum(rest)) * scale

    checked = assert_no_garbage_created(add)
    assert checked(1, 2, 3, scale=2) == 12
    assert inspect.signature(checked) == inspect.signature(add)
    assert (checked.__name__, checked.__doc__) == ("add", "Add.")


def returns_a_cycle():
    node = Node()
    node.me = node
    return node


def test_a_result_is_alive_for_the_decorator_and_dropped_by_find_cycles():
    node = assert_no_garbage_created(returns_a_cycle)()
    assert node.me is node
    assert cuts(find_cycles(returns_a_cycle)) == ["Node.me"]


class Callable:
    def __call__(self):
        make_cycle()

    def method(self):
        make_cycle()


@pytest.mark.parametrize("function", [Callable(), Callable().method, functools.partial(make_cycle)])
def test_other_callables(function):
    assert cuts(fails(assert_no_garbage_created(function)).report) == ["Node.me"]


@pytest.mark.parametrize("library", [asyncio, trio])
@pytest.mark.parametrize("broken", [False, True])
def test_coroutines(library, broken, scope):
    @assert_no_garbage_created(scope=scope, warmup=1)
    async def body():
        await library.sleep(0)
        if broken:
            make_cycle()
        await library.sleep(0.001)
        return "done"

    def run():
        return trio.run(body) if library is trio else asyncio.run(body())

    assert inspect.iscoroutinefunction(body)
    if broken:
        assert cuts(fails(run).report) == ["Node.me"]
    else:
        assert run() == "done"


def test_a_with_block_in_a_coroutine(scope):
    async def body():
        with assert_no_garbage_created(scope=scope):
            node = Node()
            node.me = node
            await asyncio.sleep(0)

    assert cuts(fails(asyncio.run, body()).report) == ["Node.me"]


def outcomes(case):
    result = unittest.TestResult()
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(case)
    suite.run(result)
    assert not result.errors, result.errors[0][1]
    failed = sorted(test.id().rpartition(".")[2] for test, _ in result.failures)
    return suite.countTestCases(), failed, len(result.skipped)


def test_a_unittest_class():
    class Base(unittest.TestCase):
        def test_inherited(self):
            make_cycle()

    @assert_no_garbage_created
    class Case(Base):
        test_data = [1]

        def setUp(self):
            make_cycle()

        def test_clean(self):
            with self.subTest(), self.assertRaises(ValueError):
                int("x")

        def test_broken(self):
            make_cycle()

        @staticmethod
        def test_static():
            make_cycle()

        @unittest.skip("not today")
        def test_skipped(self):
            make_cycle()

    assert outcomes(Case) == (5, ["test_broken", "test_inherited", "test_static"], 1)
    assert outcomes(Base) == (1, [], 0)


def test_isolated_asyncio_test_case():
    class Case(unittest.IsolatedAsyncioTestCase):
        @assert_no_garbage_created
        async def test_clean(self):
            await asyncio.sleep(0.001)

        @assert_no_garbage_created
        async def test_broken(self):
            await asyncio.sleep(0)
            make_cycle()

    assert outcomes(Case) == (2, ["test_broken"], 0)


def test_a_block_object_can_be_reused_nested_and_stacked():
    check = assert_no_garbage_created(scope="new")
    with check, check:
        pass
    with pytest.raises(LeakError), contextlib.ExitStack() as stack:
        stack.enter_context(check)
        node = returns_a_cycle()


def test_max_objects():
    assert assert_no_garbage_created(make_cycle, max_objects=1)() is None
    twice = assert_no_garbage_created(lambda: (make_cycle(), make_cycle()), max_objects=1)
    assert fails(twice).report.findings[0].objects == 2


def test_warmup():
    calls = []

    def first_call_only():
        calls.append(len(calls) or make_cycle())

    assert_no_garbage_created(first_call_only, warmup=2)()
    assert len(calls) == 3


def generator():
    yield


async def async_generator():
    yield


async def coroutine():
    pass


DECORATORS = [
    assert_no_garbage_created,
    cyclecheck.assert_no_new_tensors,
    cyclecheck.assert_no_new_objects,
]


@pytest.mark.parametrize("check", DECORATORS)
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"func": generator}, TypeError, "generator function"),
        ({"func": async_generator}, TypeError, "generator function"),
        ({"func": 3}, TypeError, "must be a function .* not int"),
        ({"func": Node}, TypeError, r"no method named test\*"),
        ({"warmup": -1}, ValueError, "warmup must be at least 0"),
        ({"warmup": True}, TypeError, "warmup must be a whole number"),
        ({"ignore": [3]}, TypeError, "a type or a string, not int"),
        ({"ignore": 3}, TypeError, "ignore must be a list"),
        ({"ignore": [""]}, ValueError, "empty string"),
        ({"strict": "yes"}, TypeError, "strict must be True or False"),
        ({"output_dir": True}, TypeError, "output_dir must be a path"),
        ({"colour": 1}, TypeError, "colour"),
    ],
)
def test_bad_input_is_an_immediate_error(check, options, error, message):
    with pytest.raises(error, match=message):
        check(**options)


def test_a_wrong_scope():
    with pytest.raises(ValueError, match='"heap" or "new", not \'all\''):
        assert_no_garbage_created(scope="all")


@pytest.mark.parametrize("check", DECORATORS)
def test_what_repeats_cannot_be_a_block(check):
    with pytest.raises(TypeError, match="`with` block, which runs only once"), check(warmup=1):
        pytest.fail("the block must not run")


@pytest.mark.parametrize("function", [find_cycles, cyclecheck.assert_no_leak])
def test_a_coroutine_function_cannot_be_called_for_its_effect(function):
    with pytest.raises(TypeError, match="cannot await"):
        function(coroutine)


def test_a_body_that_did_not_run_is_no_quiet_pass():
    with pytest.warns(RuntimeWarning, match="whose body ran outside") as caught:
        assert_no_garbage_created(lambda: generator())()
    assert caught[0].filename == __file__
