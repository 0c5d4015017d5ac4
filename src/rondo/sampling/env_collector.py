"""The collector for envs: the loop that samples fragments for training."""

from collections.abc import Collection, Generator, Mapping, Sequence

import numpy as np

from rondo.callbacks import Hooks
from rondo.envs.columns import ColumnInfos
from rondo.envs.compiled.batch import CompiledBatch
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import Columns, State, take
from rondo.reporting.metrics import EpisodeColumns, EpisodeSummary, RunningEpisodes, add_to
from rondo.sampling.collector import Stepping, blank_state
from rondo.sampling.episode_state import restore_episodes, save_episodes
from rondo.sampling.episodes import EpisodeSeeds
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.policy_collector import CollectorSettings, CollectorSpec
from rondo.sampling.rollout import Rollout, can_roll_out
from rondo.sampling.stepper import EnvStepper

# Steps that yield as they go, and return their number and the episodes that ended.
_Steps = Generator[None, None, tuple[int, Sequence[EpisodeSummary]]]


class EnvCollector:
    """A `Collector` that steps a batch of envs in lockstep. Episodes run on across fragments."""

    def __init__(self, stepper: EnvStepper) -> None:
        spec, self._index = stepper.env_manager.spec, stepper.env_manager.index
        self._stepper = stepper
        self._seeds = EpisodeSeeds(spec.seed, self._index, max(1, spec.num_processes))
        self._rollout: Rollout | None = None  # If a kernel can sample whole fragments.
        self._in_play = False  # Whether there are unfinished episodes to go on with.
        self._has_time_limit = stepper.envs.time_limit(0) is not None

    def describe(self) -> tuple[EnvSpec, int]:
        """The agents with their spaces, and the number of envs."""
        return self._stepper.envs.env_spec, self._stepper.envs.num_envs

    def install(
        self,
        collector_specs: Mapping[str, CollectorSpec | CollectorSettings],
        mapping: PolicyMapping,
    ) -> None:
        """Act with copies of these policies, in place of the present ones."""
        collectors = self._stepper.collectors
        copies = {
            policy_id: collector_spec.copied()
            if isinstance(collector_spec, CollectorSpec)
            else CollectorSpec(
                collectors[policy_id].policy, collector_spec.explores, collector_spec.data_spec
            )
            for policy_id, collector_spec in collector_specs.items()
        }
        self._rollout = None
        self._in_play &= self._stepper.install(copies, mapping)
        self._choose_path()

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""
        self._stepper.set_hooks(hooks)
        self._choose_path()

    def _choose_path(self) -> None:
        stepper, self._rollout = self._stepper, None
        envs, collector = stepper.envs, stepper.bulk_collector
        if stepper.env_manager.spec.evaluation or collector is None:
            return
        self._seeds.draw_many(0)  # Compiled now, so that it is never taken for a hang of the env.
        if isinstance(envs, CompiledBatch) and can_roll_out(envs, collector):
            self._rollout = Rollout(stepper, collector)

    def collect(
        self,
        updates: Sequence[Update],
        env_steps: int,
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Stepping:
        """Step at least `env_steps`, and hand over the tables of the policies in `deliver`."""
        stepper, envs = self._stepper, self._stepper.envs
        stepper.load(updates)
        in_play, self._in_play = self._in_play, False  # An error leaves the episodes in doubt.
        if not in_play:
            stepper.start([self._seeds.draw() for _ in range(envs.num_envs)])
        for collector in stepper.collectors.values():
            collector.begin_fragment(env_steps)
        step = self._step_each if stepper.bulk_collector is None else self._step_in_bulk
        steps, summaries = yield from step(env_steps)
        return self._cut(steps, summaries, deliver, lifetime_steps + steps)

    def _step_each(self, env_steps: int) -> _Steps:
        stepper, envs = self._stepper, self._stepper.envs
        steps, summaries, began = 0, [], envs.steps
        while steps < env_steps:
            step_result = stepper.step()
            steps += step_result.env_steps
            for env in step_result.finished:
                summaries.append(stepper.finish(env, envs.steps - began))
                stepper.reset(env, self._seeds.draw())
            stepper.observe(step_result.finished)
            yield
        return steps, summaries

    def _step_in_bulk(self, env_steps: int) -> _Steps:
        """`_step_each`, with no Python object for each env or episode."""
        stepper, envs, steps = self._stepper, self._stepper.envs, 0
        (policy_id,) = stepper.collectors
        ended = EpisodeColumns(policy_id, envs.env_spec.agents[0], envs.steps)
        stepper.begin_bulk()
        if self._rollout is not None and self._rollout.is_outdated:
            self._choose_path()
        if self._rollout is not None:
            for taken in self._rollout.collect(env_steps, self._seeds, ended):
                steps += taken
                yield
        while steps < env_steps:
            step_result = stepper.step(in_bulk=True)
            steps += step_result.env_steps
            if count := len(step_result.finished):
                finished, now = np.array(step_result.finished), np.full(count, envs.steps)
                infos = envs.infos
                successes = infos.successes(finished) if isinstance(infos, ColumnInfos) else None
                ended.add(now, now - envs.started_at[finished], envs.returns[finished], successes)
                stepper.reset_many(finished, self._seeds.draw_many(count))
            stepper.observe(step_result.finished)
            yield
        return steps, ended

    def _cut(
        self,
        steps: int,
        summaries: Sequence[EpisodeSummary],
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Fragment:
        stepper, collectors = self._stepper, self._stepper.collectors
        stepper.log.trim()
        cuts = {policy_id: collectors[policy_id].cut() for policy_id in deliver}
        for policy_id, team in stepper.teams.items():
            if policy_id in deliver:
                cuts[policy_id] = team.cut(collectors[policy_id].policy.updates)
        self._in_play = True
        tables = {policy_id: table for policy_id, table in cuts.items() if table is not None}
        fragment = Fragment(steps, tables, summaries, stepper.logger.take(), self._index)
        fragment.next_episode = self._seeds.next_episode
        envs = stepper.envs
        fragment.running = RunningEpisodes(envs.num_envs, *envs.running_totals())
        fragment.path = envs.path if self._rollout is None else "compiled"
        fragment.has_time_limit = self._has_time_limit
        if joint := getattr(envs, "joint", None):
            fragment.timers = joint.take_timers()
        for policy_id, collector in collectors.items():
            deltas, timers = collector.policy.pop_stats()
            if deltas is not None and collector.data_spec is not None:
                fragment.deltas[policy_id] = deltas
            add_to(fragment.timers, timers)
            if collector.postprocessor is not None and policy_id in tables:
                fragment.excerpts[policy_id] = _excerpt(tables[policy_id].columns)
                fragment.runner_outputs[policy_id] = collector.postprocessor(
                    tables.pop(policy_id), lifetime_steps
                )
                add_to(fragment.timers, collector.postprocessor.take_timers())
            if collector.saw_mask:
                fragment.masked.append(policy_id)
        return fragment

    def abandon_episodes(self) -> None:
        """Drop the unfinished episodes and their rows."""
        self._in_play = False

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._in_play, self._seeds.next_episode = False, first_episode + self._index
        for policy_id, collector in self._stepper.collectors.items():
            collector.generator = self._stepper.new_generator(policy_id, first_episode)

    def get_state(self, with_episodes: bool = True) -> State:
        """The next episode number, the generators and, if asked for, the unfinished episodes."""
        stepper = self._stepper
        generators = {
            p: collector.generator.bit_generator.state
            for p, collector in stepper.collectors.items()
        }
        state = blank_state(stepper.envs.num_envs, self._seeds.next_episode)
        state |= {"in_play": self._in_play, "generators": generators}
        return state | save_episodes(stepper) if with_episodes and self._in_play else state

    def set_state(self, state: State) -> str | None:
        """Take back a state, and return why its unfinished episodes must restart, if they must."""
        self._in_play, self._seeds.next_episode = False, state["next_episode"]
        for policy_id, collector in self._stepper.collectors.items():
            if policy_id in state["generators"]:
                collector.generator.bit_generator.state = state["generators"][policy_id]
        if not state["in_play"]:
            return None
        obstacle = restore_episodes(self._stepper, state)
        self._in_play = obstacle is None
        return obstacle

    def close(self) -> None:
        """Close the envs."""
        self._stepper.env_manager.close()


def _excerpt(columns: Columns) -> Columns:
    whole = {name: columns[name] for name in ("rewards", "actions", "action_logp")}
    return whole | {"obs": take(columns["obs"], slice(None, None, 1 + len(whole["rewards"]) // 8))}
