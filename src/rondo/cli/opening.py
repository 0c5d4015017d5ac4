"""Opening a saved run to play it, not to train it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rondo.errors import ConfigError, logger

if TYPE_CHECKING:
    from rondo.checkpoint.store import Checkpoint
    from rondo.config.builder import AlgorithmConfig
    from rondo.training.algorithm import Algorithm

_ON_ANY_MACHINE: dict[str, Any] = {
    "num_env_runners": 0,
    "num_envs_per_env_runner": 1,
    "env_runner_backend": "process",
    "num_cpus_per_env_runner": None,
    "num_gpus_per_env_runner": 0,
    "num_learners": 1,
    "device": "cpu",
    "act_on_gpu": False,
}


@contextmanager
def opened(
    checkpoint: "Checkpoint",
    overrides: Mapping[str, Any],
    trusted: bool,
    adapt: "Callable[[AlgorithmConfig], AlgorithmConfig] | None" = None,
) -> Iterator["Algorithm"]:
    """The saved run, ready to play but with as little as possible of what training needs."""
    from rondo.checkpoint.configs import read_config
    from rondo.config.builder import AlgorithmConfig
    from rondo.offline.data import keeping_to
    from rondo.policy.saving import data_form_in
    from rondo.reporting.trackers import Tracker

    changes = _ON_ANY_MACHINE | dict(overrides)
    if checkpoint.kind == "policy":
        config = _frozen_config(checkpoint, changes, trusted)
        with (config if adapt is None else adapt(config)).build() as algo:
            yield algo
        return
    config = read_config(checkpoint, changes, trusted, AlgorithmConfig.from_dict)
    callbacks = config.settings.callbacks_class  # Playing needs no tracker, nor its package.
    config.callbacks(
        [c for c in callbacks if not issubclass(c if isinstance(c, type) else type(c), Tracker)]
    )
    with keeping_to(data_form_in(checkpoint), may_be_missing=True, reads=False):
        algo = (config if adapt is None else adapt(config)).build()
    with algo:
        level = logger.level
        logger.setLevel(logging.ERROR)  # Its notes are about training, which does not follow.
        try:
            algo.restore(checkpoint, restore_envs="restart", replay=False)
        finally:
            logger.setLevel(level)
        yield algo


def _frozen_config(
    checkpoint: "Checkpoint", changes: Mapping[str, Any], trusted: bool
) -> "AlgorithmConfig":
    """The config of a run in which saved or imported policies play without learning."""
    from rondo.config.builder import AlgorithmConfig
    from rondo.config.policy_spec import PolicySpec

    env = checkpoint.summary.get("env")
    if "env" not in changes and (not isinstance(env, str) or (":" in env and not trusted)):
        raise ConfigError(
            f"{checkpoint.folder} holds policies, not a run. Name the env to play: --set env=ID"
        )
    policies = {
        entry["id"]: PolicySpec(
            checkpoint=checkpoint.folder, policy_id=entry["id"], trusted=trusted
        )
        for entry in checkpoint.data("policies")
    }
    frozen: dict[str, Any] = {"env": env, "policies": policies, "policies_to_train": []}
    return AlgorithmConfig.from_dict(frozen).update_from_dict(changes)
