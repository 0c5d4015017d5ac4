"""The algorithms under test, and the only code in these tests that reaches into a run."""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

import rondo
from rondo.maths.trees import concatenate, map_tree
from rondo.networks.actions import ActionLayout

TINY = {"seed": 0, "num_envs_per_env_runner": 2, "model_config": {"fcnet_hiddens": [16]}}


@dataclass(frozen=True)
class Recipe:
    """How to run one algorithm on toy envs.

    iteration: from a number of env steps to the settings that make an iteration that long.
    eager: settings with which it learns a one-step task from some 1,500 steps.
    accepts: whether it can act in an action space. It must refuse the others when built.
    fused: whether a kernel computes its loss. takes_turns: whether it plays turn-based games.
    """

    name: str
    iteration: Callable[[int], dict]
    eager: dict
    accepts: Callable[[object], bool] = lambda action_space: True
    fused: bool = True
    takes_turns: bool = True

    def config(self, env, *, steps=24, eager=False, **settings):
        config = rondo.AlgorithmConfig.from_dict({"algorithm": self.name, "env": env, **TINY})
        config.update_from_dict({**self.iteration(steps), **(self.eager if eager else {})})
        return config.update_from_dict(settings)


def one_epoch(steps):
    return {"train_batch_size": steps, "num_epochs": 1}


def one_replay_update(steps):
    return {
        "min_sample_timesteps_per_iteration": steps,
        "train_batch_size": steps,
        "training_intensity": 1,
        "num_steps_sampled_before_learning_starts": 0,
        "replay_buffer_config": {"capacity": 2000},
    }


EAGER = {"lr": 0.03, "num_envs_per_env_runner": 16}
EAGER_PPO = {**EAGER, "num_epochs": 4, "use_kl_loss": False}
SHORT_EPSILON = {"epsilon": [[0, 1.0], [300, 0.1]]}
PPO = Recipe("PPO", one_epoch, EAGER_PPO)
MAPPO = Recipe("MAPPO", one_epoch, EAGER_PPO, fused=False)
DQN = Recipe(
    "DQN",
    one_replay_update,
    {
        **EAGER,
        "training_intensity": 8,
        "target_network_update_freq": 0,
        **SHORT_EPSILON,
    },
    accepts=lambda space: ActionLayout(space).num_values == 0,
)
MADDPG = Recipe(
    "MADDPG",
    one_replay_update,
    {**EAGER, "training_intensity": 8, "tau": 1.0, "policy_regularization": 0.01, **SHORT_EPSILON},
    accepts=lambda space: spaces.flatten_space(space).is_bounded(),
    fused=False,
    takes_turns=False,
)
QMIX = Recipe("QMIX", one_replay_update, DQN.eager, DQN.accepts, fused=False, takes_turns=False)
ALGORITHMS = [PPO, DQN, MAPPO, MADDPG]


class Row(NamedTuple):
    """One decision. `next_obs` is empty after a termination."""

    obs: tuple
    action: object
    reward: float
    terminated: bool
    truncated: bool
    next_obs: tuple


def learner_of(algo, policy_id="default_policy"):
    """None for a frozen or scripted policy."""
    return algo._engine.policy_manager.learner_of(policy_id)


def on_delivery(learner, listen):
    """Call `listen(policy_id, table)` for each table that the learner is given from now on."""

    def spy(env_steps, fragments):
        for fragment in fragments:
            for policy_id in fragment.tables.keys() & learner.policies.keys():
                listen(policy_id, fragment.tables[policy_id])
        return learn(env_steps, fragments)

    learn, learner.learn = learner.learn, spy


def record_rows(algo):
    """Lists, by policy id, that fill with the rows that the learners are given from now on."""
    rows = defaultdict(list)

    def listen(learner, policy_id, table):
        if learner.data_spec.shared:
            for member, row in rows_of_joint(learner, table):
                rows[member].append(row)
        elif learner.data_spec.split is not None:
            rows[policy_id] += rows_of(table, partial(network_input, learner, policy_id))
        else:
            rows[policy_id] += rows_of(table)

    for learner in algo._engine.policy_manager.learners:
        on_delivery(learner, partial(listen, learner))
    return rows


