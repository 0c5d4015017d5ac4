"""Groups of runners, as the main process sees them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rondo.envs.making import require_same_agents
from rondo.envs.roster import Roster
from rondo.envs.spaces import Space
from rondo.sampling.lane import Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.runner import Fragment, Runner, Updates
from rondo.sampling.spec import RunnerSpec


class RunnerGroup(ABC):
    """Runners that each take one call at a time, through `submit` and `poll`."""

    roster: Roster
    envs_per_runner: int

    def __init__(self, size: int) -> None:
        self.size = size
        self._roles: Mapping[str, Role] = {}
        self._versions: list[dict[str, int]] = [{} for _ in range(size)]
        self._streaming: set[int] = set()
        self._arrived: list[Fragment] = []

    @abstractmethod
    def submit(self, index: int, method: str, *arguments: Any) -> None:
        """Have a runner call one of its methods. An earlier answer not yet polled is dropped."""

    @abstractmethod
    def poll(self, timeout: float | None = None) -> dict[int, Any]:
        """The answers that have come, by runner, after waiting for one. Errors are raised."""

    def is_busy(self) -> bool:
        """Whether any answer is still to come."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    def call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        while self._streaming and self.is_busy():
            self._take_streamed()
        self._streaming.clear()
        answers: dict[int, Any] = {}
        try:
            for index in range(self.size):
                self.submit(index, method, *arguments[index])
            while len(answers) < self.size:
                answers.update(self.poll())
        except BaseException:
            # So that `stream` submits to every runner, which drops the answers left unread.
            self.drop_streamed()
            raise
        return [answers[index] for index in range(self.size)]

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * self.size)

    def meet_envs(self) -> None:
        """Wait until every runner has made its envs, and learn who plays in them."""
        (self.roster, self.envs_per_runner), *others = self.call("describe")
        for roster, envs in others:
            require_same_agents(self.roster, roster)
            self.envs_per_runner = max(self.envs_per_runner, envs)

    @property
    def num_envs(self) -> int:
        return self.size * self.envs_per_runner

    def state_space(self) -> Space | None:
        space: Space | None = self.call("state_space")[0]
        return space

    def install(self, roles: Mapping[str, Role], mapping: PolicyMapping) -> None:
        self.call("install", roles, mapping)
        self.drop_streamed()
        self._roles = roles
        self.forget_versions()

    def forget_versions(self) -> None:
        self._versions = [{} for _ in range(self.size)]

    def updates_for(self, index: int) -> Updates:
        """The policies that have changed since this runner was last sent them."""
        known, updates = self._versions[index], {}
        for policy_id, role in self._roles.items():
            if known.get(policy_id) != role.policy.version:
                known[policy_id] = role.policy.version
                updates[policy_id] = role.policy.version, role.policy.snapshot()
        return updates

    def sample(
        self, vector_steps: int, deliver: Collection[str], lifetime_steps: int = 0
    ) -> list[Fragment]:
        """A fragment from every runner, all made with the present weights."""
        steps = vector_steps * self.envs_per_runner
        arguments = [
            (self.updates_for(i), steps, deliver, lifetime_steps) for i in range(self.size)
        ]
        return self.call_each("sample", arguments)

    def stream(
        self, env_steps: int, deliver: Collection[str], lifetime_steps: int, eager: bool
    ) -> list[Fragment]:
        """The next fragment from any runner. With `eager`, that runner goes on at once, while
        the caller learns; without, it waits for the next call, and so for the weights that result.

        A runner has one request at a time, and none while its fragment waits here. So the queue
        holds at most a fragment for each runner, and that bounds the mean lag.
        """

        def keep_busy() -> None:
            waiting = {fragment.runner for fragment in self._arrived}
            for index in set(range(self.size)) - self._streaming - waiting:
                self.submit(
                    index, "sample", self.updates_for(index), env_steps, deliver, lifetime_steps
                )
                self._streaming.add(index)

        keep_busy()
        self._take_streamed(0 if self._arrived else None)
        fragment = self._arrived.pop(0)
        if eager:
            keep_busy()
        return [fragment]

    def _take_streamed(self, timeout: float | None = None) -> None:
        try:
            answers = self.poll(timeout)
        except Exception:
            self._streaming.clear()  # The others' answers are dropped by the next `submit`.
            raise
        self._streaming -= answers.keys()
        self._arrived += answers.values()

    def drop_streamed(self) -> None:
        self._arrived.clear()

    def play(self, seeds: Sequence[int], explore: Collection[str]) -> list[Fragment]:
        share = math.ceil(len(seeds) / self.size)
        self.forget_versions()  # An interrupted evaluation may have left a runner behind.
        arguments = [
            (self.updates_for(index), seeds[index * share : (index + 1) * share], explore)
            for index in range(self.size)
        ]
        return self.call_each("play", arguments)


class LocalGroup(RunnerGroup):
    """One runner, in this process."""

    def __init__(self, spec: RunnerSpec) -> None:
        super().__init__(1)
        self._runner = Runner(spec, 0)
        self._answers: dict[int, Any] = {}

    def submit(self, index: int, method: str, *arguments: Any) -> None:
        self._answers = {index: getattr(self._runner, method)(*arguments)}

    def poll(self, timeout: float | None = None) -> dict[int, Any]:
        answers, self._answers = self._answers, {}
        return answers

    def close(self) -> None:
        self._runner.close()
