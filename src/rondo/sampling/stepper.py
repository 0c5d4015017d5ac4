"""One step between a batch of envs and the policies that act in them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rondo.callbacks import HOOK_ARGUMENTS, Hooks
from rondo.envs.arrays import ArrayBatch
from rondo.envs.batch import Moves, Observations, StepResult
from rondo.maths.seeds import generator
from rondo.maths.trees import Array
from rondo.reporting.custom_metrics import MetricsLogger
from rondo.reporting.metrics import EpisodeSummary
from rondo.sampling.action_log import ActionLog
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.episodes import Episode
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Update
from rondo.sampling.policy_collector import CollectorSpec, PolicyCollector
from rondo.sampling.team_rows import JointWriter, Presence


class EnvStepper:
    """The envs, their current episodes, and a collector for each policy. Training, evaluation and
    recording all act through it.

    After `start`, a round goes: `step`; `finish` and `reset` for each finished env; `observe`.
    Where there is a `bulk_collector`, it may go: `step(in_bulk=True)`; `reset_many`; `observe`.
    `env_runner` is what episode hooks get under that name.
    """

    def __init__(
        self,
        env_manager: EnvManager,
        env_runner: object,
        collector_type: type[PolicyCollector] = PolicyCollector,
    ) -> None:
        self.env_manager, self._env_runner = env_manager, env_runner
        self._collector_type = collector_type
        self.collectors: dict[str, PolicyCollector] = {}
        self.teams: dict[str, JointWriter] = {}  # By the first of their policies.
        self.logger = MetricsLogger()
        self._sole_collector: PolicyCollector | None = None
        self._tracks_presence = False
        self.set_hooks(Hooks([], {}))
        self.use_active_envs()

    def use_active_envs(self) -> None:
        """Step the manager's active envs from now on. Their episodes have yet to `start`."""
        self.envs = envs = self.env_manager.active
        self.log, self.presence = ActionLog(envs), Presence(envs, self._policy_of)
        self.set_episodes([])
        for collector in self.collectors.values():
            collector.move_to(envs, self.presence)

    def set_episodes(self, episodes: list[Episode]) -> None:
        """Take these as the envs' current episodes."""
        self._episodes, self._episodes_stale = episodes, False
        self.seeds = np.zeros(self.envs.num_envs, np.int64)  # Kept up only by steps in bulk.

    @property
    def episodes(self) -> list[Episode]:
        """Each env's current episode. Steps in bulk note only seeds, so it is made on demand."""
        if self._episodes_stale:
            self._episodes_stale = False
            for env, seed in enumerate(self.seeds.tolist()):
                if self._episodes[env].seed != seed:
                    self._episodes[env] = Episode(seed, env, self.mapping, self.envs)
        return self._episodes

    @property
    def bulk_collector(self) -> PolicyCollector | None:
        """The one collector, if the envs take arrays and no hook or mapping needs an `Episode`."""
        is_plain = isinstance(self.envs, ArrayBatch) and not self._hooked
        return self._sole_collector if is_plain else None

    def begin_bulk(self) -> None:
        """Get ready for steps in bulk, which track seeds in an array and make no `Episode`."""
        if not self._episodes_stale:
            self.seeds[:] = [episode.seed for episode in self._episodes]
            self._episodes_stale = True

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""
        self._hooks, self._hooked = hooks, {hook for hook in HOOK_ARGUMENTS if hook in hooks}

    def install(self, collector_specs: Mapping[str, CollectorSpec], mapping: PolicyMapping) -> bool:
        """Act with these very policies, and return whether the episodes can go on.

        Agents keep their policies until their episodes end. The episodes must restart only if such
        a policy goes, or is recorded otherwise.
        """
        in_use = self.playing()
        # A snapshot that comes back into play must not repeat its earlier draws.
        keys = [0, mapping.lineup.number] if mapping.lineup and mapping.lineup.number else []
        old, self.collectors, self.mapping = self.collectors, {}, mapping
        teams, self.teams, can_go_on = self.teams, {}, True
        for policy_id, collector_spec in collector_specs.items():
            collector, data_spec = old.get(policy_id), collector_spec.data_spec
            if (
                collector
                and collector.data_spec == data_spec
                and collector.policy.uid == collector_spec.policy.uid
            ):
                collector.set_policy(collector_spec)
                in_use.discard(policy_id)
            else:
                rng = collector.generator if collector else self.new_generator(policy_id, *keys)
                collector = self._collector_type(collector_spec, rng, self.envs, self.presence)
                teams.pop(policy_id, None)
                if data_spec is not None and data_spec.central is not None:
                    can_go_on = False  # Joint rows need everyone followed from the start.
            self.collectors[policy_id] = collector
            if data_spec is not None and data_spec.shared and data_spec.policy_ids[0] == policy_id:
                self.teams[policy_id] = teams.get(policy_id) or JointWriter(
                    self.envs, data_spec, self.presence
                )
        for episode in self.episodes:
            episode.mapper = mapping
        self._tracks_presence = any(
            spec.data_spec is not None and spec.data_spec.central is not None
            for spec in collector_specs.values()
        )
        self._sole_collector = None
        is_one_agent = mapping.table is not None and self.envs.num_agents == 1
        if len(collector_specs) == 1 and is_one_agent and not self._tracks_presence:
            self._sole_collector = self.collectors[next(iter(collector_specs))]
        return can_go_on and not in_use

    def playing(self) -> set[str]:
        """The ids of the policies that have a part in the current episodes."""
        return {p for episode in self.mapped_episodes() for p in episode.policies.values()}

    def new_generator(self, policy_id: str, *keys: int) -> np.random.Generator:
        """A generator of one policy's exploration in this runner."""
        return generator(
            self.env_manager.spec.seed, "actions", policy_id, self.env_manager.index, *keys
        )

    def load(self, updates: Sequence[Update]) -> None:
        """Bring the policies up to these versions."""
        for policy_id, version, snapshot in updates:
            policy = self.collectors[policy_id].policy
            policy.load_snapshot(snapshot)
            policy.version = version

    def mapped_episodes(self) -> list[Episode]:
        """The episodes, with their agents mapped. A sole policy's fast path skips the mapping."""
        if self._sole_collector is not None:
            for episode in self.episodes:
                episode.module_for(self.envs.env_spec.agents[0])
        return self.episodes

    def clear(self) -> None:
        """Drop all rows and memories."""
        parts: list[PolicyCollector | JointWriter] = [
            *self.collectors.values(),
            *self.teams.values(),
        ]
        for part in parts:
            part.clear()
        self.presence.clear()
        self.log.steps.clear()

    def start(self, seeds: Sequence[int]) -> None:
        """Drop all rows, and begin an episode for each seed. Any further envs play spare ones."""
        envs = self.envs
        self.clear()
        self.env_manager.renew(*range(envs.num_envs))
        envs.reset_all([*seeds, *[seeds[0]] * (envs.num_envs - len(seeds))])
        spare = [Episode(seeds[0], e, self.mapping, None) for e in range(len(seeds), envs.num_envs)]
        self.set_episodes([Episode(s, e, self.mapping, envs) for e, s in enumerate(seeds)] + spare)
        for episode in self.episodes[: len(seeds)]:
            self._call("on_episode_start", episode)
        self.observe([])

    def step(self, in_bulk: bool = False) -> StepResult:
        """Have every waiting agent act, step the envs, and close the rows of those who ended."""
        played = self.act()
        self.log.steps.append(played)
        step_result = self.envs.step(self.envs.by_slot(played))
        self.settle(step_result, in_bulk)
        return step_result

    def act(self) -> Moves:
        """The first half of `step`: choose and record the actions of every waiting agent."""
        observed = {p: one.pending for p, one in self.collectors.items() if one.pending is not None}
        moves = {p: self.collectors[p].act() for p in observed}
        for team in self.teams.values():
            team.write_actions(moves, observed)
        return list(moves.values())

    def settle(self, step_result: StepResult, in_bulk: bool = False) -> None:
        """The second half of `step`: close the rows of those whom the envs' step has ended."""
        envs = self.envs
        truncated = (
            envs.final_observations(np.array(step_result.truncated))
            if step_result.truncated
            else []
        )
        if self._tracks_presence:
            self.presence.after_step(step_result)
            for team in self.teams.values():
                team.settle(step_result, truncated)
        if in_bulk and self._sole_collector is not None:
            if step_result.terminated:
                self._sole_collector.terminate_many(step_result.terminated)
            for observations in truncated:
                self._sole_collector.truncate(observations)
            return
        for slot in step_result.abandoned:
            self._collector_of(slot).abandon(slot)
        for slot in step_result.terminated:
            self._collector_of(slot).terminate(slot, envs.rewards[slot])
        if truncated:
            for collector, observations in self._route(truncated):
                collector.truncate(observations)
        if "on_episode_step" in self._hooked:
            for episode in self.episodes:
                if not episode.is_done and envs.moving[episode.env_index] and len(episode):
                    self._call("on_episode_step", episode)

    def finish(self, env: int, finished_at: int) -> EpisodeSummary:
        """End the episode of a finished env, and return its scores."""
        summary = self.episodes[env].finish(finished_at)
        if self._hooked:
            self._call("on_episode_end", self.episodes[env])
        return summary

    def reset(self, env: int, seed: int) -> None:
        """Begin the next episode in a finished env."""
        if self.env_manager.waiting:
            self.env_manager.renew(env)
        self.envs.reset(env, seed)
        self.episodes[env] = Episode(seed, env, self.mapping, self.envs)
        if self._hooked:
            self._call("on_episode_start", self.episodes[env])

    def reset_many(self, envs: Array, seeds: Array) -> None:
        """Begin the next episodes in finished envs, after a step in bulk."""
        assert isinstance(self.envs, ArrayBatch)
        if self.env_manager.waiting:
            self.env_manager.renew(*envs.tolist())
        self.envs.reset_many(envs, seeds)
        self.seeds[envs] = seeds

    def observe(self, finished: list[int]) -> None:
        """Hand the pending observations to their collectors, once `finished` envs are reset."""
        waiting = self.envs.pending_observations()
        if self._sole_collector is not None:
            for observations in waiting:
                self._sole_collector.observe(observations)
            return
        if self._tracks_presence:
            self.presence.after_resets(finished, waiting)
            for team in self.teams.values():
                team.observe(waiting)
        for collector, observations in self._route(waiting):
            collector.observe(observations)

    def _route(self, groups: list[Observations]) -> Iterator[tuple[PolicyCollector, Observations]]:
        for observations in groups:
            by_collector: dict[PolicyCollector, list[int]] = {}
            for row, slot in enumerate(observations.slots.tolist()):
                by_collector.setdefault(self._collector_of(slot), []).append(row)
            for collector, rows in by_collector.items():
                is_all = len(by_collector) == 1
                yield collector, observations if is_all else observations.subset(np.array(rows))

    def _policy_of(self, slot: int) -> str:
        env, agent = divmod(slot, self.envs.num_agents)
        return self.episodes[env].module_for(self.envs.env_spec.agents[agent])

    def _collector_of(self, slot: int) -> PolicyCollector:
        return self._sole_collector or self.collectors[self._policy_of(slot)]

    def _call(self, hook: str, episode: Episode) -> None:
        if hook in self._hooked:
            self._hooks.call(
                hook,
                episode=episode,
                metrics_logger=self.logger,
                env=self.envs.env_at(episode.env_index),
                env_index=episode.env_index,
                env_runner=self._env_runner,
                rl_module={
                    policy_id: collector.policy for policy_id, collector in self.collectors.items()
                },
            )
