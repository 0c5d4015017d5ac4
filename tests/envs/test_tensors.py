"""An env written in torch gives what the same env in NumPy gives."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AutoresetMode

from rondo import EnvError
from tests.envs.helpers import played
from tests.support import PPO
from tests.toy_envs import AnySpaces, Counter, DictGame, ParallelGame, vector_of


def as_tensors(value, grad):
    if isinstance(value, dict):
        return {key: as_tensors(part, grad) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(as_tensors(part, grad) for part in value)
    if np.asarray(value).dtype == object:
        return value
    tensor = torch.tensor(value)
    return tensor.requires_grad_(grad and tensor.is_floating_point())


def in_torch(make, grad):
    def made():
        env = make()
        reset, step = env.reset, env.step
        env.reset = lambda **arguments: as_tensors(reset(**arguments), grad)
        env.step = lambda action: as_tensors(step(action), grad)
        return env

    return made


class Masked(Counter):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.float32([0, 1, self.t % 2])}


KINDS = {
    "single": Masked,
    "nested": lambda: AnySpaces(Dict(a=Tuple([Discrete(3), Box(0, 1, (2,))]))),
    "parallel": ParallelGame,
    "dict": DictGame,
} | {mode.name: vector_of(Masked, mode) for mode in AutoresetMode}


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_tensors_serve_for_observations_rewards_flags_and_masks(kind, grad):
    (expected, returns), (seen, found) = played(KINDS[kind]), played(in_torch(KINDS[kind], grad))
    assert returns and np.allclose(found, returns)
    for sight, other in zip(seen, expected, strict=True):
        assert sight.reward == pytest.approx(other.reward)
        np.testing.assert_equal(sight._replace(reward=0), other._replace(reward=0))


@pytest.mark.parametrize(
    "present",
    [
        lambda obs: torch.tensor([0.5, obs[1]], dtype=torch.bfloat16),
        lambda obs: [torch.tensor(float(x), requires_grad=True) for x in (0.5, obs[1])],
    ],
    ids=["bfloat16", "list"],
)
def test_tensors_that_numpy_cannot_read(present):
    seen, _ = played(lambda: Counter(present))
    assert {sight.obs[0] for sight in seen} == {0.5}


def test_a_tensor_is_checked_like_an_array():
    with pytest.raises(EnvError, match="reward is nan"):
        played(
            lambda: gymnasium.wrappers.TransformReward(Counter(), lambda r: torch.tensor(np.nan))
        )


def test_a_policy_acts_on_tensors(start):
    policy = start(PPO, in_torch(Counter, True)).get_policy()
    obs, reward, info = as_tensors(
        (np.float32([0, 1]), 1.0, {"action_mask": [0.0, 0.0, 1.0]}), True
    )
    assert policy.actor().act(obs, reward, info) == 2
