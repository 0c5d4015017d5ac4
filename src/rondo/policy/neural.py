"""Policies that act through a network."""

from typing import Any

import numpy as np

from rondo.connectors.base import Pipeline
from rondo.envs.batch import Observations
from rondo.envs.spaces import Space
from rondo.experience.replay import Replay
from rondo.maths.trees import Array, Columns, State, Tree, take
from rondo.networks.policy_network import PolicyNetwork
from rondo.policy.policy import Policy


class NeuralPolicy(Policy):
    """observation -> env_to_module -> network -> module_to_env -> action"""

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
        self.layout = network.layout

    @property
    def observation_space(self) -> Space:
        return self.env_to_module.input_space

    @property
    def action_space(self) -> Space:
        return self.module_to_env.output_space

    @property
    def stored_space(self) -> Space:
        """The space of what replay keeps of an observation."""
        return self.observation_space

    def weight_views(self) -> dict[str, Array]:
        return self.network.named_arrays()

    def explore_at(self, level: float) -> None:
        if level != self.network.exploration:
            self.network.exploration = level
            self.version += 1

    def observe(self, seen: Observations) -> Columns:
        observed = super().observe(seen)
        observed["obs"] = self.env_to_module(seen.obs, seen)
        return observed

    def recall(self, replay: Replay, rows: Array) -> Tree:
        """What the network would see now of some replay entries."""
        return self.env_to_module(take(replay.columns["obs"], rows), None)

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        return self.network.noise(generator, rows) if generator else super().noise(None, rows)

    def decide(self, observed: Columns, noise: Array) -> tuple[Columns, Tree]:
        decided = self.network.decide(observed, noise, self.kernels)
        return decided, self.module_to_env(self.layout.unflatten(decided["actions"]), None)

    def snapshot(self) -> Any:
        return self.network.arrays(), self.network.exploration

    def load_snapshot(self, snapshot: Any) -> None:
        arrays, self.network.exploration = snapshot
        self.network.load_arrays(arrays)

    def get_state(self) -> State:
        return {**super().get_state(), "exploration": self.network.exploration}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.network.exploration = state["exploration"]
