"""The collector protocol: what turns weights into fragments, whatever the source of experience."""

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Protocol, TypeAlias

from rondo.callbacks import Hooks
from rondo.envs.spec import EnvSpec
from rondo.maths.trees import State
from rondo.sampling.mapping import PolicyMapping
from rondo.sampling.messages import Fragment, Update
from rondo.sampling.policy_collector import CollectorSettings, CollectorSpec

# A long call yields after each step, to show that it has not hung, and returns its fragment.
Stepping: TypeAlias = Generator[None, None, Fragment]


class Collector(Protocol):
    """The source of one runner's experience. `EnvCollector` is the one for envs."""

    def describe(self) -> tuple[EnvSpec, int]:
        """The agents with their spaces, and the number of envs."""

    def install(
        self,
        collector_specs: Mapping[str, CollectorSpec | CollectorSettings],
        mapping: PolicyMapping,
    ) -> None:
        """Act with copies of these policies, in place of the present ones."""

    def set_hooks(self, hooks: Hooks) -> None:
        """Call these episode hooks from now on."""

    def collect(
        self,
        updates: Sequence[Update],
        env_steps: int,
        deliver: Collection[str],
        lifetime_steps: int,
    ) -> Stepping:
        """Load `updates`, take at least `env_steps`, and return a fragment with the tables of the
        policies in `deliver`. The others' rows wait. `lifetime_steps` is the run's count so far."""

    def abandon_episodes(self) -> None:
        """Drop the unfinished episodes and their rows."""

    def start_over(self, first_episode: int) -> None:
        """Drop the unfinished episodes, and go on from this episode number with new randomness."""

    def get_state(self, with_episodes: bool = True) -> State:
        """What an exact resume needs. It has at least the keys of `blank_state`."""

    def set_state(self, state: State) -> str | None:
        """Take back a state, and return why its unfinished episodes must restart, if they must."""

    def close(self) -> None:
        """Release the envs, or whatever else the experience comes from."""


def blank_state(num_envs: int, next_episode: int) -> State:
    """The state of a collector that has no unfinished episodes."""
    return {"num_envs": num_envs, "next_episode": next_episode, "in_play": False, "generators": {}}
