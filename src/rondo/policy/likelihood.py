"""How likely a policy is to take given actions when it explores."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rondo.connectors.actions import ClipActions
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.envs.spaces import Space
from rondo.maths.constants import HALF_LOG_2PI, MASKED_LOGIT
from rondo.maths.trees import Array, Columns, Tree, leaves
from rondo.networks.actions import ActionLayout
from rondo.networks.deterministic import DeterministicActor
from rondo.networks.distributions import ActionDistribution
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.q_network import QNetwork
from rondo.networks.tensors import to_tensors


class _Neural(Protocol):
    """The members of `NeuralPolicy` that its likelihood depends on."""

    layout: ActionLayout
    network: PolicyNetwork
    module_to_env: ActingPipeline

    @property
    def action_space(self) -> Space: ...
    def as_network_actions(self, actions: Tree) -> Array: ...


def _allowed(layout: ActionLayout, observed: Columns) -> Tensor:
    everything = np.ones((len(observed["slots"]), layout.num_logits), bool)
    return torch.from_numpy(observed.get("action_mask", everything))


def uniform_log_likelihood(layout: ActionLayout, observed: Columns, actions: Tree) -> Array:
    """`Policy.log_likelihood` for a policy that draws evenly from the allowed actions."""
    allowed = _allowed(layout, observed)
    taken = torch.from_numpy(layout.flatten(actions)[:, : layout.num_choices]).long()
    low, high = layout.bounds
    volume = np.log(high - low).sum()
    return (_epsilon_greedy(layout, allowed.float(), allowed, taken, 1.0) - float(volume)).numpy()


@torch.no_grad()
def network_log_likelihood(
    policy: _Neural, observed: Columns, actions: Tree, as_loss: bool
) -> Array:
    """`Policy.log_likelihood` for a policy that acts through a network."""
    layout, mask = policy.layout, observed.get("action_mask")
    rows, allowed = len(observed["slots"]), _allowed(layout, observed)
    network = policy.network
    given = to_tensors({k: observed[k] for k in ("obs", "state_in") if k in observed})
    outputs = network.step(given["obs"], given.get("state_in"), explore=True)[0]
    played = torch.from_numpy(policy.as_network_actions(actions)).reshape(rows, -1)
    if as_loss and mask is not None:  # Some envs only advise with their masks.
        allowed = allowed | torch.from_numpy(layout.encode(played.numpy()) > 0)[:, : mask.shape[1]]
    distribution = network.distribution(outputs, None if mask is None else allowed)
    if as_loss or not isinstance(distribution, ActionDistribution):
        stretch = 0.0 if as_loss else np.log(_action_scales(policy)).sum()
        return np.asarray(distribution.log_prob(played).double().numpy() - stretch)
    taken, level = played[:, : layout.num_choices].long(), network.exploration
    total = torch.zeros(rows, dtype=torch.float64)
    if layout.num_choices and (isinstance(network, QNetwork) or isinstance(level, list)):
        scores, epsilon = distribution.parameters[:, : layout.num_logits], np.ravel(level)[-1]
        total += _epsilon_greedy(layout, scores, allowed, taken, float(epsilon))
    elif layout.num_choices:
        log_probs = torch.cat(distribution.log_probs, 1).gather(1, layout.options(taken))
        total += log_probs.masked_fill(log_probs < MASKED_LOGIT / 2, -torch.inf).sum(1)
    if layout.num_values:
        log_std = distribution.log_std
        if isinstance(network, DeterministicActor):
            log_std = torch.full_like(log_std, max(np.ravel(level)[0], 1e-6)).log()
        values = played[:, layout.num_choices :].double()
        total += _box_log_likelihood(policy, values, distribution.mean, log_std, actions)
    return total.numpy()


def _epsilon_greedy(
    layout: ActionLayout, scores: Tensor, allowed: Tensor, taken: Tensor, epsilon: float
) -> Tensor:
    if not layout.num_choices:
        return torch.zeros(len(taken), dtype=torch.float64)
    uniform = allowed.double() / (allowed.double() @ layout.same_choice(scores.double()))
    options = layout.options(taken)
    is_best = options == layout.best_options(scores, allowed)
    return (epsilon * uniform.gather(1, options) + (1 - epsilon) * is_best).log().sum(1)


def _action_scales(policy: _Neural) -> Array:
    """How far each of the env's Box values moves for a unit of the network's."""
    radii = np.ones(policy.layout.num_values)
    for connector in policy.module_to_env:
        assert isinstance(connector, ClipActions)
        fits = [fit.radius.ravel() for fit in leaves(connector.fits) if fit is not None]
        radii = radii * np.concatenate([np.zeros(0), *fits])
    return np.where(radii > 0, radii, 1)


def _box_log_likelihood(
    policy: _Neural, values: Tensor, mean: Tensor, log_std: Tensor, actions: Tree
) -> Tensor:
    """The log-density of the Box values, or at a bound the log-probability of being clipped."""
    stretch = torch.from_numpy(np.log(_action_scales(policy)))
    if squashes := policy.network.squashes_sample:
        values = values.clamp(-1 + 1e-7, 1 - 1e-7)
        values, stretch = values.atanh(), stretch + (1 - values.square()).log()
    z = (values - mean) / log_std.exp()
    density = -0.5 * z.square() - log_std - HALF_LOG_2PI - stretch
    if not squashes:
        layout = ActionLayout(policy.action_space)
        played = layout.flatten(actions, scaled=False)[:, layout.num_choices :]
        low, high = (bound.astype(np.float32) for bound in layout.bounds)
        density = density.where(torch.from_numpy(played > low), torch.special.log_ndtr(z))
        density = density.where(torch.from_numpy(played < high), torch.special.log_ndtr(-z))
        is_beyond = abs(played - played.clip(low, high)) > 1e-5 * abs(played)
        density = density.masked_fill(torch.from_numpy(is_beyond), -torch.inf)
    return density.sum(1)
