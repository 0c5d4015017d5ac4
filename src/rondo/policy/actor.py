"""Playing a policy by hand, one observation at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rondo.config.fields import checked, number
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import without_tensors
from rondo.envs.spec import AgentId
from rondo.policy.actor_state import ActorState
from rondo.policy.batches import (
    Playable,
    answers,
    decide,
    masks_of,
    memory_of,
    naming_the_space,
    place_of,
    stacked,
)


class Step(NamedTuple):
    """An action, and the logarithm of the probability with which it was taken.

    `logp` is 0 for a greedy action, which is certain. For a sampled Box value it is a density in
    the env's units. It is None where it is not known: for a sampled action of a script, of noisy
    layers, or behind an action connector.
    """

    action: Any
    logp: float | None


class Actor:
    """A policy and one agent's memory, for one episode. Call `policy.actor()` for each episode."""

    def __init__(self, policy: Playable, agent_id: AgentId | None, seed: int | None) -> None:
        self._policy, self._seed = policy, seed
        self._generator: np.random.Generator | None = None
        self.memory = Memory(1, np.array([place_of(policy, agent_id)]))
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
            NumericalError: the network gave a number that is not finite.
        """
        return self.step_on(self.as_batch(obs, reward, info), explore, with_logp=False).action

    def step(
        self,
        obs: Any,
        reward: float = 0.0,
        info: Mapping[str, Any] | None = None,
        explore: bool = False,
    ) -> Step:
        """As `act`, but it returns a `Step`, which also has the action's log-probability."""
        return self.step_on(self.as_batch(obs, reward, info), explore)

    def step_on(self, observations: Observations, explore: bool, with_logp: bool = True) -> Step:
        """`step`, for what `as_batch` gave."""
        policy, generator = self._policy, None
        if explore or policy.always_explores:
            generator = self._generator = self._generator or np.random.default_rng(self._seed)
        actions, logp = decide(policy, observations, self.memory, generator, with_logp)
        self._first = False
        return Step(answers(policy, actions)[0], None if logp is None else float(logp[0]))

    def as_batch(self, obs: Any, reward: float, info: Mapping[str, Any] | None) -> Observations:
        """One checked observation, as the batch of one row that a policy reads."""
        with naming_the_space(self._policy):
            batch = stacked(self._policy, [obs])
            masks = masks_of(batch, info.get("action_mask") if isinstance(info, Mapping) else None)
        earned = np.asarray(without_tensors(reward)).reshape(()).item()
        rewards = np.array([checked("reward", earned, number)])
        return Observations(np.zeros(1, np.int64), batch, rewards, np.array([self._first]), masks)

    def get_state(self) -> dict[str, Any]:
        """The actor's memory and its exploration's generator, as a few JSON values.

        They survive any JSON library, also one that reads all numbers as doubles.
        """
        arrays = {} if self._first else self.memory.get_state()
        state = ActorState(int(self.memory.agents[0]), self._first, arrays, self._generator)
        return state.to_json(self._policy)

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Go on from what `get_state` gave, in any process and with any later weights.

        Raises:
            ConfigError: the state has been altered, or is another policy's. Nothing is changed.
        """
        agent, first, arrays, generator = ActorState.from_json(state, self._policy)
        agents = self.memory.agents if agent < 0 else np.array([agent])
        self.memory, self._first = memory_of(self._policy, agents, arrays), first
        self._generator = generator
