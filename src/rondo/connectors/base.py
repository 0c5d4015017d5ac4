"""The `Connector` base class, and the contexts that connectors are called with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.envs.spec import SOLE_AGENT, AgentId
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.trees import Array, Columns, State, Tree, map_tree
from rondo.signatures import signature


@dataclass(slots=True)
class Context:
    """The second argument of an `env_to_module` or `module_to_env` connector. Each of its arrays
    has an entry for each row of the batch.

    Attributes:
        agents: each row's agent, as a position in the connector's `agent_ids`.
        first: whether the row starts its agent's episode.
        rewards: what the agent's last action earned; 0 at a start.
        previous_actions: that action, with choices one-hot and then the values; zeros at a start.
        action_mask: the legal actions, or None. A connector may replace it.
        training: whether statistics should be updated. It is False in evaluation, for frozen and
            loaded policies, and when replay is sampled.
        memory: this connector's arrays for these agents; assign to its keys to change them.
    """

    agents: Array
    first: Array
    rewards: Array
    previous_actions: Array
    action_mask: Array | None = None
    training: bool = False
    memory: dict[str, Array] = field(default_factory=dict)


@dataclass(slots=True)
class JointContext:
    """The second argument of a `joint` connector."""

    env_index: int
    first: bool  # Whether these are an episode's first observations.


@dataclass(slots=True)
class LearnerContext:
    """The second argument of a `learner` connector."""

    table: Table  # The batch's `next` index and its tail. A sample from replay has None.
    settings: Settings
    policy_id: str
    critic: Callable[[Columns], Array] | None = None  # Values observation columns, if on-policy.
    log_probs: Callable[[Columns], Array] | None = None  # Of the actions, by current weights.
    # Sets the critic's scale from the batch's rewards. GAE calls it once, before the critic.
    count_returns: Callable[[Columns], None] | None = None
    # Takes numbers by name, whose means then appear among the learner's results.
    log: Callable[[dict[str, Any]], None] = lambda numbers: None


class Connector:
    """A transform of a whole batch, which has a leading row axis. Only `__call__` is required.

    Settings are the constructor's arguments. Statistics are shared by all agents and runners.
    Memory belongs to one agent for one episode. Before `output_space` is called, the pipeline
    sets `action_space` and `agent_ids`.
    """

    action_space: Space  # The one that the policy's network acts in.
    agent_ids: tuple[AgentId, ...] = (SOLE_AGENT,)
    # How many earlier observations its memory depends on; None if there is no limit. With a limit,
    # replay can store this connector's input and run it again.
    lookback: int | None = None
    added_by = "user"  # Or "default", or "adapter" for those of a PolicySpec(checkpoint=).
    places: tuple[str, ...] = ()  # The pipelines that it can go in; empty for any.
    # For learner connectors: whether the batch needs `next_obs`, and these entries of `infos`.
    needs_next_obs: bool = False
    info_keys: tuple[str, ...] = ()
    # With replay, whether it runs on each sampled batch, in place of on rows as they are stored.
    runs_at_sampling: bool = False
    _arguments: tuple[tuple[Any, ...], dict[str, Any]] = (), {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        connector = super().__new__(cls)
        connector._arguments = args, kwargs
        return connector

    def __call__(self, batch: Any, context: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(batch, context)")

    def output_space(self, space: Space) -> Space:
        """The space of the rows that come out, given that of the rows that go in."""
        return space

    def build_for(self, observation_space: Space, seed: int) -> None:
        """For a learner connector: make what depends on the space of the network's observations,
        or on a seed that derives from the run's. `set_state` comes after it."""

    def get_config(self) -> dict[str, Any]:
        """Keyword arguments that make it again. By default, those that it was made with."""
        args, kwargs = self._arguments
        parameters = list(signature(type(self).__init__).parameters.values())[1:]
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        if len(args) > len(names):
            raise ConfigError(f"{self.name} takes unnamed arguments, so it must define get_config.")
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def initial_memory(self) -> dict[str, Array]:
        """What one agent's `context.memory` holds when its episode starts, with no row axis."""
        return {}

    def get_state(self) -> State:
        """Its statistics, as JSON values and arrays."""
        return {}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""

    def take_delta(self) -> Any:
        """On a runner: what the statistics gained since the last call. Define this and
        `merge_deltas` to count every runner; by default the first runner's state wins."""
        return self.get_state()

    def merge_deltas(self, deltas: list[Any]) -> None:
        """In the main process: take in each runner's delta."""
        self.set_state(deltas[0])

    @property
    def name(self) -> str:
        """What pipelines and messages call it; by default its class's name."""
        return vars(self).get("name") or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    def __repr__(self) -> str:
        args, kwargs = self._arguments
        shown = [_short(arg) for arg in args] + [f"{k}={_short(v)}" for k, v in kwargs.items()]
        return f"{self.name}({', '.join(shown)})"


def _short(value: Any) -> str:
    return getattr(value, "__name__", None) or " ".join(repr(value).split())


def map_features(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`map_tree`, except that an observation's action mask passes untouched."""
    if not (isinstance(tree, dict) and "action_mask" in tree):
        return map_tree(function, tree, *others)
    features = {key: branch for key, branch in tree.items() if key != "action_mask"}
    return {**tree, **map_tree(function, features, *others)}
