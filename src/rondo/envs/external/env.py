"""`ExternalEnv`: the description of simulators that call the trainer."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

from gymnasium import spaces

from rondo.config.fields import checked, number, whole
from rondo.envs.spaces import Space
from rondo.envs.spec import NOT_AGENTS, SOLE_AGENT, AgentId, EnvSpec
from rondo.errors import ConfigError

MOST_EPISODES = 65_536
_LAST_PORT = 65_535
_SAVED = "observation_space action_space port agents host episode_timeout_s max_open_episodes"


class ExternalEnv:
    """An env made of simulators that ask for actions over HTTP, each at its own pace.

    Give it to `config.environment`. Simulators use `rondo.client.PolicyClient`, or plain JSON.

    Args:
        observation_space: a Gymnasium space, or for several agents a plain dict of them by agent.
        action_space: likewise.
        port: the first runner's. Each further runner takes the next. With 0, any that is free.
        agents: the ids of several agents that share the spaces.
        host: the address to listen on. Any but a loopback one needs a token.
        token: what clients must send; by default, the environment variable RONDO_TOKEN. It is
            never saved, so a resumed run takes it from that variable.
        episode_timeout_s: the silence after which an episode is truncated.
        max_open_episodes: the most that each runner has at a time.

    Attributes:
        url: where it listens, for the copies that `algo.foreach_env` gives.

    Raises:
        ConfigError: an argument is out of range, or the spaces name different agents.
    """

    def __init__(
        self,
        observation_space: Space | Mapping[Any, Space],
        action_space: Space | Mapping[Any, Space],
        port: int = 9900,
        *,
        agents: Sequence[str | int] | None = None,
        host: str = "127.0.0.1",
        token: str | bool | None = None,
        episode_timeout_s: float = 600.0,
        max_open_episodes: int = 1024,
    ) -> None:
        if hasattr(self, "run"):
            raise ConfigError(
                f"Rondo never calls {type(self).__name__}.run. Move that loop into a program of "
                "its own, and have it call the same methods on a rondo.client.PolicyClient."
            )
        self.observation_space, self.action_space = observation_space, action_space
        self.agents = None if agents is None else list(agents)
        self.port, self.host, self.token = checked("port", port, whole, 0), str(host), token
        self.episode_timeout_s = checked("episode_timeout_s", episode_timeout_s, number)
        self.max_open_episodes = checked("max_open_episodes", max_open_episodes, whole, 1)
        self.url: str | None = None
        if self.port > _LAST_PORT or self.max_open_episodes > MOST_EPISODES:
            raise ConfigError(
                f"port is at most {_LAST_PORT}, and max_open_episodes at most {MOST_EPISODES}."
            )
        if self.episode_timeout_s <= 0:
            raise ConfigError(f"episode_timeout_s must be above 0, not {episode_timeout_s}.")
        if isinstance(agents, str) or not isinstance(token, str | bool | None):
            raise ConfigError("agents must be a list of ids, and token must be text.")
        self.env_spec("ExternalEnv")

    def env_spec(self, name: str) -> EnvSpec:
        """The agents and their spaces."""
        given: list[Any] = [self.observation_space, self.action_space]
        by_agent = [s for s in given if isinstance(s, Mapping) and not isinstance(s, spaces.Space)]
        listings = [list(listing) for listing in (self.agents, *by_agent) if listing is not None]
        agents: list[AgentId] = listings[0] if listings else [SOLE_AGENT]
        if any(set(listing) != set(agents) for listing in listings):
            raise ConfigError(f"The agents and their spaces must have the same ids: {listings}.")
        if not agents or len({*map(str, agents)} - {*NOT_AGENTS}) < len(agents):
            raise ConfigError(f"The agents need ids that differ as text, and not {agents}.")
        pairs: dict[AgentId, Any] = {
            agent: tuple(s[agent] if any(s is t for t in by_agent) else s for s in given)
            for agent in agents
        }
        return EnvSpec(name, pairs, max_open_episodes=self.max_open_episodes)

    def copy(self) -> Self:
        """A copy for one runner."""
        return copy.copy(self)

    def get_config(self) -> dict[str, Any]:
        """The arguments that make it again, with `token=True` in place of a token."""
        arguments = {name: getattr(self, name) for name in _SAVED.split()}
        return arguments | {"token": bool(self.token) or None}

    def __repr__(self) -> str:
        return f"ExternalEnv({self.observation_space}, {self.action_space}, port={self.port})"
