"""Target networks move as often as `target_network_update_freq` says."""

import pytest
import torch
from torch import nn

from rondo.algorithms import DQNLearner
from tests.learning.helpers import report, subclass
from tests.support import learner_of, train


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("DQN", {"rollout_fragment_length": 1}),
        ("DQN", {"rollout_fragment_length": 37}),
        ("DQN", {"rollout_fragment_length": 300}),
        ("DQN", {"num_env_runners": 1, "num_envs_per_env_runner": 8}),
        ("SAC", {"rollout_fragment_length": 100}),
        ("TD3", {"rollout_fragment_length": 1}),
        ("TD3", {"rollout_fragment_length": 55}),
    ],
)
def test_they_move_once_in_each_period(run, name, settings):
    sizes = {"target_network_update_freq": 25, "min_sample_timesteps_per_iteration": 300}
    result = train(run(name, "discrete" if name == "DQN" else "box", **sizes, **settings), 2)
    due = result["num_env_steps_sampled_lifetime"] // 25
    assert due - 1 <= report(result)["num_target_updates"] <= due


@pytest.mark.parametrize("period", [0, 1])
def test_they_move_at_most_once_for_each_update(run, period):
    algo = run("DQN", target_network_update_freq=period, rollout_fragment_length=50)
    metrics = report(train(algo, 2))
    assert metrics["num_target_updates"] == metrics["num_gradient_updates_lifetime"] == 20


def test_a_long_fragments_moves_are_spread_over_its_updates_and_reach_a_users_target(run):
    seen = []

    def made(self):
        ramp = nn.ParameterList([torch.zeros(())])
        return {"ramp": ramp, "trailing": self.target_of(ramp)}

    def term(self, batch):
        seen.append(self.trailing[0].item())
        return -self.ramp[0]

    settings = {"target_network_update_freq": 40, "rollout_fragment_length": 60, "tau": 0.5}
    algo = run("DQN", learner_class=subclass(DQNLearner, made, term), lr=0.01, **settings)
    algo.train()
    assert learner_of(algo).ramp[0].item() == pytest.approx(0.12, rel=1e-4)
    # It moves half way after the updates 1, 5 and 9.
    assert seen == pytest.approx([0] + [0.005] * 4 + [0.0275] * 4 + [0.05875] * 3, rel=1e-4)
