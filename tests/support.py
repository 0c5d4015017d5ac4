"""The algorithms under test, and the only code in these tests that reaches into a run."""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

import rondo

TINY = {"seed": 0, "num_envs_per_env_runner": 2, "model_config": {"fcnet_hiddens": [16]}}


@dataclass(frozen=True)
class Recipe:
    """How to run one algorithm on toy envs.

    iteration: from a number of env steps to the settings that make an iteration that long.
    eager: settings with which it learns a one-step task from some 1,500 steps.
    accepts: whether it can act in an action space. It must refuse the others when built.
    """

    name: str
    iteration: Callable[[int], dict]
    eager: dict
    accepts: Callable[[object], bool] = lambda action_space: True

    def config(self, env, *, steps=24, eager=False, **settings):
        config = rondo.AlgorithmConfig.from_dict({"algorithm": self.name, "env": env, **TINY})
        config.update_from_dict({**self.iteration(steps), **(self.eager if eager else {})})
        return config.update_from_dict(settings)


ALGORITHMS = [
    Recipe(
        "PPO",
        iteration=lambda steps: {"train_batch_size": steps, "num_epochs": 1},
        eager={"lr": 0.03, "num_epochs": 4, "use_kl_loss": False, "num_envs_per_env_runner": 16},
    ),
]


class Row(NamedTuple):
    """One decision. `next_obs` is empty after a termination."""

    obs: tuple
    action: object
    reward: float
    terminated: bool
    truncated: bool
    next_obs: tuple


def record_rows(algo):
    """Lists, by policy id, that fill with the rows that the learners are given from now on."""
    rows = defaultdict(list)

    def spy_on(learner, learn):
        def spy(env_steps, fragments):
            for fragment in fragments:
                for policy_id in fragment.tables.keys() & learner.policies.keys():
                    rows[policy_id] += rows_of(fragment.tables[policy_id])
            return learn(env_steps, fragments)

        learner.learn = spy

    for learner in algo._lineup.learners:
        spy_on(learner, learner.learn)
    return rows


def rows_of(table):
    columns = table.columns
    seen = [tuple(obs.ravel().tolist()) for obs in (*columns["obs"], *table.tail["obs"])]
    outcomes = [columns[n].tolist() for n in ("actions", "rewards", "terminateds", "truncateds")]
    successors = [seen[index] if index >= 0 else () for index in table.next]
    return list(map(Row, seen[: len(table)], *outcomes, successors))


def value_of(algo, obs, policy_id="default_policy"):
    """The critic's estimate for one flat observation."""
    (learner,) = (learner for learner in algo._lineup.learners if policy_id in learner.policies)
    return float(learner.values({"obs": np.array([obs], np.float32)})[0])


def bytes_held(algo):
    """The size of all the data that can be reached from a run."""
    found, queue = {}, [algo]
    while queue:
        part = queue.pop()
        if id(part) not in found and not isinstance(part, type | ModuleType | FunctionType):
            found[id(part)] = part
            queue += [part.base] if isinstance(part, np.ndarray) else gc.get_referents(part)
    return sum(map(sys.getsizeof, found.values()))


def train(algo, iterations):
    """The last result."""
    return [algo.train() for _ in range(iterations)][-1]


def changed_policies(before, after):
    """The ids of the policies whose weights differ between two `get_weights()`."""
    assert before.keys() == after.keys()
    return {
        policy_id
        for policy_id, weights in before.items()
        if any(not np.array_equal(weights[name], after[policy_id][name]) for name in weights)
    }


def gathered(algo, name, evaluation=False):
    """The list that each env keeps as `name`, end to end, with vector envs' members."""
    envs = algo.foreach_env(lambda env: env.unwrapped, evaluation=evaluation)
    members = [member for env in envs for member in getattr(env, "envs", [env])]
    return [entry for member in members for entry in getattr(member.unwrapped, name)]
