import jax
import pytest
import tensorflow as tf
import torch

from cyclecheck import get_memory_info, get_memory_usage, reset_memory_stats
from tests.support import ROOT, run_code

HISTORY = []
MB = 2**20


def check_the_peak(device, allocate, resets=True):
    allocate()  # starts the device
    if resets:
        reset_memory_stats(device)
    start = get_memory_info(device)
    first = allocate()
    one = get_memory_info(device)
    second = allocate()
    two = get_memory_info(device)
    del first, second
    assert two["peak"] - one["peak"] >= 4 * MB
    assert one["current"] - start["current"] >= 4 * MB
    assert get_memory_info(device)["peak"] == two["peak"]
    assert get_memory_usage(device) <= two["current"] - 8 * MB
    if resets:
        assert one["peak"] - start["peak"] >= 4 * MB
        reset_memory_stats(device)
        assert get_memory_info(device)["peak"] < two["peak"]


def test_tensorflows_cpu_allocator():
    code = """
        import tensorflow as tf
        from tests.frameworks.test_device_memory import check_the_peak
        for device in [
            "CPU:0",
            "/job:localhost/replica:0/task:0/device:CPU:0",
            tf.DeviceSpec.from_string("CPU:0"),
            *tf.config.list_logical_devices("CPU"),
            *tf.config.list_physical_devices("CPU"),
        ]:
            check_the_peak(device, lambda: tf.ones((1024, 1024)))
    """
    run_code(code, cwd=ROOT, env={"TF_CPU_ALLOCATOR_USE_BFC": "true"})


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")
def test_tensorflow_gpu():
    with tf.device("GPU:0"):
        check_the_peak("GPU:0", lambda: tf.ones((1024, 1024)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_torch_gpu():
    check_the_peak("cuda:0", lambda: torch.ones((1024, 1024), device="cuda:0"))


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
def test_jax_gpu():
    check_the_peak(
        jax.devices()[0], lambda: jax.numpy.ones((1024, 1024)).block_until_ready(), False
    )


@pytest.mark.parametrize("function", [get_memory_info, reset_memory_stats])
@pytest.mark.parametrize(
    ("device", "framework", "message"),
    [
        ("unknown_device", None, "Failed parsing device name"),
        ("unknown_device:0", None, "No matching devices found"),
        ("GPU:99", None, "No matching devices found"),
        ("cuda:99", None, "No matching devices found.*torch"),
        ("GPU:0", "torch", "No matching devices found.*torch"),
        ("tpu:99", "jax", "No matching devices found.*JAX"),
        ("CPU:0", None, 'Allocator stats not available.*TensorFlow.*"host"'),
        ("cpu", None, "Allocator stats not available.*torch"),
        (torch.device("cpu"), None, "Allocator stats not available.*torch"),
        ("CPU:0", "jax", "Allocator stats not available.*JAX"),
        (jax.devices("cpu")[0], None, "Allocator stats not available.*JAX"),
        ("CPU:0", "numpy", "Allocator stats not available.*numpy"),
    ],
)
def test_never_a_made_up_zero(function, device, framework, message):
    with pytest.raises(ValueError, match=message):
        function(device, framework)
