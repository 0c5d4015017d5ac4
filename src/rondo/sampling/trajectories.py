"""Playing episodes, and keeping each agent's raw observations, actions and rewards."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rondo.envs.batch import Observations
from rondo.envs.spaces import split
from rondo.maths.seeds import derive_seed
from rondo.policy.neural import NeuralPolicy
from rondo.policy.policy import Policy
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.playing import play_episodes
from rondo.sampling.policy_collector import CollectorSpec, PolicyCollector
from rondo.sampling.stepper import EnvStepper
from rondo.sampling.team_rows import Move
from rondo.workers.inline import finished


@dataclass
class Trajectory:
    """One agent's part in one episode. It has one more observation and mask than actions."""

    observations: list[Any] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)  # Where they are known.
    terminated: bool = False


class TrajectoryRecorder:
    """A player of single episodes in the manager's one env. No episode hooks are called."""

    def __init__(
        self, env_manager: EnvManager, policies: Mapping[str, Policy], mapping: PolicyMapping
    ) -> None:
        self._stepper = EnvStepper(env_manager, None, _TrajectoryCollector)
        collector_specs = {
            policy_id: CollectorSpec(policy, False, None) for policy_id, policy in policies.items()
        }
        self._stepper.install(collector_specs, mapping)

    def play(self, seed: int, explore: Collection[str]) -> dict[str, list[Trajectory]]:
        """One episode's trajectories by policy, in the order in which they ended."""
        collectors = {
            p: x for p, x in self._stepper.collectors.items() if isinstance(x, _TrajectoryCollector)
        }
        for collector in collectors.values():
            collector.seed = seed
        finished(play_episodes(self._stepper, [seed], explore))
        return {policy_id: collector.ended for policy_id, collector in collectors.items()}


class _TrajectoryCollector(PolicyCollector):
    """A collector that writes trajectories. Each agent explores with a generator of its own."""

    seed = 0

    def clear(self) -> None:
        super().clear()
        self.ended: list[Trajectory] = []
        self._open: dict[int, Trajectory] = {}
        self._generators: dict[int, np.random.Generator] = {}

    def _record(self, observations: Observations) -> None:
        env_spec, slots = self._envs.env_spec, observations.slots.tolist()
        space = env_spec.spaces[env_spec.agents[slots[0]]][0]
        for row, (slot, obs) in enumerate(zip(slots, split(space, observations.obs), strict=True)):
            if slot not in self._open:
                self._open[slot] = Trajectory()
                seed = derive_seed(self.seed, "recording", slot)
                self._generators[slot] = np.random.default_rng(seed)
            trajectory = self._open[slot]
            trajectory.observations.append(copy.deepcopy(obs))
            trajectory.masks.append(
                None if observations.masks is None else observations.masks[row].copy()
            )
            if trajectory.actions:
                trajectory.rewards.append(float(observations.rewards[row]))

    def observe(self, observations: Observations) -> None:
        self._record(observations)
        super().observe(observations)

    def act(self) -> Move:
        assert self.pending is not None
        observed, self.pending, policy = self.pending, None, self.policy
        slots = observed["slots"].tolist()
        noise = [policy.noise(self._generators[s] if self.explores else None, 1) for s in slots]
        _, actions = policy.select_actions(observed, np.concatenate(noise), self._memory)
        for slot, action in zip(slots, split(policy.action_space, actions), strict=True):
            self._open[slot].actions.append(copy.deepcopy(action))
        if self.explores and policy.has_likelihood:
            for slot, logp in zip(slots, policy.log_likelihood(observed, actions), strict=True):
                self._open[slot].log_probs.append(float(logp))
        elif (
            not self.explores and isinstance(policy, NeuralPolicy) and not policy.layout.num_values
        ):
            for slot in slots:
                self._open[slot].log_probs.append(0.0)
        return observed["slots"], actions, None

    def terminate(self, slot: int, reward: float) -> None:
        self.truncate(*self._envs.final_observations(np.array([slot])))
        self.ended[-1].terminated = True

    def truncate(self, observations: Observations) -> None:
        self._record(observations)
        self.ended += [self._open.pop(slot) for slot in observations.slots.tolist()]
