"""Joint rows, for central critics: an env step with a place for each member of a team."""

from collections.abc import Callable, Mapping

import numpy as np

from rondo.envs.batch import EnvBatch, Observations, StepResult
from rondo.envs.state import StateReader
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.experience.writer import TableWriter
from rondo.maths.trees import (
    Array,
    Columns,
    State,
    Tree,
    concatenate,
    count_rows,
    take,
    tree_from_state,
    tree_to_state,
)
from rondo.networks.actions import ActionLayout
from rondo.sampling.data_spec import DataSpec

NOT_OURS = -1
Move = tuple[Array, Tree, Array | None]  # Slots, the env's actions, and the network's.


class Presence:
    """By slot: who is `alive`, and who is `present`, which adds those just truncated."""

    def __init__(self, envs: EnvBatch, policy_of: Callable[[int], str]) -> None:
        self._by_env, self._policy_of = (envs.num_envs, envs.num_agents), policy_of
        self.alive, self.present = np.zeros((2, envs.num_slots), bool)

    def read_by(self, data_spec: DataSpec, slots: Array) -> tuple[Array, Array]:
        """Which of a team's slots its critic reads now, and each one's place in `policy_ids`."""
        assert data_spec.central is not None
        places = {policy_id: place for place, policy_id in enumerate(data_spec.policy_ids)}
        present, policy_index = self.present[slots], np.full(slots.shape, NOT_OURS, np.int16)
        policy_index[present] = [
            places.get(self._policy_of(s), NOT_OURS) for s in slots[present].tolist()
        ]
        extra_agents = [member in data_spec.extra_agents for member in data_spec.central.members]
        return present & ((policy_index != NOT_OURS) | extra_agents), policy_index

    def drives(self, data_spec: DataSpec, slots: Array, among: Array) -> Array:
        """Which of these slots, `among` some whose agents have acted, are the learner's."""
        is_ours = among.copy()
        is_ours[among] = [self._policy_of(s) in data_spec.policy_ids for s in slots[among].tolist()]
        return is_ours

    def clear(self) -> None:
        """Mark everyone as absent."""
        self.alive[:] = self.present[:] = False

    def after_step(self, step_result: StepResult) -> None:
        """Remove the agents that a step has ended."""
        self.alive[step_result.terminated + step_result.abandoned] = False
        self.present[:] = self.alive
        self.alive[step_result.truncated] = False

    def after_resets(self, finished: list[int], waiting: list[Observations]) -> None:
        """Empty the `finished` envs, and add the agents that now wait to act."""
        self.present.reshape(self._by_env)[finished] = False
        for observations in waiting:
            self.alive[observations.slots] = self.present[observations.slots] = True


