"""Playing a policy by hand, one observation at a time."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rondo.config.fields import checked, number
from rondo.connectors.joint import JointPipeline
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import (
    Space,
    SpaceMismatch,
    ValueChecker,
    mask_rows,
    split,
    stack,
    without_tensors,
)
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError, suggest
from rondo.maths.trees import Array, Columns, Tree, map_tree
from rondo.offline.forms import DataForm


class _Playable(Protocol):
    """The members of `Policy` that an actor uses."""

    agent_ids: tuple[AgentId, ...]
    always_explores: bool
    joint: JointPipeline | None
    data_form: DataForm | None

    @property
    def observation_space(self) -> Space | None: ...
    @property
    def action_space(self) -> Space: ...
    def preprocess(self, observations: Observations, memory: Memory) -> Columns: ...
    def noise(self, generator: np.random.Generator | None, rows: int) -> Array: ...
    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory
    ) -> tuple[Columns, Tree]: ...


class Actor:
    """A policy and one agent's memory, for one episode. Call `policy.actor()` for each episode."""

    def __init__(self, policy: _Playable, agent_id: AgentId | None, seed: int | None) -> None:
        agents = policy.agent_ids
        if agent_id is not None and agents and agent_id not in agents:
            raise ConfigError(
                f"This policy knows no agent {agent_id!r}. {suggest(agent_id, agents)}"
            )
        place = agents.index(agent_id) if agent_id in agents else 0 if len(agents) == 1 else -1
        self._policy, self._seed = policy, seed
        self._generator: np.random.Generator | None = None
        self.memory = Memory(1, np.array([place]))
        self._first = True

    def act(
        self,
        obs: Any,
        reward: float = 0.0,
        info: Mapping[str, Any] | None = None,
        explore: bool = False,
    ) -> Any:
        """The action for the episode's next observation.

        Args:
            obs: a raw observation, as the env gives it.
            reward: what the previous action earned.
            info: the env's info, which may hold an `action_mask`.
            explore: whether to sample the action, in place of taking the likeliest.

        Returns:
            An action that is ready for the env.

        Raises:
            ConfigError: `obs` does not fit the observation space, or `reward` is not a number.
            NumericalError: a user's module gave a number that is not finite.
        """
        policy, generator = self._policy, None
        if explore or policy.always_explores:
            generator = self._generator = self._generator or np.random.default_rng(self._seed)
        observed = policy.preprocess(self.as_batch(obs, reward, info), self.memory)
        _, actions = policy.select_actions(observed, policy.noise(generator, 1), self.memory)
        self._first = False
        action, form = split(policy.action_space, actions)[0], policy.data_form
        return action if form is None else form.answer(action, policy.action_space)

    def as_batch(self, obs: Any, reward: float, info: Mapping[str, Any] | None) -> Observations:
        """One checked observation, as the batch of one row that a policy reads."""
        space, joint = self._policy.observation_space, self._policy.joint
        if (form := self._policy.data_form) is not None:
            obs = form.observation(obs, space)
        try:
            if space is None:
                batch = map_tree(lambda leaf: np.array(leaf)[None], without_tensors(obs))
            else:
                batch = stack(space, [obs])
                ValueChecker(space).check(batch)
            holders = [h for h in (batch, info) if isinstance(h, Mapping) and "action_mask" in h]
            masks = mask_rows(holders[0]["action_mask"], 1) if holders else None
        except SpaceMismatch as mismatch:
            hint = f" {JOINT_HINT}" if joint else ""
            raise ConfigError(f"This policy observes {space}, but {mismatch}.{hint}") from None
        earned = np.asarray(without_tensors(reward)).reshape(()).item()
        rewards = np.array([checked("reward", earned, number)])
        return Observations(np.zeros(1, np.int64), batch, rewards, np.array([self._first]), masks)


JOINT_HINT = (
    "It was trained behind joint connectors, so give it its agent's entry of "
    "policy.joint({agent: observation, ...})."
)
