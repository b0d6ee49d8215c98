"""Device memory. Each test needs only the framework that it tests, and skips without a GPU.

With TF_CPU_ALLOCATOR_USE_BFC=true they also run on TensorFlow's allocator for the CPU, as
tests/frameworks/test_device_memory.py has them do.
"""

import gc
import os

import pytest

import cyclecheck
from cyclecheck import assert_no_leak, assert_no_new_tensors, get_memory_info, reset_memory_stats
from tests.snapshot_rules import snapshots
from tests.support import Node, cuts, fails

KEPT = []
HOLDER = "tests.gpu.test_gpu.KEPT"
MB = 2**20
TOO_MUCH = 2**21  # MB


class Backend:
    """`device` is for get_memory_info, and `label` is what a report calls it."""

    has_peak = resets = True

    def ones(self, megabytes):
        return self.lib.ones((megabytes * 256, 1024), dtype=self.lib.float32)

    def keep_natively(self):
        pytest.skip("it has no way to keep memory without a Python object")


class Torch(Backend):
    name, device, label = "torch", "cuda:0", "cuda:0"

    def __init__(self):
        self.lib = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        self.join, self.error = torch.cat, torch.cuda.OutOfMemoryError
        self.layer = torch.nn.Linear(1024, 1024, device="cuda")
        self.optimizer = torch.optim.Adam(self.layer.parameters())

    def ones(self, megabytes):
        return self.lib.ones((megabytes * 256, 1024), device="cuda")

    def step(self):
        self.optimizer.zero_grad()
        activation = self.layer(self.ones(4))
        activation.mean().backward()
        self.optimizer.step()
        return activation.detach()

    def keep_natively(self):
        self.lib.cuda.caching_allocator_alloc(MB)


class Jax(Backend):
    name, label, resets = "jax", "gpu:0", False

    def __init__(self):
        self.jax = jax = pytest.importorskip("jax")
        if jax.default_backend() != "gpu":
            pytest.skip("needs a GPU")
        self.lib, self.device = jax.numpy, jax.devices()[0]
        self.join, self.error = jax.numpy.concatenate, RuntimeError
        self.gradient = jax.jit(jax.grad(lambda w, x: ((y := x @ w).mean(), y), has_aux=True))
        self.weights = self.ones(4)

    def ones(self, megabytes):
        return super().ones(megabytes).block_until_ready()

    def step(self):
        gradient, activation = self.gradient(self.weights, self.ones(4))
        self.weights = self.weights - gradient
        return activation


class CuPy(Backend):
    name, label, has_peak, resets = "cupy", "cuda:0", False, False

    def __init__(self):
        self.lib = cupy = pytest.importorskip("cupy")
        if not cupy.cuda.is_available():
            pytest.skip("needs a GPU")
        self.device, self.weights = cupy.cuda.Device(0), self.ones(4)
        self.join, self.error = cupy.concatenate, cupy.cuda.memory.OutOfMemoryError

    def step(self):
        activation = self.ones(4) * self.weights
        self.weights = self.weights - activation / 100
        return activation


class TensorFlow(Backend):
    name, device, label = "tensorflow", "GPU:0", "GPU:0"

    def __init__(self):
        self.lib = tf = pytest.importorskip("tensorflow")
        if not tf.config.list_physical_devices("GPU"):
            if os.environ.get("TF_CPU_ALLOCATOR_USE_BFC") != "true":
                pytest.skip("needs a GPU")
            self.device = self.label = "CPU:0"
        self.error = tf.errors.ResourceExhaustedError
        self.weights = tf.Variable(self.ones(4))
        self.native = tf.raw_ops.StackV2(max_size=-1, elem_type=tf.float32)

    def join(self, tensors):
        return self.lib.concat(tensors, 0)

    def step(self):
        with self.lib.GradientTape() as tape:
            activation = self.ones(4) * self.weights
        self.weights.assign_sub(tape.gradient(activation, self.weights))
        return activation

    def keep_natively(self):
        self.lib.raw_ops.StackPushV2(handle=self.native, elem=self.ones(1))