class JointLog:
    """The joint rows that a policy's own rows point at, through their column `joint_row`."""

    def __init__(self, envs: EnvBatch, data_spec: DataSpec, presence: Presence) -> None:
        self._envs, self._data_spec, self._presence = envs, data_spec, presence
        space = data_spec.state_space
        self._states = None if space is None else StateReader(envs, space)
        self._blocks: list[Columns] = []
        self._start = self._stop = 0

    def note(self, slots: Array, ending: bool) -> Array:
        """Log the envs of these slots as they are now, and return each slot's joint row."""
        envs, team = self._envs, self._data_spec.central
        assert team is not None
        involved, row_of_slot = np.unique(slots // envs.num_agents, return_inverse=True)
        if self._states is not None:
            self._blocks.append({"state": self._states.read(involved, ending)})
        else:
            members = team.slots(involved, envs.num_agents)
            obs = tuple(envs.peek(members[:, space_group]) for space_group in team.space_groups)
            present, _ = self._presence.read_by(self._data_spec, members)
            self._blocks.append({"obs": obs, "present": present})
        self._stop += len(involved)
        return row_of_slot + (self._stop - len(involved))

    def attach(self, table: Table, still_needed: Array) -> None:
        """Give `table` its joint rows, and forget those before the first that is still needed."""
        table.joint = concatenate(self._blocks)
        table.columns["joint_row"] -= self._start
        table.tail["joint_row"] -= self._start
        keep = int(still_needed.min(initial=self._stop))
        self._blocks = [take(table.joint, np.arange(keep, self._stop) - self._start)]
        self._start = keep

    def get_state(self) -> State:
        """The joint rows that are still needed."""
        states = None if self._states is None else tree_to_state(self._states.latest)
        return {
            "blocks": tree_to_state(tuple(self._blocks)),
            "start": self._start,
            "states": states,
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._blocks, self._start = list(tree_from_state(state["blocks"])), state["start"]
        self._stop = self._start + sum(map(count_rows, self._blocks))
        if self._states is not None:
            self._states.latest = tree_from_state(state["states"])


class JointWriter:
    """The writer of one Table for several policies. Its slots are envs, and each row has:

    obs, action_masks, actions: by space group; raw observations, and encoded actions.
    present: who observed, be it to act or because it was truncated. acting: who acts.
    driver: each member's policy, as a place in `policy_ids`, or NOT_OURS.
    agent_first: whose episode starts here. rewards, last_rewards: each member's.
    state, state_in: if asked for, the env's state, and each member's memory before it acted.

    An env has rows only while one of the learner's own agents is alive in it.
    """

    def __init__(self, envs: EnvBatch, data_spec: DataSpec, presence: Presence) -> None:
        assert data_spec.central is not None
        self.data_spec, self._presence = data_spec, presence
        self._envs, self._team = envs, data_spec.central
        self._slots = self._team.slots(np.arange(envs.num_envs), envs.num_agents)
        self._layouts = [ActionLayout(actions) for _, actions in self._team.spaces(envs.env_spec)]
        space = data_spec.state_space
        self._states = None if space is None else StateReader(envs, space)
        self.clear()

    def clear(self) -> None:
        """Drop all rows, as when the episodes restart."""
        self._writer = TableWriter()
        self._active = np.zeros(self._envs.num_envs, bool)
        self._acting = np.zeros(self._slots.shape, bool)
        self._rewards = np.zeros(self._slots.shape)
        self._truncated: list[Observations] = []

    def _joint_rows(self, groups: list[Observations]) -> Columns:
        """All envs' rows, given the observations that await an action."""
        envs, slots = self._envs, self._slots
        acting, first = np.zeros(envs.num_slots, bool), np.zeros(envs.num_slots, bool)
        masks = [np.ones((envs.num_slots, layout.num_logits), bool) for layout in self._layouts]
        for observations in groups:
            acting[observations.slots], first[observations.slots] = True, observations.first
            group = envs.group_of_slot[observations.slots[0]]
            if observations.masks is not None and group in self._team.groups:
                space_group = self._team.groups.index(group)
                masks[space_group][observations.slots] = self._layouts[space_group].usable_mask(
                    observations.masks
                )
        present, policy_index = self._presence.read_by(self.data_spec, slots)
        alive = self._presence.alive[slots]
        return {
            "obs": tuple(
                envs.peek(slots[:, space_group]) for space_group in self._team.space_groups
            ),
            "action_masks": tuple(
                m[slots[:, s]] for m, s in zip(masks, self._team.space_groups, strict=True)
            ),
            "present": present,
            "acting": acting[slots] & present & alive,
            "agent_first": first[slots],
            "driver": policy_index,
            "last_rewards": self._rewards.astype(np.float32),
            # Sums over n steps stop where an agent ends, since it may come back for another life.
            "barrier": ((present | self._acting & self._active[:, None]) & ~alive).any(axis=1),
            "slots": np.arange(envs.num_envs),
            "first": ~self._active,
        }

    def observe(self, groups: list[Observations]) -> None:
        """Open a row for each env in which one of the learner's agents is to act."""
        rows = self._joint_rows(self._truncated + groups)
        moving, self._truncated = self._envs.moving, []
        self._acting = np.where(moving[:, None], rows["acting"], self._acting)
        waiting = rows["present"] & self._presence.alive[self._slots] & ~self._acting
        if waiting.any():
            agent = self._envs.env_spec.agents[self._team.members[np.argwhere(waiting)[0, 1]]]
            raise turn_based_refusal(
                self.data_spec.policy_ids[0], f"agent {agent!r} skipped a step"
            )
        self._active = (self._acting & (rows["driver"] != NOT_OURS)).any(axis=1)
        if len(envs := np.flatnonzero(self._active & moving)):
            self._writer.write_observations(self._rows_of(rows, envs, False), self._rewards[envs])

    def _rows_of(self, rows: Columns, envs: Array, ending: bool) -> Columns:
        taken: Columns = take(rows, envs)
        if self._states is not None:
            taken["state"] = self._states.read(envs, ending)
        return taken

    def write_actions(self, moves: Mapping[str, Move], observed: Mapping[str, Columns]) -> None:
        """Record every member's action, given each policy's move and what it had observed."""
        envs = self._envs
        if not (opened := self._active & envs.moving).any():
            return
        actions = [np.zeros((envs.num_slots, layout.width), np.float32) for layout in self._layouts]
        for policy_id, (slots, played, chosen) in moves.items():
            if (group := envs.group_of_slot[slots[0]]) in self._team.groups:
                space_group = self._team.groups.index(group)
                layout = self._layouts[space_group]
                if policy_id in self.data_spec.policy_ids and chosen is not None:
                    actions[space_group][slots] = layout.encode(chosen)
                else:
                    actions[space_group][slots] = layout.encode(layout.flatten(played))
        slots = self._slots[opened]
        by_space_group = zip(actions, self._team.space_groups, strict=True)
        decided: Columns = {"actions": tuple(a[slots[:, span]] for a, span in by_space_group)}
        if size := self.data_spec.memory_size:
            memories = np.zeros((envs.num_slots, size), np.float32)
            for policy_id in self.data_spec.policy_ids:
                if (state := observed.get(policy_id, {}).get("state_in")) is not None:
                    memories[observed[policy_id]["slots"], : state.shape[1]] = state
            decided["state_in"] = memories[slots]
        self._writer.write_decisions(decided)

    def settle(self, step_result: StepResult, truncated: list[Observations]) -> None:
        """Take the step's rewards, and close the rows of envs in which our agents are all gone."""
        self._rewards, self._truncated = self._envs.rewards[self._slots] * self._acting, truncated
        if self.data_spec.own_rewards_only and self.data_spec.extra_agents:
            self._rewards *= self._presence.drives(self.data_spec, self._slots, self._acting)
        for env in {slot // self._envs.num_agents for slot in step_result.abandoned}:
            if self._active[env]:
                self._writer.abandon(env)
                self._active[env] = False
        if not step_result.terminated and not step_result.truncated:
            return
        rows = self._joint_rows(truncated)
        ours = rows["present"] & (rows["driver"] != NOT_OURS)
        over = self._active & ~(ours & self._presence.alive[self._slots]).any(axis=1)
        for env in np.flatnonzero(over & ~ours.any(axis=1)).tolist():
            self._writer.terminate(env, self._rewards[env])
        if len(cut_short := np.flatnonzero(over & ours.any(axis=1))):
            self._writer.truncate(self._rows_of(rows, cut_short, True), self._rewards[cut_short])
        self._active = self._active & ~over

    def cut(self, weights_version: int) -> Table | None:
        """Take the closed rows out, if there are any."""
        return self._writer.cut(weights_version)

    def get_state(self) -> State:
        """The rows that no table has taken yet."""
        return {
            "writer": self._writer.get_state(),
            "active": self._active.copy(),
            "acting": self._acting.copy(),
            "states": None if self._states is None else tree_to_state(self._states.latest),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._writer.set_state(state["writer"])
        self._active, self._acting = np.array(state["active"]), np.array(state["acting"])
        if self._states is not None:
            self._states.latest = tree_from_state(state["states"])


def turn_based_refusal(policy_id: str, evidence: str) -> ConfigError:
    """The error for a learner of joint actions in an env whose agents take turns."""
    return ConfigError(
        f"Policy {policy_id!r} learns the value of joint actions, so every agent must act on every "
        f"step, but this env is turn-based ({evidence}). Use PPO, MAPPO or DQN for it."
    )
