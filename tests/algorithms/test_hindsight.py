"""Hindsight replay, against the rewards of the env itself."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rondo
from benchmarks.envs.bit_flip import BitFlip
from rondo import ConfigError, EnvError
from rondo.connectors import (
    ClipRewards,
    Connector,
    FrameStacking,
    PrevActionsPrevRewards,
    ScaleRewards,
)
from tests.algorithms.replay_helpers import config_of, sample_of
from tests.support import learner_of, train


class Line(gymnasium.Env):
    """Moves one place on at every step, from a multiple of 100. Its own goal is out of reach."""

    place = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
    action_space = spaces.Discrete(2)

    def __init__(self, terminates=False, price=1.0):
        self.terminates, self.price = terminates, price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 100.0 * self.np_random.integers(1000)
        return self._observe(), {}

    def _observe(self):
        return {"achieved_goal": np.array([self.at]), "desired_goal": np.array([-1.0])}

    def step(self, action):
        self.at += 1
        obs, info, ends = self._observe(), {"toll": self.at % 2}, self.at % 100 == 5
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        return obs, reward, ends and self.terminates, ends and not self.terminates, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -self.price * abs(achieved_goal - desired_goal).sum(-1).clip(0, 9)


class RowByRow(Line):
    """Given a batch, each of these would give one number for all of it."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -min(9.0, np.linalg.norm(achieved_goal - desired_goal))

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5)


