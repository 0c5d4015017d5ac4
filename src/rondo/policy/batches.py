"""Acting outside a run: from users' observations to checked rows, and from those to actions."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from rondo.connectors.joint import JointPipeline
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import (
    Space,
    SpaceMismatch,
    ValueChecker,
    allocate,
    checked_mask_rows,
    split,
    stack,
    without_tensors,
    write,
)
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError, NumericalError, suggest
from rondo.maths.trees import Array, Columns, Tree, count_rows, leaves, map_tree
from rondo.offline.forms import DataForm

JOINT_HINT = (
    "It was trained behind joint connectors, so give it its agent's entry of "
    "policy.joint({agent: observation, ...})."
)


class Playable(Protocol):
    """The members of `Policy` that acting uses. That class documents them."""

    policy_id: str
    agent_ids: tuple[AgentId, ...]
    always_explores: bool
    joint: JointPipeline | None
    data_form: DataForm | None

    @property
    def observation_space(self) -> Space | None:
        """The space of its raw observations."""

    @property
    def action_space(self) -> Space:
        """The space of its actions."""

    @property
    def has_memory(self) -> bool:
        """Whether it remembers earlier steps."""

    @property
    def initial_memory(self) -> dict[str, Array]:
        """One agent's memory as an episode starts."""

    def preprocess(self, observations: Observations, memory: Memory) -> Columns:
        """The network's input."""

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """The noise with which it explores."""

    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory
    ) -> tuple[Columns, Tree]:
        """The network's decisions, and the env's actions."""

    def logp_of_draw(self, observed: Columns, decided: Columns, actions: Tree) -> Array | None:
        """The log-probabilities of sampled actions."""


def place_of(policy: Playable, agent_id: AgentId | None) -> int:
    """An agent's index in the policy's `agent_ids`, or -1 if it is unknown."""
    agents = policy.agent_ids
    if agent_id is not None and agents and agent_id not in agents:
        raise ConfigError(f"This policy knows no agent {agent_id!r}. {suggest(agent_id, agents)}")
    if agent_id in agents:
        return agents.index(agent_id)
    return 0 if len(agents) == 1 else -1


@contextmanager
def naming_the_space(policy: Playable) -> Iterator[None]:
    """Turn a mismatch with the policy's observation space into a `ConfigError`."""
    try:
        yield
    except SpaceMismatch as mismatch:
        hint = f" {JOINT_HINT}" if policy.joint else ""
        space = policy.observation_space
        raise ConfigError(f"This policy observes {space}, but {mismatch}.{hint}") from None


def stacked(policy: Playable, rows: Sequence[Any]) -> Tree:
    """A checked batch of a list of users' observations."""
    space, form = policy.observation_space, policy.data_form
    rows = [row if form is None else form.observation(row, space) for row in rows]
    if space is None:
        return map_tree(lambda *parts: np.array(parts), *without_tensors(rows))
    batch = stack(space, rows)
    ValueChecker(space).check(batch)
    return batch


def _as_batch(policy: Playable, observations: Any) -> Tree:
    space, form = policy.observation_space, policy.data_form
    if hasattr(observations, "columns"):
        return stacked(policy, observations.to_dict("records"))
    observations = without_tensors(observations)
    is_tree = isinstance(observations, tuple) and isinstance(space, spaces.Tuple)
    if isinstance(observations, list | tuple) and not is_tree:
        return stacked(policy, observations)
    if not all(np.ndim(leaf) for leaf in leaves(observations)):
        raise SpaceMismatch("the observations have no row axis. For a single one, call act")
    if form is not None and form.obs.fields and form.translates:
        if not isinstance(observations, Mapping):
            return stacked(policy, list(observations))
        rows = zip(*observations.values(), strict=True)
        return stacked(policy, [dict(zip(observations, row, strict=True)) for row in rows])
    if space is None:
        return map_tree(np.array, observations)
    batch = allocate(space, count_rows(observations))
    write(batch, slice(None), observations, "the batch")
    ValueChecker(space).check(batch)
    return batch


