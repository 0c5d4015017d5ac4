"""Kernels that start and step compiled envs.

They share these arguments. `addresses` has that of each env's block. `obs` has a row of words for
each env, with its latest observation, which lies at `obs_at` in a block. `saved` gets a block as it
was before its code ran, so that a call that fails can be repeated in Python.
"""

import math
from typing import Any

import numpy as np

from rondo.envs.compiled.block import CODE, FAULT, HEADER, RANDOM, REWARD, SIZE, TERMINATED
from rondo.envs.compiled.pointers import call, pointer
from rondo.maths.compiling import helper, kernel
from rondo.maths.trees import Array

NOBODY = -1  # In place of the env that failed.


@helper
def _play(address: int, starts: Any, obs: Array, env: int, obs_at: int, saved: Array) -> int:
    block = pointer(address, np.int64)
    for word in range(block[SIZE]):
        saved[word] = block[word]
    status: int = call(block[CODE], address, starts)
    for word in range(obs.shape[1]):
        obs[env, word] = block[obs_at + word]
    return status


@kernel
def start_one(addresses: Array, obs: Array, obs_at: int, saved: Array, env: int, seed: int) -> bool:
    """Start an episode, and return whether that worked."""
    pointer(addresses[env], np.int64)[RANDOM] = seed
    return not _play(addresses[env], np.int64(1), obs, env, obs_at, saved)


@kernel
def start_many(
    addresses: Array, obs: Array, obs_at: int, saved: Array, envs: Array, seeds: Array
) -> int:
    """Start an episode in each of `envs`, and return the env that failed."""
    for index in range(len(envs)):
        if not start_one(addresses, obs, obs_at, saved, envs[index], seeds[index]):
            return int(envs[index])
    return NOBODY


@kernel
def step_all(
    addresses: Array,
    obs: Array,
    obs_at: int,
    saved: Array,
    actions: Array,
    rewards: Array,
    returns: Array,
    endings: Array,
) -> tuple[int, int]:
    """Play a row of action words in each env. `endings` gets a row for each episode that ends: its
    env, and whether it terminated. Returns their number, and the env that failed or whose reward is
    not finite."""
    count = 0
    for env in range(len(addresses)):
        block = pointer(addresses[env], np.int64)
        for word in range(actions.shape[1]):
            block[HEADER + word] = actions[env, word]
        status = _play(addresses[env], np.int64(0), obs, env, obs_at, saved)
        reward = pointer(addresses[env], np.float64)[REWARD]
        rewards[env] = 0.0 if status & FAULT else reward
        if status & FAULT or not math.isfinite(reward):
            return count, env
        returns[env] += reward
        if status:
            endings[count, 0], endings[count, 1] = env, status & TERMINATED
            count += 1
    return count, NOBODY
