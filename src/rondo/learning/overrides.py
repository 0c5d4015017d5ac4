"""Refusing a learner whose methods are named for hooks that Rondo would never call."""

from rondo import foreign_names
from rondo.errors import ConfigError

_RENAMED = {
    "in_force": "current_values",
    "adopt": "reconfigure",
    "lr_of": "learning_rate",
    "due_optimisers": "learning_rate",
    "gradient_of": "backward",
    "fused_gradient": "loss",
    "batch_of": "update",
    "configure_optimisers": "configure_optimizers",
}


def refuse_unknown_hooks(cls: type) -> None:
    """Raise a ConfigError that says what to override in their place."""
    for base in cls.__mro__:
        if base.__module__.startswith("rondo."):
            continue
        for name in filter(lambda name: callable(getattr(cls, name, None)), vars(base)):
            advice = f"Override `{_RENAMED[name]}`." if name in _RENAMED else ""
            if advice := advice or foreign_names.advice_on("learner method", name):
                raise ConfigError(f"{base.__name__}.{name} would never be called. {advice}")
