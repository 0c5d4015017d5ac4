"""The critics of SAC and TD3, and an actor's objective under one."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.errors import ConfigError
from rondo.maths.trees import Tree, count_rows
from rondo.networks.actions import ActionLayout
from rondo.networks.checks import check_outputs
from rondo.networks.dense import DenseStack
from rondo.networks.encoders import build_encoder, default_encoder
from rondo.networks.examples import ROWS, try_on_examples
from rondo.networks.normalisers import RewardNormaliser
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.tensors import copied_tensors
from rondo.networks.user_code import (
    blaming,
    make_user_module,
    model_config_of,
)


class Critics(nn.Module):
    """Q critics that read observations and give values as a policy's network does."""

    _rewards = RewardNormaliser(is_on=False)

    def normalise_like(self, network: PolicyNetwork) -> None:
        """Use that network's normalisers."""
        self._rewards = network.reward_normaliser
        if network.obs_normaliser is not None:
            network.obs_normaliser.attach(self)


class QCritics(Critics):
    """One Q-function or two independent ones, along the first axis of the output. For a Box they
    take the action, and give (critics, rows); for Discrete they give (critics, rows, options)."""

    def __init__(
        self, observations: Space, layout: ActionLayout, settings: Settings, twin: bool
    ) -> None:
        super().__init__()
        model = settings.network
        self.encoders, self.heads = nn.ModuleList(), nn.ModuleList()
        for _ in range(2 if twin else 1):
            if settings.encoder is not None:
                encoder = build_encoder(observations, model_config_of(settings), settings.encoder)
            else:  # Only the convolutions come before the action joins in.
                encoder = default_encoder(observations, model, [])
            widths = [*model.fcnet_hiddens, *model.head_fcnet_hiddens]
            head = DenseStack(
                encoder.output_size + layout.num_values, widths, model.fcnet_activation, False
            )
            self.encoders.append(encoder)
            self.heads.append(head.add(layout.num_logits or 1, "linear", None))

    def forward(self, obs: Tree, actions: Tensor | None = None) -> Tensor:
        """Each critic's Q-values."""
        return torch.stack(self.unscaled(obs, actions)) * self._rewards.scale

    def unscaled(self, obs: Tree, actions: Tensor | None) -> list[Tensor]:
        """Each critic's output, in units of the rewards' scale."""
        return [
            head(encoder(obs))
            if actions is None
            else head(torch.cat([encoder(obs), actions], 1))[:, 0]
            for encoder, head in zip(self.encoders, self.heads, strict=True)
        ]


class CustomCritics(Critics, nn.ModuleList):
    """One or two instances of a user's `critic`, called as `QCritics` are."""

    def __init__(
        self,
        factory: Any,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        twin: bool,
    ) -> None:
        arguments = factory, observations, layout, settings
        super().__init__(make_user_module(*arguments) for _ in range(2 if twin else 1))
        self._layout = layout
        with torch.no_grad():
            actions = None if layout.is_one_choice else torch.zeros(ROWS, layout.num_values)
            try_on_examples(observations, lambda obs: self(obs, actions))

    def forward(self, obs: Tree, actions: Tensor | None = None) -> Tensor:
        """Each critic's Q-values."""
        owner, rows = f"{type(self[0]).__name__}.forward(obs, actions)", count_rows(obs)
        shape = [rows, self._layout.num_logits] if actions is None else [rows]
        actions = None if actions is None else self._layout.to_structure(actions)
        values = []
        for critic in self:
            with blaming(owner):
                output = critic(*copied_tensors((obs, actions)))
            q = output.get("q_values") if isinstance(output, Mapping) else output
            if q is None:
                raise ConfigError(
                    f"{owner} gave no 'q_values'. It must return a tensor of shape {tuple(shape)}."
                )
            check_outputs(owner, {"q_values": q}, {"q_values": [shape, [*shape, 1]]})
            values.append(q.reshape(shape))
        return torch.stack(values) * self._rewards.scale


def actor_objective(actions: Tensor, critic: Callable[[Tensor], Tensor]) -> Tensor:
    """The mean of `critic(actions)`, with a gradient that reaches the actor that chose them and not
    the critic. So both losses can be summed, and go through one backward pass."""
    probe = actions.detach().requires_grad_()
    value = critic(probe).mean()
    (gradient,) = torch.autograd.grad(value, probe)
    return value.detach() + (gradient * (actions - actions.detach())).sum()
