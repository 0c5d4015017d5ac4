"""One policy's share of a runner."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rondo.connectors.memory import Memory
from rondo.envs.batch import EnvBatch, Observations
from rondo.envs.spaces import stack
from rondo.experience.table import Table
from rondo.experience.writer import OutcomeWriter, TableWriter
from rondo.maths.trees import Columns, State, Tree, tree_from_state, tree_to_state
from rondo.policy.building import warm_up
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.sampling.infos import InfoReader
from rondo.sampling.joint import JointLog, Move, Presence
from rondo.sampling.recording import Digester, MakeDigester, Recording

_MOST_NOISE = 2**16  # Numbers drawn at once.


@dataclass(frozen=True)
class Role:
    """A policy as runners use it. It has a `recording` if it has a learner."""

    policy: Policy
    explores: bool
    recording: Recording | None
    make_digester: MakeDigester | None = None

    def copied(self) -> "Role":
        """This role, with a copy of the policy that is ready to act."""
        policy = copy.deepcopy(self.policy)
        if isinstance(policy, NeuralPolicy):
            warm_up(policy)  # Now, so that compiling is never taken for a hang.
        return Role(policy, self.explores, self.recording, self.make_digester)


class HeldRole(NamedTuple):
    """A `Role` without its policy, for a runner that holds that policy already."""

    explores: bool
    recording: Recording | None


class Lane:
    """One policy in one runner: the observations that await its decision, and its rows so far."""

    def __init__(
        self, role: Role, generator: np.random.Generator, envs: EnvBatch, presence: Presence
    ) -> None:
        self.generator = generator
        self.saw_mask = False
        self.digester: Digester | None = None
        self.cast(role)
        self.move_to(envs, presence)
        self.expect(0)

    def cast(self, role: Role) -> None:
        """Act with this role's policy from now on. Memories and rows are kept."""
        self.policy = role.policy
        self.explores, self.recording = role.explores, role.recording
        before, self.digester = (
            self.digester,
            role.make_digester(self.policy) if role.make_digester else None,
        )
        if before is not None and self.digester is not None:
            self.digester.set_state(before.get_state())
        self._imitates = role.recording is not None and role.recording.imitates
        self._trains = role.recording is not None
        self._split = role.recording.split if role.recording else None

    def move_to(self, envs: EnvBatch, presence: Presence) -> None:
        """Act in other envs from now on."""
        self._envs, self._presence = envs, presence
        known = {agent: place for place, agent in enumerate(self.policy.agent_ids)}
        self._agents = np.tile(
            [known.get(agent, -1) for agent in envs.roster.agents], envs.num_envs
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
        if (recording := self.recording) is not None and not recording.shared:
            if recording.next_obs or recording.info_keys:
                self._outcomes = OutcomeWriter(recording.next_obs)
            if recording.info_keys:
                self._infos = InfoReader(self._envs, recording.info_keys)
            self._writer = self._outcomes or TableWriter()
            if recording.central is not None:
                self._joint = JointLog(self._envs, recording, self._presence)

    def expect(self, rows: int) -> None:
        """Begin a fragment. Noise is drawn for many steps at once, and what is left is dropped,
        so that the generator is the only state between fragments."""
        self._noise_rows = min(rows, _MOST_NOISE // self.policy.layout.width)
        self._noise_left = 0

    def _look(self, seen: Observations, ending: bool) -> tuple[Columns, Columns]:
        """What the policy decides on, and what is written down of it."""
        observed = self.policy.observe(seen, self._memory, self._trains, self._split)
        if seen.masks is not None:
            self.saw_mask = True
        if self._joint is not None:
            observed["joint_row"] = self._joint.note(seen.slots, ending)
        if self._split is not None:
            stored = observed.pop("stored")
            return observed, {**observed, "obs": stored}
        if "context" in observed:
            return observed, {name: observed[name] for name in observed if name != "context"}
        return observed, observed

    def observe(self, seen: Observations) -> None:
        """Take the observations that the next `decide` acts on."""
        self.pending, written = self._look(seen, ending=False)
        if self._writer is not None:
            self._writer.observe(written, seen.rewards)
            if self._infos is not None:
                self._note_infos(seen)

    def _note_infos(self, seen: Observations) -> None:
        assert self._outcomes is not None and self._infos is not None
        if len(rows := np.flatnonzero(~seen.first)):  # No action led to a first observation.
            self._outcomes.note_infos(rows, self._infos.read(seen.slots[rows].tolist()))

    def decide(self) -> Move:
        """Choose and record the actions for the pending observations."""
        observed, self.pending = self.pending, None
        assert observed is not None
        slots = observed["slots"]
        if self._imitates:
            recorded = [self._envs.env_at(slot).recorded_action() for slot in slots.tolist()]
            observed = observed | {"imposed": stack(self.policy.action_space, recorded)}
        if self._noise_left < len(slots):
            self._noise_left = max(self._noise_rows, len(slots))
            generator = self.generator if self.explores else None
            self._noise = self.policy.noise(generator, self._noise_left)
        rows = slice(self._noise_left - len(slots), self._noise_left)
        self._noise_left = rows.start
        decided, actions = self.policy.decide(
            observed, self._noise[rows], self._memory, self._trains
        )
        if self._writer is not None:
            self._writer.decide(decided if self._split is None else {"actions": decided["actions"]})
        return slots, actions, decided.get("actions")

    def terminate(self, slot: int, reward: float) -> None:
        """End one agent's episode, with nothing to bootstrap from."""
        if self._writer is not None:
            self._writer.terminate(slot, reward)
            if self._outcomes is not None:
                infos = None if self._infos is None else self._infos.read([slot])
                self._outcomes.note_final(self._final_obs(slot), infos)

    def _final_obs(self, slot: int) -> Tree | None:
        assert self.recording is not None
        if not self.recording.next_obs or slot in self._envs.unobserved_ends:
            return None
        (seen,) = self._envs.last_seen(np.array([slot]))
        # Not as training, so that no statistics count it. The slot's memory is reset next.
        observed = self.policy.observe(seen, self._memory, False, self._split)
        return observed["obs" if self._split is None else "stored"]

    def truncate(self, seen: Observations) -> None:
        """End these agents' episodes, with last observations to bootstrap from."""
        if self._writer is not None:
            self._writer.truncate(self._look(seen, ending=True)[1], seen.rewards)
            if self._infos is not None:
                self._note_infos(seen)

    def cut(self) -> Table | None:
        """Take the closed rows out, if there are any."""
        if self._writer is None:
            return None
        table = self._writer.cut(self.policy.updates)
        if table is not None and self._joint is not None:
            self._joint.attach(table, self._writer.held("joint_row"))
        return table

    def form(self) -> list[Any]:
        """A description of the recorded columns, which a saved state must match to be loaded."""
        if (recording := self.recording) is None:
            return []
        members = list(recording.central.members) if recording.central else None
        form = [recording.split, members, list(recording.ours), recording.state_space is None]
        if recording.next_obs or recording.info_keys:
            return [*form, recording.next_obs, list(recording.info_keys)]
        return form

    def get_state(self) -> State:
        """The agents' memories, the pending observations, and the rows not yet handed over."""
        return {
            "form": self.form(),
            "digester": None if self.digester is None else copy.deepcopy(self.digester.get_state()),
            "memory": self._memory.get_state(),
            "pending": None if self.pending is None else tree_to_state(self.pending),
            "writer": None if self._writer is None else self._writer.get_state(),
            "joint": None if self._joint is None else self._joint.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Take back what `get_state` gave."""
        if self.digester is not None:
            self.digester.set_state(state["digester"])
        self._memory.set_state(state["memory"])
        self.pending = None if state["pending"] is None else tree_from_state(state["pending"])
        if self._writer is not None:
            self._writer.set_state(state["writer"])
        if self._joint is not None:
            self._joint.set_state(state["joint"])
