"""The distribution of a policy's actions."""

import torch
from torch import Tensor

from rondo.maths.constants import HALF_LOG_2PI, LOG_STD_LIMIT, MASKED_LOGIT
from rondo.networks.actions import ActionLayout


class ActionDistribution:
    """Independent parts: a categorical for each choice, and a Gaussian for each value.

    A row of `parameters` holds all the logits, then the means, then the log deviations.
    Options that `mask` forbids have probability 0, and get no gradient.
    """

    def __init__(
        self, layout: ActionLayout, parameters: Tensor, mask: Tensor | None = None
    ) -> None:
        self.layout = layout
        logits, values = layout.num_logits, layout.num_values
        if mask is not None:
            allowed = parameters[:, :logits].masked_fill(~mask, MASKED_LOGIT)
            parameters = torch.cat([allowed, parameters[:, logits:]], 1) if values else allowed
        self.parameters = parameters
        self.logits = self.by_choice(parameters[:, :logits] if values else parameters)
        self.log_probs = [torch.log_softmax(part, 1) for part in self.logits]
        if values:
            self.mean = parameters[:, logits : logits + values]
            self.log_std = parameters[:, logits + values :].clamp(-LOG_STD_LIMIT, LOG_STD_LIMIT)

    def by_choice(self, options: Tensor) -> list[Tensor]:
        """A matrix with a column for each option, split into one for each choice."""
        sizes = self.layout.choice_sizes.tolist()
        return list(torch.split(options, sizes, 1)) if len(sizes) > 1 else [options][: len(sizes)]

    def sample(self, noise: Tensor) -> Tensor:
        """A float32 matrix of actions, from a column of noise for each logit and then each value.
        Gumbel and normal noise give a sample, and zeros give the mode."""
        noises = self.by_choice(noise[:, : self.layout.num_logits])
        value_noise = noise[:, self.layout.num_logits :]
        parts = [
            (logits + gumbel).argmax(1, keepdim=True).float()
            for logits, gumbel in zip(self.logits, noises, strict=True)
        ]
        if self.layout.num_values:
            parts.append((self.mean + self.log_std.exp() * value_noise).float())
        return torch.cat(parts, 1)

    def log_prob(self, actions: Tensor) -> Tensor:
        """The log-probability of each row's action."""
        actions = actions.reshape(len(actions), -1)
        terms = [
            log_probs.gather(1, actions[:, choice : choice + 1].long())
            for choice, log_probs in enumerate(self.log_probs)
        ]
        if self.layout.num_values:
            error = (actions[:, self.layout.num_choices :] - self.mean) / self.log_std.exp()
            terms.append(-0.5 * error.square() - self.log_std - HALF_LOG_2PI)
        return _total(terms)

    def entropy(self) -> Tensor:
        """Each row's entropy."""
        terms = [-log_probs.exp() * log_probs for log_probs in self.log_probs]
        if self.layout.num_values:
            terms.append(self.log_std + (0.5 + HALF_LOG_2PI))
        return _total(terms)

    def kl(self, other: "ActionDistribution") -> Tensor:
        """KL(self || other)."""
        terms = [p.exp() * (p - q) for p, q in zip(self.log_probs, other.log_probs, strict=True)]
        if self.layout.num_values:
            spread = (2 * self.log_std).exp() + (self.mean - other.mean).square()
            mismatch = spread * (-2 * other.log_std).exp()
            terms.append(other.log_std - self.log_std + 0.5 * (mismatch - 1))
        return _total(terms)


def _total(terms: list[Tensor]) -> Tensor:
    return (torch.cat(terms, 1) if len(terms) > 1 else terms[0]).sum(1)
