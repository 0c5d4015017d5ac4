"""A runner's envs, and those that wait to replace them after a change of `env_config`."""

from typing import Any

from rondo.envs.batch import EnvBatch
from rondo.sampling.spec import RunnerSpec


class EnvSupply:
    """A change comes in two steps, `offer` and `accept`, so that it can be refused by any runner
    before any has made it. Each new env then takes over at its own next reset."""

    def __init__(self, spec: RunnerSpec, index: int) -> None:
        self._spec, self._index, self._env_config = spec, index, spec.env_config
        self.envs = self.make(spec.env_config, spec.num_envs)
        self._offer: tuple[dict[Any, Any], EnvBatch] | None = None
        self.waiting: dict[int, Any] = {}

    def make(self, env_config: dict[Any, Any] | None, count: int) -> EnvBatch:
        chosen = self._env_config if env_config is None else env_config
        return self._spec.make_envs(self._index, chosen, count)

    def offer(self, env_config: dict[Any, Any]) -> bool:
        """Make the new envs, and say whether they can take over one by one."""
        self.drop_offer()
        new = self.make(env_config, self._spec.num_envs)
        self._offer = env_config, new
        alike = type(new) is type(self.envs) and list(new.roster.spaces.items()) == list(
            self.envs.roster.spaces.items()
        )
        return alike and new.replayable

    def drop_offer(self) -> None:
        if self._offer is not None:
            self._offer[1].close()
            self._offer = None

    def accept(self, env_config: dict[Any, Any]) -> None:
        if self._offer is None:  # It was made to a runner that this one has replaced.
            self.offer(env_config)
        assert self._offer is not None
        self._drop_waiting()
        (self._env_config, new), self._offer = self._offer, None
        self.waiting = dict(enumerate(new.envs))

    def renew(self, *indices: int) -> None:
        """Call between two episodes of these envs."""
        for index in indices:
            if index in self.waiting:
                _close(self.envs.envs[index])
                self.envs.envs[index] = self.waiting.pop(index)

    def _drop_waiting(self) -> None:
        while self.waiting:
            _close(self.waiting.popitem()[1])

    def close(self) -> None:
        self.drop_offer()
        self._drop_waiting()
        self.envs.close()


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()
