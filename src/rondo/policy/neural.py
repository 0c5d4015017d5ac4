"""Policies that act through a network."""

import copy
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rondo.config.builder import AlgorithmConfig
from rondo.config.per_policy import for_one_policy
from rondo.config.policy_spec import DEFAULT_POLICY
from rondo.connectors.actions import ClipActions
from rondo.connectors.base import Context
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.connectors.joint import JointPipeline
from rondo.connectors.memory import Memory
from rondo.envs.batch import Observations
from rondo.envs.spaces import Space
from rondo.envs.spec import AgentId
from rondo.errors import ConfigError
from rondo.fused.acting import FusedActor
from rondo.fused.flat_parameters import pack
from rondo.fused.tracing import Untraceable
from rondo.maths.trees import Array, Columns, State, Tree, count_rows
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.weights import tensors_of
from rondo.policy.likelihood import network_log_likelihood
from rondo.policy.policy import Policy
from rondo.policy.tracing import Trace

NORMALISERS = "normalisers."  # The prefix of the normalisers' statistics among the weights.
CONTEXT_COLUMNS = ("agents", "rewards", "previous_actions")


class NeuralPolicy(Policy):
    """A policy that acts through a network.

    observation -> env_to_module -> network -> module_to_env -> action

    `joint`, if there is one, must first be applied to all agents' observations.
    """

    is_editable = False  # Whether a user holds it, and so may change its network at any time.

    def __init__(
        self,
        env_to_module: ActingPipeline,
        network: PolicyNetwork,
        module_to_env: ActingPipeline,
        kernels: bool,
        joint: JointPipeline | None,
        config: AlgorithmConfig,
    ) -> None:
        self.config = config
        self.policy_id = DEFAULT_POLICY
        self.uid = uuid.uuid4().hex
        self.missing_settings: State = {}  # Learning settings that its checkpoint could not give.
        self.env_to_module = env_to_module
        self.network = network
        self.module_to_env = module_to_env
        self.kernels = kernels
        self._backend: FusedActor | PolicyNetwork | None = None
        self.joint = joint
        self.layout = network.layout
        self.agent_ids = env_to_module.agent_ids
        self._pipelines = env_to_module, module_to_env
        self._no_action = np.zeros(self.layout.width, np.float32)
        self._is_recurrent = network.state_size > 0
        self._blank_state = np.zeros(network.state_size, np.float32)

    @property
    def observation_space(self) -> Space | None:
        return self.env_to_module.input_space

    @property
    def action_space(self) -> Space:
        return self.module_to_env.output_space

    @property
    def has_memory(self) -> bool:
        remembers = any(p.has_memory or any(c.lookback for c in p) for p in self._pipelines)
        return remembers or self._is_recurrent

    @property
    def initial_memory(self) -> dict[str, Array]:
        memory = {
            f"{pipeline.place}/{position}/{name}": blank
            for pipeline in self._pipelines
            for position in range(len(pipeline))
            for name, blank in pipeline.memory_of(position).items()
        }
        if self._needs_context:
            memory["previous_actions"] = self._no_action
        return memory | {"network": self._blank_state} if self._is_recurrent else memory

    @property
    def _needs_context(self) -> bool:
        return not (self.env_to_module.is_plain and self.module_to_env.is_plain)

    def trace(
        self, obs: Any, info: Mapping[str, Any] | None = None, agent_id: AgentId | None = None
    ) -> Trace:
        """Each transform's name, input and output, for a greedy step that starts an episode.

        Args:
            obs: a raw observation.
            info: the env's info, which may hold an `action_mask`.
            agent_id: the agent that observes it.

        Raises:
            ConfigError: `obs` does not fit the observation space.
        """
        steps, actor, network = Trace(), self.actor(agent_id), self.network
        observations, memory = actor.as_batch(obs, 0.0, info), actor.memory
        context = self._context_of(observations, memory, training=False)
        seen = steps.follow(self.env_to_module, observations.obs, context, memory)
        observed = self._network_input(seen, context.action_mask, observations, memory)
        decided = self.backend.sample_actions(observed, self.noise(None, 1))
        actions = self.layout.unflatten(decided["actions"])
        name = type(network.module if network.is_custom else network).__name__
        steps.note("network", name, seen, actions)
        steps.follow(self.module_to_env, actions, context, memory)
        return steps

    def __getstate__(self) -> dict[str, Any]:
        """The attributes to copy or pickle. Of the config, only this policy's own settings are
        kept: the run's may hold anything, such as hooks that cannot be pickled."""
        return vars(self) | {"config": for_one_policy(self.config, quietly=True), "_backend": None}

    @property
    def backend(self) -> FusedActor | PolicyNetwork:
        """The object that computes its decisions: the kernels, or else the network in torch."""
        if self._backend is None:
            if not self.network.is_custom:
                pack(self.network)
            self._backend = self.network
            if self.kernels:
                with suppress(Untraceable):
                    self._backend = FusedActor(self.network, self.env_to_module.output_space)
        elif isinstance(self._backend, FusedActor):
            fused = self._backend
            is_stale = not fused.program.watch.holds() if self.is_editable else fused.is_stale
            if is_stale:
                self._backend = self.network
        return self._backend

    def reconsider_kernels(self) -> None:
        """Trace the network again, since a learner may have changed it."""
        self._backend = None

    def _arrays(self) -> list[Array]:
        backend = self.backend
        if isinstance(backend, FusedActor):
            return backend.arrays
        return [tensor.numpy() for tensor in tensors_of(self.network)]

    def normaliser_state(self) -> State:
        """The statistics of the normalisers that are on."""
        return {name: s for name, one in self.network.normalisers.items() if (s := one.get_state())}

    def set_normaliser_state(self, state: State) -> None:
        """Take back what `normaliser_state` gave. A normaliser that has no state there is turned
        off, since the weights that come with it were trained without one."""
        for name, normaliser in self.network.normalisers.items():
            normaliser.set_state(state.get(name, {}))

    def portable_copy(self) -> "NeuralPolicy":
        """A copy that uses kernels where it can, like a loaded policy, so the two agree exactly."""
        policy = copy.deepcopy(self)
        policy.kernels = policy.is_editable = True
        return policy

    def explore_at(self, level: float | list[float]) -> None:
        """Set epsilon, or the deviation of the noise on actions, or both."""
        if level != self.network.exploration:
            vars(self.network)["exploration"] = level  # A module's attributes are slow to set.
            self.version += 1

    def preprocess(
        self,
        observations: Observations,
        memory: Memory,
        training: bool = False,
        split: int | None = None,
    ) -> Columns:
        pipeline, slots = self.env_to_module, observations.slots
        if pipeline.is_idle and self.module_to_env.is_plain and split is None:
            return self._network_input(observations.obs, observations.masks, observations, memory)
        context = self._context_of(observations, memory, training) if self._needs_context else None
        if split is None:
            obs = pipeline(observations.obs, context, memory, slots)
        else:
            stored = pipeline(observations.obs, context, memory, slots, range(split))
            obs = pipeline(stored, context, memory, slots, range(split, len(pipeline)))
        observed = self._network_input(
            obs, context.action_mask if context else observations.masks, observations, memory
        )
        if context is not None:
            observed["context"] = {name: getattr(context, name) for name in CONTEXT_COLUMNS}
        if split is not None:
            observed["stored"] = stored
        return observed

    def _network_input(
        self, obs: Tree, masks: Array | None, observations: Observations, memory: Memory
    ) -> Columns:
        slots = observations.slots
        observed: Columns = {"obs": obs, "slots": slots, "first": observations.first}
        if masks is not None:
            if masks.shape != (len(slots), self.layout.num_logits):
                raise ConfigError(
                    f"The action mask has {masks.shape[-1]} entries in shape {masks.shape}, but "
                    f"this policy has {len(slots)} rows and chooses among "
                    f"{self.layout.num_logits}. Translate it in an ObservationLambda whose output "
                    "has an 'action_mask', or set context.action_mask in a connector."
                )
            observed["action_mask"] = self.layout.usable_mask(masks.astype(bool, copy=False))
        if self._is_recurrent:
            observed["state_in"] = memory.read(
                "network", self._blank_state, slots, observations.first
            )
        return observed

    def _context_of(self, observations: Observations, memory: Memory, training: bool) -> Context:
        slots, first = observations.slots, observations.first
        previous = memory.read("previous_actions", self._no_action, slots, first)
        rewards = (observations.rewards * ~first).astype(np.float32)
        return Context(memory.agents[slots], first, rewards, previous, observations.masks, training)

    def rerun(self, steps: Sequence[tuple[Tree, Columns, Array]], split: int) -> Tree:
        """The network's input for the last of some consecutive steps from replay.

        The connectors from `split` on run again, with their current statistics. Each step has the
        input of the connector at `split`, the CONTEXT_COLUMNS, and `first`.
        """
        pipeline, rows = self.env_to_module, count_rows(steps[0][0])
        memory, slots = Memory(rows), np.arange(rows)
        remembering = [
            position for position in range(len(pipeline)) if pipeline.memory_of(position)
        ]
        for number, (stored, columns, first) in enumerate(steps, 1):
            context = Context(first=first, **columns) if columns else None
            # Earlier steps only have to fill the memories.
            stop = len(pipeline) if number == len(steps) else max(remembering, default=-1) + 1
            obs = pipeline(stored, context, memory, slots, range(split, stop))
        return obs

    def noise(self, generator: np.random.Generator | None, rows: int) -> Array:
        return self.network.noise(generator, rows) if generator else super().noise(None, rows)

    def select_actions(
        self, observed: Columns, noise: Array, memory: Memory, training: bool = False
    ) -> tuple[Columns, Tree]:
        decided, slots = self.backend.sample_actions(observed, noise), observed["slots"]
        if "imposed" in observed:
            decided = self._impose(observed, decided)
        if self._is_recurrent:
            memory.write("network", slots, decided.pop("state_out"))
        context = None
        if "context" in observed:
            memory.write("previous_actions", slots, self.layout.encode(decided["actions"]))
            mask = observed.get("action_mask")
            context = Context(
                first=observed["first"], action_mask=mask, training=training, **observed["context"]
            )
        actions = self.layout.unflatten(decided["actions"])
        if not self.module_to_env.is_idle:
            actions = self.module_to_env(actions, context, memory, slots)
        return decided, actions

    def _impose(self, observed: Columns, decided: Columns) -> Columns:
        """The decisions with the `imposed` actions: in the rows `is_imposed`, or else in all."""
        actions = self.as_network_actions(observed["imposed"])
        if (rows := observed.get("is_imposed")) is None:
            # The other columns describe the network's own actions, so they are dropped.
            kept = {"state_out": decided["state_out"]} if "state_out" in decided else {}
            return kept | {"actions": actions}
        logp = self.log_likelihood(observed, observed["imposed"], as_loss=True)
        decided["actions"][rows], decided["action_logp"][rows] = actions[rows], logp[rows]
        return decided | {"is_imposed": rows}

    @property
    def has_likelihood(self) -> bool:
        is_plain = all(isinstance(connector, ClipActions) for connector in self.module_to_env)
        return is_plain and not getattr(self.network, "is_noisy", False)

    def log_likelihood(self, observed: Columns, actions: Tree, as_loss: bool = False) -> Array:
        return network_log_likelihood(self, observed, actions, as_loss)

    def logp_of_draw(self, observed: Columns, decided: Columns, actions: Tree) -> Array | None:
        samples_softmax = type(self.network).noise is PolicyNetwork.noise
        if samples_softmax and not self.layout.num_values and self.has_likelihood:
            return np.asarray(decided["action_logp"], np.float64)
        return super().logp_of_draw(observed, decided, actions)

    def as_network_actions(self, actions: Tree) -> Array:
        """The network's actions that `module_to_env` would turn into these env actions."""
        for connector in self.module_to_env[::-1]:
            if not isinstance(connector, ClipActions):
                raise ConfigError(f"Logged actions cannot be traced back through {connector.name}.")
            actions = connector.invert(actions)
        return self.layout.to_action_dtype(self.layout.flatten(actions, scaled=False))

    def _statistics(self) -> State:
        return {p.place: p.get_state() for p in self._pipelines if p.has_statistics}

    def _set_statistics(self, statistics: State) -> None:
        for pipeline in self._pipelines:
            pipeline.set_state(statistics.get(pipeline.place, {}))

    def get_weights(self) -> dict[str, Array]:
        numbers = {
            name: np.array(holder[key]) for name, holder, key in _numbers_in(self._statistics())
        }
        for name, holder, key in _numbers_in(self.normaliser_state(), NORMALISERS):
            numbers[name] = holder[key]
        return self.network.get_state() | numbers

    def expected_weights(self, given: Collection[str]) -> dict[str, Array]:
        """The weights that those with the `given` names must match. A normaliser's statistics are
        expected only if some are given: weights that lack them turn it off."""
        weights = {k: v for k, v in self.get_weights().items() if not k.startswith(NORMALISERS)}
        for owner, normaliser in self.network.normalisers.items():
            if any(name.startswith(f"{NORMALISERS}{owner}.") for name in map(str, given)):
                weights |= {f"{NORMALISERS}{owner}.{k}": v for k, v in normaliser.moments().items()}
        return weights

    def _load_weights(self, weights: Mapping[str, Array]) -> None:
        self.network.set_state(weights)
        normalisers = State()
        for name in (name for name in weights if name.startswith(NORMALISERS)):
            _, owner, key = name.split(".")
            normalisers.setdefault(owner, {})[key] = np.array(weights[name], np.float64)
        self.set_normaliser_state(normalisers)
        statistics = copy.deepcopy(self._statistics())
        for name, holder, key in _numbers_in(statistics):
            old, new = holder[key], np.array(weights[name])
            holder[key] = new.astype(old.dtype) if isinstance(old, np.ndarray) else new.tolist()
        self._set_statistics(statistics)

    def pop_stats(self) -> tuple[list[dict[str, Any]] | None, dict[str, float]]:
        gained = any(pipeline.has_statistics for pipeline in self._pipelines)
        deltas = [pipeline.take_deltas() for pipeline in self._pipelines] if gained else None
        return deltas, self.env_to_module.take_timers() | self.module_to_env.take_timers()

    def merge_deltas(self, deltas: list[Any]) -> None:
        for pipeline, *by_runner in zip(self._pipelines, *deltas, strict=True):
            pipeline.merge_deltas(by_runner)
        self.version += 1

    def snapshot(self) -> Any:
        normalisers = [one.snapshot() for one in self.network.normalisers.values()]
        return (
            self._arrays(),
            normalisers,
            self.network.exploration,
            self.updates,
            self._statistics(),
        )

    def load_snapshot(self, snapshot: Any) -> None:
        arrays, normalisers, exploration, self.updates, statistics = snapshot
        vars(self.network)["exploration"] = exploration
        if len(targets := self._arrays()) != len(arrays):  # Only one of the two acts by kernel.
            flat = np.concatenate([array.ravel() for array in arrays])
            parts = np.split(flat, np.cumsum([target.size for target in targets])[:-1])
            arrays = [part.reshape(t.shape) for part, t in zip(parts, targets, strict=True)]
        for target, source in zip(targets, arrays, strict=True):
            target[...] = source
        for normaliser, source in zip(self.network.normalisers.values(), normalisers, strict=True):
            normaliser.load_snapshot(source)
        if statistics:
            self._set_statistics(statistics)

    def get_state(self) -> State:
        return {
            "network": self.network.get_state(),
            "exploration": self.network.exploration,
            "masked": self.masked,
            "normalisers": self.normaliser_state(),
            "statistics": copy.deepcopy(self._statistics()),
        }

    def set_state(self, state: State) -> None:
        self.network.set_state(state["network"])
        self.network.exploration, self.masked = state["exploration"], state["masked"]
        self._set_statistics(state["statistics"])
        self.set_normaliser_state(state.get("normalisers", {}))
        self.version += 1


def _numbers_in(state: State, prefix: str = "") -> Iterator[tuple[str, State, str]]:
    """The dotted name of each number, array or list of them, and the dict and key that hold it."""
    for key, value in state.items():
        if isinstance(value, dict):
            yield from _numbers_in(value, f"{prefix}{key}.")
        elif all(
            isinstance(x, int | float | np.number | np.ndarray)
            for x in (value if isinstance(value, list) else [value])
        ):
            yield f"{prefix}{key}", state, key
