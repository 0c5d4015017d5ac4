"""A policy: everything between a raw observation and an action that the env accepts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from rondo.connectors.joint import JointPipeline
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.roster import AgentId
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.actions import ActionLayout
from rondo.policy.actor import Actor


class Policy(ABC):
    """Users call `act` and `actor`. Runners call `observe`, `noise` and `decide` on batches."""

    layout: ActionLayout
    version = 0  # Counts changes, so that runners are sent only what is new to them.
    always_explores = False
    agent_ids: tuple[AgentId, ...] = ()
    joint: JointPipeline | None = None

    @property
    @abstractmethod
    def observation_space(self) -> Space | None: ...

    @property
    @abstractmethod
    def action_space(self) -> Space: ...

    @property
    def has_memory(self) -> bool:
        return False

    def actor(self, agent_id: AgentId | None = None, seed: int | None = None) -> Actor:
        """One agent's memory for one episode. `seed` seeds its exploration."""
        return Actor(self, agent_id, seed)

    def act(self, obs: Any, info: Mapping[str, Any] | None = None, explore: bool = False) -> Any:
        """The action for one raw observation, ready for the env."""
        if self.has_memory:
            raise ConfigError(
                "This policy has memory, which act() would lose. For each episode make "
                "actor = policy.actor(), and call actor.act(obs, reward)."
            )
        return self.actor().act(obs, info=info, explore=explore)

    def get_weights(self) -> dict[str, Array]:
        """Copies of the network's parameters and the connectors' statistics, by name."""
        return {}

    def check_weights(self, weights: object, owner: str) -> None:
        own = self.get_weights()
        if not isinstance(weights, Mapping):
            raise ConfigError(f"The weights of {owner} must be a dict of arrays by name.")
        if weights.keys() != own.keys():
            raise ConfigError(
                f"The weights do not fit {owner}: they lack {[n for n in own if n not in weights]} "
                f"and have {[n for n in weights if n not in own]} too many. They must come from a "
                "policy of the same algorithm, model_config and connectors."
            )
        for name, view in own.items():
            try:
                given = np.asarray(weights[name], np.float64)
            except (TypeError, ValueError):
                raise ConfigError(f"The weights of {owner}: {name!r} is not numeric.") from None
            if given.shape != view.shape:
                raise ConfigError(
                    f"The weights do not fit {owner}: {name!r} has shape {given.shape}, not "
                    f"{view.shape}. They must come from the same model_config and spaces."
                )
            if not (np.abs(given) <= np.finfo(np.result_type(view, np.float32)).max).all():
                raise ConfigError(f"The weights of {owner}: {name!r} is not finite.")

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Take what `get_weights` gave. Weights that do not fit change nothing."""
        self.check_weights(weights, "the policy")
        self._load_weights(weights)
        self.version += 1

    def _load_weights(self, weights: Mapping[str, Array]) -> None:
        return None

    @abstractmethod
    def observe(
        self, seen: Observations, memory: Memory, training: bool = False, split: int | None = None
    ) -> Columns:
        """The columns that a decision will rest on. With `split`, `stored` holds the input of
        the connector at that position."""

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """What makes `decide` explore; or, without a generator, act greedily."""
        return np.zeros((rows, self.layout.width))

    @abstractmethod
    def decide(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        """The columns to record, and the env's actions."""

    def take_news(self) -> tuple[Any, dict[str, float]]:
        """On a runner: the deltas of its statistics, or None, and its connectors' seconds."""
        return None, {}

    def merge_deltas(self, deltas: list[Any]) -> None:
        return None

    def snapshot(self) -> Any:
        """What brings a runner's copy up to date. It is made of views: send it at once."""
        return None

    def load_snapshot(self, snapshot: Any) -> None:
        return None

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        return None
