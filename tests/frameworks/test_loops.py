"""MemoryChecker and assert_no_leak on TensorFlow and Keras."""

import shutil
import subprocess
import sys
import textwrap

import keras
import numpy as np
import pytest
import tensorflow as tf

from cyclecheck import assert_no_new_objects
from cyclecheck.tf import assert_no_leak
from tests.snapshot_rules import SnapshotRules, snapshots
from tests.support import fails

HISTORY = []


class TestConstants(SnapshotRules):
    type_name = "tensorflow.python.framework.ops.EagerTensor"

    @staticmethod
    def allocate():
        return tf.constant([1.0, 2.0])


@pytest.mark.parametrize(("action", "count"), [("train", 7), ("predict", 10)])
def test_keras_passes(action, count):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    x, y = np.ones((8, 3)), np.ones((8, 2))

    def train(_):
        model.fit(x, y, verbose=0)
        model.evaluate(x, y, verbose=0)

    step = train if action == "train" else lambda _: model.predict(x, verbose=0)
    snapshots(count, step).assert_no_leak_if_all_possibly_except_one()


def test_the_references_that_tensorflow_loses_are_no_finding():
    assert_no_new_objects(lambda: [tf.constant(1.0) + 1 for _ in range(10)])()


def variable():
    return tf.Variable(tf.ones(1000))


def forward():
    x = tf.ones(1000)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.tanh(x) * x
    return tape, x, y


def forward_and_backward():
    tape, x, y = forward()
    return tape.gradient(y, x)


def fresh_function():
    function = tf.function(lambda x: x * x)
    return function, function(tf.ones(10_000))


def second_order():
    @tf.function
    def inner(x):
        return x * x * x

    @tf.function
    def outer(x):
        with tf.GradientTape() as first:
            first.watch(x)
            with tf.GradientTape() as second:
                second.watch(x)
                y = inner(x)
            slope = second.gradient(y, x)
        return first.gradient(slope, x)

    return outer, outer(tf.ones(50_000))


@pytest.mark.parametrize(
    ("function", "arguments", "twin_arguments"),
    [
        (variable, (10_000,), (2000, 5)),
        (forward, (), ()),
        (forward_and_backward, (), ()),
        (fresh_function, (1000, 30), (200, 6)),
        (second_order, (300, 50), (30, 5)),
    ],
)
def test_the_classic_regressions(function, arguments, twin_arguments):
    with tf.Graph().as_default():  # the calls are eager all the same
        assert_no_leak(function, *arguments)
    error = fails(assert_no_leak, lambda: HISTORY.append(function()), *twin_arguments)
    assert "Increase is too high" in str(error)
    assert "test_loops.HISTORY[" in str(error)


REMOTE = """
    import socket, subprocess
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    import tensorflow as tf, cyclecheck
    server = tf.distribute.Server.create_local_server()
    tf.config.experimental_connect_to_host(server.target.removeprefix("grpc://"))
    local = tf.function(lambda x: tf.reduce_sum(x) + x)
    kept = []

    def call():
        with tf.device("/job:worker/task:0"):
            x = tf.random.uniform((1024, 1024))
        with tf.device("/job:localhost/task:0"):
            result = local(x)
        result.numpy()
        return result

    cyclecheck.assert_no_leak(call, 100, 50)
    try:
        cyclecheck.assert_no_leak(lambda: kept.append(call()), 100, 50, output_dir=False)
    except cyclecheck.LeakError as error:
        print(error)
"""


def test_a_tensor_from_a_worker():
    """The worker listens on every interface, so it runs where loopback is the only one."""
    alone = ["unshare", "--map-root-user", "--net"]
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("needs a network namespace")
    command = [*alone, sys.executable, "-c", textwrap.dedent(REMOTE)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert "Increase is too high" in done.stdout
    assert "__main__.kept[" in done.stdout
