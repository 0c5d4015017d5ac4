"""All that a runner is made from. It can be sent to another process."""

import copy
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rondo.callbacks import Hooks
from rondo.config.builder import AlgorithmConfig
from rondo.config.resources import requests_of
from rondo.connectors.base import Connector
from rondo.connectors.joint import JointPipeline
from rondo.envs.agent_options import AgentOptions
from rondo.envs.batch import EnvBatch
from rondo.envs.global_random import GlobalRandomWatch
from rondo.envs.making import make_batch
from rondo.envs.sources import EnvSource, resolve
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.offline.data import DatasetEnv, OfflineData
from rondo.workers.pool import Request


class NeedsOwnEnv(ConfigError):
    """Something that plays its own episodes was given an `ExternalEnv`."""


def _joint_pipeline(connectors: list[Connector], spaces: dict[Any, Any]) -> JointPipeline:
    return JointPipeline(copy.deepcopy(connectors), spaces)


def _playback(data: OfflineData) -> EnvSource:
    return EnvSource(f"dataset {data.name}", lambda env_config: DatasetEnv(data), takes_dict=True)


@dataclass(frozen=True)
class RunnerSpec:
    """The env, the seed, the hooks and the resources of a group of runners."""

    source: EnvSource
    env_config: dict[Any, Any]
    num_envs: int
    num_envs_given: bool
    request: Request
    seed: int
    hooks: Hooks
    agent_options: AgentOptions
    evaluation: bool
    outlives_errors: bool = False  # Whether a runner in this process is made again after a fault.
    recreated: bool = False  # Whether the runner replaces one that failed.
    random_watch: GlobalRandomWatch = field(default_factory=GlobalRandomWatch, compare=False)
    data: OfflineData | None = None  # What the envs play back, in an offline run.
    ports_in_use: tuple[int, ...] = ()  # Those of the runners that these replace, until they close.

    @classmethod
    def of(cls, config: AlgorithmConfig, hooks: Hooks, evaluation: bool = False) -> "RunnerSpec":
        """The spec of a config's training runners, or of its evaluation runners."""
        settings = config.settings
        data = None
        if not evaluation and settings.dataset:
            data = OfflineData(settings, partial(cls._spaces_of_env, config))
        joint = partial(_joint_pipeline, settings.joint) if settings.joint else None
        return cls(
            resolve(settings.env) if data is None else _playback(data),
            settings.env_config,
            settings.num_envs_per_env_runner,
            "num_envs_per_env_runner" in config.given(),
            requests_of(settings)["evaluation runner" if evaluation else "runner"],
            config.seed,
            hooks.for_runners(),
            AgentOptions(settings.max_agents, settings.pad_spaces, joint),
            evaluation,
            evaluation and settings.num_env_runners > 0,
            data=data,
        )

    @classmethod
    def _spaces_of_env(cls, config: AlgorithmConfig) -> tuple[Space, Space] | None:
        if config.env is None:
            return None
        spec = cls.of(config, Hooks([], {}), evaluation=True)
        with closing(spec.make_envs(0, spec.env_config, 1)) as envs:
            return next(iter(envs.env_spec.spaces.values()))

    @property
    def num_processes(self) -> int:
        """0 for the one runner in the main process."""
        return self.request.count

    def worker_index(self, index: int) -> int:
        """RLlib's number for a runner: 0 in the main process, and otherwise from 1."""
        return index + 1 if self.num_processes else 0

    def make_env(self, index: int, env_config: dict[Any, Any], vector_index: int = 0) -> Any:
        """A new env, as the runner at `index` would make it."""
        place = self.worker_index(index), vector_index, self.num_processes, self.recreated
        return self.source.make(env_config, *place)

    def make_envs(self, index: int, env_config: dict[Any, Any], count: int) -> EnvBatch:
        """A batch of `count` new envs for the runner at `index`."""
        name, make = self.source.name, partial(self.make_env, index, env_config)
        # Only the first training runner is watched for global random draws, so a run warns once.
        is_watched = index == 0 and not (self.evaluation or self.recreated)
        envs = make_batch(
            name,
            self.random_watch.around(name, make) if is_watched else make,
            count,
            self.num_envs_given,
            self.agent_options,
        )
        if envs.env_spec.is_external:
            if self.evaluation:
                raise NeedsOwnEnv(
                    "This needs an env that Rondo can reset, and the simulators of an ExternalEnv "
                    "start their own episodes. Give one as evaluation_config={'env': ...} (to a "
                    "command, --set env=ID), or score episodes started with training_enabled=False."
                )
        elif is_watched:
            self.random_watch.follow(envs)
        return envs
