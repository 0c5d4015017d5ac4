"""The maths of critics that learn a distribution of returns."""

import torch
from torch import Tensor


def project(probabilities: Tensor, returns: Tensor, support: Tensor) -> Tensor:
    """The nearest distribution on an evenly spaced `support` (Bellemare et al. 2017,
    arXiv:1707.06887). Each of the `returns` is clipped to it, and shares its probability between
    the two atoms around it, the nearer getting more. Both arguments are (rows, any number)."""
    last = len(support) - 1
    place = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    below = place.floor().clamp(max=last - 1)
    upper = probabilities * (place - below)
    projected = probabilities.new_zeros(len(returns), len(support))
    projected.scatter_add_(1, below.long(), probabilities - upper)
    return projected.scatter_add_(1, below.long() + 1, upper)


def quantile_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """For each row, the mean of |tau - (u < 0)| huber(u) over all pairs of a quantile and a target
    (Dabney et al. 2018, arXiv:1710.10044), where u = target - quantile. `quantiles` has the shape
    (..., rows, n), with the levels tau = (i + 1/2) / n. `targets` is (rows, any number)."""
    count = quantiles.shape[-1]
    levels = (torch.arange(count, device=quantiles.device) + 0.5) / count
    with torch.no_grad():  # The pairs are many, so autograd is given only their summed slopes.
        errors = targets[:, :, None] - quantiles[..., None, :]
        clipped = errors.clamp(-1, 1)
        slopes = clipped * torch.where(errors < 0, 1 - levels, levels)
        losses = (slopes * errors.sub_(clipped, alpha=0.5)).mean(-2)
    return (losses - slopes.mean(-2) * (quantiles - quantiles.detach())).mean(-1)
