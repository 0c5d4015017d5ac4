"""A policy: everything between a raw observation and an action that the env accepts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from rondo.envs.batch import Observations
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

    @property
    @abstractmethod
    def observation_space(self) -> Space: ...

    @property
    @abstractmethod
    def action_space(self) -> Space: ...

    def actor(self, seed: int | None = None) -> Actor:
        """One agent's player for one episode. `seed` seeds its exploration."""
        return Actor(self, seed)

    def act(self, obs: Any, info: Mapping[str, Any] | None = None, explore: bool = False) -> Any:
        """The action for one raw observation, ready for the env."""
        return self.actor().act(obs, info=info, explore=explore)

    def weight_views(self) -> dict[str, Array]:
        return {}

    def get_weights(self) -> dict[str, Array]:
        """Copies of what it has learnt, by name."""
        return {name: np.array(view) for name, view in self.weight_views().items()}

    def check_weights(self, weights: object, owner: str) -> None:
        own = self.weight_views()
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
            if not (np.abs(given) <= np.finfo(np.float32).max).all():
                raise ConfigError(f"The weights of {owner}: {name!r} is not finite.")

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        """Take what `get_weights` gave. Weights that do not fit change nothing."""
        self.check_weights(weights, "the policy")
        for name, view in self.weight_views().items():
            view[...] = weights[name]
        self.version += 1

    def observe(self, seen: Observations) -> Columns:
        """What the decision will rest on."""
        observed = {"obs": seen.obs}
        if seen.masks is not None:
            observed["action_mask"] = self.layout.usable_mask(seen.masks)
        return observed

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """What makes `decide` explore; or, without a generator, act greedily."""
        return np.zeros((rows, self.layout.width))

    @abstractmethod
    def decide(self, observed: Columns, noise: Array) -> tuple[Columns, Tree]:
        """The columns to record, and the env's actions."""

    def snapshot(self) -> Any:
        """What brings a runner's copy up to date. It is made of views: send it at once."""
        return None

    def load_snapshot(self, snapshot: Any) -> None:
        return None

    def get_state(self) -> State:
        return {"weights": self.get_weights()}

    def set_state(self, state: State) -> None:
        self.set_weights(state["weights"])
