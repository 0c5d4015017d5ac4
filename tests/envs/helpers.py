"""Playing an env's batch with no policy, runner or learner; and pairs in place of products."""

import copy
from contextlib import closing
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pytest

from rondo.envs.making import make_batch
from rondo.envs.sources import resolve
from rondo.envs.spaces import split

COMPUTES = ["torch", "kernels"]


class Sight(NamedTuple):
    """What one agent was shown: before a decision, or as its episode was truncated."""

    env: int
    agent: object
    obs: object
    reward: float
    mask: list | None
    is_last: bool


def batch_of(env, env_config=None, count=2):
    source = resolve(env)
    return make_batch(source.name, lambda i: source.make(env_config or {}, 0, i), count, False)


def sights(batch, groups, is_last=False):
    for seen in groups:
        agent = batch.env_spec.agents[seen.slots[0] % batch.num_agents] if len(seen.slots) else None
        rows = [] if agent is None else split(batch.env_spec.spaces[agent][0], seen.obs)
        for row, obs in enumerate(rows):
            env, place = divmod(int(seen.slots[row]), batch.num_agents)
            mask = None if seen.masks is None else seen.masks[row].tolist()
            yield Sight(env, batch.env_spec.agents[place], obs, seen.rewards[row], mask, is_last)


def play(batch, steps=8):
    """Step as a runner does, with random legal actions. Returns every `Sight`, and the returns of
    the episodes that ended."""
    seeds, seen, returns = iter(range(10**6)), [], []
    action_spaces = {agent: copy.deepcopy(pair[1]) for agent, pair in batch.env_spec.spaces.items()}
    for space in action_spaces.values():
        space.seed(0)
    batch.reset_all([100 * next(seeds) for _ in range(batch.num_envs)])
    for _ in range(steps):
        actions = [None] * batch.num_slots
        for sight in sights(batch, batch.pending_observations()):
            seen.append(sight)
            mask = None if sight.mask is None else np.int8(sight.mask)
            slot = sight.env * batch.num_agents + batch.env_spec.agents.index(sight.agent)
            actions[slot] = action_spaces[sight.agent].sample(mask)
        step_result = batch.step(actions)
        seen += sights(
            batch, batch.final_observations(np.array(step_result.truncated, int)), is_last=True
        )
        for env in step_result.finished:
            returns.append(batch.returns[env * batch.num_agents : (env + 1) * batch.num_agents])
            batch.reset(env, 100 * next(seeds))
    return seen, returns


def played(env, env_config=None, steps=8):
    with closing(batch_of(env, env_config)) as batch:
        return play(batch, steps)


def kept_by(batch, name):
    """The list that each env keeps as `name`, end to end, with vector envs' members."""
    members = [m for env in batch.envs for m in getattr(env.unwrapped, "envs", [env])]
    return [entry for member in members for entry in getattr(member.unwrapped, name)]


def pairs(exists=lambda **case: True, /, **axes):
    """`parametrize` over far fewer cases than the product, among which any two values of
    different axes still meet. An axis is a dict by id, or a list; `exists` filters the cases."""
    named = [
        axis if isinstance(axis, dict) else {str(getattr(v, "name", v)): v for v in axis}
        for axis in axes.values()
    ]
    values = {ids: list(map(dict.get, named, ids)) for ids in product(*named)}
    meetings = {
        ids: set(combinations(enumerate(ids), 2))
        for ids, case in values.items()
        if exists(**dict(zip(axes, case, strict=True)))
    }
    unmet, chosen = set().union(*meetings.values()), []
    while unmet:
        chosen.append(max(meetings, key=lambda ids: len(meetings[ids] & unmet)))
        unmet -= meetings[chosen[-1]]
    cases = [pytest.param(*values[ids], id="-".join(ids)) for ids in chosen]
    return pytest.mark.parametrize(tuple(axes), cases)


def can_play(recipe, kind, **case):
    """For `pairs`: whether an algorithm plays one of the `GAMES`."""
    return recipe.takes_turns or kind not in ("aec", "dict-turns")
