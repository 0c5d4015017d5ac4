"""Envs whose values and best actions are known."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode

from tests.envs.helpers import COMPUTES, pairs, played
from tests.support import ALGORITHMS, gathered, train, value_of
from tests.toy_envs import AnySpaces, Chain, Quiz, vector_of

SETTLING = {"eager": True, "steps": 80, "gamma": 0.9, "lr": [[0, 0.1], [2400, 0.005]]}


def one_state(truncates):
    return Chain([1.0] * 5, truncates, blind=True)


@pytest.mark.learning
def test_a_truncated_state_is_worth_its_endless_future(build, compute):
    algo = build(lambda: one_state(truncates=True), compute=compute, **SETTLING)
    train(algo, 50 if algo.config.algorithm == "MADDPG" else 30)
    assert value_of(algo, [1]) == pytest.approx(10, abs=0.3)


@pytest.mark.learning
def test_a_terminated_state_is_worth_what_is_left(build, compute):
    algo = build(lambda: one_state(truncates=False), compute=compute, **SETTLING)
    train(algo, 30)
    assert 2.3 < value_of(algo, [1]) < 3.8  # 2.63 by whole returns, 3.57 by one-step targets.


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.only("PPO", "DQN")
def test_vector_envs_bootstrap_at_truncations(build, mode):
    algo = build(vector_of(lambda: one_state(truncates=True), mode, 16), **SETTLING)
    train(algo, 30)
    assert value_of(algo, [1]) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("fragment", ["auto", 1])
@pytest.mark.learning
@pytest.mark.only("PPO", "DQN", "MADDPG")
def test_a_late_reward_is_discounted_across_fragment_cuts(build, compute, fragment):
    settings = {**SETTLING, "gamma": 0.5, "rollout_fragment_length": fragment}
    algo = build(lambda: Chain([0.0, 0.0, 4.0]), compute=compute, **settings)
    train(algo, 30)
    assert [value_of(algo, obs) for obs in np.eye(4)[:3]] == pytest.approx([1, 2, 4], abs=0.1)


def mark_nested(cue, action):
    switches, (gear, dial) = action["b"], action["a"]
    right = [switches[0] == cue, switches[1] != cue, gear[0] == 4 + cue, gear[1] == -2 * cue]
    return (sum(right) - 5 * abs(dial[0] - (0.2 + 0.6 * cue))) / 4


PATIENT = {  # An actor that climbs its critic must not outrun it.
    "lr": 0.003,
    "critic_lr": 0.01,
    "exploration_noise": 0.5,
    "train_batch_size": 64,
    "model_config": {"fcnet_hiddens": [64, 64]},
}
QUIZZES = {  # An action space, its marks, and the least that a policy which reads the cue earns.
    "discrete": (Discrete(3, start=-1), lambda cue, action: action == 2 * cue - 1, 1),
    "box": (Box(10, 20, (1,)), lambda cue, action: -abs(action[0] - (12 + 5 * cue)), -1),
    "nested": (
        Dict(b=MultiBinary(2), a=Tuple([MultiDiscrete([2, 3], start=[4, -2]), Box(0, 1, (1,))])),
        mark_nested,
        0.8,
    ),
}


@pytest.mark.parametrize("quiz", QUIZZES)
@pytest.mark.learning
def test_the_best_action_for_each_observation_is_learnt(build, recipe, quiz, compute):
    space, mark, least = QUIZZES[quiz]
    if not recipe.accepts(space):
        pytest.skip(f"{recipe.name} does not act in this space")
    settings = PATIENT if recipe.name == "MADDPG" else {}
    algo = build(lambda: Quiz(space, mark), compute=compute, eager=True, steps=128, **settings)
    train(algo, 12)
    assert min(algo.evaluate(2, seed=0)["env_runners"]["episode_returns"]) >= least


class Masked(AnySpaces):
    """Allows two of four actions, which change on each step, and refuses the others."""

    def __init__(self, where):
        super().__init__(Dict({where: MultiBinary(4)}), Discrete(4, start=1))
        self.where = where

    def _show(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {self.where: self.mask}, {"action_mask": self.mask} if self.where == "info" else {}

    def reset(self, **arguments):
        super().reset(**arguments)
        return self._show()

    def step(self, action):
        assert self.mask[action - 1], "a forbidden action"
        step_result = super().step(action)[1:4]
        obs, info = self._show()
        return obs, *step_result, info


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("where", ["action_mask", "info"], ids=["in-obs", "in-info"])
def test_each_observation_comes_with_its_mask(where, mode):
    seen, _ = played(vector_of(lambda: Masked(where), mode))
    assert all(sight.mask == sight.obs[where].tolist() for sight in seen)


@pairs(
    recipe=ALGORITHMS,
    mode=[None, *AutoresetMode],
    where=["action_mask", "info"],
    compute=COMPUTES,
)
def test_masked_actions_are_never_played(build, where, mode, compute):
    make = vector_of(lambda: Masked(where), mode) if mode else lambda: Masked(where)
    algo = build(make, compute=compute)
    train(algo, 2)
    algo.evaluate(3)
    assert set(gathered(algo, "actions")) == {1, 2, 3, 4}
