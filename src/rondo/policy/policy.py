"""A policy: everything between a raw observation and an action that the env accepts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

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
from rondo.offline.forms import DataForm
from rondo.policy.actor import Actor
from rondo.policy.batches import JOINT_HINT, act_batch


@foreign_names.advising("policy method")
class Policy(ABC):
    """A policy: everything between a raw observation and an action that the env accepts.

    Get one from `algo.get_policy()` or `Policy.from_checkpoint(path)`, and call `act`,
    `act_batch` or `actor`. Runners call `preprocess`, `noise` and `select_actions`.

    Attributes:
        agent_ids: the agents of the env that it was built for.
        joint: the joint connectors that it was trained behind, or None.
    """

    layout: ActionLayout
    policy_id: str
    version = 0  # Counts changes, so that runners are sent only what is new to them.
    updates = 0  # The gradient steps behind its weights, which tables carry as their version.
    always_explores = False
    masked = False  # Whether its env has been seen to give action masks.
    uid = ""  # Shared by copies of one policy, whose memories and observations are alike.
    env_actions: Space | None = None  # The action space of the env that it was fitted to.
    agent_ids: tuple[AgentId, ...] = ()
    joint: JointPipeline | None = None
    data_form: DataForm | None = None  # Of the logged experience that it learnt from.

    @property
    @abstractmethod
    def observation_space(self) -> Space | None:
        """The space of the raw observations that it takes, or None if that is not known."""

    @property
    @abstractmethod
    def action_space(self) -> Space:
        """The space of the actions that it gives."""

    @property
    def has_memory(self) -> bool:
        """Whether its network or a connector remembers earlier steps, so that it needs an actor."""
        return False

    @property
    def initial_memory(self) -> dict[str, Array]:
        """All that it carries from step to step, by name, as one agent's episode starts."""
        return {}

    @staticmethod
    def from_checkpoint(
        path: PathLike,
        policy_id: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        trusted: bool = False,
    ) -> "Policy":
        """One policy of a checkpoint, a run folder or a saved policy. It makes no env or learner.

        Args:
            path: a folder or a URL.
            policy_id: which policy, if there are several.
            overrides: settings that give again what has no name, such as an `env_to_module` list
                with a lambda, or a `module` class that was defined inside a function.
            trusted: whether the checkpoint may import and call the code that it names.

        Returns:
            The policy. It acts on the CPU, by kernel where it can; with the override
            `compute="torch"`, always in torch.

        Raises:
            CheckpointError: there is no checkpoint at `path`, or it is damaged.
            ConfigError: the policy is scripted or not there, or it needs code that is neither
                given nor trusted.
        """
        checkpoint = open_checkpoint(path, thorough=False)
        loaded = registry.load(registry.POLICY_LOADER)(checkpoint, policy_id, overrides, trusted)
        loaded.kernels |= "compute" not in (overrides or {})
        loaded.is_editable = True
        if loaded.joint:
            logger.warning("Policy %r reads several agents. %s", loaded.policy_id, JOINT_HINT)
        policy: Policy = loaded
        return policy

    def save(self, path: PathLike) -> str:
        """Write a folder that `from_checkpoint` opens, with any edits to the pipelines.

        Args:
            path: the folder to write, or a URL.

        Returns:
            That path.

        Raises:
            CheckpointError: the policy is scripted, or the folder cannot be written.
        """
        registry.load(registry.POLICY_SAVER)(self, as_path(path))
        return returned_path(path)

    def export_onnx(self, path: PathLike, action_mask: bool | None = None) -> str:
        """Write the greedy policy, with its connectors and memory, as one ONNX file.

        Inputs are `obs` (`obs.key` for each leaf of a Dict or Tuple) and `state_in_N`, which start
        as zeros; and `reward`, `agent` or `action_mask` if it reads them. Outputs are `action` and
        `state_out_N`.

        Args:
            path: the file to write, or a URL.
            action_mask: whether it takes that input. By default, if its env gave masks in `info`.

        Returns:
            That path.

        Raises:
            ConfigError: a connector or the network cannot be exported, or the exported graph acts
                differently from the policy. Nothing is written.
        """
        with written_locally(as_path(path)) as file:
            registry.load(registry.EXPORTER)(self, file, action_mask)
        return returned_path(path)

    def portable_copy(self) -> "Policy":
        """A copy that shares nothing with the run."""
        return copy.deepcopy(self)

    def actor(self, agent_id: AgentId | None = None, seed: int | None = None) -> Actor:
        """A new `Actor`, which plays one agent for one episode.

        Args:
            agent_id: the agent that it plays, which matters if a connector tells agents apart.
            seed: the seed of its exploration.

        Raises:
            ConfigError: the policy knows no such agent.
        """
        return Actor(self, agent_id, seed)

    def act(self, obs: Any, info: Mapping[str, Any] | None = None, explore: bool = False) -> Any:
        """The action for one observation, from a policy without memory.

        Args:
            obs: a raw observation, as the env gives it. A policy that learnt from a table takes a
                dict by column, or a list in the order of its `obs`, and answers in its values.
            info: the env's info, which may hold an `action_mask`.
            explore: whether to sample the action, in place of taking the likeliest.

        Returns:
            An action that is ready for the env.

        Raises:
            ConfigError: `obs` does not fit the observation space, or the policy has memory and so
                needs `actor`.
        """
        if self.has_memory:
            raise ConfigError(
                "This policy has memory, which act() would lose. For each episode make "
                "actor = policy.actor(), and call actor.act(obs, reward)."
            )
        return self.actor().act(obs, info=info, explore=explore)

    def act_batch(
        self,
        observations: Any,
        state: Mapping[str, Array] | None = None,
        explore: bool = False,
        *,
        rewards: Any = None,
        action_masks: Any = None,
        agent_ids: Sequence[AgentId] | None = None,
        seed: int | np.random.Generator | None = None,
    ) -> tuple[Any, dict[str, Array] | None]:
        """The actions for many observations, each of its own agent or episode.

        Args:
            observations: a list of raw observations, or arrays with a leading row axis as a vector
                env gives them. A policy that learnt from a table also takes a DataFrame.
            state: what the last call returned for the same rows, or None to start all episodes.
                Set `state["first"][row] = True` to start that row's alone.
            explore: whether to sample the actions, in place of taking the likeliest.
            rewards: what each row's previous action earned.
            action_masks: a mask for each row, where the observations hold none.
            agent_ids: each row's agent, which matters if a connector tells agents apart.
            seed: that of the exploration, or a generator to draw from.

        Returns:
            The actions, as a vector env takes them, or a list in a table's own values; and the
            next state, which is a dict of arrays with a row each, or None without memory.

        Raises:
            ConfigError: an argument does not fit the policy, or the number of rows.
        """
        return act_batch(self, observations, state, explore, rewards, action_masks, agent_ids, seed)

    def get_weights(self) -> dict[str, Array]:
        """Copies of the network's parameters and the connectors' statistics, by name."""
        return {}

    def expected_weights(self, given: Collection[str]) -> dict[str, Array]:
        """The weights that those with the `given` names must match in name and shape."""
        return self.get_weights()

    def check_weights(self, weights: object, owner: str) -> None:
        """Raise a ConfigError that names `owner`, unless `set_weights` could take these."""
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
        """Replace the weights.

        Args:
            weights: arrays by name, as `get_weights` gives them.

        Raises:
            ConfigError: a name or a shape differs, or a number is not finite. Nothing is changed.
        """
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
        """The columns that `select_actions` takes. With `split`, `stored` holds the input of
        the connector at that position."""

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        """The noise with which `select_actions` explores; without a generator, greedy zeros."""
        return np.zeros((rows, self.layout.width))

    @abstractmethod
    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        """The columns to record, and the env's actions."""

    @property
    def has_likelihood(self) -> bool:
        """Whether `log_likelihood` works: not for a script, noisy layers or an action connector."""
        return False

    def log_likelihood(self, observed: Columns, actions: Tree, as_loss: bool = False) -> Array:
        """The log-probability that exploring takes the env's `actions`, after `preprocess`.

        For a Box value it is a density in the env's units, or at a bound the chance of being
        clipped to it. With `as_loss` it is the density in the network's units everywhere, as
        losses have it.
        """
        raise NotImplementedError

    def logp_of_draw(self, observed: Columns, decided: Columns, actions: Tree) -> Array | None:
        """`log_likelihood` of what `select_actions` has just drawn, or None if that is unknown."""
        return self.log_likelihood(observed, actions) if self.has_likelihood else None

    def pop_stats(self) -> tuple[Any, dict[str, float]]:
        """On a runner: the deltas of its statistics, or None, and its connectors' seconds."""
        return None, {}

    def merge_deltas(self, deltas: list[Any]) -> None:
        """Add to its connectors' statistics what each runner's `pop_stats` gave."""
        return None

    def snapshot(self) -> Any:
        """The weights and statistics for a runner's copy. They are views: send them at once."""
        return None

    def load_snapshot(self, snapshot: Any) -> None:
        """On a runner: take what `snapshot` gave."""
        return None

    def get_state(self) -> State:
        """All that it has learnt, as JSON values and arrays."""
        return {}

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        return None
