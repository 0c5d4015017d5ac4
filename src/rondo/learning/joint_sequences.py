"""From a replay of joint rows to sequences of a team's steps, as QMIX reads them."""

import numpy as np

from rondo.envs.spaces import allocate
from rondo.envs.team import Team
from rondo.experience.replay import Replay
from rondo.experience.samplers import Transitions
from rondo.learning.central_critic import JointInput
from rondo.learning.joint_batches import JointBatches
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Array, Columns, Tree, map_tree, take
from rondo.policy.building import default_flattening
from rondo.sampling.team_rows import NOT_OURS


class JointSequences(JointBatches):
    """The transform of a team's replay into sequences of steps, end to end.

    Of the batch, these have an entry for each step, and then for each member:
        acting: whether it is the learner's, and acted. actions: what it played, encoded.
    `joint` has each step's `joint_input`, if there is one. `seen` has for each policy None, or its
    agents' `places` (flat over step and member), `masks` and `obs`. With memory, `obs` is the
    arguments of a `History`.

    These have an entry for each step that counts in the loss:
        now, next: its place among the steps, and that of the step that its n steps led to.
        rewards: the team's. discounts, weights: as in any replay.
        successors: the place of `next` among those that count, or -1 where a trace must stop.
    """

    def __init__(self, spec: LearnerSpec, team: Team, joint_input: JointInput | None) -> None:
        flattening = default_flattening(spec.settings)
        super().__init__(spec.policies, spec.mapping, team, frozenset(), flattening)
        self.joint_input = joint_input
        self.state_space = None if joint_input is None else joint_input.state_space
        self.memory_size = max(policy.network.state_size for policy in self._policies)

    def example(self) -> Columns:
        """One row of every column that the replay must keep."""
        columns = super().example()
        del columns["barrier"]  # The team's rewards go on when one of its agents ends.
        if self.state_space is not None:
            columns["state"] = allocate(self.state_space, 1)
        if self.memory_size:
            shape = 1, len(self._team.members), self.memory_size
            columns["state_in"] = np.zeros(shape, np.float32)
        return columns

    def __call__(self, replay: Replay, sampled: Transitions) -> Columns:
        """The batch of the sampled sequences."""
        columns, sequences = replay.columns, sampled.sequences
        assert sequences is not None
        rows, now, after = sequences.rows, sequences.now, sequences.next
        is_own = columns["driver"][rows] != NOT_OURS
        present, acting = columns["present"][rows] & is_own, columns["acting"][rows] & is_own
        moment = self._team_at(replay, rows, rows, present)
        starts = np.zeros(len(rows), bool)
        starts[sequences.lengths.cumsum() - sequences.lengths] = True
        seen = list[Columns | None]()
        for policy, found, masks in zip(
            self._policies, moment["seen"], moment["masks"], strict=False
        ):
            if found is None:
                seen.append(None)
                continue
            places, obs = found
            if size := policy.network.state_size:
                obs = self._as_sequences(replay, rows, starts, places, obs, size)
            seen.append({"places": places, "masks": masks, "obs": obs})
        counted = np.full(len(rows), -1)
        counted[now] = np.arange(len(now))
        # The later rewards lack those of an agent that was truncated. Only its value has them.
        goes_on = (sampled.discounts > 0) & (present == acting).all(1)[after]
        return {
            "seen": tuple(seen),
            "acting": acting,
            "actions": moment["actions"] > 0,
            "joint": self._joint(columns, rows),
            "now": now,
            "next": after,
            "successors": np.where(goes_on, counted[after], -1),
            "rewards": sampled.rewards.sum(1),
            "discounts": sampled.discounts,
            "weights": sampled.weights,
        }

    def _joint(self, columns: Columns, rows: Array) -> Array | None:
        if self.joint_input is None:
            return None
        names = ["obs", "present"] if self.state_space is None else ["state"]
        return self.joint_input({name: take(columns[name], rows) for name in names})

    def _as_sequences(
        self, replay: Replay, rows: Array, starts: Array, places: Array, obs: Tree, size: int
    ) -> Tree:
        """Some agents' observations as padded sequences, each within one life of one agent."""
        step, member = np.divmod(places, len(self._team.members))
        order = np.argsort(member, kind="stable")
        step, member = step[order], member[order]
        is_born = replay.columns["agent_first"][rows[step], member]
        begins = starts[step] | is_born
        begins[0] = True
        begins[1:] |= (np.diff(member) != 0) | (np.diff(step) != 1)
        lengths = np.diff(np.flatnonzero(begins), append=len(begins))
        mask = np.arange(lengths.max()) < lengths[:, None]

        def padded(flat: Array) -> Array:
            steps = np.zeros((*mask.shape, *flat.shape[1:]), flat.dtype)
            steps[mask] = flat[order]
            return steps

        stored = replay.columns["state_in"][rows[step[begins]], member[begins], :size]
        return map_tree(padded, obs), stored * ~is_born[begins, None], mask, np.argsort(order)
