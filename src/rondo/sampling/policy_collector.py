"""One policy's acting and recording within a runner."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from rondo.connectors.memory import Memory
from rondo.envs.batch import EnvBatch, Observations
from rondo.envs.spaces import stack
from rondo.experience.table import Table
from rondo.experience.writer import OutcomeWriter, TableWriter
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    Tree,
    map_tree,
    put,
    take,
    tree_from_state,
    tree_to_state,
)
from rondo.policy.building import warm_up
from rondo.policy.neural import NeuralPolicy
from rondo.policy.on_gpu import GpuPolicy
from rondo.policy.policy import Policy
from rondo.sampling.data_spec import DataSpec, MakePostprocessor, RunnerPostprocessor
from rondo.sampling.infos import InfoReader
from rondo.sampling.team_rows import JointLog, Move, Presence

_MOST_NOISE = 2**16  # Numbers drawn at once.


@dataclass(frozen=True)
class CollectorSpec:
    """A policy as runners use it. It has a `data_spec` if it has a learner."""

    policy: Policy
    explores: bool
    data_spec: DataSpec | None
    make_postprocessor: MakePostprocessor | None = None
    gpu: torch.device | None = None  # Where its network computes, if not on the CPU.

    def copied(self) -> "CollectorSpec":
        """This spec, with a copy of the policy that is ready to act."""
        policy = copy.deepcopy(self.policy)
        if isinstance(policy, NeuralPolicy):
            policy = policy if self.gpu is None else GpuPolicy(policy, self.gpu)
            warm_up(policy)  # Now, so that compiling is never taken for a hang.
        return CollectorSpec(policy, self.explores, self.data_spec, self.make_postprocessor)


class CollectorSettings(NamedTuple):
    """A `CollectorSpec` without its policy, for a runner that holds that policy already."""

    explores: bool
    data_spec: DataSpec | None


class PolicyCollector:
    """One policy in one runner: the observations that await its decision, and its rows so far."""

    def __init__(
        self,
        collector_spec: CollectorSpec,
        generator: np.random.Generator,
        envs: EnvBatch,
        presence: Presence,
    ) -> None:
        self.generator = generator
        self.saw_mask = False
        self.postprocessor: RunnerPostprocessor | None = None
        self.set_policy(collector_spec)
        self.move_to(envs, presence)
        self.begin_fragment(0)

    def set_policy(self, collector_spec: CollectorSpec) -> None:
        """Act with this spec's policy from now on. Memories and rows are kept."""
        self.policy = collector_spec.policy
        self.explores = collector_spec.explores
        self.data_spec = data_spec = collector_spec.data_spec
        before, make = self.postprocessor, collector_spec.make_postprocessor
        self.postprocessor = make(self.policy) if make else None
        if before is not None and self.postprocessor is not None:
            self.postprocessor.set_state(before.get_state())
        self._uses_dataset_actions = data_spec is not None and data_spec.uses_dataset_actions
        self._trains = data_spec is not None
        self._split = data_spec.split if data_spec else None

    def move_to(self, envs: EnvBatch, presence: Presence) -> None:
        """Act in other envs from now on."""
        self._envs, self._presence = envs, presence
        known = {agent: place for place, agent in enumerate(self.policy.agent_ids)}
        self._agents = np.tile(
            [known.get(agent, -1) for agent in envs.env_spec.agents], envs.num_envs
        )
        self.clear()

    def clear(self) -> None:
        """Drop all memories and rows, as when the episodes restart."""
        self.pending: Columns | None = None
        self._memory = Memory(self._envs.num_slots, self._agents)
        self._writer: TableWriter | None = None
        self._outcomes: OutcomeWriter | None = None  # The writer again, if it is one of these.
        self._infos: InfoReader | None = None
        self._joint: JointLog | None = None
        if (data_spec := self.data_spec) is not None and not data_spec.shared:
            if data_spec.next_obs or data_spec.info_keys:
                self._outcomes = OutcomeWriter(data_spec.next_obs)
            if data_spec.info_keys:
                self._infos = InfoReader(self._envs, data_spec.info_keys)
            self._writer = self._outcomes or TableWriter()
            if data_spec.central is not None:
                self._joint = JointLog(self._envs, data_spec, self._presence)

    def begin_fragment(self, rows: int) -> None:
        """Begin a fragment. Noise is drawn for many steps at once, and what is left is dropped,
        so that the generator is the only state between fragments."""
        self._noise_rows = min(rows, _MOST_NOISE // self.policy.layout.width)
        self._noise_left = 0

    def _preprocess(self, observations: Observations, ending: bool) -> tuple[Columns, Columns]:
        """The columns that the policy acts on, and those that are recorded."""
        observed = self.policy.preprocess(observations, self._memory, self._trains, self._split)
        if observations.masks is not None:
            self.saw_mask = True
        if self._joint is not None:
            observed["joint_row"] = self._joint.note(observations.slots, ending)
        if self._split is not None:
            stored = observed.pop("stored")
            return observed, {**observed, "obs": stored}
        if "context" in observed:
            return observed, {name: observed[name] for name in observed if name != "context"}
        return observed, observed

    def observe(self, observations: Observations) -> None:
        """Take the observations that the next `act` acts on."""
        self.pending, written = self._preprocess(observations, ending=False)
        if self._writer is not None:
            self._writer.write_observations(written, observations.rewards)
            if self._infos is not None:
                self._note_infos(observations)

    def _note_infos(self, observations: Observations) -> None:
        assert self._outcomes is not None and self._infos is not None
        rows = np.flatnonzero(~observations.first)  # No action led to a first observation.
        if len(rows):
            self._outcomes.note_infos(rows, self._infos.read(observations.slots[rows].tolist()))

    def act(self) -> Move:
        """Choose and record the actions for the pending observations."""
        observed, self.pending = self.pending, None
        assert observed is not None
        slots = observed["slots"]
        if self._uses_dataset_actions:
            recorded = [self._envs.env_at(slot).recorded_action() for slot in slots.tolist()]
            observed = observed | {"imposed": stack(self.policy.action_space, recorded)}
        elif self._envs.imposed:
            observed = observed | self._imposed(slots.tolist())
        decided, actions = self.policy.select_actions(
            observed, self.take_noise(len(slots)), self._memory, self._trains
        )
        if "is_imposed" in observed:  # The env gets them unchanged, even from a scripted policy.
            rows = np.flatnonzero(observed["is_imposed"])
            actions = map_tree(np.array, actions)
            put(actions, rows, take(observed["imposed"], rows))
        if self._writer is not None:
            self._writer.write_decisions(
                decided if self._split is None else {"actions": decided["actions"]}
            )
        return slots, actions, decided.get("actions")

    def _imposed(self, slots: list[int]) -> Columns:
        """The actions that the envs impose on some of these slots, and which those are."""
        imposed = self._envs.imposed
        if not (given := [imposed[slot] for slot in slots if slot in imposed]):
            return {}
        actions = stack(self.policy.action_space, [imposed.get(slot, given[0]) for slot in slots])
        return {"imposed": actions, "is_imposed": np.array([slot in imposed for slot in slots])}

    def take_noise(self, rows: int, steps: int = 1) -> Array:
        """Noise for up to `steps` steps of `rows` decisions, with the first step's at the end."""
        if self._noise_left < rows:
            self._noise_left = max(self._noise_rows, rows)
            generator = self.generator if self.explores else None
            self._noise = self.policy.noise(generator, self._noise_left)
        stop = self._noise_left
        self._noise_left -= rows * min(steps, stop // rows)
        return self._noise[self._noise_left : stop]

    def write_steps(
        self,
        observations: Observations | None,
        last_looks: Array,
        decided: Columns,
        endings: Array,
        last_rewards: Array,
        final: Observations | None,
    ) -> None:
        """Record many steps that a kernel took, from the pending observations on.

        Args:
            observations: the later ones, if any, but for those that `observe` will be given next.
            last_looks: which of those are the final observations of truncated episodes.
            decided: the decisions for the pending observations and for the other later ones.
            endings: for each termination, its slot and how many of `observations` came before it.
            last_rewards: the reward of each termination.
            final: the observation of each, if the learner asks for `next_obs`.
        """
        if (writer := self._writer) is None:
            return
        writer.write_decisions(decided if self._split is None else {"actions": decided["actions"]})
        if len(endings):
            writer.terminate_many(endings[:, 0], last_rewards, endings[:, 1])
        if final is not None and self._outcomes is not None:
            self._outcomes.note_final(self._as_stored(final), None, len(endings))
        if observations is not None:
            written = self._preprocess(observations, ending=False)[1]
            writer.write_steps(written, observations.rewards, last_looks)

    def terminate(self, slot: int, reward: float) -> None:
        """End one agent's episode, with nothing to bootstrap from."""
        if self._writer is not None:
            self._writer.terminate(slot, reward)
            if self._outcomes is not None:
                self._note_final(self._outcomes, [slot])

    def abandon(self, slot: int) -> None:
        """End one agent's episode at its last observation, since what followed is unknown."""
        if self._writer is not None:
            self._writer.abandon(slot)

    def terminate_many(self, slots: list[int]) -> None:
        """`terminate` for each of these agents, which all have a final observation."""
        if self._writer is not None:
            rows = np.array(slots)
            self._writer.terminate_many(rows, self._envs.rewards[rows])
            if self._outcomes is not None:
                self._note_final(self._outcomes, slots)

    def _note_final(self, outcomes: OutcomeWriter, slots: list[int]) -> None:
        assert self.data_spec is not None
        infos = None if self._infos is None else self._infos.read(slots)
        obs = None
        if self.data_spec.next_obs and slots[0] not in self._envs.unobserved_ends:
            obs = self._as_stored(*self._envs.final_observations(np.array(slots)))
        outcomes.note_final(obs, infos, len(slots))

    def _as_stored(self, observations: Observations) -> Tree:
        # Not as training, so that no statistics count it. The slot's memory is reset next.
        observed = self.policy.preprocess(observations, self._memory, False, self._split)
        return observed["obs" if self._split is None else "stored"]

    def truncate(self, observations: Observations) -> None:
        """End these agents' episodes, with last observations to bootstrap from."""
        if self._writer is not None:
            written = self._preprocess(observations, ending=True)[1]
            self._writer.truncate(written, observations.rewards)
            if self._infos is not None:
                self._note_infos(observations)

    def cut(self) -> Table | None:
        """Take the closed rows out, if there are any."""
        if self._writer is None:
            return None
        table = self._writer.cut(self.policy.updates)
        if table is not None and self._joint is not None:
            self._joint.attach(table, self._writer.held("joint_row"))
        return table

    def schema(self) -> list[Any]:
        """A description of the recorded columns, which a saved state must match to be loaded."""
        if (data_spec := self.data_spec) is None:
            return []
        members = list(data_spec.central.members) if data_spec.central else None
        schema = [
            data_spec.split,
            members,
            list(data_spec.policy_ids),
            data_spec.state_space is None,
        ]
        if data_spec.next_obs or data_spec.info_keys:
            return [*schema, data_spec.next_obs, list(data_spec.info_keys)]
        return schema

    def get_state(self) -> State:
        """The agents' memories, the pending observations, and the rows not yet handed over."""
        return {
            "form": self.schema(),
            "digester": None
            if self.postprocessor is None
            else copy.deepcopy(self.postprocessor.get_state()),
            "memory": self._memory.get_state(),
            "pending": None if self.pending is None else tree_to_state(self.pending),
            "writer": None if self._writer is None else self._writer.get_state(),
            "joint": None if self._joint is None else self._joint.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        if self.postprocessor is not None:
            self.postprocessor.set_state(state["digester"])
        self._memory.set_state(state["memory"])
        self.pending = None if state["pending"] is None else tree_from_state(state["pending"])
        if self._writer is not None:
            self._writer.set_state(state["writer"])
        if self._joint is not None:
            self._joint.set_state(state["joint"])
