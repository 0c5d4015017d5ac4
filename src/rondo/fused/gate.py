"""Whether the kernels may stand in for torch. They may only where they are sure to compute the
same: for exactly the built-in classes, with no method overridden that they would bypass."""

import inspect
from typing import Any

from torch import nn

from rondo.fused.dqn import FusedDQN
from rondo.fused.loss import FusedLoss
from rondo.fused.ppo import FusedPPO
from rondo.fused.twin_critics import FusedSAC, FusedTD3
from rondo.networks.actor_critic import ActorCritic, StochasticActor
from rondo.networks.default_modules import ActorCriticModule, ActorModule, QModule
from rondo.networks.dense import Dense, DenseStack
from rondo.networks.deterministic import DeterministicActor, RelaxedActor
from rondo.networks.normalisers import ObservationNormaliser
from rondo.networks.q_network import QNetwork
from rondo.networks.recurrent import RecurrentEncoder
from rondo.networks.squashed import SquashedActor

_DENSE = {
    *(ActorCritic, StochasticActor, QNetwork, SquashedActor, DeterministicActor, RelaxedActor),
    *(ActorCriticModule, ActorModule, QModule, DenseStack, Dense),
}
_RECURRENT = {RecurrentEncoder, nn.LSTM, nn.GRU}
_LOSSES: dict[str, type[FusedLoss]] = {
    "ppo": FusedPPO,
    "dqn": FusedDQN,
    "sac": FusedSAC,
    "td3": FusedTD3,
}
# A learner's methods that are called on either path.
_NEVER_BYPASSED = {
    *("learn", "prepare", "update", "run_epochs", "apply_gradients", "learning_rate", "report"),
    *("advantage_connector", "default_connectors", "build_network", "follow_schedules"),
    *("get_state", "set_state", "reconfigure", "current_values", "rows_per_update"),
    *("lr", "clip", "kl_coeff", "entropy_coeff", "alpha", "targets_are_due", "is_actors_turn"),
}


def _is_made_of(module: nn.Module, classes: set[Any]) -> bool:
    return all(
        type(part) in classes
        and not (part._forward_hooks or part._backward_hooks)
        and all(type(hook) is ObservationNormaliser for hook in part._forward_pre_hooks.values())
        and not any(
            callable(v) and type(v) is not ObservationNormaliser for v in vars(part).values()
        )
        for part in module.modules()
    )


def is_dense(network: nn.Module) -> bool:
    """Whether the kernels can run a network forward and back."""
    return _is_made_of(network, _DENSE)


def can_act(network: nn.Module) -> bool:
    """Whether the kernels can choose a network's actions."""
    return _is_made_of(network, _DENSE | _RECURRENT)


def fused_loss_of(cls: Any) -> type[FusedLoss] | None:
    """The kernel that computes a learner class's loss. The class that it was written for names it
    as `fused_loss`, and a subclass keeps it only while it overrides nothing that is bypassed."""
    written_for = next(base for base in cls.__mro__ if "fused_loss" in vars(base))
    for name in dir(written_for):
        original = inspect.getattr_static(written_for, name)
        is_method = hasattr(original, "__get__") and not name.startswith("__")
        is_overridden = inspect.getattr_static(cls, name) is not original
        if is_method and is_overridden and name not in _NEVER_BYPASSED:
            return None
    return _LOSSES.get(cls.fused_loss)


def fuse(learner: Any) -> FusedLoss | None:
    """The fused form of a learner's loss, or None if torch must compute it."""
    loss, runtime = fused_loss_of(type(learner)), learner.runtime
    is_plain = (
        loss is not None
        and learner.policy.kernels
        and runtime.device.type == "cpu"
        and not runtime.has_extras
        and is_dense(learner.network)
        and all(p.requires_grad for optimiser in runtime.optimisers for p in optimiser.parameters)
    )
    return loss(learner) if loss is not None and is_plain and loss.suits(learner) else None