class Tolled(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info["toll"]


def hindsight(env, name="DQN", replay=None, **settings):
    replay = {"type": "hindsight", **(replay or {})}
    return config_of(name, env, replay_buffer_config=replay, **settings)


def columns_of(algo, count=4000):
    batch = sample_of(learner_of(algo), count)[1]
    (at, goal), (reached, next_goal) = batch["obs"].T.numpy(), batch["next_obs"].T.numpy()
    assert (goal == next_goal).all()
    return at, goal, reached, batch["rewards"].numpy(), batch["discounts"].numpy()


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("env", [Line, RowByRow, Tolled])
def test_relabelled_steps_are_those_that_the_env_would_give(env, n_step, terminates):
    settings = {"env_config": {"terminates": terminates}, "n_step": n_step, "gamma": 0.5}
    replay = {"info_keys": ["toll"] * (env is Tolled), "capacity": 50}
    with hindsight(env, replay=replay, **settings).build() as algo:
        train(algo, 3)
        columns = columns_of(algo)
    assert (columns[1] >= 0).mean() == pytest.approx(0.8, abs=0.03)
    for at, goal, reached, reward, discount in {*zip(*columns, strict=True)}:
        if goal < 0:
            continue
        assert at < goal <= at // 100 * 100 + 5
        places = np.arange(at + 1, min(goal, at + n_step) + 1)
        paid = places - goal - (env is Tolled) * (places % 2)
        assert reward == pytest.approx(paid @ 0.5 ** np.arange(len(places)))
        ends = (terminates and places[-1] % 100 == 5) or (env is RowByRow and places[-1] == goal)
        assert (discount, reached) == ((0, at) if ends else (0.5 ** len(places), places[-1]))


@pytest.mark.parametrize(("strategy", "shares"), [("future", [0.2] * 5), ("final", [0] * 4 + [1])])
def test_where_goals_come_from(strategy, shares):
    replay = {"goal_strategy": strategy, "relabel_share": 1}
    with hindsight(Line, replay=replay, min_sample_timesteps_per_iteration=80).build() as algo:
        algo.train()
        at, goal, *_ = columns_of(algo, 20_000)
    ahead = (goal - at)[at % 100 == 0].astype(int)
    assert np.bincount(ahead)[1:] / len(ahead) == pytest.approx(shares, abs=0.03)


def test_stacked_frames_all_get_the_new_goal_and_rewards_are_scaled():
    connectors = {"env_to_module": [FrameStacking(2)], "learner": [ScaleRewards()]}
    with hindsight(Line, **connectors).build() as algo:
        train(algo, 2)
        learner = learner_of(algo)
        sampled = learner.feed.sample(np.random.default_rng(0))
        batch, which = learner.feed.batch_of(sampled), sampled.relabelling.which
        _, at, earlier_goal, goal = batch["obs"][which].T
        assert (earlier_goal == np.where(at % 100, goal, 0)).all()
        scale = learner.pipeline.reward_scale
        assert scale > 1
        assert batch["rewards"][which] == pytest.approx((at + 1 - goal) / scale)


def test_it_learns_to_flip_bits_and_reports_its_success():
    settings = {"env_config": {"bits": 5}, "lr": 5e-3, "gamma": 0.9, "epsilon": 0.3}
    settings |= {"training_intensity": 16, "target_network_update_freq": 50}
    with hindsight(BitFlip, model_config={"fcnet_hiddens": [128]}, **settings).build() as algo:
        assert algo.config.n_step == 1
        early, late = algo.train(), train(algo, 150)
        assert early["env_runners"]["is_success"] < 0.5 < late["env_runners"]["is_success"]
        assert algo.evaluate(20)["env_runners"]["is_success"] >= 0.8


def test_the_rules_follow_a_change_of_env_config():
    with hindsight(Line).build() as algo:
        algo.train()
        algo.reconfigure({"env_config": {"price": 3.0}})
        at, goal, _, rewards, _ = columns_of(algo)
    assert (rewards == 3 * (at + 1 - goal))[goal >= 0].all()


def test_a_change_to_hindsight_starts_the_replay_afresh(caplog):
    with config_of("DQN", Line).build() as algo:
        train(algo, 3)
        algo.reconfigure({"replay_buffer_config": {"type": "hindsight"}})
        assert algo.train()["learners"]["default_policy"]["replay_size"] < 64
    assert "starts afresh: hindsight" in caplog.text


def test_relabelled_rewards_are_clipped_like_real_ones():
    with hindsight(Line, learner=[ClipRewards(-2, 0)]).build() as algo:
        algo.train()
        sampled = learner_of(algo).feed.sample(np.random.default_rng(0))
    assert set(sampled.rewards) == {0, -1, -2}


@pytest.mark.parametrize("has_rule", [False, True])
def test_an_env_that_ends_at_its_goal_needs_a_rule_for_that(has_rule, caplog):
    class Flips(gymnasium.Env):
        inner = BitFlip(2)
        observation_space, action_space = inner.observation_space, inner.action_space
        compute_reward = inner.compute_reward
        compute_terminated = inner.compute_terminated if has_rule else None

        def __init__(self):
            own = BitFlip(2)
            self.reset, self.step = own.reset, own.step

    with hindsight(Flips).build() as algo:
        train(algo, 2)
    assert caplog.text.count("has no compute_terminated") == (not has_rule)


class PaysForArriving(Connector):
    """It changes no reward that Line ever pays."""

    places = ("learner",)

    def __call__(self, batch, context):
        return batch | {"rewards": batch["rewards"] + (batch["rewards"] == 0)}


class Unlike(Line):
    observation_space = spaces.Dict(achieved_goal=Line.place, desired_goal=spaces.Discrete(2))


class WithoutRules(Line):
    compute_reward = None


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs a Dict observation with 'achieved_goal'"),
        (Unlike, {}, "must have the same space"),
        (WithoutRules, {}, "has no method compute_reward"),
        (Line, {"model_config": {"use_lstm": True}}, "stored states hold the goals"),
        (Line, {"env_to_module": [PrevActionsPrevRewards()]}, "remembers rewards of the goals"),
        (Line, {"name": "MADDPG"}, "MADDPG has no hindsight"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_when_built(env, settings, message):
    with pytest.raises(ConfigError, match=message):
        hindsight(env, **settings).build()


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        (Tolled, {}, EnvError, "KeyError.*replay_buffer_config.info_keys"),
        (Line, {"learner": [PaysForArriving()]}, ConfigError, "runs_at_sampling"),
    ],
)
def test_rewards_that_cannot_be_made_again_stop_the_first_iteration(env, settings, error, message):
    with hindsight(env, **settings).build() as algo, pytest.raises(error, match=message):
        algo.train()


def test_a_wrapper_that_changes_rewards_is_warned_of(caplog):
    with hindsight(lambda: gymnasium.wrappers.TransformReward(Line(), abs)).build() as algo:
        train(algo, 2)
    assert caplog.text.count("paid 9 for a step for which its compute_reward gives -9") == 1


@pytest.mark.parametrize("key", ["is_success", "success"])
@pytest.mark.parametrize("mode", [None, *gymnasium.vector.AutoresetMode])
def test_success_is_the_share_of_episodes_that_end_with_it(key, mode):
    class Lucky(gymnasium.Env):
        observation_space = action_space = spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {key: False}

        def step(self, action):
            won = bool(self.np_random.random() < 0.3)
            return 0, float(won), True, False, {key: won}

    def vector():
        return gymnasium.vector.SyncVectorEnv([Lucky] * 4, autoreset_mode=mode)

    config = rondo.PPOConfig().environment(vector if mode else Lucky).training(train_batch_size=64)
    with config.debugging(seed=0).build() as algo:
        for scores in algo.train()["env_runners"], algo.evaluate(12)["env_runners"]:
            assert 0 < scores["is_success"] == scores["episode_return_mean"] < 1
