"""Refusing a user's learner class that could not work as it is written."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from rondo import foreign_names
from rondo.errors import ConfigError
from rondo.signatures import signature

# The keys that a learner's saved state has besides those of its `get_state`.
_RESERVED = {
    *("subject", "generator", "connectors", "num_updates", "optimisers", "extra_optimisers"),
    *("modules", "targets", "tables", "returns", "steps_held", "rows_earned", "replay"),
}
# Misspellings and earlier names of hooks, by what to use in their place.
_REPLACED = {
    "Override `configure_optimizers`.": (
        "configure_optimisers configure_optimizer configure_optimiser"
    ),
    "Override `current_values`.": "in_force",
    "Override `reconfigure`.": "adopt",
    "Override `learning_rate`.": "lr_of due_optimisers critic_lr",
    "Override `backward`.": "gradient_of",
    "Override `loss`.": "fused_gradient fit_critics",
    "Override `update`.": "batch_of update_with shared_gradients",
    "Override `get_state`.": "bulk_state",
    "Override `postprocessor`.": "digester",
    "Override `make_transform`.": "make_replay",
    "Set compute='torch' to leave the kernels out.": "fuses has_fused_loss",
    "Set `self.feed` to a subclass of its class.": (
        "steps_wanted steps_per_fragment steps_per_iteration tables_in"
    ),
    "Remove it.": "on_device weights_replaced",
}
_ADVICE = {name: advice for advice, names in _REPLACED.items() for name in names.split()}


def _is_rondos(cls: type) -> bool:
    return cls.__module__.startswith("rondo.")


def _built_in_base(cls: type) -> Any:
    return next(filter(_is_rondos, cls.__mro__))


def check_class(cls: Any, settings: object) -> None:
    """Refuse a class that lacks a method or a setting, or has a hook that Rondo never calls.

    Raises:
        ConfigError: with what to write.
    """
    members = [
        (base, name, inspect.unwrap(getattr(value, "__func__", value)))
        for base in cls.__mro__
        if not _is_rondos(base)
        for name, value in vars(base).items()
        if inspect.isroutine(value)
    ]
    for base, name, _ in members:
        advice = _ADVICE.get(name) or foreign_names.advice_on("learner method", name)
        if name in cls.unused_hooks:
            advice = "This algorithm has no such step. Use `loss`, or a learner connector."
        # It may be a helper of the class's own, which another of its methods calls.
        callers = (getattr(f, "__code__", None) for _, other, f in members if other != name)
        is_called = any(code and name in code.co_names for code in callers)
        if advice and (hasattr(_built_in_base(cls), name) or not is_called):
            raise ConfigError(f"{base.__name__}.{name} would never be called. {advice}")
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        advice = " Subclass OnPolicyLearner or ReplayLearner." if "learn" in missing else ""
        raise ConfigError(f"{cls.__name__} must define {' and '.join(missing)}.{advice}")
    if not isinstance(settings, cls.settings_base):
        raise ConfigError(
            f"{type(settings).__name__} must be a subclass of rondo.learning."
            f"{cls.settings_base.__name__}, whose settings {cls.__name__} reads."
        )
    try:
        signature(cls).bind(None)
    except TypeError:
        raise ConfigError(
            f"{cls.__name__}.__init__ must take one argument, as in `def __init__(self, spec)`. "
            "Declare any options as settings."
        ) from None


def check_instance(learner: Any) -> None:
    """Refuse a newly constructed learner that would not train its policy, or not resume.

    Raises:
        ConfigError: with what to write.
    """
    name = type(learner).__name__
    if not hasattr(learner, "runtime"):
        raise ConfigError(f"{name}.__init__ must call super().__init__(spec).")
    if learner.network is not learner.runtime.networks[learner.policy_id]:
        raise ConfigError(
            f"{name} replaces self.network, and the policy would go on acting with the old one. "
            "Give the network as .rl_module(module=...), or override build_network."
        )
    base, state = _built_in_base(type(learner)), learner.get_state()
    if not isinstance(state, dict) or base.get_state(learner).keys() - state.keys():
        raise ConfigError(
            f"{name}.get_state must return a dict with its base's entries, as in "
            "`super().get_state() | {'count': self.count}`."
        )
    if taken := sorted(_RESERVED & state.keys()):
        raise ConfigError(
            f"{name}.get_state has the key {taken[0]!r}, which is Rondo's. Rename it."
        )


def check_result(name: str, result: Any) -> tuple[Tensor, dict[str, Any]]:
    """The loss and the metrics that the method `name` has returned.

    Raises:
        ConfigError: they are not a number with a gradient, and a dict.
    """
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (None, None)
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and isinstance(metrics, Mapping)):
        raise ConfigError(
            f"{name} must return (tensor, dict of metrics), and the tensor must hold one number."
        )
    if not loss.requires_grad:
        raise ConfigError(
            f"{name} returns a loss with no gradient. Compute it from self.network's outputs, "
            "outside torch.no_grad() and without detach or item."
        )
    return loss, dict(metrics)
