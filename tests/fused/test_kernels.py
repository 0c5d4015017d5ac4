"""The kernels against torch, which is their reference."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import rondo
from rondo import NumericalError
from rondo.fused.acting import FusedActor
from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.threads import kernel_threads
from rondo.learning.gradients import Autograd
from rondo.training import threads
from tests.algorithms.helpers import ACTIONS, build, learner_of

MODELS = {
    "default": {},
    "no hidden layer": {"fcnet_hiddens": []},
    "shared, no hidden layer": {"fcnet_hiddens": [], "vf_share_layers": True},
    "one unit": {"fcnet_hiddens": [1], "fcnet_activation": "linear", "free_log_std": False},
    "deep relu": {"fcnet_hiddens": [7, 33, 2, 9], "fcnet_activation": "relu"},
    "shared elu": {"fcnet_hiddens": [130, 3], "fcnet_activation": "elu", "vf_share_layers": True},
    "shared with heads": {
        "fcnet_hiddens": [9],
        "fcnet_activation": "silu",
        "head_fcnet_hiddens": [5, 6],
        "head_fcnet_activation": "tanh",
        "vf_share_layers": True,
        "free_log_std": False,
    },
    "heads": {"fcnet_activation": "swish", "head_fcnet_hiddens": [4], "free_log_std": False},
}
ROWS = 300  # More than one block of the forward pass.


@pytest.fixture(params=[(a, m) for a in ACTIONS for m in MODELS], ids="-".join)
def learner(request):
    actions, model = request.param
    settings = {"entropy_coeff": 0.3, "kl_coeff": 0.7, "vf_clip_param": 1.5, "clip_param": 0.1}
    with build(actions, model_config=MODELS[model], compute="kernels", **settings) as algo:
        learner = learner_of(algo)
        shake(learner.network, 0.1)
        yield learner


def shake(network, scale):
    flat_weights(network)[:] += np.random.default_rng(1).normal(
        0, scale, flat_weights(network).shape
    )


def observations(network, masked):
    generator = np.random.default_rng(0)
    observed = {"obs": generator.standard_normal((ROWS, 5), np.float32)}
    if masked and network.layout.num_logits:
        mask = generator.random((ROWS, network.layout.num_logits)) < 0.6
        observed["action_mask"] = network.layout.usable_mask(mask)
    return observed, network.noise(generator, ROWS)


@pytest.mark.parametrize("masked", [False, True])
def test_gradients_match_autograd(learner, masked):
    network, generator = learner.network, np.random.default_rng(2)
    observed, noise = observations(network, masked)
    batch = observed | network.sample_actions(observed, noise)
    batch["loss_mask"] = np.ones(ROWS, bool)
    batch["advantages"], batch["value_targets"] = generator.standard_normal((2, ROWS), np.float32)
    shake(network, 0.02)  # Away from the old policy, so that clipping and KL take part.
    fused, reference = learner.gradients(batch), Autograd(learner.backward, batch, learner.device)
    assert type(fused) is not Autograd
    for size in ROWS, 64, 13, 1:
        rows = generator.permutation(ROWS)[:size]
        expected_loss, expected = (
            reference.compute(rows),
            learner.runtime.optimisers[0].gradient.numpy().copy(),
        )
        learner.runtime.optimisers[0].gradient.numpy()[:] = np.nan
        assert fused.compute(rows) == pytest.approx(expected_loss, rel=1e-3, abs=1e-4)
        tolerance = 2e-4 * abs(expected).max()
        np.testing.assert_allclose(
            learner.runtime.optimisers[0].gradient.numpy(), expected, 1e-3, tolerance
        )
    assert fused.take_metrics() == pytest.approx(reference.take_metrics(), rel=1e-3, abs=1e-4)


def test_acting_and_valuing_match_torch(learner):
    network = learner.network
    for masked, explore in (False, True), (True, True), (True, False):
        observed, noise = observations(network, masked)
        found, expected = (
            by.sample_actions(observed, noise * explore)
            for by in (FusedActor(network, learner.policy.env_to_module.output_space), network)
        )
        for name, column in expected.items():
            np.testing.assert_allclose(found[name], column, 1e-3, 1e-4, err_msg=name, strict=True)
        assert found["action_logp"].min() > -100  # No forbidden option was chosen.
    found = learner.fused.values(observed)
    expected = network.values({"obs": torch.from_numpy(observed["obs"])}).detach().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["use_lstm", "use_gru"])
@pytest.mark.parametrize(
    "model", [{"fcnet_hiddens": []}, {"vf_share_layers": True}, MODELS["heads"]]
)
def test_recurrent_acting_matches_torch(kind, model):
    with build("mixed", model_config={kind: True, "lstm_cell_size": 11, **model}) as algo:
        learner = learner_of(algo)
    network = learner.network
    assert learner.fused
    shake(network, 0.2)
    observed, noise = observations(network, masked=True)
    observed["state_in"] = np.random.default_rng(3).standard_normal(
        (ROWS, network.state_size), np.float32
    )
    found, expected = (
        by.sample_actions(observed, noise)
        for by in (FusedActor(network, learner.policy.env_to_module.output_space), network)
    )
    for name, column in expected.items():
        np.testing.assert_allclose(found[name], column, 1e-3, 1e-4, err_msg=name, strict=True)


@pytest.mark.parametrize("kind", ["use_lstm", "use_gru"])
@pytest.mark.parametrize(("steps", "shared"), [(1, True), (3, False), (20, True)])
def test_gradients_through_time_match_autograd(kind, steps, shared):
    model = {kind: True, "lstm_cell_size": 11, "fcnet_hiddens": [7], "vf_share_layers": shared}
    with build("mixed", model_config=model, entropy_coeff=0.3) as algo:
        learner = learner_of(algo)
    network, generator, count = learner.network, np.random.default_rng(2), ROWS // steps
    shake(network, 0.2)
    observed, noise = observations(network, masked=True)
    observed["state_in"] = generator.standard_normal((ROWS, network.state_size), np.float32)
    batch = observed | network.sample_actions(observed, noise)
    batch["advantages"], batch["value_targets"] = generator.standard_normal((2, ROWS), np.float32)
    batch = {name: x.reshape(count, steps, *x.shape[1:]) for name, x in batch.items()}
    batch["state_in"], batch["seq_lens"] = batch["state_in"][:, 0], 1 + np.arange(count) % steps
    batch["loss_mask"] = np.arange(steps) < batch["seq_lens"][:, None]
    batch["loss_mask"][::2, 1:2] = False  # Steps that are unrolled and do not count.
    fused, reference = learner.gradients(batch), Autograd(learner.backward, batch, learner.device)
    gradient, rows = learner.runtime.optimisers[0].gradient.numpy(), generator.permutation(count)
    loss, expected = reference.compute(rows), gradient.copy()
    gradient[:] = np.nan
    assert fused.compute(rows) == pytest.approx(loss, rel=1e-3)
    np.testing.assert_allclose(gradient, expected, 1e-3, 2e-4 * abs(expected).max())


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("PPO", "box", {"minibatch_size": 1300}),
        ("PPO", "masked", {"minibatch_size": 650, "model_config.use_lstm": True}),
        ("A2C", "discrete", {}),
        ("SAC", "box", {"train_batch_size": 400, "training_intensity": 40}),
        ("DQN", "discrete", {"train_batch_size": 400, "training_intensity": 40}),
    ],
)
def test_a_seed_gives_the_same_weights_on_any_number_of_threads(
    run, monkeypatch, name, kind, settings
):
    used, weights, before = [], [], torch.get_num_threads()
    monkeypatch.setattr(threads, "kernel_threads", lambda n: used.append(n) or kernel_threads(n))
    settings = {"train_batch_size": 1300, "model_config.fcnet_hiddens": [64, 80]} | settings
    try:
        for count in 1, 2, 3:
            torch.set_num_threads(count)
            (algo := run(name, kind, **settings)).train()
            weights.append(algo.get_weights())
    finally:
        torch.set_num_threads(before)
    assert set(used) == {2, 3}
    np.testing.assert_equal(weights[1:], weights[:1] * 2)


def test_a_thread_may_go_on_after_the_pool_has_shut_down(monkeypatch):
    (pool := ThreadPoolExecutor()).shutdown()
    monkeypatch.setattr("rondo.fused.kernels.threads._helpers", pool)
    with build() as algo:
        program = learner_of(algo).policy.backend.program
    inputs = np.random.default_rng(0).standard_normal((ROWS, 5), np.float32)
    with kernel_threads(2):
        outputs = program.forward(inputs).outputs
    np.testing.assert_array_equal(outputs, program.forward(inputs).outputs)


def test_a_rows_outputs_do_not_depend_on_its_batch():
    with build(model_config={"fcnet_hiddens": [37, 50]}) as algo:
        program = learner_of(algo).policy.backend.program
    inputs = np.random.default_rng(0).standard_normal((ROWS, 5), np.float32)
    alone = [program.forward(row[None]).outputs[0] for row in inputs]
    np.testing.assert_array_equal(program.forward(inputs).outputs, alone)


@pytest.mark.parametrize("compute", ["torch", "kernels"])
@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_adam_matches_torch_and_skips_non_finite_gradients(compute, limit, decay):
    settings = {"lr": 0.01, "adam_epsilon": 1e-3, "grad_clip": limit, "weight_decay": decay}
    with build(compute=compute, model_config={"fcnet_hiddens": [5]}, **settings) as algo:
        learner = learner_of(algo)
    (optimiser,), weights = learner.runtime.optimisers, flat_weights(learner.network)
    twin, generator = torch.tensor(weights, requires_grad=True), np.random.default_rng(0)
    reference = torch.optim.AdamW([twin], lr=0.01, eps=1e-3, weight_decay=decay)
    optimiser.set_gradient(torch.ones(len(weights)))
    for scale in np.tile([1, 1e-3, 30, 0], 5):
        for poison in np.nan, np.inf:
            optimiser.gradient[3] = poison
            with pytest.raises(NumericalError, match="gradient"):
                learner.apply_gradients(0.0)
        optimiser.gradient.numpy()[:] = generator.normal(0, scale, weights.shape)
        twin.grad = optimiser.gradient.clone()
        norm = torch.nn.utils.clip_grad_norm_([twin], limit or np.inf).item()
        reference.step()
        assert learner.apply_gradients(0.0) == pytest.approx(norm, rel=1e-5)
        np.testing.assert_allclose(weights, twin.detach(), atol=1e-6)


def test_both_paths_train_alike_and_share_one_state_format():
    with build("mixed", compute="kernels") as fast, build("mixed", compute="torch") as general:
        fast.train()
        general.set_state(fast.get_state())
        fast.train(), general.train()
        found, expected = (algo.get_weights()["default_policy"] for algo in (fast, general))
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=5e-5)


def run_a_small_kernel(**environment):
    script = (
        "import numpy as np; from rondo.fused.kernels.adam import norm_of;"
        "print(norm_of(np.array([3, 4], np.float32)))"
    )
    command, env = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.stdout == "5.0\n", done.stderr
    return done.stderr


def test_only_the_first_compilation_is_announced(tmp_path):
    assert run_a_small_kernel(NUMBA_CACHE_DIR=str(tmp_path)).count("Compiling") == 1
    assert run_a_small_kernel(NUMBA_CACHE_DIR=str(tmp_path)) == ""


def test_a_read_only_install_works(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(rondo.__file__).parent, tmp_path / "rondo", ignore=ignore)
    # A file where each cache folder would go stops even root from writing there.
    for package in (tmp_path / "rondo").rglob("__init__.py"):
        (blocked := package.with_name("__pycache__")).touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    message = run_a_small_kernel(PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR="", **homes)
    assert "set NUMBA_CACHE_DIR" in message
