"""Turning one of RLlib's settings into Rondo's."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from rondo.compat.rllib.advice import BY_NAME, advice_on
from rondo.compat.rllib.entries import NO_EFFECT
from rondo.errors import ConfigError, describe, logger

ALIASES = {name: entry.renamed_to for (_, name), entry in BY_NAME.items() if entry.renamed_to}
_TAKE_ANY_KEYS = "env_config", "evaluation_config", "model_config", "policies", "policy_mapping"


def is_converted(key: str) -> bool:
    """Whether this is an RLlib setting that is more than another name for one of Rondo's."""
    return ("setting", key) in BY_NAME and key not in (*ALIASES, "multiagent")


def translate(key: str, value: Any) -> dict[str, Any]:
    """The settings of Rondo's that one entry stands for. Raises ConfigError if there are none."""
    name, dot, path = str(key).partition(".")
    if name in ALIASES:
        return {f"{ALIASES[name]}{dot}{path}": value}
    if (entry := BY_NAME.get(("setting", key))) is None:
        is_experiment = isinstance(value, Mapping) and {"run", "config"} <= value.keys()
        if is_experiment and name not in _TAKE_ANY_KEYS:
            raise ConfigError(f"{key!r} is a Tune experiment. {advice_on('setting', 'run')}")
        return {key: value}
    try:
        settings: dict[str, Any] | None = entry.adapter(value) if entry.adapter else None
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{advice_on('setting', key)} As given, it raised {describe(error)}."
        ) from error
    if settings is None:
        given = f"{key}={value!r} has no counterpart. " if entry.adapter else ""
        raise ConfigError(given + advice_on("setting", key))
    if settings is NO_EFFECT:
        warn_of_no_effect(key)
    return settings


@cache  # Once is enough, and a change may be applied several times on its way into a run.
def warn_of_no_effect(key: str) -> None:
    """Say that an accepted setting changes nothing."""
    logger.warning("RLlib's %s has no effect in Rondo. %s.", key, BY_NAME["setting", key].advice)