def network_input(learner, policy_id, stored):
    """What the network sees of observations as replay stores them, if no connector has memory."""
    return learner.policies[policy_id].rerun([(stored, {}, None)], learner.data_spec.split or 0)


def rows_of(table, pipeline=lambda obs: obs):
    columns = table.columns
    observed = pipeline(concatenate([columns["obs"], table.tail["obs"]]))
    seen = [tuple(obs.ravel().tolist()) for obs in observed]
    outcomes = [columns[n].tolist() for n in ("actions", "rewards", "terminateds", "truncateds")]
    successors = [seen[index] if index >= 0 else () for index in table.next]
    return list(map(Row, seen[: len(table)], *outcomes, successors))


def rows_of_joint(learner, table):
    """Each decision of the learner's own agents in a joint table, with its policy's id."""
    own, space_groups = table.columns, learner.data_spec.central.space_groups
    every = concatenate([{name: own[name] for name in table.tail}, table.tail])
    for row, member in np.argwhere(own["acting"] & (own["driver"] >= 0)):
        policy_id, policy = list(learner.policies.items())[own["driver"][row, member]]
        space_group = next(index for index, span in enumerate(space_groups) if member < span.stop)
        place, after = member - space_groups[space_group].start, table.next[row]
        raw = map_tree(itemgetter(([row, after], place)), every["obs"][space_group])
        obs, next_obs = map(tuple, network_input(learner, policy_id, raw).reshape(2, -1).tolist())
        action = own["actions"][space_group][row, place]
        action = int(action.argmax()) if policy.layout.is_one_choice else action.tolist()
        lives = bool(after >= 0 and every["present"][after, member])
        ending = not lives, lives and not every["acting"][after, member], next_obs * lives
        yield policy_id, Row(obs, action, float(own["rewards"][row, member]), *ending)


def joint_batch(learner, count=256):
    """A sample of a joint replay, as the loss is given it."""
    own = learner.settings
    sampled = learner.feed.sampler.sample(np.random.default_rng(0), count, own.n_step, own.gamma)
    return learner.tensors(learner.feed.batch_of(sampled))


def central_values(algo, policy_id="default_policy"):
    """Observations, and a central critic's estimates in the situations in which they were made.
    An on-policy run takes one more iteration to get them."""
    learner = learner_of(algo, policy_id)
    if learner.data_spec.shared:
        now, place = joint_batch(learner)["now"], list(learner.policies).index(policy_id)
        places, obs = now["seen"][place]
        inputs = *learner.critic.read(now["seen"], now["present"], now["actions"]), now["actions"]
        values = learner.critic(place, *(part.flatten(0, -2)[places] for part in inputs))
        return obs.numpy(), values.detach().numpy()
    batches, update = [], learner.update
    learner.update = batches.append
    algo.train()
    learner.update = update
    return batches[0]["obs"], batches[0]["vf_preds"]


def value_of(algo, obs, policy_id="default_policy"):
    """The critic's estimate for one flat observation."""
    learner, obs = learner_of(algo, policy_id), np.array([obs], np.float32)
    if learner.data_spec.central is not None:
        seen, values = central_values(algo, policy_id)
        distances = np.abs(seen - obs).sum(axis=1)
        return float(values[distances == distances.min()].mean())
    if learner.data_spec.split is not None:
        return learner.network(torch.from_numpy(obs)).max().item()
    return float(learner.values({"obs": obs, "slots": np.zeros(1, int)})[0])


def bytes_held(algo):
    """The size of all the data that can be reached from a run."""
    return sum(map(sys.getsizeof, objects_held(algo)))


def objects_held(algo):
    found, queue = {}, [algo]
    while queue:
        part = queue.pop()
        if id(part) not in found and not isinstance(part, type | ModuleType | FunctionType):
            found[id(part)] = part
            queue += [part.base] if isinstance(part, np.ndarray) else gc.get_referents(part)
    return found.values()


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
