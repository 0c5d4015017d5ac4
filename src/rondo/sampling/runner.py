"""The runner: the object that a worker holds, and that a runner group calls."""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from typing import Any

from rondo.callbacks import Hooks
from rondo.envs.spaces import Space
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import State
from rondo.sampling.collector import Collector, Stepping
from rondo.sampling.env_collector import EnvCollector
from rondo.sampling.env_manager import EnvManager
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Update
from rondo.sampling.playing import play_episodes
from rondo.sampling.policy_collector import CollectorSettings, CollectorSpec
from rondo.sampling.spec import RunnerSpec
from rondo.sampling.stepper import EnvStepper


class Runner:
    """One env runner: a collector, and the envs behind it. Episode hooks get it as `env_runner`.

    worker_index: 0 in the main process, and from 1 in runner processes.
    """

    def __init__(self, spec: RunnerSpec, index: int) -> None:
        self.worker_index = spec.worker_index(index)
        self._env_manager = EnvManager(spec, index)
        self._stepper = EnvStepper(self._env_manager, env_runner=self)
        self._collector: Collector
        if self._stepper.envs.env_spec.is_external:
            from rondo.sampling.external_collector import ExternalCollector  # It needs an extra.

            self._collector = ExternalCollector(self._stepper, env_runner=self)
        else:
            self._collector = EnvCollector(self._stepper)
        self._collector.set_hooks(spec.hooks)

    # Collecting

    def describe(self) -> tuple[EnvSpec, int]:
        """The agents with their spaces, and the number of envs."""
        return self._collector.describe()

    def install(
        self,
        collector_specs: Mapping[str, CollectorSpec | CollectorSettings],
        mapping: PolicyMapping,
    ) -> None:
        """Act with copies of these policies, in place of the present ones."""
        self._collector.install(collector_specs, mapping)

    def playing(self) -> set[str]:
        """The ids of the policies that have a part in an unfinished episode."""
        return self._stepper.playing()

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""
        self._collector.set_hooks(hooks)

    def sample(
        self, updates: list[Update], env_steps: int, deliver: Collection[str], lifetime_steps: int
    ) -> Stepping:
        """A fragment of at least `env_steps`, with the tables of the policies in `deliver`."""
        return self._collector.collect(updates, env_steps, deliver, lifetime_steps)

    def abandon_episodes(self) -> None:
        """Drop the unfinished episodes and their rows."""
        self._collector.abandon_episodes()

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""
        self._collector.start_over(first_episode)

    def get_state(self, with_episodes: bool = True) -> State:
        """The collector's state."""
        return self._collector.get_state(with_episodes)

    def set_state(self, state: State) -> str | None:
        """Take back a state, and return why its unfinished episodes must restart, if they must."""
        return self._collector.set_state(state)

    def close(self) -> None:
        """Close the collector, and with it the envs."""
        self._collector.close()

    # Evaluating

    def play(
        self, updates: list[Update], seeds: Sequence[int], explore: Collection[str]
    ) -> Stepping:
        """One whole episode for each seed, with only the policies in `explore` sampling."""
        self._collector.abandon_episodes()
        self._stepper.load(updates)
        return play_episodes(self._stepper, seeds, explore)

    def use_temporary_envs(self, env_config: dict[Any, Any]) -> EnvSpec:
        """Play on temporary envs until `close_temporary_envs`, and return their agents."""
        try:
            self._env_manager.use_temporary_envs(env_config)
        finally:
            self._stepper.use_active_envs()
        return self._env_manager.active.env_spec

    def close_temporary_envs(self) -> None:
        """Close the temporary envs, and play on the usual ones again."""
        try:
            self._env_manager.close_temporary_envs()
        finally:
            self._stepper.use_active_envs()

    # Reaching and changing the envs

    def foreach_env(self, function: Callable[[Any], Any]) -> Generator[None, None, list[Any]]:
        """`function(env)` for each env. It yields between them, to show that it has not hung."""
        results = []
        for env in self._env_manager.active.envs:
            results.append(function(env))
            yield
        return results

    def state_space(self) -> Space | None:
        """The space of the env's `state()`, if it has one."""
        return self._env_manager.state_space()

    def prepare_envs(self, env_config: dict[Any, Any]) -> bool:
        """Make envs with a new config, and say whether they can take over one by one."""
        return self._env_manager.prepare(env_config)

    def drop_prepared_envs(self) -> None:
        """Close the envs that `prepare_envs` made."""
        self._env_manager.drop_prepared()

    def commit_envs(self, env_config: dict[Any, Any]) -> None:
        """Have each prepared env take over when the episode in its place ends."""
        self._env_manager.commit(env_config)
        if not self._collector.get_state(with_episodes=False)["in_play"]:
            self._env_manager.renew(*range(self._env_manager.active.num_envs))
