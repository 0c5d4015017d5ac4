"""Simulators' episodes as a batch of envs, of which only some move in each round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import Moves, Observations, StepResult
from rondo.envs.external.env import ExternalEnv
from rondo.envs.multi_agent import DictBatch
from rondo.envs.spec import ALL, AgentId

ByAgent = dict[AgentId, Any]


@dataclass(eq=False)
class OutsideEpisode:
    """One episode of one simulator. `is_whole` is false if the run missed its beginning."""

    trains: bool
    is_whole: bool


@dataclass
class Report:
    """All that a simulator has said of an episode since its last actions. It has been checked.

    done: the agents that have terminated.
    actions: those that the simulator chose itself.
    ending: how the episode ends, if it does. Otherwise the simulator waits for actions.
    """

    episode: OutsideEpisode
    obs: ByAgent
    rewards: ByAgent
    infos: ByAgent
    done: frozenset[AgentId]
    actions: ByAgent = field(default_factory=dict)
    ending: Literal["terminated", "truncated", "abandoned"] | None = None

    def reset(self, seed: int) -> tuple[ByAgent, ByAgent]:
        """What an RLlib-style env would return, if this began its episode."""
        return {a: obs for a, obs in self.obs.items() if a not in self.done}, self.infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        """What such an env would return for its next step."""
        terminated = dict.fromkeys(self.done, True) | {ALL: self.ending == "terminated"}
        truncated: ByAgent = {ALL: self.ending in ("truncated", "abandoned")}
        return self.obs, self.rewards, terminated, truncated, self.infos


class ExternalBatch(DictBatch):
    """A batch with an env for each episode that may be open. A simulator's report is its step.

    Each round calls, in order: `begin_round`, `step_reported`, `reset` for new episodes,
    `pending_observations` and `answers`.
    """

    can_restore_episodes = False
    path = "external"

    def __init__(self, env: ExternalEnv, name: str, options: AgentOptions) -> None:
        count = env.max_open_episodes
        super().__init__([env] * count, env.env_spec(name), options, lists_the_living=False)
        self.envs, self.is_padded = [env], self._padding is not None
        self._reports: Mapping[int, Report] = {}
        self._lengths = [0] * count
        self._played: list[Any] = [None] * self.num_slots

    def env_at(self, env: int) -> ExternalEnv:
        shared: ExternalEnv = self.envs[0]
        return shared

    def episode_length(self, env: int) -> int:
        return self._lengths[env]

    def running_totals(self) -> tuple[float, int]:
        return sum(self.returns), sum(self._lengths)

    def vacate(self, env: int) -> None:
        """Forget an env's episode."""
        self._begin(env)
        self._lengths[env], self._to_act[env] = 0, {}

    def begin_round(self, reports: Mapping[int, Report]) -> None:
        """Take the reports that move these envs."""
        self._reports = reports
        self.moving[:] = False
        self.moving[list(reports)] = True
        self.imposed = {
            self._slot(env, agent): action
            for env, report in reports.items()
            for agent, action in report.actions.items()
        }

    def step_reported(self, envs: Sequence[int]) -> StepResult:
        """Take these envs' reports as the results of their last actions."""
        step_result = self.step(self._played, envs)
        # Without a last observation, the last action's outcome is unknown.
        step_result.abandoned = [s for s in step_result.truncated if s in self.unobserved_ends]
        step_result.truncated = [s for s in step_result.truncated if s not in self.unobserved_ends]
        return step_result

    def _game(self, env: int) -> Report:
        return self._reports[env]

    def _start(self, env: int, seed: int) -> None:
        super()._start(env, seed)
        for agent, reward in self._reports[env].rewards.items():  # No action earned them.
            self.returns[self._slot(env, agent)] += reward

    def _advance(self, env: int, actions: ByAgent, step_result: StepResult) -> bool:
        self._lengths[env] += 1
        return super()._advance(env, actions, step_result)

    def pending_observations(self) -> list[Observations]:
        slots = sorted(slot for env in self._reports for slot in self._to_act[env].values())
        return self.final_observations(np.array(slots, np.int64))

    def answers(self, moves: Moves) -> dict[OutsideEpisode, ByAgent]:
        """The actions for each simulator that waits, in its agents' own spaces."""
        actions, padding = self.by_slot(moves), self._padding
        answers: dict[OutsideEpisode, ByAgent] = {}
        for env, report in self._reports.items():
            answer = answers[report.episode] = {}
            for agent, slot in self._to_act[env].items():
                answer[agent] = self._played[slot] = actions[slot]
                if padding is not None and agent in padding.own_spaces:
                    answer[agent] = padding.action(agent, actions[slot])
        return answers