def masks_of(batch: Tree, given: Any) -> Array | None:
    """The action masks of a batch: those in its observations, or else any that are given."""
    masks = batch.get("action_mask", given) if isinstance(batch, dict) else given
    return None if masks is None else checked_mask_rows(masks, count_rows(batch))


def decide(
    policy: Playable,
    observations: Observations,
    memory: Memory,
    generator: np.random.Generator | None,
    with_logp: bool = False,
) -> tuple[Tree, Array | None]:
    """The env's actions, sampled if there is a generator; and if asked for and known, their
    log-probabilities, which are 0 for greedy actions."""
    rows = len(observations.slots)
    observed = policy.preprocess(observations, memory)
    decided, actions = policy.select_actions(observed, policy.noise(generator, rows), memory)
    if decided and np.isnan(decided["action_logp"].sum() + decided["actions"].sum()):
        raise NumericalError(
            "The network gave NaN. The observation or the state may be far too large for it."
        )
    if not with_logp:
        return actions, None
    return actions, policy.logp_of_draw(observed, decided, actions) if generator else np.zeros(rows)


def answers(policy: Playable, actions: Tree) -> list[Any]:
    """Each row's action as a user gets it."""
    space, form = policy.action_space, policy.data_form
    return [one if form is None else form.answer(one, space) for one in split(space, actions)]


def memory_of(policy: Playable, agents: Array, arrays: Mapping[str, Array]) -> Memory:
    """A memory with a row for each agent, that holds `arrays` and is otherwise as at the start."""
    memory, blanks = Memory(len(agents), agents), policy.initial_memory
    fresh = {name: np.repeat(blank[None], len(agents), 0) for name, blank in blanks.items()}
    memory.set_state(fresh | {name: arrays[name].astype(blanks[name].dtype) for name in arrays})
    return memory


def _column(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(without_tensors(given))
    if values.shape != shape or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise ConfigError(
            f"{name} must be finite numbers of shape {shape}, a row for each observation, and "
            f"not {values.dtype} of shape {values.shape}."
        )
    return values


def act_batch(
    policy: Playable,
    observations: Any,
    state: Mapping[str, Array] | None,
    explore: bool,
    rewards: Any,
    action_masks: Any,
    agent_ids: Sequence[AgentId] | None,
    seed: int | np.random.Generator | None,
) -> tuple[Any, dict[str, Array] | None]:
    """`Policy.act_batch`."""
    with naming_the_space(policy):
        if isinstance(observations, Sized) and not len(observations):
            raise SpaceMismatch("the batch is empty")
        batch = _as_batch(policy, observations)
        if isinstance(action_masks, list | tuple) and action_masks:
            width = checked_mask_rows(action_masks[0], 1).size
            action_masks = np.array([checked_mask_rows(mask, 1, width)[0] for mask in action_masks])
        masks = masks_of(batch, action_masks)
    rows = count_rows(batch)
    places = [place_of(policy, None)] * rows
    if agent_ids is not None:
        places = [place_of(policy, agent) for agent in agent_ids]
    arrays = {"first": np.ones(rows, bool)}
    if state is not None:
        shapes = {"first": (), **{k: blank.shape for k, blank in policy.initial_memory.items()}}
        if not isinstance(state, Mapping) or state.keys() != shapes.keys():
            raise ConfigError("state must be what this policy's act_batch returned, or None.")
        arrays = {k: _column(f"state[{k!r}]", state[k], (rows, *s)) for k, s in shapes.items()}
    first = arrays.pop("first").astype(bool)
    memory = memory_of(policy, _column("agent_ids", places, (rows,)), arrays)
    rewards = np.zeros(rows) if rewards is None else _column("rewards", rewards, (rows,))
    seen = Observations(np.arange(rows), batch, rewards, first, masks)
    generator = np.random.default_rng(seed) if explore or policy.always_explores else None
    actions, _ = decide(policy, seen, memory, generator)
    next_state = memory.get_state() | {"first": np.zeros(rows, bool)} if policy.has_memory else None
    if policy.data_form and policy.data_form.translates:
        return answers(policy, actions), next_state
    return actions, next_state
