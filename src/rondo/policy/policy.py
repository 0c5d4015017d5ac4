"""A policy: everything between a raw observation and an action that the env accepts."""

from typing import Any

import numpy as np

from rondo.connectors.base import Pipeline
from rondo.envs.batch import Observations
from rondo.envs.spaces import Space
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.policy_network import PolicyNetwork


class Policy:
    def __init__(
        self,
        env_to_module: Pipeline,
        network: PolicyNetwork,
        module_to_env: Pipeline,
        kernels: bool,
    ) -> None:
        self.env_to_module = env_to_module
        self.network = network
        self.module_to_env = module_to_env
        self.kernels = kernels
        self.version = 0  # Counts changes, so that runners are sent only what is new to them.

    @property
    def observation_space(self) -> Space:
        return self.env_to_module.input_space

    @property
    def action_space(self) -> Space:
        return self.module_to_env.output_space

    def get_weights(self) -> dict[str, Array]:
        """Copies of the network's parameters, by name."""
        return self.network.get_state()

    def observe(self, seen: Observations) -> Columns:
        """What the network will see."""
        observed = {"obs": self.env_to_module(seen.obs, seen)}
        if seen.masks is not None:
            observed["action_mask"] = self.network.layout.usable_mask(seen.masks)
        return observed

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """What makes `decide` explore; or, without a generator, act greedily."""
        if generator is None:
            return np.zeros((rows, self.network.layout.width))
        return self.network.noise(generator, rows)

    def decide(self, observed: Columns, noise: Array) -> tuple[Columns, Tree]:
        """The columns to record, and the env's actions."""
        network = self.network
        decided = network.decide(observed, noise, self.kernels)
        return decided, self.module_to_env(network.layout.unflatten(decided["actions"]), None)

    def snapshot(self) -> Any:
        """What brings a runner's copy up to date. It is made of views: send it at once."""
        return self.network.arrays()

    def load_snapshot(self, snapshot: Any) -> None:
        self.network.load_arrays(snapshot)

    def get_state(self) -> State:
        return {"network": self.network.get_state()}

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        self.version += 1
