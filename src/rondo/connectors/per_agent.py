"""Statistics that the agents of one policy do not share."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rondo.connectors.base import Connector, Context
from rondo.connectors.normalising import MeanStdFilter
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Array, State


class PerAgentMeanStdFilter(Connector):
    """A `MeanStdFilter` of one Box for each agent, as RLlib's is with `multi_agent=True`."""

    places = ("env_to_module",)

    def __init__(
        self,
        de_mean_to_zero: bool = True,
        de_std_to_one: bool = True,
        clip_by_value: float | None = 10.0,
    ) -> None:
        self._options = de_mean_to_zero, de_std_to_one, clip_by_value
        self.filters = [MeanStdFilter(*self._options)]  # In the order of `agent_ids`.

    def output_space(self, space: Space) -> Space:
        if not isinstance(space, spaces.Box):
            raise ValueError("it filters one Box; put FlattenObservations() first")
        self.filters = [MeanStdFilter(*self._options) for _ in self.agent_ids]
        outputs = [agent_filter.output_space(space) for agent_filter in self.filters]
        return outputs[0]

    def __call__(self, batch: Array, context: Context) -> Array:
        if context.agents.min() < 0:
            raise ConfigError(
                f"This policy filters each agent's observations by that agent's own statistics, "
                f"and has them for {list(self.agent_ids)}. By hand, use policy.actor(agent_id=...)."
            )
        filtered = np.empty(batch.shape, np.float32)
        for index in np.unique(context.agents):
            rows = context.agents == index
            filtered[rows] = self.filters[index](batch[rows], context)
        return filtered

    def get_state(self) -> State:
        return {
            str(index): agent_filter.get_state() for index, agent_filter in enumerate(self.filters)
        }

    def set_state(self, state: State) -> None:
        for index, agent_filter in enumerate(self.filters):
            agent_filter.set_state(state[str(index)])

    def take_delta(self) -> list[Any]:
        return [agent_filter.take_delta() for agent_filter in self.filters]

    def merge_deltas(self, deltas: list[Any]) -> None:
        for agent_filter, *gains in zip(self.filters, *deltas, strict=True):
            agent_filter.merge_deltas(gains)
