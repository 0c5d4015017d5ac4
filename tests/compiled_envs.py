"""Compiled envs for tests."""

from pathlib import Path

import numba
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

from rondo import CompiledEnv


class Board(CompiledEnv):
    """Every kind of observation, with masks. It ends both ways, and refuses a masked action."""

    observation_space = Dict(
        action_mask=Box(0, 1, (3,), np.int8),
        turn=Discrete(9, start=1),
        more=Dict(dice=MultiDiscrete([2, 3]), lamps=MultiBinary(2)),
        grid=Box(-9, 9, (2, 2), np.float64),
    )
    action_space = Discrete(3, start=5)
    state_size, max_episode_steps = 1, 6

    def __init__(self, pay=1.0):
        super().__init__(params=[pay])

    @staticmethod
    def start(state, params, rng, obs):
        obs["turn"] = 1
        obs["action_mask"] = 1
        obs["grid"][0, 1] = rng.normal()

    @staticmethod
    def advance(state, params, action, rng, obs):
        assert obs["action_mask"][action - 5] or not obs["action_mask"].any()
        state[0] += action - 5
        obs["turn"] += 1
        for option in range(3):
            obs["action_mask"][option] = rng.integers(2)
        obs["more"]["dice"] = np.array([rng.integers(2), action - 5])
        obs["more"]["lamps"][rng.integers(2)] = 1
        obs["grid"][1] = state[0]
        return params[0], state[0] > 5


class Echo(CompiledEnv):
    """It observes and pays its action, of any space of two numbers, and ends after three steps."""

    observation_space, state_size = Box(-99, 99, (3,), np.float64), 1

    def __init__(self, space):
        self.action_space = space

    @staticmethod
    def start(state, params, rng, obs):
        obs[2] = rng.random()

    @staticmethod
    def advance(state, params, action, rng, obs):
        state[0] += 1
        obs[0], obs[1] = action[0], action[1]
        return action.sum(), state[0] == 3


@numba.njit
def poke(state, index):
    state[index] = 1  # helper


def line_with(fault):
    """The place in this file of the line that a fault of `Faulty` arises in."""
    lines = Path(__file__).read_text().splitlines()
    return f"{__file__}:{1 + next(i for i, x in enumerate(lines) if x.endswith(f'# {fault}'))}"


class Faulty(CompiledEnv):
    """It commits one fault, in its third step or when an episode starts."""

    RAISES = {
        **{"index": IndexError, "helper": IndexError, "start": IndexError},
        **{"raise": ValueError, "length": ValueError, "division": FloatingPointError},
    }
    FAULTS = (*RAISES, "reward", "nan", "choice")
    observation_space = Dict(place=Discrete(2), pair=Box(0, 1, (2,)))
    action_space, state_size = Discrete(2), 1

    def __init__(self, fault, limit=None):
        super().__init__(params=[self.FAULTS.index(fault)])
        self.max_episode_steps = limit

    @staticmethod
    def start(state, params, rng, obs):
        state[int(params[0] == 2)] = 0  # start

    @staticmethod
    def advance(state, params, action, rng, obs):
        state[0] += 1
        fault = params[0] if state[0] == 3 else -1
        state[10**9 * (fault == 0)] += 0  # index
        if fault == 1:
            poke(state, 10**9)
        if fault == 3:
            raise ValueError("no good")  # raise
        obs["pair"] = np.zeros(9999 if fault == 4 else 2)  # length
        obs["pair"][0] = 1 / (np.float64(fault) - 5)  # division
        obs["pair"][1] = np.nan if fault == 7 else 0
        obs["place"] = 10**9 * (fault == 8)
        return np.inf if fault == 6 else 0.0, False
