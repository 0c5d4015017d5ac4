"""The runner: envs, copies of the policies, and the loop between them."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from rondo.callbacks import HOOK_ARGUMENTS, Hooks
from rondo.config.plain import find_unsaved, to_plain
from rondo.envs.batch import EnvBatch, Moves, Observations, Outcome
from rondo.envs.roster import Roster
from rondo.envs.spaces import Space
from rondo.envs.state import find_state_space
from rondo.errors import EnvError
from rondo.maths.seeds import derive_seed, episode_seed, generator
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeSummary, MetricsLogger, add_to
from rondo.sampling.episodes import Episode
from rondo.sampling.joint import JointWriter, Presence
from rondo.sampling.lane import Lane, Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.rewind import ActionLog
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.supply import EnvSupply

# A long call yields after each step, to show that it has not hung.
Stepping = Generator[None, None, Fragment]


class Runner:
    def __init__(self, spec: RunnerSpec, index: int) -> None:
        self._spec, self._index = spec, index
        self.worker_index = spec.worker_index(index)
        self._supply = EnvSupply(spec, index)
        self._lanes: dict[str, Lane] = {}
        self._sole_lane: Lane | None = None
        self._teams: dict[str, JointWriter] = {}  # By the first of their policies.
        self._tracks_presence = False
        self._logger = MetricsLogger()
        self._seed_key = derive_seed(spec.seed, "episodes")
        self._next_episode = index  # Runners take turns at the run's episode numbers.
        self._num_runners = max(1, spec.num_processes)
        self._use(self._supply.envs)
        self.set_hooks(spec.hooks)

    def _use(self, envs: EnvBatch) -> None:
        self._envs, self._log = envs, ActionLog(envs)
        self._presence = Presence(envs, self._policy_of)
        self._episodes: list[Episode] = []
        self._in_play = False
        for lane in self._lanes.values():
            lane.move_to(envs, self._presence)

    def visit(self, env_config: dict[Any, Any]) -> Roster:
        """For evaluation: play on other envs until `return_from_visit`."""
        self.return_from_visit()
        self._use(self._supply.make(env_config, self._spec.num_envs))
        return self._envs.roster

    def return_from_visit(self) -> None:
        if (visited := self._envs) is not self._supply.envs:
            self._use(self._supply.envs)
            visited.close()

    def offer_envs(self, env_config: dict[Any, Any]) -> bool:
        return self._supply.offer(env_config)

    def drop_offered_envs(self) -> None:
        self._supply.drop_offer()

    def accept_envs(self, env_config: dict[Any, Any]) -> None:
        self._supply.accept(env_config)
        if not self._in_play:
            self._supply.renew(*range(self._envs.num_envs))

    def describe(self) -> tuple[Roster, int]:
        return self._envs.roster, self._envs.num_envs

    def state_space(self) -> Space | None:
        if not self._envs.replayable or not callable(getattr(self._envs.env_at(0), "state", None)):
            return None
        with closing(self._supply.make(None, 1)) as spare:
            return find_state_space(spare)

    def set_hooks(self, hooks: Hooks) -> None:
        self._hooks, self._hooked = hooks, {hook for hook in HOOK_ARGUMENTS if hook in hooks}

    def install(self, roles: Mapping[str, Role], mapping: PolicyMapping) -> None:
        """Take on these policies in place of the present ones. Agents keep theirs until their
        episodes end; the episodes restart only if such a policy goes, or is recorded otherwise."""
        in_use = {
            policy_id for episode in self._settled() for policy_id in episode.policies.values()
        }
        old, self._lanes, self._mapping = self._lanes, {}, mapping
        teams, self._teams = self._teams, {}
        for policy_id, role in roles.items():
            lane, recording = old.get(policy_id), role.recording
            if lane is not None and (lane.recording, lane.policy.lineage) == (
                recording,
                role.policy.lineage,
            ):
                lane.cast(role)
                in_use.discard(policy_id)
            else:
                randomness = generator(self._spec.seed, "actions", policy_id, self._index)
                lane = Lane(
                    role, lane.generator if lane else randomness, self._envs, self._presence
                )
                teams.pop(policy_id, None)
                if recording is not None and recording.central is not None:
                    self._in_play = False  # Joint rows need everyone followed from the start.
            self._lanes[policy_id] = lane
            if recording is not None and recording.shared and recording.ours[0] == policy_id:
                self._teams[policy_id] = teams.get(policy_id) or JointWriter(
                    self._envs, recording, self._presence
                )
        self._in_play &= not in_use
        for episode in self._episodes:
            episode.mapper = mapping
        recordings = [role.recording for role in roles.values() if role.recording is not None]
        self._tracks_presence = any(recording.central is not None for recording in recordings)
        alone = len(roles) == 1 and mapping.table is not None and self._envs.num_agents == 1
        self._sole_lane = (
            self._lanes[next(iter(roles))] if alone and not self._tracks_presence else None
        )

    def _settled(self) -> list[Episode]:
        """The episodes, with the mapping noted that the path for a sole policy never asks for."""
        for episode in self._episodes if self._sole_lane is not None else ():
            episode.module_for(self._envs.roster.agents[0])
        return self._episodes

    def sample(
        self, updates: list[Update], env_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> Stepping:
        """Step at least `env_steps`, and hand over the tables of the policies in `deliver`."""
        self._load(updates)
        in_play, self._in_play = self._in_play, False  # An error leaves the episodes in doubt.
        if not in_play:
            self._start([self._draw_seed() for _ in range(self._envs.num_envs)])
        for lane in self._lanes.values():
            lane.expect(env_steps)
        steps, summaries, began = 0, [], self._envs.steps
        while steps < env_steps:
            outcome = self._step()
            steps += outcome.env_steps
            for env in outcome.finished:
                summaries.append(self._finish(env, self._envs.steps - began))
                self._reset(env, self._draw_seed())
            self._observe(outcome.finished)
            yield
        self._log.trim()
        cuts = {policy_id: self._lanes[policy_id].cut() for policy_id in deliver}
        for policy_id, team in self._teams.items():
            if policy_id in deliver:
                cuts[policy_id] = team.cut(self._lanes[policy_id].policy.updates)
        self._in_play = True
        tables = {policy_id: table for policy_id, table in cuts.items() if table is not None}
        fragment = Fragment(steps, tables, summaries, self._logger.take(), self._index)
        fragment.next_episode = self._next_episode
        if joint := getattr(self._envs, "joint", None):
            fragment.timers = joint.take_timers()
        for policy_id, lane in self._lanes.items():
            deltas, timers = lane.policy.take_news()
            if deltas is not None and lane.recording is not None:
                fragment.deltas[policy_id] = deltas
            add_to(fragment.timers, timers)
            if lane.digester is not None and policy_id in tables:
                fragment.digests[policy_id] = lane.digester(
                    tables.pop(policy_id), lifetime_steps + steps
                )
                add_to(fragment.timers, lane.digester.take_timers())
            if lane.saw_mask:
                fragment.masked.append(policy_id)
        return fragment

    def play(
        self, updates: list[Update], seeds: Sequence[int], explore: Collection[str]
    ) -> Stepping:
        """One whole episode for each seed, in order, with only the policies in `explore` sampling.

        Nothing carries over from one seed to the next. Several envs play consecutive seeds
        together, and only the first episode of each counts.
        """
        self._load(updates)
        width, summaries = self._envs.num_envs, []
        for start in range(0, len(seeds), width):
            wave = list(seeds[start : start + width])
            for policy_id, lane in self._lanes.items():
                lane.explores = policy_id in explore
                lane.generator = generator(wave[0], "evaluation", policy_id)
                lane.expect(64)
            self._start(wave)
            finished: dict[int, EpisodeSummary] = {}
            while True:
                outcome = self._step()
                for env in outcome.finished:
                    if env < len(wave) and env not in finished:
                        finished[env] = self._finish(env, 0)
                if len(finished) == len(wave):
                    break
                for env in outcome.finished:
                    self._envs.reset(env, wave[0])
                self._observe(outcome.finished)
                yield
            summaries += [finished[env] for env in range(len(wave))]
        steps = sum(summary.length for summary in summaries)
        return Fragment(steps, {}, summaries, self._logger.take())

    def _step(self) -> Outcome:
        envs = self._envs
        moves = {p: lane.decide() for p, lane in self._lanes.items() if lane.pending is not None}
        played: Moves = list(moves.values())
        self._log.steps.append(played)
        outcome = envs.step(envs.by_slot(played))
        truncated = envs.last_seen(np.array(outcome.truncated)) if outcome.truncated else []
        if self._tracks_presence:
            self._presence.after_step(outcome)
            for team in self._teams.values():
                team.decide(moves)
                team.settle(outcome, truncated)
        for slot in outcome.terminated:
            self._lane_of(slot).terminate(slot, envs.rewards[slot])
        if truncated:
            for lane, seen in self._route(truncated):
                lane.truncate(seen)
        if "on_episode_step" in self._hooked:
            for episode in self._episodes:
                if not episode.is_done and len(episode):
                    self._call("on_episode_step", episode)
        return outcome

    def _observe(self, finished: list[int]) -> None:
        waiting = self._envs.waiting()
        if self._sole_lane is not None:
            for seen in waiting:
                self._sole_lane.observe(seen)
            return
        if self._tracks_presence:
            self._presence.after_resets(finished, waiting)
            for team in self._teams.values():
                team.observe(waiting)
        for lane, seen in self._route(waiting):
            lane.observe(seen)

    def _route(self, groups: list[Observations]) -> Iterator[tuple[Lane, Observations]]:
        for seen in groups:
            rows: dict[Lane, list[int]] = {}
            for row, slot in enumerate(seen.slots.tolist()):
                rows.setdefault(self._lane_of(slot), []).append(row)
            for lane, own in rows.items():
                yield lane, seen if len(rows) == 1 else seen.subset(np.array(own))

    def _policy_of(self, slot: int) -> str:
        env, agent = divmod(slot, self._envs.num_agents)
        return self._episodes[env].module_for(self._envs.roster.agents[agent])

    def _lane_of(self, slot: int) -> Lane:
        return self._sole_lane or self._lanes[self._policy_of(slot)]

    def _draw_seed(self) -> int:
        self._next_episode += self._num_runners
        return episode_seed(self._seed_key, self._next_episode - self._num_runners)

    def _start(self, seeds: list[int]) -> None:
        envs = self._envs
        parts: list[Lane | JointWriter] = [*self._lanes.values(), *self._teams.values()]
        for part in parts:
            part.clear()
        self._presence.clear()
        self._log.steps.clear()
        self._supply.renew(*range(envs.num_envs))
        envs.reset_all([*seeds, *[seeds[0]] * (envs.num_envs - len(seeds))])
        self._episodes = [
            Episode(seeds[env], env, self._mapping, envs)
            if env < len(seeds)
            else Episode(seeds[0], env, self._mapping, None)  # A spare one, in evaluation.
            for env in range(envs.num_envs)
        ]
        for episode in self._episodes[: len(seeds)]:
            self._call("on_episode_start", episode)
        self._observe([])

    def _reset(self, env: int, seed: int) -> None:
        if self._supply.waiting:
            self._supply.renew(env)
        self._envs.reset(env, seed)
        self._episodes[env] = Episode(seed, env, self._mapping, self._envs)
        if self._hooked:
            self._call("on_episode_start", self._episodes[env])

    def _finish(self, env: int, finished_at: int) -> EpisodeSummary:
        summary = self._episodes[env].finish(finished_at)
        if self._hooked:
            self._call("on_episode_end", self._episodes[env])
        return summary

    def _call(self, hook: str, episode: Episode) -> None:
        if hook in self._hooked:
            self._hooks.call(
                hook,
                episode=episode,
                metrics_logger=self._logger,
                env=self._envs.env_at(episode.env_index),
                env_index=episode.env_index,
                env_runner=self,
                rl_module={policy_id: lane.policy for policy_id, lane in self._lanes.items()},
            )

    def _load(self, updates: list[Update]) -> None:
        for policy_id, version, snapshot in updates:
            policy = self._lanes[policy_id].policy
            policy.load_snapshot(snapshot)
            policy.version = version

    def foreach_env(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(env) for env in self._envs.envs]

    def abandon_episodes(self) -> None:
        self._in_play = False

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._in_play, self._next_episode = False, first_episode + self._index
        for policy_id, lane in self._lanes.items():
            lane.generator = generator(
                self._spec.seed, "actions", policy_id, self._index, first_episode
            )

    @staticmethod
    def blank_state(num_envs: int, next_episode: int) -> State:
        return {
            "num_envs": num_envs,
            "next_episode": next_episode,
            "in_play": False,
            "generators": {},
        }

    def get_state(self, with_episodes: bool = True) -> State:
        state = self.blank_state(self._envs.num_envs, self._next_episode) | {
            "in_play": self._in_play,
            "generators": {
                p: lane.generator.bit_generator.state for p, lane in self._lanes.items()
            },
        }
        if not (with_episodes and self._in_play):
            return state
        episodes = [episode.get_state() for episode in self._settled()]
        replay = self._log.get_state()
        if self._supply.waiting:
            replay = {"obstacle": "some began under an earlier env_config"}
        elif any(find_unsaved(to_plain(episodes))):
            replay = {"obstacle": "their custom_data is not made of JSON values and arrays"}
        if "obstacle" in replay:
            return state | {"replay": replay}
        return state | {
            "lanes": {policy_id: lane.get_state() for policy_id, lane in self._lanes.items()},
            "teams": {policy_id: team.get_state() for policy_id, team in self._teams.items()},
            "alive": self._presence.alive.copy(),
            "episodes": episodes,
            "replay": replay,
        }

    def set_state(self, state: State) -> str | None:
        """Returns why the unfinished episodes must restart, if they must."""
        self._in_play, self._next_episode = False, state["next_episode"]
        for policy_id, lane in self._lanes.items():
            if policy_id in state["generators"]:
                lane.generator.bit_generator.state = state["generators"][policy_id]
        if not state["in_play"] or "obstacle" in state["replay"]:
            return str(state["replay"]["obstacle"]) if state["in_play"] else None
        forms = {policy_id: lane.form() for policy_id, lane in self._lanes.items()}
        if forms != {policy_id: saved["form"] for policy_id, saved in state["lanes"].items()}:
            return "the policies, or which of them train, have changed"
        self._supply.renew(*range(self._envs.num_envs))
        for policy_id, lane in self._lanes.items():
            lane.set_state(state["lanes"][policy_id])
        for policy_id, team in self._teams.items():
            team.set_state(state["teams"][policy_id])
        self._presence.alive[:] = state["alive"]
        self._episodes = [
            Episode.from_state(saved, env, self._mapping, self._envs)
            for env, saved in enumerate(state["episodes"])
        ]
        try:
            obstacle = self._log.replay(state["replay"], [e.seed for e in self._episodes])
        except EnvError as error:
            obstacle = f"replaying them failed: {error}"
        self._in_play = obstacle is None
        return obstacle

    def close(self) -> None:
        self.return_from_visit()
        self._supply.close()
