"""A policy: everything between a raw observation and an action that the env accepts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rondo import foreign_names, registry
from rondo.checkpoint.locating import PathLike, as_path, open_checkpoint, returned_path
from rondo.checkpoint.paths import written_locally
from rondo.connectors.joint import JointPipeline
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import Space
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError, logger
from rondo.maths.trees import Array, Columns, State, Tree
from rondo.networks.actions import ActionLayout
from rondo.policy.actor import JOINT_HINT, Actor

if TYPE_CHECKING:
    from rondo.policy.neural import NeuralPolicy


@foreign_names.advising("policy method")
class Policy(ABC):
    """Everything between a raw observation and an action that the env accepts.

    Users call `act` and `actor`. Runners call `preprocess`, `noise` and `select_actions`.
    """

    layout: ActionLayout
    version = 0  # Counts changes, so that runners are sent only what is new to them.
    updates = 0  # The gradient steps behind its weights, which tables carry as their version.
    always_explores = False
    masked = False  # Whether its env has been seen to give action masks.
    uid = ""  # Shared by copies of one policy, whose memories and observations are alike.
    env_actions: Space | None = None  # The action space of the env that it was fitted to.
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

    @staticmethod
    def from_checkpoint(
        path: PathLike,
        policy_id: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        trusted: bool = False,
    ) -> "NeuralPolicy":
        """One policy of a checkpoint, a run folder or a saved policy. It makes no env or learner.

        `overrides` gives again what has no name, such as an `env_to_module` list with a lambda.
        With `trusted`, the checkpoint may import and call the code that it names.
        """
        from rondo.policy.saving import load_policy

        policy = load_policy(open_checkpoint(path, thorough=False), policy_id, overrides, trusted)
        if policy.joint:
            logger.warning("Policy %r reads several agents. %s", policy.policy_id, JOINT_HINT)
        return policy

    def save(self, path: PathLike) -> str:
        """Write a folder that `from_checkpoint` opens, with any edits to the pipelines."""
        from rondo.policy.saving import save_policy

        save_policy(self, as_path(path))
        return returned_path(path)

    def export_onnx(self, path: PathLike, action_mask: bool | None = None) -> str:
        """Write the greedy policy, with its connectors and memory, as one ONNX file.

        Inputs are `obs` (`obs.key` for each leaf of a Dict or Tuple) and `state_in_N`, which start
        as zeros; and `reward`, `agent` or `action_mask` if it reads them. Outputs are `action` and
        `state_out_N`. By default it takes `action_mask` if its env gave one in `info`.
        """
        with written_locally(as_path(path)) as file:
            registry.load(registry.EXPORTER)(self, file, action_mask)
        return returned_path(path)

    def portable_copy(self) -> "Policy":
        return copy.deepcopy(self)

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

    def expected_weights(self, given: Collection[str]) -> dict[str, Array]:
        """The weights that those with the `given` names must match in name and shape."""
        return self.get_weights()

    def check_weights(self, weights: object, owner: str) -> None:
        if not isinstance(weights, Mapping):
            raise ConfigError(f"The weights of {owner} must be a dict of arrays by name.")
        current = self.expected_weights(weights)
        if weights.keys() != current.keys():
            missing = [name for name in current if name not in weights]
            extra = [name for name in weights if name not in current]
            raise ConfigError(
                f"The weights do not fit {owner}: they lack {missing} and have {extra} too many. "
                "They must come from a policy of the same algorithm, model_config and connectors."
            )
        for name, view in current.items():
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
    def preprocess(
        self,
        observations: Observations,
        memory: Memory,
        training: bool = False,
        split: int | None = None,
    ) -> Columns:
        """The columns that a decision will rest on. With `split`, `stored` holds the input of
        the connector at that position."""

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """What makes `select_actions` explore; or, without a generator, act greedily."""
        return np.zeros((rows, self.layout.width))

    @abstractmethod
    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        """The columns to record, and the env's actions."""

    def pop_stats(self) -> tuple[Any, dict[str, float]]:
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
