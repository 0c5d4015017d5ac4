"""The critics of SAC and TD3, and how an actor climbs one."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import DenseStack
from rondo.networks.encoders import build_encoder, default_encoder
from rondo.networks.flat import FlatModule


class QCritics(FlatModule):
    """One Q-function or two independent ones, along the first axis of the output. For a Box they
    take the action, and give (critics, rows); for Discrete they give (critics, rows, options)."""

    def __init__(
        self, observations: Space, layout: ActionLayout, settings: Settings, twin: bool
    ) -> None:
        super().__init__()
        model = settings.network
        self.encoders, self.heads = nn.ModuleList(), nn.ModuleList()
        for _ in range(2 if twin else 1):
            # Of the default encoder only the convolutions come before the action joins in.
            custom = settings.encoder is not None
            encoder = (
                build_encoder(observations, settings)
                if custom
                else default_encoder(observations, model, [])
            )
            widths = [*model.fcnet_hiddens, *model.head_fcnet_hiddens]
            head = DenseStack(
                encoder.output_size + layout.num_values, widths, model.fcnet_activation, False
            )
            self.encoders.append(encoder)
            self.heads.append(head.add(layout.num_logits or 1, "linear", None))

    def forward(self, obs: Tree, actions: Tensor | None = None) -> Tensor:
        values = [
            head(encoder(obs))
            if actions is None
            else head(torch.cat([encoder(obs), actions], 1))[:, 0]
            for encoder, head in zip(self.encoders, self.heads, strict=True)
        ]
        return torch.stack(values)


def climbing(actions: Tensor, worth: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of `worth(actions)`, with a gradient that reaches the actor that chose them and not
    the critic inside `worth`. So both losses can be summed, and go through one backward pass."""
    probe = actions.detach().requires_grad_()
    value = worth(probe).mean()
    (slope,) = torch.autograd.grad(value, probe)
    return value.detach() + (slope * (actions - actions.detach())).sum()
