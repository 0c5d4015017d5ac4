"""The pipeline that sees all agents of an env at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium import spaces

from rondo.connectors.base import Connector, JointContext
from rondo.connectors.pipeline import Pipeline, has_statistics, shapes
from rondo.envs.spaces import Space, SpaceMismatch, ValueChecker, split, stack
from rondo.envs.spec import AgentId
from rondo.errors import ConnectorError, describe_with_place


class JointPipeline(Pipeline):
    """The connectors that see all agents of an env at once.

    Its batch is one env's `{agent: observation}`, with no row axis, and its spaces are Dicts by
    agent. It holds the living agents; those that come out must be the same.
    """

    def __init__(self, connectors: Iterable[Connector], raw: Mapping[AgentId, Space]) -> None:
        self.input_spaces = dict(raw)
        super().__init__("joint", connectors)

    def _replace(self, connectors: list[Connector]) -> None:
        super()._replace(connectors)
        self.output_spaces = self.input_spaces
        self._stages: list[dict[AgentId, tuple[Space, ValueChecker]]] = []
        for position, connector in enumerate(connectors):
            if has_statistics(connector) or connector.initial_memory():
                raise ConnectorError(
                    f"{self.where(position)} has statistics or memory, which belong to a policy. "
                    "Move that part to env_to_module."
                )
            connector.agent_ids = tuple(self.input_spaces)
            try:
                given: Any = list(self.output_spaces.items())
                declared: Any = connector.output_space(spaces.Dict(given))
                self.output_spaces = {agent: declared[agent] for agent in self.input_spaces}
                self._stages.append(
                    {a: (s, ValueChecker(s)) for a, s in self.output_spaces.items()}
                )
            except Exception as error:
                raise ConnectorError(
                    f"{self.where(position)} must turn a Dict space with an entry for each agent "
                    f"into another, but there was {describe_with_place(error)}."
                ) from error

    def __call__(
        self, obs: Mapping[AgentId, Any], env_index: int = 0, first: bool = False
    ) -> dict[AgentId, Any]:
        batch, context = dict(obs), JointContext(env_index, first)
        for position, stage in enumerate(self._stages):
            output = self.call(position, dict(batch), context)
            try:
                if not isinstance(output, Mapping) or output.keys() != batch.keys():
                    raise SpaceMismatch("it must give an observation to each agent that it got")
                checked = {}
                for agent, value in output.items():
                    (space, checker), name = stage[agent], f"the output for {agent!r}"
                    row = stack(space, [value], name)
                    checker.check(row, name)
                    checked[agent] = split(space, row)[0]
            except SpaceMismatch as mismatch:
                raise self.blame(position, batch, f"gave {shapes(output)}: {mismatch}") from None
            batch = checked
        return batch
