"""A runner's envs: those in use, those that wait to replace them, and temporary ones."""

from contextlib import ExitStack, closing
from typing import Any

from rondo.envs.batch import EnvBatch
from rondo.envs.spaces import Space
from rondo.envs.state import find_state_space
from rondo.sampling.spec import RunnerSpec


class EnvManager:
    """The owner of all the envs of runner number `index`.

    A change of `env_config` comes in two steps, `prepare` and `commit`, so that it can be refused
    by any runner before any has made it. Each new env then takes over at its own next reset.
    """

    def __init__(self, spec: RunnerSpec, index: int) -> None:
        self.spec, self.index, self._env_config = spec, index, spec.env_config
        self._envs = self.active = self._make(spec.env_config)  # Unless envs are temporary.
        self._prepared: tuple[dict[Any, Any], EnvBatch] | None = None
        self.waiting: dict[int, Any] = {}

    def _make(self, env_config: dict[Any, Any]) -> EnvBatch:
        return self.spec.make_envs(self.index, env_config, self.spec.num_envs)

    def state_space(self) -> Space | None:
        """The space of the env's `state()`, if it has one. A spare env is made to find out."""
        envs = self._envs
        if not envs.can_restore_episodes or not callable(getattr(envs.env_at(0), "state", None)):
            return None
        with closing(self.spec.make_envs(self.index, self._env_config, 1)) as spare:
            return find_state_space(spare)

    def use_temporary_envs(self, env_config: dict[Any, Any]) -> None:
        """Make temporary envs, which are the `active` ones until `close_temporary_envs`."""
        self.close_temporary_envs()
        self.active = self._make(env_config)

    def close_temporary_envs(self) -> None:
        """Close the temporary envs, if there are any."""
        temporary, self.active = self.active, self._envs
        if temporary is not self._envs:
            temporary.close()

    def prepare(self, env_config: dict[Any, Any]) -> bool:
        """Make the new envs, and say whether they can take over one by one."""
        self.drop_prepared()
        new = self._make(env_config)
        self._prepared = env_config, new
        return (
            type(new) is type(self._envs)
            and list(new.env_spec.spaces.items()) == list(self._envs.env_spec.spaces.items())
            and new.can_restore_episodes
        )

    def drop_prepared(self) -> None:
        """Close the envs that `prepare` made."""
        if self._prepared is not None:
            self._prepared[1].close()
            self._prepared = None

    def commit(self, env_config: dict[Any, Any]) -> None:
        """Queue the prepared envs, for `renew` to swap in."""
        if self._prepared is None:  # `prepare` ran on a runner that this one has replaced.
            self.prepare(env_config)
        assert self._prepared is not None
        self._drop_waiting()
        (self._env_config, new), self._prepared = self._prepared, None
        self.waiting = dict(enumerate(new.envs))

    def renew(self, *indices: int) -> None:
        """Swap in the envs that wait for these places. Call it between two of their episodes."""
        for index in indices:
            if index in self.waiting:
                _close(self._envs.envs[index])
                self._envs.replace(index, self.waiting.pop(index))

    def _drop_waiting(self) -> None:
        while self.waiting:
            _close(self.waiting.popitem()[1])

    def close(self) -> None:
        """Close every env."""
        with ExitStack() as steps:
            for step in (
                self._envs.close,
                self._drop_waiting,
                self.drop_prepared,
                self.close_temporary_envs,
            ):
                steps.callback(step)


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()
