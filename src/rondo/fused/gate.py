"""The checks that decide whether kernels may replace torch.

They may only where they are sure to compute the same: the network must be traceable, and no method
of the learner that a kernel bypasses may be overridden.
"""

import inspect
from contextlib import suppress
from typing import Any

from torch import nn

from rondo.envs.spaces import Space
from rondo.fused.acting import FusedActor
from rondo.fused.autograd import FusedCritics, FusedLayers
from rondo.fused.dqn import FusedDQN
from rondo.fused.loss import FusedLoss
from rondo.fused.ppo import FusedPPO
from rondo.fused.tracing import Untraceable
from rondo.fused.twin_critics import FusedSAC, FusedTD3
from rondo.fused.vetting import has_gradient_hooks
from rondo.networks.modes import is_built_in
from rondo.networks.module import has_acting_method
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_critics import QCritics

_LOSSES: dict[str, type[FusedLoss]] = {
    "ppo": FusedPPO,
    "dqn": FusedDQN,
    "sac": FusedSAC,
    "td3": FusedTD3,
}
# A learner's methods that only give values, and that both paths call. An override of any other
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


def find_obstacle(network: PolicyNetwork, space: Space) -> str | None:
    """Why the kernels cannot choose a network's actions, if they cannot."""
    if has_acting_method(network.module):
        return "it has a forward_acting, as every TorchRLModule does"
    try:
        FusedActor(network, space)
    except Untraceable as error:
        return str(error)
    return None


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
    cls, runtime = fused_loss_of(learner), learner.runtime
    if cls is None or not learner.policy.kernels or runtime.device.type != "cpu":
        return None
    parameters = [p for optimiser in runtime.optimisers for p in optimiser.parameters]
    if runtime.has_extras or any(not p.requires_grad or has_gradient_hooks(p) for p in parameters):
        return None
    with suppress(Untraceable):
        if cls.suits(learner):
            loss = cls(learner)
            traced = {id(p) for program in loss.programs for p in program.parameters}
            modules = [*runtime.trained, *(target for _, target in runtime.targets.pairs)]
            if all(
                _is_one_number(m) or traced.issuperset(map(id, m.parameters())) for m in modules
            ):
                loss.take_over()
                return loss
    return None


def fuse_layers(learner: Any) -> dict[nn.Module, FusedLayers | FusedCritics]:
    """For a loss in torch, a stand-in for each network and target network that can have one."""
    runtime, found = learner.runtime, dict[nn.Module, FusedLayers | FusedCritics]()
    for policy_id, policy in learner.policies.items():
        network = runtime.networks[policy_id]
        targets = [target for source, target in runtime.targets.pairs if source is network]
        if policy.kernels and runtime.device.type == "cpu":
            with suppress(Untraceable):
                for one in network, *targets:
                    found[one] = FusedLayers(one, policy.env_to_module.output_space)
    policy = learner.policy
    if learner.fuses_critics and policy.kernels and runtime.device.type == "cpu":
        space = policy.env_to_module.output_space
        with suppress(Untraceable):
            for pair in runtime.targets.pairs:
                if type(pair[0]) is QCritics:
                    found |= {q: FusedCritics(q, space, policy.layout.num_values) for q in pair}
    return found


def _is_one_number(module: nn.Module) -> bool:
    """Whether it is a built-in module that only holds a number, as SAC's temperature does."""
    return is_built_in(module) and [p.ndim for p in module.parameters()] == [0]
