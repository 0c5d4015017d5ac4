"""Methods that a subclass of `Algorithm` might override and that Rondo would never call."""

from collections.abc import Callable
from typing import Any

from rondo.errors import ConfigError, logger
from rondo.signatures import signature

_STATE = "Keep extra state in a Callback that has `get_state` and `set_state`"
_ADVICE = {
    "training_step execution_plan": (
        "To change the loss, subclass the learner and pass it to `.learners(learner_class=...)`. "
        "To add work to each iteration, override `train`"
    ),
    "step": "Override `train`",
    "setup _init": "Override `__init__`, or use a Callback's `on_algorithm_init`",
    "cleanup": "Override `stop`",
    "save_checkpoint save_to_path": f"Override `save`. {_STATE}",
    "load_checkpoint restore_from_path": f"Override `restore`. {_STATE}",
    "__getstate__ __setstate__ get_checkpointable_components": _STATE,
    "log_result get_auto_filled_metrics": "Use a Callback's `on_train_result`",
    "reset_config": "Override `reconfigure`",
    "default_resource_request resource_help": "`rondo.tune.trainable()` reserves what is needed",
    "get_default_policy_class": "Pass your learner to `.learners(learner_class=...)`",
    "validate_config validate_env": "Make the check in `__init__`",
    "restore_env_runners restore_workers": "Use a Callback's `on_env_runners_recreated`",
}


def refuse_uncalled_overrides(cls: type, base: type) -> None:
    """Raise if `cls`, a subclass of `base`, defines a method that would be ignored."""
    complaints = []
    for names, advice in _ADVICE.items():
        for name in names.split():
            method = getattr(cls, name, None)
            if callable(method) and method is not getattr(base, name, None):
                complaints.append(f"Rondo would never call {cls.__name__}.{name}. {advice}.")
    if complaints:
        raise ConfigError(" ".join(complaints))
    for name in "get_state", "set_state":  # They are public, so a program may call them itself.
        if getattr(cls, name) is not getattr(base, name):
            logger.warning("Checkpoints do not call %s.%s. %s.", cls.__name__, name, _STATE)


def require_takes(method: Callable[..., Any], usage: str, *arguments: Any, **keywords: Any) -> None:
    """Raise if an overridden method cannot be called the way Rondo is about to call it."""
    try:
        signature(method).bind(*arguments, **keywords)
    except TypeError as error:
        raise ConfigError(
            f"Rondo calls {usage}, which the override does not take ({error}). Accept those "
            "arguments, and pass them on to super()."
        ) from None
