"""Whether the kernels may stand in for torch. They may only where they are sure to compute the
same: for exactly the built-in classes, with no method overridden that they would bypass."""

import inspect
from typing import Any

import torch
from torch import nn

from rondo.fused.dqn import FusedDQN
from rondo.fused.loss import FusedLoss
from rondo.fused.ppo import FusedPPO
from rondo.fused.twin_critics import FusedSAC, FusedTD3
from rondo.networks.actor_critic import ActorCritic, StochasticActor
from rondo.networks.default_modules import ActorCriticModule, ActorModule, QModule
from rondo.networks.dense import Dense, DenseStack
from rondo.networks.deterministic import DeterministicActor, RelaxedActor
from rondo.networks.modes import is_built_in
from rondo.networks.normalisers import ObservationNormaliser
from rondo.networks.q_critics import QCritics
from rondo.networks.q_network import QNetwork
from rondo.networks.recurrent import RecurrentEncoder
from rondo.networks.squashed import SquashedActor

_DENSE = {
    *(ActorCritic, StochasticActor, QNetwork, SquashedActor, DeterministicActor, RelaxedActor),
    *(ActorCriticModule, ActorModule, QModule, DenseStack, Dense),
}
_RECURRENT = {RecurrentEncoder, nn.LSTM, nn.GRU}
_CRITICS = {QCritics, nn.ModuleList}
_LOSSES: dict[str, type[FusedLoss]] = {
    "ppo": FusedPPO,
    "dqn": FusedDQN,
    "sac": FusedSAC,
    "td3": FusedTD3,
}
# A learner's methods that only give values, and that both paths ask. An override of any other
# could expect `loss` to run, read `parameter.grad`, or freeze and replace parameters.
_NEVER_BYPASSED = {
    *("advantage_connector", "default_connectors", "build_network", "choose_device"),
    *("get_state", "set_state", "current_values", "report", "learning_rate", "targets_are_due"),
    *("lr", "rate", "clip", "kl_coeff", "entropy_coeff", "alpha", "is_actors_turn"),
}
# For each built-in learner class, the other methods, as they were before any could be patched.
_bypassed: dict[type, dict[str, Any]] = {}


def note_methods(cls: type) -> None:
    """Record the methods of a new learner class, if it is a built-in one with a kernel."""
    if cls.__module__.startswith("rondo.") and vars(cls).get("fused_loss"):
        names = (name for name in dir(cls) if not name.startswith("__"))
        found = {name: inspect.getattr_static(cls, name) for name in names}
        _bypassed[cls] = {
            name: value
            for name, value in found.items()
            if hasattr(value, "__get__") and name not in _NEVER_BYPASSED
        }


def _is_plain(part: Any) -> bool:
    """Whether a built-in part is as Rondo makes it: no hook, no patch, and layers in stacks."""
    added = *part._forward_pre_hooks.values(), *filter(callable, vars(part).values())
    if any(type(one) is not ObservationNormaliser for one in added):
        return False
    if part._forward_hooks or part._backward_hooks or part._backward_pre_hooks:
        return False
    if isinstance(part, RecurrentEncoder):
        rnn = part.rnn
        if rnn.hidden_size != part.output_size or len(list(rnn.parameters())) != 4:
            return False
    if isinstance(part, Dense):
        return part.bias is not None and part.weight.shape == (len(part.bias), part.in_features)
    return all(
        isinstance(layer, Dense) == isinstance(part, DenseStack) for layer in part.children()
    )


def _is_made_of(module: nn.Module, classes: set[Any]) -> bool:
    parameters = [p for _, p in module.named_parameters(remove_duplicate=False)]
    return (
        all(type(part) in classes for part in module.modules())
        and all(map(_is_plain, module.modules()))
        and all(parameter.dtype == torch.float32 for parameter in parameters)
        and len(set(parameters)) == len(parameters)  # Tied weights need a sum of gradients.
    )


def is_dense(network: nn.Module) -> bool:
    """Whether the kernels can run a network forward and back."""
    return _is_made_of(network, _DENSE)


def can_act(network: nn.Module) -> bool:
    """Whether the kernels can choose a network's actions."""
    return _is_made_of(network, _DENSE | _RECURRENT)


def fused_loss_of(learner: Any) -> type[FusedLoss] | None:
    """The kernel that computes the loss of a learner, or of a class of them.

    The class that it was written for names it as `fused_loss`. A learner keeps it only while none
    of the methods that it bypasses is overridden or patched.
    """
    cls = learner if isinstance(learner, type) else type(learner)
    methods = next((_bypassed[base] for base in cls.__mro__ if base in _bypassed), None)
    if methods is None:
        return None
    if any(inspect.getattr_static(learner, name) is not method for name, method in methods.items()):
        return None
    return _LOSSES.get(learner.fused_loss)


def fuse(learner: Any) -> FusedLoss | None:
    """The fused form of a learner's loss, or None if torch must compute it."""
    loss, runtime = fused_loss_of(learner), learner.runtime
    if loss is None or not learner.policy.kernels or runtime.device.type != "cpu":
        return None
    modules = [*runtime.trained, *(target for _, target in runtime.targets.pairs)]
    is_plain = (
        not runtime.has_extras
        and all(_is_made_of(m, _DENSE | _CRITICS) or _is_one_number(m) for m in modules)
        and all(
            p.requires_grad and not (p._backward_hooks or p._post_accumulate_grad_hooks)
            for optimiser in runtime.optimisers
            for p in optimiser.parameters
        )
    )
    return loss(learner) if is_plain and loss.suits(learner) else None


def _is_one_number(module: nn.Module) -> bool:
    """Whether it is a built-in module that only holds a number, as SAC's temperature does."""
    return is_built_in(module) and [p.ndim for p in module.parameters()] == [0]
