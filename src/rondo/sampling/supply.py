"""A runner's envs: those in use, those that wait to replace them, and temporary ones."""

from contextlib import ExitStack, closing
from typing import Any

from rondo.envs.batch import EnvBatch
from rondo.envs.spaces import Space
from rondo.envs.state import find_state_space
from rondo.sampling.spec import RunnerSpec


class EnvSupply:
    """The owner of all the envs of runner number `index`.

    A change of `env_config` comes in two steps, `offer` and `accept`, so that it can be refused by
    any runner before any has made it. Each new env then takes over at its own next reset.
    """

    def __init__(self, spec: RunnerSpec, index: int) -> None:
        self.spec, self.index, self._env_config = spec, index, spec.env_config
        self._envs = self.active = self._make(spec.env_config)  # They differ during a visit.
        self._offer: tuple[dict[Any, Any], EnvBatch] | None = None
        self.waiting: dict[int, Any] = {}

    def _make(self, env_config: dict[Any, Any]) -> EnvBatch:
        return self.spec.make_envs(self.index, env_config, self.spec.num_envs)

    def state_space(self) -> Space | None:
        """The space of the env's `state()`, if it has one. A spare env is made to find out."""
        if not self._envs.replayable or not callable(getattr(self._envs.env_at(0), "state", None)):
            return None
        with closing(self.spec.make_envs(self.index, self._env_config, 1)) as spare:
            return find_state_space(spare)

    def visit(self, env_config: dict[Any, Any]) -> None:
        """Make temporary envs, which are the `active` ones until `end_visit`."""
        self.end_visit()
        self.active = self._make(env_config)

    def end_visit(self) -> None:
        """Close the temporary envs, if there are any."""
        visited, self.active = self.active, self._envs
        if visited is not self._envs:
            visited.close()

    def offer(self, env_config: dict[Any, Any]) -> bool:
        """Make the new envs, and say whether they can take over one by one."""
        self.drop_offer()
        new = self._make(env_config)
        self._offer = env_config, new
        alike = type(new) is type(self._envs) and list(new.roster.spaces.items()) == list(
            self._envs.roster.spaces.items()
        )
        return alike and new.replayable

    def drop_offer(self) -> None:
        """Close the envs that `offer` made."""
        if self._offer is not None:
            self._offer[1].close()
            self._offer = None

    def accept(self, env_config: dict[Any, Any]) -> None:
        """Queue the offered envs, for `renew` to swap in."""
        if self._offer is None:  # It was made to a runner that this one has replaced.
            self.offer(env_config)
        assert self._offer is not None
        self._drop_waiting()
        (self._env_config, new), self._offer = self._offer, None
        self.waiting = dict(enumerate(new.envs))

    def renew(self, *indices: int) -> None:
        """Swap in the envs that wait for these places. Call it between two of their episodes."""
        for index in indices:
            if index in self.waiting:
                _close(self._envs.envs[index])
                self._envs.envs[index] = self.waiting.pop(index)

    def _drop_waiting(self) -> None:
        while self.waiting:
            _close(self.waiting.popitem()[1])

    def close(self) -> None:
        """Close every env."""
        with ExitStack() as steps:
            for step in self._envs.close, self._drop_waiting, self.drop_offer, self.end_visit:
                steps.callback(step)


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()
