"""Groups of runners, as the main process sees them."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rondo.callbacks import Hooks
from rondo.envs.making import require_same_agents
from rondo.envs.roster import Roster
from rondo.envs.spaces import Space
from rondo.maths.trees import State
from rondo.sampling.lane import Role
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.runner import Runner
from rondo.sampling.spec import RunnerSpec
from rondo.workers.inline import finished


class RunnerGroup(ABC):
    """It keeps all that it has told its runners, so that any one can be made again."""

    roster: Roster
    envs_per_runner: int

    def __init__(self, spec: RunnerSpec) -> None:
        self.spec, self.size = spec, max(1, spec.num_processes)
        self._roles: Mapping[str, Role] = {}
        self._mapping: PolicyMapping | None = None
        self._visited: dict[Any, Any] | None = None
        self.forget_versions()

    @abstractmethod
    def call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Have each runner call one of its methods, and wait for all."""

    @abstractmethod
    def sample(
        self, vector_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> list[Fragment]:
        """A fragment from every runner, all made with the present weights."""

    @abstractmethod
    def play(self, seeds: Sequence[int], explore: Collection[str]) -> list[Fragment]:
        """A whole episode for each seed, in order."""

    @abstractmethod
    def close(self) -> None: ...

    def stream(
        self, env_steps: int, deliver: Collection[str], lifetime_steps: int, eager: bool
    ) -> list[Fragment]:
        """The next fragment from any runner."""
        return self.sample(math.ceil(env_steps / self.envs_per_runner), deliver, lifetime_steps)

    def drop_streamed(self) -> None:
        """Forget the fragments that have come and not yet been taken."""
        return None

    @property
    def num_healthy(self) -> int:
        """Of the runners in other processes."""
        return self.spec.num_processes

    @property
    def num_envs(self) -> int:
        return self.size * self.envs_per_runner

    def call(self, method: str, *arguments: Any) -> list[Any]:
        return self.call_each(method, [arguments] * self.size)

    def meet_envs(self) -> None:
        """Wait until every runner has made its envs, and learn who plays in them."""
        (self.roster, self.envs_per_runner), *others = self.call("describe")
        for roster, envs in others:
            require_same_agents(self.roster, roster)
            self.envs_per_runner = max(self.envs_per_runner, envs)

    def state_space(self) -> Space | None:
        space: Space | None = self.call("state_space")[0]
        return space

    def install(self, roles: Mapping[str, Role], mapping: PolicyMapping) -> None:
        self.call("install", roles, mapping)
        self.drop_streamed()
        self._roles, self._mapping = roles, mapping
        self.forget_versions()

    def set_hooks(self, hooks: Hooks) -> None:
        self.call("set_hooks", own := hooks.for_runners())
        self.spec = dataclasses.replace(self.spec, hooks=own)

    def accept_envs(self, env_config: dict[Any, Any]) -> None:
        self.spec = dataclasses.replace(self.spec, env_config=env_config)
        self.call("accept_envs", env_config)

    def visit(self, env_config: dict[Any, Any]) -> Roster:
        """For evaluation: play on other envs until `return_from_visit`."""
        roster: Roster = self.call("visit", env_config)[0]
        self._visited = env_config
        return roster

    def return_from_visit(self) -> None:
        self._visited = None
        self.call("return_from_visit")

    def get_states(self, with_episodes: bool = True) -> list[State]:
        return self.call("get_state", with_episodes)

    def set_states(self, states: Sequence[State]) -> list[str | None]:
        """Returns, for each runner, why its unfinished episodes must restart, if they must."""
        return self.call_each("set_state", [[state] for state in states])

    def start_over(self, first_episode: int) -> None:
        self.call("start_over", first_episode)

    def forget_versions(self) -> None:
        self._versions: list[dict[str, int]] = [{} for _ in range(self.size)]

    def _updates_for(self, index: int) -> list[Any]:
        """For each policy that has changed since this runner was last sent it."""
        known, updates = self._versions[index], []
        for policy_id, role in self._roles.items():
            if known.get(policy_id) != role.policy.version:
                known[policy_id] = role.policy.version
                updates.append(self._update_of(policy_id))
        return updates

    def _update_of(self, policy_id: str) -> Any:
        policy = self._roles[policy_id].policy
        return Update(policy_id, policy.version, policy.snapshot())


class LocalGroup(RunnerGroup):
    """One runner, in this process. Its errors are raised as they are, ready for a debugger."""

    def __init__(self, spec: RunnerSpec) -> None:
        super().__init__(spec)
        self._runner = Runner(spec, 0)

    def call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        return [getattr(self._runner, method)(*arguments[0])]

    def sample(
        self, vector_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> list[Fragment]:
        steps = vector_steps * self.envs_per_runner
        return [finished(self._runner.sample(self._updates_for(0), steps, deliver, lifetime_steps))]

    def play(self, seeds: Sequence[int], explore: Collection[str]) -> list[Fragment]:
        self.forget_versions()  # An interrupted evaluation may have left the runner behind.
        return [finished(self._runner.play(self._updates_for(0), seeds, explore))]

    def close(self) -> None:
        self._runner.close()
