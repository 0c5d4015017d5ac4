"""Simulators' open episodes: their order of requests, their repeats and their time limits.

All of it runs in the server's thread but `take`, `answer` and `close`, which the runner calls.
"""

import asyncio
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rondo.envs.external.batch import ByAgent, OutsideEpisode, Report
from rondo.envs.external.env import ExternalEnv
from rondo.envs.spec import SOLE_AGENT, AgentId
from rondo.web.external_reports import Call, CallReader, End, GetAction, LogAction, Needs, Start
from rondo.web.guard import Refusal
from rondo.web.schemas import as_json

_REMEMBERED = 10_000  # Ended episodes, whose late requests get a better answer than "unknown".
_CLOSING = "The trainer is stopping. Try again."


@dataclass(eq=False)
class _OpenEpisode(OutsideEpisode):
    start: Start
    heard_at: float
    timer: asyncio.TimerHandle | None = None
    last: Call | None = None
    seq: int | None = None
    actions: "asyncio.Future[ByAgent | None] | None" = None  # Those last asked for.
    # What the simulator has reported since then.
    rewards: ByAgent = field(default_factory=dict)
    infos: ByAgent = field(default_factory=dict)
    done: set[AgentId] = field(default_factory=set)
    # The agents that have acted, and those whose end has been reported.
    living: set[AgentId] = field(default_factory=set)
    gone: set[AgentId] = field(default_factory=set)

    @property
    def is_waiting(self) -> bool:
        return self.actions is not None and not self.actions.done()


