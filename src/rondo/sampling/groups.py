"""Groups of runners, as the main process sees them."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from rondo.callbacks import Hooks
from rondo.envs.making import require_same_agents
from rondo.envs.spaces import Space
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import State
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.policy_collector import CollectorSettings, CollectorSpec
from rondo.sampling.runner import Runner
from rondo.sampling.spec import RunnerSpec
from rondo.workers.inline import finished

P = ParamSpec("P")
R = TypeVar("R")


class RunnerGroup(ABC):
    """A run's env runners. It keeps all that it has told them, so that any can be made again."""

    env_spec: EnvSpec
    envs_per_runner: int

    def __init__(self, spec: RunnerSpec) -> None:
        self.spec, self.size = spec, max(1, spec.num_processes)
        self._collector_specs: Mapping[str, CollectorSpec] = {}
        self._installed: dict[str, int] = {}  # The policies' versions at the last `install`.
        self._mapping: PolicyMapping | None = None
        self._temporary_env_config: dict[Any, Any] | None = None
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
    def close(self) -> None:
        """Close the envs, and end the runners."""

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
        """The number of runners in other processes that are not down."""
        return self.spec.num_processes

    @property
    def num_envs(self) -> int:
        """The number of envs in all runners."""
        return self.size * self.envs_per_runner

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Each runner's answer to a call by name. Outside this package, use the typed methods."""
        return self.call_each(method, [arguments] * self.size)

    def _on_all(
        self, method: Callable[Concatenate[Runner, P], R], *arguments: P.args, **_: P.kwargs
    ) -> list[R]:
        return self.call(method.__name__, *arguments)

    def meet_envs(self) -> None:
        """Wait until every runner has made its envs, and note their agents, spaces and number."""
        (self.env_spec, self.envs_per_runner), *others = self._on_all(Runner.describe)
        for env_spec, envs in others:
            require_same_agents(self.env_spec, env_spec)
            self.envs_per_runner = max(self.envs_per_runner, envs)

    def state_space(self) -> Space | None:
        """The space of the env's `state()`, if it has one."""
        return self._on_all(Runner.state_space)[0]

    def foreach_env(self, function: Callable[[Any], R]) -> list[R]:
        """`function(env)` for every env of every runner."""
        return [answer for answers in self.call("foreach_env", function) for answer in answers]

    def install(
        self,
        collector_specs: Mapping[str, CollectorSpec],
        mapping: PolicyMapping,
        keeps_streamed: bool = False,
    ) -> None:
        """Have the runners act with these policies. Those that they hold are not copied again.
        Fragments that are on their way are dropped, unless they still suit the learners."""
        sent = {
            policy_id: CollectorSettings(collector_spec.explores, collector_spec.data_spec)
            if self._is_held(policy_id, collector_spec)
            else collector_spec
            for policy_id, collector_spec in collector_specs.items()
        }
        self._installed = {}  # After an error, nothing is known of what the runners hold.
        self._on_all(Runner.install, sent, mapping)
        if not keeps_streamed:
            self.drop_streamed()
        self._collector_specs, self._mapping = collector_specs, mapping
        self._installed = {
            policy_id: collector_spec.policy.version
            for policy_id, collector_spec in collector_specs.items()
        }
        self.forget_versions()

    def _is_held(self, policy_id: str, collector_spec: CollectorSpec) -> bool:
        """Whether every runner has a copy of this very policy, at its present version. A
        postprocessor is built around its policy, so it gets a new copy."""
        if policy_id not in self._installed or collector_spec.make_postprocessor is not None:
            return False
        if self._collector_specs[policy_id].gpu != collector_spec.gpu:
            return False
        installed, policy = self._installed[policy_id], collector_spec.policy
        return self._collector_specs[policy_id].policy is policy and all(
            known.get(policy_id, installed) == policy.version for known in self._versions
        )

    def playing(self) -> set[str]:
        """The ids of the policies that have a part in an unfinished episode."""
        return set().union(*self._on_all(Runner.playing))

    def set_hooks(self, hooks: Hooks) -> None:
        """Have the runners call the episode hooks among `hooks` from now on."""
        episode_hooks = hooks.for_runners()
        self._on_all(Runner.set_hooks, episode_hooks)
        self.spec = dataclasses.replace(self.spec, hooks=episode_hooks)

    def prepare_envs(self, env_config: dict[Any, Any]) -> bool:
        """Make envs with a new config beside the present ones, and say whether they can take over
        one by one in every runner. Follow it with `commit_envs` or `drop_prepared_envs`."""
        return all(self._on_all(Runner.prepare_envs, env_config))

    def drop_prepared_envs(self) -> None:
        """Close the envs that `prepare_envs` made."""
        self._on_all(Runner.drop_prepared_envs)

    def commit_envs(self, env_config: dict[Any, Any]) -> None:
        """Have each prepared env take over when the episode in its place ends."""
        self.spec = dataclasses.replace(self.spec, env_config=env_config)
        self._on_all(Runner.commit_envs, env_config)

    def use_temporary_envs(self, env_config: dict[Any, Any]) -> EnvSpec:
        """Play on temporary envs until `close_temporary_envs`, and return their agents."""
        env_spec = self._on_all(Runner.use_temporary_envs, env_config)[0]
        self._temporary_env_config = env_config
        return env_spec

    def close_temporary_envs(self) -> None:
        """Close the temporary envs, and play on the usual ones again."""
        self._temporary_env_config = None
        self._on_all(Runner.close_temporary_envs)

    def get_states(self, with_episodes: bool = True) -> list[State]:
        """Each runner's state, with or without its unfinished episodes."""
        return self._on_all(Runner.get_state, with_episodes)

    def set_states(self, states: Sequence[State]) -> list[str | None]:
        """Give each runner its state, and return why its episodes must restart, if they must."""
        return self.call_each("set_state", [[state] for state in states])

    def abandon_episodes(self) -> None:
        """Drop all unfinished episodes and their rows."""
        self._on_all(Runner.abandon_episodes)

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._on_all(Runner.start_over, first_episode)

    def forget_versions(self) -> None:
        """Send all weights again with the next call that acts."""
        self._versions: list[dict[str, int]] = [{} for _ in range(self.size)]

    def _updates_for(self, index: int) -> list[Any]:
        """An update for each policy that has changed since this runner was last sent it."""
        known, updates = self._versions[index], []
        for policy_id, collector_spec in self._collector_specs.items():
            if known.get(policy_id) != collector_spec.policy.version:
                known[policy_id] = collector_spec.policy.version
                updates.append(self._update_of(policy_id))
        return updates

    def _update_of(self, policy_id: str) -> Any:
        policy = self._collector_specs[policy_id].policy
        return Update(policy_id, policy.version, policy.snapshot())


class LocalGroup(RunnerGroup):
    """One runner, in this process. Its errors are raised as they are, ready for a debugger."""

    def __init__(self, spec: RunnerSpec) -> None:
        super().__init__(spec)
        self._runner = Runner(spec, 0)

    def call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Call a method of the runner, and return its answer in a list."""
        return [finished(getattr(self._runner, method)(*arguments[0]))]

    def sample(
        self, vector_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> list[Fragment]:
        """The runner's next fragment, made with the present weights."""
        steps = vector_steps * self.envs_per_runner
        return [finished(self._runner.sample(self._updates_for(0), steps, deliver, lifetime_steps))]

    def play(self, seeds: Sequence[int], explore: Collection[str]) -> list[Fragment]:
        """A whole episode for each seed, in order."""
        self.forget_versions()  # An interrupted evaluation may have left the runner behind.
        return [finished(self._runner.play(self._updates_for(0), seeds, explore))]

    def close(self) -> None:
        """Close the envs."""
        self._runner.close()
