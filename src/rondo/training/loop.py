"""The training loop: sample what the learners need next, and update those that are due."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from rondo.config.settings import Settings
from rondo.diagnostics.monitor import Monitor
from rondo.errors import logger
from rondo.learning.learner import Learner
from rondo.maths.trees import State
from rondo.reporting.metrics import (
    EpisodeMetrics,
    EpisodeSummary,
    Result,
    RunningEpisodes,
    add_to,
    report_running,
)
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.messages import Fragment
from rondo.training.policy_manager import PolicyManager
from rondo.training.threads import acts_with_threads, is_large, threads_for, torch_threads


class TrainingLoop:
    """The alternation of sampling and learning, and the run's counts of steps and episodes."""

    def __init__(
        self, settings: Settings, policy_manager: PolicyManager, runners: RunnerGroup
    ) -> None:
        self._episodes = EpisodeMetrics(settings.metrics_num_episodes_for_smoothing)
        self.steps_sampled = self.steps_trained = 0
        # By learner, the env steps whose rows are still buffered in the runners. They stay there
        # until it is due, so a learner with short fragments does not shorten another's.
        self._buffered_steps: dict[str, int] = {}
        self._interrupted = False
        self.finished: list[Sequence[EpisodeSummary]] = []  # The latest iteration's, by fragment.
        self._running: dict[int, RunningEpisodes] = {}  # By runner, from its latest fragment.
        self._sampling_path: str | None = None  # How the latest fragment was sampled.
        # Given its seconds so far, whether an iteration should stop waiting for simulators.
        self.gives_up: Callable[[float], bool] | None = None
        self._runners, self._monitor = runners, Monitor()
        self.attach(settings, policy_manager, runners)

    def attach(
        self, settings: Settings, policy_manager: PolicyManager, runners: RunnerGroup
    ) -> None:
        """Go on with these settings, learners and runners."""
        if runners is not self._runners:
            self._running.clear()
        self._settings, self._policy_manager, self._runners = settings, policy_manager, runners
        self._episodes.resize(settings.metrics_num_episodes_for_smoothing)
        self._buffered_steps = {
            key: self._buffered_steps.get(key, 0)
            for key in (learner.policy_id for learner in policy_manager.learners)
        }
        for learner in policy_manager.learners:
            learner.follow_schedules(self.steps_sampled)

    def forget_undelivered(self) -> None:
        """Forget the rows that were buffered in the runners, since their episodes restart."""
        self._buffered_steps = dict.fromkeys(self._buffered_steps, 0)

    def iterate(self, threads: int) -> Result:
        """Run one iteration and return its result. A large update may use `threads` threads."""
        learners, runners = self._policy_manager.learners, self._runners
        if runners.spec.data is not None:
            runners.spec.data.require()
        if self._interrupted:
            runners.abandon_episodes()
            runners.forget_versions()
            runners.drop_streamed()
            self.forget_undelivered()
            self._monitor.forget_rows()
        self._interrupted = True
        batches = [learner.feed.steps_per_iteration for learner in learners]
        least = self._settings.min_sample_timesteps_per_iteration
        length = max([least, *batches]) or self._settings.train_batch_size
        # With external simulators no runner may wait for another, whose own may be slow or absent.
        is_external = runners.env_spec.is_external
        streams = is_external or any(each.asynchronous for each in learners)
        streams &= self._settings.num_env_runners > 0
        large = [learner for learner in learners if threads > 1 and is_large(learner)]
        acts_here = threads > 1 and self._settings.num_env_runners == 0
        manager, self.finished = self._policy_manager, []
        on_cpu = [manager.policies[p] for p in manager.in_play() if p not in manager.gpus]
        acts_threaded = acts_here and acts_with_threads(on_cpu, runners.num_envs)
        start, sampling_time, learning_time = self.steps_sampled, 0.0, 0.0
        trained, timers = dict.fromkeys(learners, 0), dict[str, float]()

        while self.steps_sampled < start + length:
            began = time.perf_counter()
            with torch_threads(threads) if acts_threaded else nullcontext():
                if learners and not any(learner.feed.needs_runners for learner in learners):
                    fragments, due = self._draw(start + length - self.steps_sampled), learners
                else:
                    fragments, due = self._sample_any() if streams else self._sample_all(length)
            steps = self._merge_fragments(fragments, timers)
            sampled = time.perf_counter()
            for learner in learners:
                learner.follow_schedules(self.steps_sampled)
                self._buffered_steps[learner.policy_id] += steps
                if learner in due:
                    delivered = self._buffered_steps[learner.policy_id]
                    self._buffered_steps[learner.policy_id] = 0
                    with threads_for(learner, threads) if learner in large else nullcontext():
                        trained[learner] += learner.learn(delivered, fragments)
            sampling_time += sampled - began
            learning_time += time.perf_counter() - sampled
            if is_external and self.gives_up and self.gives_up(sampling_time + learning_time):
                break

        self._interrupted = False
        self.steps_trained += max(trained.values(), default=0)
        for learner in learners:
            learner.follow_schedules(self.steps_sampled)  # As a restored run would.
            add_to(timers, learner.pipeline.take_timers())
        timers |= {
            "env_runner_sampling_timer": sampling_time,
            "learner_update_timer": learning_time,
        }
        result = self.summary(self.steps_sampled - start) | {"timers": timers}
        result["diagnostics"] = self._monitor.diagnose(
            result, self._settings, learners, self._episodes.episodes
        )
        return result

    def _sample_all(self, longest: int) -> tuple[list[Fragment], list[Learner[Any]]]:
        """The shortest fragment that any learner needs, from every runner; and who is then due."""
        runners = self._runners
        wanted = {
            each: each.feed.steps_wanted() - self._buffered_steps[each.policy_id]
            for each in self._policy_manager.learners
        }
        vector_steps = max(1, math.ceil(min(wanted.values(), default=longest) / runners.num_envs))
        due = [each for each, steps in wanted.items() if steps <= vector_steps * runners.num_envs]
        deliver = [policy_id for learner in due for policy_id in learner.policies]
        return runners.sample(vector_steps, deliver, self.steps_sampled), due

    def _draw(self, rows_left: int) -> list[Fragment]:
        """An empty fragment that counts the rows of the next few updates on logged experience."""
        feed = self._policy_manager.learners[0].feed
        updates = math.ceil(min(rows_left, feed.steps_wanted()) / feed.steps_per_iteration)
        return [Fragment(updates * feed.steps_per_iteration, {}, [], {}, path="dataset")]

    def _sample_any(self) -> tuple[list[Fragment], list[Learner[Any]]]:
        """Whichever fragment comes first, while the other runners sample on."""
        learners = self._policy_manager.learners
        steps = min((learner.feed.steps_per_fragment() for learner in learners), default=1)
        # Applying a runner's gradient takes no time, so it is better off waiting for the result.
        eager = not self._policy_manager.learns_on_runners
        deliver = self._policy_manager.trained
        return self._runners.stream(steps, deliver, self.steps_sampled, eager), learners

    def _merge_fragments(self, fragments: list[Fragment], timers: dict[str, float]) -> int:
        """Count and merge all that fragments hold besides tables, and return their env steps."""
        self._monitor.observe(fragments)
        policies = self._policy_manager.policies
        episodes = [fragment.episodes for fragment in fragments]
        self.finished += filter(len, episodes)
        # A dataset's returns say nothing about the policy.
        self._episodes.add(
            [] if self._settings.dataset else episodes, [f.logged for f in fragments]
        )
        for policy_id in fragments[0].deltas:
            policies[policy_id].merge_deltas([fragment.deltas[policy_id] for fragment in fragments])
        for fragment in fragments:
            add_to(timers, fragment.timers)
            self._running[fragment.runner] = fragment.running
            self._sampling_path = fragment.path
            if fragment.notice:
                logger.warning("%s", fragment.notice)
            for policy_id in fragment.masked:
                policies[policy_id].masked = True
        steps = sum(fragment.env_steps for fragment in fragments)
        self.steps_sampled += steps
        return steps

    def summary(self, new_steps: int = 0) -> Result:
        """The result of an iteration that sampled `new_steps`, without timers or diagnostics."""
        learners = self._policy_manager.learners
        return {
            "num_env_steps_sampled_lifetime": self.steps_sampled,
            "num_env_steps_trained_lifetime": self.steps_trained,
            "env_runners": {
                **self._episodes.report(),
                **report_running(() if self._settings.dataset else self._running.values()),
                "sampling_path": self._sampling_path,
                "num_env_steps_sampled": new_steps,
                "num_env_steps_sampled_lifetime": self.steps_sampled,
            },
            "learners": {p: m for learner in learners for p, m in learner.report().items()},
            "timers": {},
            "diagnostics": [],
        }

    def get_state(self) -> State:
        """The counters, the latest episodes, and what the diagnostics remember."""
        return {
            "steps_sampled": self.steps_sampled,
            "steps_trained": self.steps_trained,
            "undelivered": dict(self._buffered_steps),
            "interrupted": self._interrupted,
            "episodes": self._episodes.get_state(),
            "diagnostics": self._monitor.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Restore the state that `get_state` returned."""
        self._running.clear()
        self.steps_sampled, self.steps_trained = state["steps_sampled"], state["steps_trained"]
        self._buffered_steps = {
            key: state["undelivered"].get(key, 0) for key in self._buffered_steps
        }
        self._interrupted = state["interrupted"]
        self._episodes.set_state(state["episodes"])
        self._monitor.set_state(state.get("diagnostics", {}))
        for learner in self._policy_manager.learners:
            learner.follow_schedules(self.steps_sampled)
