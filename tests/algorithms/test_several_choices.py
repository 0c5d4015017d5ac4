"""DQN and SAC with a head for each choice."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rondo import ConfigError
from tests.algorithms.replay_helpers import config_of, sample_of
from tests.support import learner_of, train


class Lock(gymnasium.Env):
    """Two steps. Each dial pays what it is set to, at the second. Its highest option is masked."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, sizes=(3, 4, 5)):
        self.action_space = spaces.MultiDiscrete(sizes)
        self.info = {"action_mask": np.concatenate([np.arange(n) < n - 1 for n in sizes])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_last = False
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        assert (action < self.action_space.nvec - 1).all()
        done, self.is_last = self.is_last, True
        return np.ones(1, np.float32), float(done * action.sum()), done, False, self.info


EAGER = {"lr": 0.01, "gamma": 0.5, "n_step": 1, "training_intensity": 8, "tau": 0.2}


@pytest.mark.parametrize("atoms", [{}, {"num_atoms": 13, "v_min": 0, "v_max": 6}])
@pytest.mark.long
def test_dqn_finds_the_best_legal_action(atoms):
    config = config_of("DQN", Lock, **EAGER, **atoms, epsilon=0.5, target_network_update_freq=0)
    with config.build() as algo:
        train(algo, 40)
        assert algo.evaluate(1)["env_runners"]["episode_return_mean"] == 1 + 2 + 3
        if not atoms:
            first, last = learner_of(algo).network(torch.tensor([[0.0], [1.0]])).detach()
            assert last[[1, 3 + 2, 7 + 3]].mean() == pytest.approx(6, abs=0.2)
            assert last[[0, 3 + 1, 7 + 0]].mean() == pytest.approx(1, abs=0.2)
            assert first[[0, 3, 7]].mean() == pytest.approx(3, abs=0.2)


def test_sac_finds_it_and_aims_at_half_of_the_entropy_of_the_legal_actions():
    with config_of("SAC", Lock, **EAGER).build() as algo:
        train(algo, 25)
        assert algo.evaluate(1)["env_runners"]["episode_return_mean"] == 1 + 2 + 3
        learner = learner_of(algo)
        target = learner._target_entropy(sample_of(learner)[1]["action_mask"])
        assert target.numpy() == pytest.approx(np.log(2 * 3 * 4) / 2)


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_the_cost_is_the_sum_of_the_sizes(name):
    with config_of(name, Lock, env_config={"sizes": [10] * 30}).build() as algo:
        algo.train()
        assert learner_of(algo).network.policy_head[-1].out_features == 300


def test_epsilon_strikes_each_choice_by_itself():
    with config_of("DQN", Lock, epsilon=0.25).build() as algo:
        noise = learner_of(algo).network.noise(np.random.default_rng(0), 4000)
    is_random = noise[:, [0, 3, 7]] > 0
    assert is_random.mean(0) == pytest.approx(0.25, abs=0.03)
    assert is_random.all(1).mean() == pytest.approx(0.25**3, abs=0.01)
    assert ((noise > 0) == is_random.repeat([3, 4, 5], axis=1)).all()


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_choices_together_with_a_box_are_refused(name):
    def mixed():
        env = Lock()
        env.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
        return env

    with pytest.raises(ConfigError, match="PPO"):
        config_of(name, mixed).build()
