"""Playing episodes, and keeping each agent's raw observations, actions and rewards."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rondo.envs.batch import Observations
from rondo.envs.spaces import split
from rondo.maths.seeds import derive_seed
from rondo.policy.policy import Policy
from rondo.sampling.joint import Move
from rondo.sampling.lane import Lane, Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.playing import play_episodes
from rondo.sampling.stepper import EnvStepper
from rondo.sampling.supply import EnvSupply
from rondo.workers.inline import finished


@dataclass
class Trajectory:
    """One agent's part in one episode. It has one more observation and mask than actions."""

    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


class TrajectoryRecorder:
    """A player of single episodes in the supply's one env. No episode hooks are called."""

    def __init__(
        self, supply: EnvSupply, policies: Mapping[str, Policy], mapping: PolicyMapping
    ) -> None:
        self._stepper = EnvStepper(supply, None, _TrajectoryLane)
        roles = {policy_id: Role(policy, False, None) for policy_id, policy in policies.items()}
        self._stepper.install(roles, mapping)

    def play(self, seed: int, explore: Collection[str]) -> dict[str, list[Trajectory]]:
        """One episode's trajectories by policy, in the order in which they ended."""
        lanes = {p: x for p, x in self._stepper.lanes.items() if isinstance(x, _TrajectoryLane)}
        for lane in lanes.values():
            lane.seed = seed
        finished(play_episodes(self._stepper, [seed], explore))
        return {policy_id: lane.ended for policy_id, lane in lanes.items()}


class _TrajectoryLane(Lane):
    """A lane that writes trajectories. Each agent explores with a generator of its own."""

    seed = 0

    def clear(self) -> None:
        super().clear()
        self.ended: list[Trajectory] = []
        self._open: dict[int, Trajectory] = {}
        self._generators: dict[int, np.random.Generator] = {}

    def _see(self, seen: Observations) -> None:
        roster, slots = self._envs.roster, seen.slots.tolist()
        space = roster.spaces[roster.agents[slots[0]]][0]
        for row, (slot, obs) in enumerate(zip(slots, split(space, seen.obs), strict=True)):
            if slot not in self._open:
                self._open[slot] = Trajectory()
                seed = derive_seed(self.seed, "recording", slot)
                self._generators[slot] = np.random.default_rng(seed)
            trajectory = self._open[slot]
            trajectory.observations.append(copy.deepcopy(obs))
            trajectory.masks.append(None if seen.masks is None else seen.masks[row].copy())
            if trajectory.actions:
                trajectory.rewards.append(float(seen.rewards[row]))

    def observe(self, seen: Observations) -> None:
        self._see(seen)
        super().observe(seen)

    def decide(self) -> Move:
        assert self.pending is not None
        observed, self.pending, policy = self.pending, None, self.policy
        slots = observed["slots"].tolist()
        noise = [policy.noise(self._generators[s] if self.explores else None, 1) for s in slots]
        _, actions = policy.decide(observed, np.concatenate(noise), self._memory)
        for slot, action in zip(slots, split(policy.action_space, actions), strict=True):
            self._open[slot].actions.append(copy.deepcopy(action))
        return observed["slots"], actions, None

    def terminate(self, slot: int, reward: float) -> None:
        self.truncate(*self._envs.last_seen(np.array([slot])))
        self.ended[-1].terminated = True

    def truncate(self, seen: Observations) -> None:
        self._see(seen)
        self.ended += [self._open.pop(slot) for slot in seen.slots.tolist()]