class OpenEpisodes:
    """The open episodes of one runner's simulators, and their reports that wait for the runner.

    Attributes:
        needs: what the runner asks of requests.
        heard_at: the monotonic time of the latest request that was carried out, if any was.
    """

    def __init__(self, env: ExternalEnv) -> None:
        self.env_spec = env.env_spec("ExternalEnv")
        self.reader, self.needs = CallReader(self.env_spec), Needs()
        self.heard_at: float | None = None
        self._timeout, self._limit = env.episode_timeout_s, env.max_open_episodes
        self._open: dict[str, _OpenEpisode] = {}
        self._ended: OrderedDict[str, int | str | None] = OrderedDict()  # A seq, or "abandoned".
        self._reports: list[Report] = []
        self._has_reports = threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._open)

    # For the routes

    def start(self, body: Start) -> dict[str, Any]:
        """Open an episode."""
        self._loop, name = asyncio.get_running_loop(), body.episode_id or secrets.token_hex(16)
        if (episode := self._open.get(name)) is None:
            if len(self._open) >= self._limit:
                raise Refusal(
                    429,
                    f"{self._limit} episodes are open, which is the env's max_open_episodes. End "
                    f"some, or raise it. Silent ones end after {self._timeout:g} s.",
                )
            self.heard_at = time.monotonic()
            self._open[name] = _OpenEpisode(
                body.training_enabled, not body.resumed, body, self.heard_at
            )
            self._ended.pop(name, None)
            self._check_silence(name)
        elif episode.last is not None or episode.start != body:
            raise Refusal(409, f"The episode {name!r} is open already. Choose another episode_id.")
        return {"episode_id": name}

    async def call(self, body: Call) -> dict[str, Any]:
        """Carry out a request within an episode, unless it repeats the last one."""
        name, is_end = body.episode_id, isinstance(body, End)
        if (episode := self._open.get(name)) is None:
            if is_end and self._ended.get(name, "") == body.seq:
                return {}
            raise self._not_open(name)
        if self._is_closed:
            raise Refusal(503, _CLOSING)
        # A repeat is not carried out again. Bodies are compared as text, where NaN equals itself.
        if body.seq is None or body.seq != episode.seq or repr(body) != repr(episode.last):
            if None not in (body.seq, episode.seq) and body.seq <= episode.seq:  # type: ignore[operator]
                raise Refusal(
                    409, f"The episode is at seq {episode.seq}. A new request needs more."
                )
            if episode.is_waiting:
                raise Refusal(409, "The episode's last request still waits for its action.")
            self._carry_out(episode, body)
            episode.last, episode.seq = body, episode.seq if body.seq is None else body.seq
        self.heard_at = episode.heard_at = time.monotonic()
        if is_end:
            self._forget(name, body.seq)
        if not isinstance(body, GetAction) or episode.actions is None:
            return {}
        if (actions := await asyncio.shield(episode.actions)) is None:
            raise Refusal(503, _CLOSING)
        return {"action": as_json(actions[SOLE_AGENT] if self.reader.is_single else actions)}

    def _not_open(self, name: str) -> Refusal:
        if name not in self._ended:
            return Refusal(404, f"The episode {name!r} is unknown. Call start_episode first.")
        if self._ended[name] != "abandoned":
            return Refusal(410, f"The episode {name!r} has ended. Start another.")
        return Refusal(
            410,
            f"The episode {name!r} was truncated after {self._timeout:g} s of silence. Start "
            "another, or raise the env's episode_timeout_s.",
        )

    def _carry_out(self, episode: _OpenEpisode, body: Call) -> None:
        """Apply a request to its episode. All checks come before the first change."""
        reader, rewards = self.reader, dict(episode.rewards)
        for agent, reward in reader.rewards(body.reward).items():
            if reward and agent in episode.gone:
                raise Refusal(409, f"Agent {agent!r} is done, so it can earn no more reward.")
            rewards[agent] = rewards.get(agent, 0.0) + reward
        infos, done = reader.infos(body.info), episode.done | reader.done(body.done)
        infos = {a: episode.infos.get(a, {}) | infos.get(a, {}) for a in {*episode.infos, *infos}}
        if not isinstance(body, GetAction | End):
            episode.rewards, episode.infos, episode.done = rewards, infos, done
            return
        obs = reader.observations(body.obs)
        report = Report(episode, obs, rewards, infos, frozenset(done | episode.gone))
        if isinstance(body, End):
            report.ending = "truncated" if body.truncated else "terminated"
        elif not obs.keys() - report.done:
            raise Refusal(422, "'obs' must have an observation, of an agent that is not done.")
        elif stale := obs.keys() & episode.gone:
            raise Refusal(409, f"Agent {stale.pop()!r} is done, so it can observe no more.")
        elif isinstance(body, LogAction):
            report.actions = self._own_actions(body, report)
        if episode.trains:
            self._require_needs(episode, report)
        episode.rewards, episode.infos, episode.done = {}, {}, set()
        episode.gone |= done
        episode.living = (episode.living | obs.keys()) - episode.gone
        if report.ending is None:
            episode.actions = asyncio.get_running_loop().create_future()
        self._send(episode, report)

    def _own_actions(self, body: LogAction, report: Report) -> ByAgent:
        if self.needs.refuses_actions:
            raise Refusal(409, f"This run takes no logged actions: {self.needs.refuses_actions}.")
        actions = self.reader.actions(body.action)
        if not actions or actions.keys() - (report.obs.keys() - report.done):
            raise Refusal(422, "'action' must have an action, and only for agents that are to act.")
        for agent, action in actions.items():
            self.reader.require_allowed(action, report.obs[agent], report.infos.get(agent), agent)
        return actions

    def _require_needs(self, episode: _OpenEpisode, report: Report) -> None:
        silent = episode.living - report.obs.keys() - report.done
        if self.needs.acts_together and silent and report.ending is None:
            raise Refusal(
                422,
                f"'obs' lacks agent {silent.pop()!r}. This run learns the value of joint actions, "
                "so every agent that is not done must act on every step.",
            )
        for agent in episode.living - (set() if report.ending == "terminated" else silent):
            if keys := self.needs.info_keys:
                self.reader.require_entries(report.infos.setdefault(agent, {}), keys, agent)

    def _send(self, episode: _OpenEpisode, report: Report) -> None:
        if episode.actions is not None:  # Otherwise no one has acted, and the run need not know.
            self._reports.append(report)
            self._has_reports.set()

    def _check_silence(self, name: str) -> None:
        episode = self._open[name]
        left = episode.heard_at + self._timeout - time.monotonic()
        if episode.is_waiting or left > 0:
            delay = self._timeout if episode.is_waiting else left
            episode.timer = asyncio.get_running_loop().call_later(delay, self._check_silence, name)
            return
        # A termination that it has logged but not reported would lack the learner's infos.
        done = frozenset(episode.gone | (set() if self.needs.info_keys else episode.done))
        self._send(episode, Report(episode, {}, episode.rewards, {}, done, ending="abandoned"))
        self._forget(name, "abandoned")

    def _forget(self, name: str, ending: int | str | None) -> None:
        if (timer := self._open.pop(name).timer) is not None:
            timer.cancel()
        self._ended[name] = ending
        if len(self._ended) > _REMEMBERED:
            self._ended.popitem(last=False)

    def _deliver(self, answers: Mapping[Any, ByAgent | None]) -> None:
        for episode, actions in answers.items():
            if episode.is_waiting:
                episode.heard_at = time.monotonic()
                episode.actions.set_result(actions)

    # For the runner

    def take(self, seconds: float) -> list[Report]:
        """The reports that wait, once there is one or the time is up. They stay until `answer`."""
        self._has_reports.clear()
        if not self._reports:
            self._has_reports.wait(seconds)
        return self._reports[:]

    def answer(self, reports: list[Report], answers: Mapping[OutsideEpisode, ByAgent]) -> None:
        """Be done with what `take` gave, and send the actions to those who wait for them."""
        assert self._loop is not None
        del self._reports[: len(reports)]
        asked = {r.episode: answers[r.episode] for r in reports if r.ending is None}
        self._loop.call_soon_threadsafe(self._deliver, asked)

    def close(self) -> None:
        """Tell those who wait, and any who call later, to try again."""
        self._is_closed = True
        if self._loop is not None:
            with suppress(RuntimeError):  # The server has stopped already.
                self._loop.call_soon_threadsafe(
                    lambda: self._deliver(dict.fromkeys(self._open.values()))
                )
