"""Evaluation: whole episodes on envs and runners of its own, so training is never disturbed."""

import dataclasses

from rondo.envs.making import require_same_agents
from rondo.maths.seeds import derive_seed, episode_seed
from rondo.maths.trees import State
from rondo.reporting.metrics import EpisodeMetrics, Result
from rondo.sampling.groups import RunnerGroup
from rondo.sampling.runner import RunnerSpec
from rondo.sampling.starting import start_runners
from rondo.training.lineup import Lineup

_FIRST_EPISODE = 2**30  # Training numbers its episodes from 0, so the two share no seed.


class Evaluator:
    def __init__(self, training: RunnerSpec, num_processes: int, lineup: Lineup) -> None:
        # One env a runner: an episode then plays out the same, whatever the number of runners.
        self._spec = dataclasses.replace(training, num_envs=1, num_processes=num_processes)
        self._lineup = lineup
        self._runners: RunnerGroup | None = None
        self._episodes_drawn = 0

    @property
    def runners(self) -> RunnerGroup:
        """Started on first use."""
        if self._runners is None:
            runners = start_runners(self._spec)
            try:
                require_same_agents(self._lineup.mapping.roster, runners.roster)
                runners.install(self._lineup.roles(recording=False), self._lineup.mapping)
            except BaseException:
                runners.close()
                raise
            self._runners = runners
        return self._runners

    def attach(self, lineup: Lineup) -> None:
        self._lineup = lineup
        if self._runners is not None:
            self._runners.install(lineup.roles(recording=False), lineup.mapping)

    def evaluate(self, episodes: int, seed: int | None, explore: bool) -> Result:
        if seed is None:
            key, first = derive_seed(self._spec.seed, "episodes"), self._episodes_drawn
            seeds = [episode_seed(key, _FIRST_EPISODE + first + i) for i in range(episodes)]
            self._episodes_drawn += episodes
        else:
            seeds = list(range(seed, seed + episodes))
        fragments = self.runners.play(seeds, self._lineup.exploring(explore))
        played = [episode for fragment in fragments for episode in fragment.episodes]
        metrics = EpisodeMetrics(episodes)
        metrics.add(played, [fragment.logged for fragment in fragments])
        scores = metrics.report()
        del scores["num_episodes_lifetime"]
        scores["num_env_steps_sampled"] = sum(fragment.env_steps for fragment in fragments)
        scores["episode_returns"] = [sum(episode.by_policy.values()) for episode in played]
        scores["episode_lengths"] = [episode.length for episode in played]
        scores["module_episode_returns"] = {
            policy_id: [e.by_policy[policy_id] for e in played if policy_id in e.by_policy]
            for policy_id in scores["module_episode_returns_mean"]
        }
        return {"env_runners": scores}

    def get_state(self) -> State:
        return {"episodes_drawn": self._episodes_drawn}

    def set_state(self, state: State) -> None:
        self._episodes_drawn = state["episodes_drawn"]

    def close(self) -> None:
        if self._runners is not None:
            self._runners.close()
            self._runners = None
