"""DQN's targets by hand, its kernel against autograd, and its cadence."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rondo import ConfigError
from rondo.fused.flat_parameters import flat_weights
from tests.support import DQN, gathered, learner_of, train, value_of
from tests.toy_envs import AnySpaces, Chain, Counter, Quiz, box

LINEAR = {"fcnet_hiddens": []}


def step_on(learner, batch):
    """The errors, the report and the gradient of one update from a batch."""
    errors = learner.update(batch)
    return (
        errors,
        learner.report()["default_policy"],
        learner.runtime.optimisers[0].gradient.numpy().copy(),
    )


@pytest.mark.parametrize(
    ("double", "dueling", "allowed", "future"),
    [
        (True, False, [1, 1, 1], 10),
        (False, False, [1, 1, 1], 40),
        (True, False, [1, 1, 0], 40),
        (False, False, [1, 0, 1], 22),
        (True, True, [1, 1, 1], 100 + 10 - 24),
        (False, True, [1, 0, 1], 100 + 22 - 24),
    ],
)
@pytest.mark.parametrize("loss", ["huber", "mse"])
def test_targets_by_hand(start, compute, double, dueling, allowed, future, loss):
    """Whatever they see, the online head says (1, 2, 6) and the target's (22, 40, 10). Their
    dueling values are 3 and 100."""
    own = {"double_q": double, "dueling": dueling, "td_error_loss_fn": loss, "model_config": LINEAR}
    learner = learner_of(start(DQN, Counter, compute=compute, steps=2, **own))
    for network, advantages, value in (
        (learner.network, [1, 2, 6], 3),
        (learner.target, [22, 40, 10], 100),
    ):
        flat_weights(network)[:] = 0
        network.policy_head[0].bias.detach().numpy()[:] = advantages
        if dueling:
            network.value_head[0].bias.detach().numpy()[:] = value
    batch = {
        "obs": np.ones((2, 2), np.float32),
        "next_obs": np.ones((2, 2), np.float32),
        "next_action_mask": np.array([allowed] * 2, bool),
        "actions": np.array([1, 2]),
        "rewards": np.float32([3, 5.5]),
        "discounts": np.float32([0.5, 0]),
        "weights": np.float32([0.25, 1]),
    }
    errors, report, _ = step_on(learner, batch)
    miss = 3 + 0.5 * future - 2
    assert errors.tolist() == [miss, 0.5]
    first = miss - 0.5 if loss == "huber" else miss**2 / 2
    assert report["total_loss"] == pytest.approx((0.25 * first + 0.125) / 2)
    assert (report["qf_mean"], report["compute"]) == (4, compute)


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize(("double", "loss"), [(True, "huber"), (False, "mse")])
@pytest.mark.parametrize(
    "model",
    [
        LINEAR,
        {"fcnet_hiddens": [33, 7], "fcnet_activation": "relu"},
        {"fcnet_hiddens": [9], "fcnet_activation": "silu", "head_fcnet_hiddens": [5, 6]},
    ],
    ids=["linear", "deep", "heads"],
)
def test_the_kernel_matches_autograd(start, dueling, double, loss, model):
    chance, rows, found = np.random.default_rng(0), 300, []
    batch = {
        "obs": chance.standard_normal((rows, 5), np.float32),
        "next_obs": chance.standard_normal((rows, 5), np.float32),
        "next_action_mask": chance.permuted(np.tile([True, True, False, False], (rows, 1)), axis=1),
        "actions": chance.integers(4, size=rows),
        "rewards": chance.standard_normal(rows, np.float32),
        "discounts": chance.choice(np.float32([0, 0.7, 0.9]), rows),
        "weights": chance.random(rows, np.float32),
    }
    own = {"double_q": double, "dueling": dueling, "td_error_loss_fn": loss, "model_config": model}
    for compute in "kernels", "torch":
        algo = start(
            DQN, lambda: AnySpaces(box(5), Discrete(4)), compute=compute, steps=rows, **own
        )
        learner = learner_of(algo)
        flat_weights(learner.network)[:] += np.random.default_rng(1).normal(
            0, 0.2, flat_weights(learner.target).shape
        )
        errors, report, gradient = step_on(learner, batch)
        numbers = [report[key] for key in ("total_loss", "qf_mean", "td_error_mean", "grad_norm")]
        found.append(np.concatenate([errors, numbers, gradient]))
        assert errors.min() < 1 < errors.max()
    np.testing.assert_allclose(*found, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("where", ["next", "last"])
def test_an_illegal_action_with_a_huge_value_is_never_played_or_in_a_target(start, compute, where):
    class Forbidding(Chain):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [1, 0]}

        def step(self, action):
            assert action == 0
            return *super().step(action)[:4], {"action_mask": [1, 0]}

    own = {"dueling": False, "model_config": LINEAR, "lr": 0, "gamma": 0.5, "n_step": 1}
    rewards = [1.0] * (2 if where == "next" else 1)
    algo = start(DQN, lambda: Forbidding(rewards, truncates=True), compute=compute, **own)
    weights = {name: 0 * array for name, array in algo.get_policy().get_weights().items()}
    algo.set_weights({"default_policy": weights | {"policy_head.0.bias": [8, 1e9]}})
    assert algo.train()["learners"]["default_policy"]["td_error_mean"] == 8 - (1 + 0.5 * 8)
    assert algo.evaluate(1)["env_runners"]["episode_returns"] == [len(rewards)]


@pytest.mark.parametrize(
    ("intensity", "fragment", "updates"),
    [
        (4, "auto", [0, 10, 30]),
        (24, "auto", [0, 60, 180]),
        (0.2, "auto", [0, 0, 1]),
        (4, 20, [0, 10, 30]),
        (0.3, 1, [0, 0, 2]),
        (None, 5, [0, 2, 6]),
    ],
)
def test_training_intensity_earns_the_updates(start, intensity, fragment, updates):
    own = {"train_batch_size": 8, "num_steps_sampled_before_learning_starts": 60}
    own |= {"training_intensity": intensity, "rollout_fragment_length": fragment}
    algo = start(DQN, Counter, steps=40, **own)
    for expected in updates:
        result = algo.train()
        assert result["learners"]["default_policy"]["num_gradient_updates_lifetime"] == expected
        assert result["num_env_steps_trained_lifetime"] == 8 * expected
    assert result["num_env_steps_sampled_lifetime"] == 120


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_the_target_moves_by_tau_when_it_is_due(start, compute, tau):
    algo = start(DQN, Counter, compute=compute, target_network_update_freq=60, tau=tau, lr=0.1)
    learner, counts = learner_of(algo), []
    for due in False, False, True, False, True, False:  # After 72 steps, and 120.
        before = flat_weights(learner.target).copy()
        counts.append(algo.train()["learners"]["default_policy"]["num_target_updates"])
        expected = before + due * tau * (flat_weights(learner.network) - before)
        np.testing.assert_allclose(flat_weights(learner.target), expected, atol=1e-6)
    assert counts == [0, 0, 1, 1, 2, 2]


def test_epsilon_follows_its_schedule_and_is_the_share_of_random_moves(start, compute):
    own = {"epsilon": [[0, 1.0], [1200, 0.0]], "lr": 0, "num_envs_per_env_runner": 8}
    algo = start(
        DQN, lambda: AnySpaces(Discrete(1), Discrete(4)), compute=compute, steps=600, **own
    )
    greedy = algo.get_policy().act(0)
    for during, after in (1.0, 0.5), (0.5, 0.0), (0.0, 0.0):
        algo.foreach_env(lambda env: env.actions.clear())
        assert algo.train()["learners"]["default_policy"]["epsilon"] == after
        shares = np.bincount(gathered(algo, "actions"), minlength=4) / 600
        expected = during / 4 + (1 - during) * np.eye(4)[greedy]
        assert shares == pytest.approx(expected, abs=0.06 if during else 0)


def test_errors_become_priorities(start, compute):
    own = {"replay_buffer_config": {"type": "prioritized", "alpha": 1.0}, "lr": 0}
    algo = start(DQN, lambda: Quiz(Discrete(2), lambda cue, _: 1 + 8 * cue), compute=compute, **own)
    weights = {name: 0 * array for name, array in algo.get_policy().get_weights().items()}
    algo.set_weights({"default_policy": weights})
    train(algo, 1)
    replay = learner_of(algo).feed.replay
    rows = np.flatnonzero(replay.next[: len(replay)] == -1)
    masses = replay.priorities.get_state(rows)["masses"].round(3)
    assert set(zip(replay.columns["obs"][rows].tolist(), masses, strict=True)) - {(1, 1)} == {
        (0, 1),
        (1, 9),
    }


def test_prioritised_replay_learns_the_same_values(start):
    own = {"replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer"}, "gamma": 0.5}
    algo = start(DQN, lambda: Chain([0.0, 0.0, 4.0]), eager=True, steps=80, n_step=1, **own)
    train(algo, 20)
    assert [value_of(algo, obs) for obs in np.eye(4)[:3]] == pytest.approx([1, 2, 4], abs=0.15)


def test_a_box_is_refused_by_policy(start):
    with pytest.raises(ConfigError, match=r"'arm'.*DQN needs Discrete"):
        start(DQN, lambda: AnySpaces(action_space=box(1)), policies=["arm"])
