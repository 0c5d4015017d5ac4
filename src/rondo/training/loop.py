"""The one loop: sample what the learners need next, and let those that are due learn."""

import math
import time
from contextlib import nullcontext

from rondo.config.settings import Settings
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeMetrics, Result, add_to
from rondo.sampling.groups import RunnerGroup
from rondo.training.lineup import Lineup
from rondo.training.threads import is_large, threads_for


class TrainingLoop:
    def __init__(self, settings: Settings, lineup: Lineup, runners: RunnerGroup) -> None:
        self._episodes = EpisodeMetrics(settings.metrics_num_episodes_for_smoothing)
        self.steps_sampled = self.steps_trained = 0
        # By learner, the env steps whose rows still lie in the runners. They stay there
        # until it is due, so a learner with short fragments cuts no one else's.
        self._undelivered: dict[str, int] = {}
        self._interrupted = False
        self.attach(settings, lineup, runners)

    def attach(self, settings: Settings, lineup: Lineup, runners: RunnerGroup) -> None:
        self._settings, self._lineup, self._runners = settings, lineup, runners
        self._episodes.resize(settings.metrics_num_episodes_for_smoothing)
        self._undelivered = {
            key: self._undelivered.get(key, 0)
            for key in (learner.key for learner in lineup.learners)
        }
        for learner in lineup.learners:
            learner.follow_schedules(self.steps_sampled)

    def forget_undelivered(self) -> None:
        self._undelivered = dict.fromkeys(self._undelivered, 0)

    def iterate(self, threads: int) -> Result:
        learners, runners = self._lineup.learners, self._runners
        if self._interrupted:
            runners.call("abandon_episodes")
            runners.forget_versions()
            self.forget_undelivered()
        self._interrupted = True
        batches = [learner.steps_per_iteration for learner in learners]
        least = self._settings.min_sample_timesteps_per_iteration
        length = max([least, *batches]) or self._settings.train_batch_size
        start, sampling_time, learning_time = self.steps_sampled, 0.0, 0.0
        large = [threads > 1 and is_large(learner) for learner in learners]
        trained, timers = [0] * len(learners), dict[str, float]()

        while self.steps_sampled < start + length:
            began = time.perf_counter()
            wanted = [
                learner.steps_wanted() - self._undelivered[learner.key] for learner in learners
            ]
            vector_steps = max(1, math.ceil(min(wanted, default=length) / runners.num_envs))
            due = [i for i, steps in enumerate(wanted) if steps <= vector_steps * runners.num_envs]
            fragments = runners.sample(vector_steps, [p for i in due for p in learners[i].policies])
            steps = sum(fragment.env_steps for fragment in fragments)
            self.steps_sampled += steps
            self._episodes.add(
                [episode for fragment in fragments for episode in fragment.episodes],
                [fragment.logged for fragment in fragments],
            )
            for policy_id in fragments[0].deltas:
                self._lineup.policies[policy_id].merge_deltas(
                    [f.deltas[policy_id] for f in fragments]
                )
            for fragment in fragments:
                add_to(timers, fragment.timers)
                for policy_id in fragment.masked:
                    self._lineup.policies[policy_id].masked = True
            sampled = time.perf_counter()
            for i, learner in enumerate(learners):
                learner.follow_schedules(self.steps_sampled)
                self._undelivered[learner.key] += steps
                if i in due:
                    delivered, self._undelivered[learner.key] = self._undelivered[learner.key], 0
                    with threads_for(learner, threads) if large[i] else nullcontext():
                        trained[i] += learner.learn(delivered, fragments)
            sampling_time += sampled - began
            learning_time += time.perf_counter() - sampled

        self._interrupted = False
        self.steps_trained += max(trained, default=0)
        for learner in learners:
            add_to(timers, learner.pipeline.take_timers())
        timers |= {
            "env_runner_sampling_timer": sampling_time,
            "learner_update_timer": learning_time,
        }
        return {**self.standing(self.steps_sampled - start), "timers": timers}

    def standing(self, new_steps: int = 0) -> Result:
        learners = self._lineup.learners
        return {
            "num_env_steps_sampled_lifetime": self.steps_sampled,
            "num_env_steps_trained_lifetime": self.steps_trained,
            "env_runners": {**self._episodes.report(), "num_env_steps_sampled": new_steps},
            "learners": {p: m for learner in learners for p, m in learner.report().items()},
            "timers": {},
        }

    def get_state(self) -> State:
        return {
            "steps_sampled": self.steps_sampled,
            "steps_trained": self.steps_trained,
            "undelivered": dict(self._undelivered),
            "interrupted": self._interrupted,
            "episodes": self._episodes.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.steps_sampled, self.steps_trained = state["steps_sampled"], state["steps_trained"]
        self._undelivered = {key: state["undelivered"].get(key, 0) for key in self._undelivered}
        self._interrupted = state["interrupted"]
        self._episodes.set_state(state["episodes"])
        for learner in self._lineup.learners:
            learner.follow_schedules(self.steps_sampled)
