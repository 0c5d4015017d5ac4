"""Random network distillation, and connectors that run on what replay samples."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rondo
from rondo import ConfigError
from rondo.connectors import Connector, LearnerContext, RandomNetworkDistillation
from tests.algorithms.replay_helpers import config_of
from tests.support import learner_of, train

CONTEXT = LearnerContext(None, None, "policy")


def built(space, **arguments):
    connector = RandomNetworkDistillation(**arguments)
    connector.build_for(space, 0)
    return connector


def bonuses(connector, obs, reward=0.0):
    rewards = np.full(len(obs), reward, np.float32)
    return connector({"next_obs": obs, "rewards": rewards}, CONTEXT)["rewards"] - rewards


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (8,)), spaces.Box(0, 255, (12, 12, 3), np.uint8)]
)
def test_what_was_seen_often_earns_less(space):
    space.seed(0)
    obs, connector = np.stack([space.sample() for _ in range(8)]), built(space)
    for _ in range(150):
        bonuses(connector, obs[:4])
    found = bonuses(connector, obs)
    assert 0 <= 5 * found[:4].max() < found[4:].min()


def test_the_bonus_is_a_share_of_the_rewards_size_in_any_units():
    obs, space = np.random.default_rng(0).random((600, 3), np.float32), spaces.Box(0, 1, (3,))
    usual = bonuses(built(space, coeff=0.5), obs, reward=-2)
    assert usual.mean() == pytest.approx(1)
    scaled = bonuses(built(space, coeff=0.5), 1000 * obs + 50, reward=-2000)
    assert scaled == pytest.approx(1000 * usual, rel=1e-3)


class Idle(gymnasium.Env):
    """It never pays. Action 1 leads to a random observation, and action 0 to the usual one."""

    observation_space, action_space = spaces.Box(-1, 1, (8,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(8, np.float32), {}

    def step(self, action):
        return action * self.np_random.uniform(-1, 1, 8).astype(np.float32), 0.0, False, True, {}


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_it_draws_a_policy_to_novelty_and_returns_stay_the_envs(name):
    if name == "PPO":
        config = rondo.PPOConfig().environment(Idle).training(train_batch_size=64).debugging(seed=0)
    else:
        config = config_of(name, Idle, gamma=0)
    config.training(lr=0.01).connectors(learner=[RandomNetworkDistillation()])
    with config.build() as algo:
        result = train(algo, 15)
        assert algo.get_policy().act(np.zeros(8)) == 1
        assert result["env_runners"]["episode_return_mean"] == 0
        assert result["learners"]["default_policy"]["intrinsic_reward_mean"] > 0.1
        if name == "DQN":
            assert not learner_of(algo).replay.columns["rewards"].any()


def test_a_changed_coefficient_keeps_what_the_predictor_has_learnt():
    with config_of("DQN", Idle, learner=[RandomNetworkDistillation()]).build() as algo:
        algo.train()
        before = learner_of(algo).pipeline[0].get_state()
        algo.reconfigure({"learner": [RandomNetworkDistillation(coeff=0)]})
        np.testing.assert_equal(learner_of(algo).pipeline[0].get_state(), before)
        assert algo.train()["learners"]["default_policy"]["intrinsic_reward_mean"] == 0


class Doubling(Connector):
    runs_at_sampling = True

    def __init__(self, column):
        self.column = column

    def __call__(self, batch, context):
        context.log({"rows": len(batch["rewards"])})
        return batch | {self.column: 2 * batch[self.column] + 1}


def test_a_users_connector_can_run_at_sampling():
    with config_of("DQN", Idle, learner=[Doubling("rewards")], gamma=0, lr=0.03).build() as algo:
        result = train(algo, 40)["learners"]["default_policy"]
        assert (result["rows"], result["qf_mean"]) == pytest.approx((32, 1), abs=0.1)
        assert not learner_of(algo).replay.columns["rewards"].any()
    config = config_of("DQN", Idle, learner=[Doubling("obs")], model_config={"use_gru": True})
    with config.build() as algo, pytest.raises(rondo.ConnectorError, match="changed observations"):
        algo.train()


@pytest.mark.parametrize(
    "arguments", [{"coeff": -1}, {"lr": "fast"}, {"hiddens": 64}, {"hiddens": [0]}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        RandomNetworkDistillation(**arguments)
