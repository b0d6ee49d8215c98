"""The clean steps of the popular training libraries pass with no ignores."""

import keras
import numpy as np
import pytest
import torch

from cyclecheck import assert_no_new_tensors
from tests.support import cuts, fails

HISTORY = []

# These libraries warn of much that is not ours.
pytestmark = pytest.mark.filterwarnings("ignore", "error:cyclecheck")


def check(step):
    """`step` returns a tensor, which only the faulty twin keeps."""
    assert_no_new_tensors(lambda: step() is None, warmup=1)()
    error = fails(assert_no_new_tensors(lambda: HISTORY.append(step()), warmup=1))
    assert cuts(error.report) == ["tests.frameworks.test_trainers.HISTORY"]


def test_keras():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("adam", "mse")
    x, y = np.ones((8, 3), "float32"), np.ones((8, 2), "float32")

    def step():
        model.train_on_batch(x, y)
        return model(x)

    check(step)


def test_flax_with_optax():
    linen, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")
    import jax
    from flax.training.train_state import TrainState

    model, x = linen.Dense(2), jax.numpy.ones((8, 3))
    params = model.init(jax.random.key(0), x)
    states = [TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.1))]

    @jax.jit
    def update(state):
        loss, grads = jax.value_and_grad(lambda p: state.apply_fn(p, x).sum())(state.params)
        return state.apply_gradients(grads=grads), loss

    def step():
        states[0], loss = update(states[0])
        return loss

    check(step)


def test_transformers_trainer(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    sizes = {"vocab_size": 16, "n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 8}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    arguments = transformers.TrainingArguments(str(tmp_path), report_to=[], use_cpu=True)
    trainer = transformers.Trainer(model, arguments)
    trainer.current_gradient_accumulation_steps = 1  # as train() would set it
    trainer.create_optimizer()

    def step():
        tokens = torch.ones((2, 4), dtype=torch.long)
        loss = trainer.training_step(model, {"input_ids": tokens, "labels": tokens})
        trainer.optimizer.step()
        model.zero_grad()
        return loss

    check(step)


def test_lightning():
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, _):
            loss = self.layer(batch).sum()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    model, trainer = Model(), lightning.Trainer(max_epochs=0, accelerator="cpu", **quiet)
    batches = torch.utils.data.DataLoader(torch.ones(4, 3), batch_size=2)

    def step():
        trainer.fit_loop.max_epochs += 1
        trainer.fit(model, batches)
        return model.layer.weight.detach().clone()

    check(step)
