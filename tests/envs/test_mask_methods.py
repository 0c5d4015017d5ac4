"""An `action_masks()` method is honoured, for every kind of env."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorWrapper

from rondo import EnvError
from tests.envs.helpers import batch_of, played
from tests.support import gathered, train
from tests.toy_envs import AnySpaces, DictGame, ParallelGame, TurnGame, vector_of


class Cued(AnySpaces):
    """Allows only the action that it shows, and refuses the others."""

    def __init__(self):
        super().__init__(Discrete(3), Discrete(3))

    def action_masks(self):
        return np.arange(3) == self.obs

    def step(self, action):
        assert action == self.obs, "a forbidden action"
        return super().step(action)


class Masking(gymnasium.Wrapper):
    def action_masks(self):
        return torch.arange(3) == int(self.unwrapped.obs)


class MaskingAll(VectorWrapper):
    def action_masks(self):
        return np.stack([np.arange(3) == member.obs for member in self.unwrapped.envs])


def plain():
    return AnySpaces(Discrete(3), Discrete(3))


SINGLE = {
    "plain": Cued,
    "wrapped": lambda: gymnasium.wrappers.TimeLimit(gymnasium.Wrapper(Cued()), 2),
    "in-a-wrapper": lambda: gymnasium.Wrapper(Masking(plain())),
    "async": lambda: AsyncVectorEnv([Cued], context="fork"),
    "whole-vector": lambda: VectorWrapper(MaskingAll(vector_of(plain, AutoresetMode.NEXT_STEP)())),
} | {mode.name: vector_of(Cued, mode) for mode in AutoresetMode}


@pytest.mark.parametrize("kind", SINGLE)
def test_each_observation_has_its_own_mask(kind):
    seen, _ = played(SINGLE[kind])
    assert any(sight.is_last for sight in seen)
    for sight in seen:
        is_unknown = sight.is_last and kind == "SAME_STEP"
        assert sight.mask == [is_unknown or option == sight.obs for option in range(3)]


def mask_of(game, agent):
    return np.arange(3) == (game.t + game.possible_agents.index(agent)) % 3


@pytest.mark.parametrize(
    ("game", "method"),
    [
        (ParallelGame, lambda self: {agent: mask_of(self, agent) for agent in self.agents}),
        (DictGame, mask_of),
        (TurnGame, mask_of),
        (TurnGame, lambda self: mask_of(self, self.agent_selection)),
    ],
)
def test_each_agent_has_its_own_mask(game, method):
    seen, _ = played(type("Masked", (game,), {"action_masks": method}))
    assert {sight.agent for sight in seen} == {"a", "b"}
    for sight in seen:
        assert sight.mask == [option == (sight.obs[1] + sight.obs[2]) % 3 for option in range(3)]


def test_a_mask_in_the_info_outranks_the_method():
    class Both(Cued):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": [1, 1, 0]}

    batch = batch_of(Both)
    batch.reset_all([0, 1])
    assert batch.pending_observations()[0].masks.tolist() == [[True, True, False]] * 2


def test_there_is_nothing_to_mask_in_a_box():
    env = type("Free", (AnySpaces,), {"action_masks": lambda self: [1]})
    assert {sight.mask for sight in played(lambda: env(action_space=Box(0, 1)))[0]} == {None}


@pytest.mark.parametrize(
    ("base", "method", "message"),
    [
        (Cued, lambda self: [1, 0], r"action_masks\(\).*2 entries.*3 discrete"),
        (Cued, lambda self: 1 / 0, r"action_masks\(\) raised ZeroDivision.*test_mask_methods.py"),
        (ParallelGame, lambda self: [1, 0, 0], "must take an agent, or give a dict"),
    ],
)
def test_a_bad_method_is_reported(base, method, message):
    with pytest.raises(EnvError, match=message):
        played(type("Faulty", (base,), {"action_masks": method}))


@pytest.mark.only("PPO", "DQN")
def test_a_run_plays_only_what_the_method_allows(build):
    algo = build(SINGLE["wrapped"])
    train(algo, 2)
    algo.evaluate(3)
    assert gathered(algo, "actions") == gathered(algo, "acted_on")