@pytest.fixture(params=[Torch, Jax, CuPy, TensorFlow], ids=lambda backend: backend.name)
def gpu(request):
    yield request.param()
    KEPT.clear()
    gc.collect()


def words(report):
    return " ".join(str(report).split())


def test_the_peak(gpu):
    gpu.ones(4)
    if gpu.resets:
        reset_memory_stats(gpu.device)
    start = get_memory_info(gpu.device)
    KEPT.extend([gpu.ones(4), gpu.ones(4)])
    full = get_memory_info(gpu.device)
    KEPT.clear()
    end = get_memory_info(gpu.device)
    assert full["current"] - max(start["current"], end["current"]) >= 8 * MB
    assert ("peak" in end) == gpu.has_peak
    if gpu.has_peak:
        assert end["peak"] == full["peak"] >= full["current"]
    if gpu.resets:
        reset_memory_stats(gpu.device)
        assert get_memory_info(gpu.device)["peak"] <= full["peak"] - 8 * MB


def test_a_clean_step_and_a_kept_activation(gpu):
    @assert_no_new_tensors(warmup=1, frameworks=gpu.name)
    def step(leak):
        activation = gpu.step()
        if leak:
            KEPT.append(activation)

    step(False)
    error = fails(step, True)
    assert [(f.cuts, f.bytes) for f in error.report.findings] == [((HOLDER,), 4 * MB)]
    assert f"on {gpu.label}" in words(error)


def test_a_cycle_that_holds_device_memory(gpu):
    def body():
        node = Node(batch=gpu.ones(4))
        node.me = node

    (finding,) = cyclecheck.find_cycles(body, warmup=1).findings
    assert finding.cuts == ("Node.me",)
    assert finding.bytes >= 4 * MB


def test_calls_that_each_keep_16_mb(gpu):
    assert_no_leak(lambda: gpu.ones(16), 100)
    error = fails(assert_no_leak, lambda: KEPT.append(gpu.ones(16)), 100)
    assert cuts(error.report) == [HOLDER]
    assert f"1.7 GB on {gpu.label}" in words(error)


def test_a_tensor_that_grows_by_concatenation(gpu):
    state = Node(seen=gpu.ones(1))

    def step(_):
        state.seen = gpu.join([state.seen, gpu.ones(1)])

    error = fails(snapshots(6, step).assert_no_leak_if_all_possibly_except_one)
    assert "Node.seen" in cuts(error.report)
    assert "and the tensors on it by 5.2 MB" in words(error)


def test_memory_that_no_tensor_owns(gpu):
    expected = f"memory on {gpu.label} that no tensor owns"
    gpu.keep_natively()
    snapshots(6, lambda _: gpu.ones(1)).assert_no_leak_if_all_possibly_except_one()
    checker = snapshots(6, lambda _: gpu.keep_natively())
    error = fails(checker.assert_no_leak_if_all_possibly_except_one)
    assert [finding.bytes // MB for finding in error.report.findings] == [5]
    assert expected in words(error)
    assert expected in words(fails(assert_no_leak, gpu.keep_natively, 50))
    with cyclecheck.watch(every=3600) as watcher:
        for _ in range(6):
            gpu.keep_natively()
            report = watcher.report()
    assert expected in words(report)


def test_an_out_of_memory_error_that_is_kept(gpu):
    def forward():
        activation = gpu.ones(4)
        return activation, gpu.ones(TOO_MUCH)

    @assert_no_new_tensors(frameworks=gpu.name)
    def step(keep):
        try:
            forward()
        except gpu.error as error:
            KEPT.append(keep(error))

    step(str)
    error = fails(step, lambda error: error)
    assert sum(finding.bytes for finding in error.report.findings) >= 4 * MB
    assert "the error's traceback holds the frames of the failed step" in words(error)
