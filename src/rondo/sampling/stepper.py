"""One step between a batch of envs and the policies that act in them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rondo.callbacks import HOOK_ARGUMENTS, Hooks
from rondo.envs.batch import Moves, Observations, Outcome
from rondo.maths.seeds import generator
from rondo.reporting.metrics import EpisodeSummary, MetricsLogger
from rondo.sampling.episodes import Episode
from rondo.sampling.joint import JointWriter, Presence
from rondo.sampling.lane import Lane, Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Update
from rondo.sampling.rewind import ActionLog
from rondo.sampling.supply import EnvSupply


class EnvStepper:
    """The envs, their current episodes, and a lane for each policy. Training, evaluation and
    recording all act through it.

    After `start`, a round goes: `step`; `finish` and `reset` for each finished env; `observe`.
    `env_runner` is what episode hooks get under that name.
    """

    def __init__(self, supply: EnvSupply, env_runner: object, lane_type: type[Lane] = Lane) -> None:
        self.supply, self._env_runner, self._lane_type = supply, env_runner, lane_type
        self.lanes: dict[str, Lane] = {}
        self.teams: dict[str, JointWriter] = {}  # By the first of their policies.
        self.logger = MetricsLogger()
        self._sole_lane: Lane | None = None
        self._tracks_presence = False
        self.set_hooks(Hooks([], {}))
        self.follow_supply()

    def follow_supply(self) -> None:
        """Step the supply's active envs from now on. Their episodes have yet to `start`."""
        self.envs = envs = self.supply.active
        self.log, self.presence = ActionLog(envs), Presence(envs, self._policy_of)
        self.episodes: list[Episode] = []
        for lane in self.lanes.values():
            lane.move_to(envs, self.presence)

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""
        self._hooks, self._hooked = hooks, {hook for hook in HOOK_ARGUMENTS if hook in hooks}

    def install(self, roles: Mapping[str, Role], mapping: PolicyMapping) -> bool:
        """Act with these very policies, and return whether the episodes can go on.

        Agents keep their policies until their episodes end. The episodes must restart only if such
        a policy goes, or is recorded otherwise.
        """
        in_use = {p for episode in self.mapped_episodes() for p in episode.policies.values()}
        old, self.lanes, self.mapping = self.lanes, {}, mapping
        teams, self.teams, can_go_on = self.teams, {}, True
        for policy_id, role in roles.items():
            lane, recording = old.get(policy_id), role.recording
            if lane and lane.recording == recording and lane.policy.lineage == role.policy.lineage:
                lane.cast(role)
                in_use.discard(policy_id)
            else:
                randomness = lane.generator if lane else self.new_generator(policy_id)
                lane = self._lane_type(role, randomness, self.envs, self.presence)
                teams.pop(policy_id, None)
                if recording is not None and recording.central is not None:
                    can_go_on = False  # Joint rows need everyone followed from the start.
            self.lanes[policy_id] = lane
            if recording is not None and recording.shared and recording.ours[0] == policy_id:
                self.teams[policy_id] = teams.get(policy_id) or JointWriter(
                    self.envs, recording, self.presence
                )
        for episode in self.episodes:
            episode.mapper = mapping
        recordings = [role.recording for role in roles.values() if role.recording is not None]
        self._tracks_presence = any(recording.central is not None for recording in recordings)
        alone = len(roles) == 1 and mapping.table is not None and self.envs.num_agents == 1
        self._sole_lane = (
            self.lanes[next(iter(roles))] if alone and not self._tracks_presence else None
        )
        return can_go_on and not in_use

    def new_generator(self, policy_id: str, *keys: int) -> np.random.Generator:
        """A generator of one policy's exploration in this runner."""
        return generator(self.supply.spec.seed, "actions", policy_id, self.supply.index, *keys)

    def load(self, updates: Sequence[Update]) -> None:
        """Bring the policies up to these versions."""
        for policy_id, version, snapshot in updates:
            policy = self.lanes[policy_id].policy
            policy.load_snapshot(snapshot)
            policy.version = version

    def mapped_episodes(self) -> list[Episode]:
        """The episodes, with the mapping noted that the path for a sole policy never asks for."""
        if self._sole_lane is not None:
            for episode in self.episodes:
                episode.module_for(self.envs.roster.agents[0])
        return self.episodes

    def start(self, seeds: Sequence[int]) -> None:
        """Drop all rows, and begin an episode for each seed. Any further envs play spare ones."""
        envs = self.envs
        parts: list[Lane | JointWriter] = [*self.lanes.values(), *self.teams.values()]
        for part in parts:
            part.clear()
        self.presence.clear()
        self.log.steps.clear()
        self.supply.renew(*range(envs.num_envs))
        envs.reset_all([*seeds, *[seeds[0]] * (envs.num_envs - len(seeds))])
        self.episodes = [
            Episode(seeds[env], env, self.mapping, envs)
            if env < len(seeds)
            else Episode(seeds[0], env, self.mapping, None)
            for env in range(envs.num_envs)
        ]
        for episode in self.episodes[: len(seeds)]:
            self._call("on_episode_start", episode)
        self.observe([])

    def step(self) -> Outcome:
        """Have every waiting agent act, step the envs, and close the rows of those who ended."""
        envs = self.envs
        moves = {p: lane.decide() for p, lane in self.lanes.items() if lane.pending is not None}
        played: Moves = list(moves.values())
        self.log.steps.append(played)
        outcome = envs.step(envs.by_slot(played))
        truncated = envs.last_seen(np.array(outcome.truncated)) if outcome.truncated else []
        if self._tracks_presence:
            self.presence.after_step(outcome)
            for team in self.teams.values():
                team.decide(moves)
                team.settle(outcome, truncated)
        for slot in outcome.terminated:
            self._lane_of(slot).terminate(slot, envs.rewards[slot])
        if truncated:
            for lane, seen in self._route(truncated):
                lane.truncate(seen)
        if "on_episode_step" in self._hooked:
            for episode in self.episodes:
                if not episode.is_done and len(episode):
                    self._call("on_episode_step", episode)
        return outcome

    def finish(self, env: int, finished_at: int) -> EpisodeSummary:
        """End the episode of a finished env, and return its scores."""
        summary = self.episodes[env].finish(finished_at)
        if self._hooked:
            self._call("on_episode_end", self.episodes[env])
        return summary

    def reset(self, env: int, seed: int) -> None:
        """Begin the next episode in a finished env."""
        if self.supply.waiting:
            self.supply.renew(env)
        self.envs.reset(env, seed)
        self.episodes[env] = Episode(seed, env, self.mapping, self.envs)
        if self._hooked:
            self._call("on_episode_start", self.episodes[env])

    def observe(self, finished: list[int]) -> None:
        """Hand the waiting agents' observations to their lanes, once `finished` envs are reset."""
        waiting = self.envs.waiting()
        if self._sole_lane is not None:
            for seen in waiting:
                self._sole_lane.observe(seen)
            return
        if self._tracks_presence:
            self.presence.after_resets(finished, waiting)
            for team in self.teams.values():
                team.observe(waiting)
        for lane, seen in self._route(waiting):
            lane.observe(seen)

    def _route(self, groups: list[Observations]) -> Iterator[tuple[Lane, Observations]]:
        for seen in groups:
            by_lane: dict[Lane, list[int]] = {}
            for row, slot in enumerate(seen.slots.tolist()):
                by_lane.setdefault(self._lane_of(slot), []).append(row)
            for lane, rows in by_lane.items():
                yield lane, seen if len(by_lane) == 1 else seen.subset(np.array(rows))

    def _policy_of(self, slot: int) -> str:
        env, agent = divmod(slot, self.envs.num_agents)
        return self.episodes[env].module_for(self.envs.roster.agents[agent])

    def _lane_of(self, slot: int) -> Lane:
        return self._sole_lane or self.lanes[self._policy_of(slot)]

    def _call(self, hook: str, episode: Episode) -> None:
        if hook in self._hooked:
            self._hooks.call(
                hook,
                episode=episode,
                metrics_logger=self.logger,
                env=self.envs.env_at(episode.env_index),
                env_index=episode.env_index,
                env_runner=self._env_runner,
                rl_module={policy_id: lane.policy for policy_id, lane in self.lanes.items()},
            )
