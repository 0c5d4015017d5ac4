"""The critics of SAC, TD3 and TQC, and an actor's objective under one."""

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
from rondo.networks.module import Module
from rondo.networks.normalisers import RewardNormaliser
from rondo.networks.policy_network import PolicyNetwork, stand_ins
from rondo.networks.recurrent import History, RecurrentEncoder
from rondo.networks.tensors import copied_tensors
from rondo.networks.user_code import blaming, make_user_module, model_config_of


class Critics(nn.Module):
    """The base of Q critics, which share the normalisers of a policy's network."""

    _rewards = RewardNormaliser(is_on=False)

    def normalise_like(self, network: PolicyNetwork) -> None:
        """Use that network's normalisers."""
        self._rewards = network.reward_normaliser
        if network.obs_normaliser is not None:
            network.obs_normaliser.attach(self)


class QCritics(Critics):
    """`count` independent Q-functions, along the first axis of the output. For a Box they take the
    action, and give (critics, rows), or with `quantiles` (critics, rows, quantiles). For choices
    they give (critics, rows, options).

    With `memory` they take a `History`, and all read one LSTM or GRU of their own. No runner has
    run it, so it starts each sequence from zeros.
    """

    def __init__(
        self,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        count: int,
        quantiles: int | None = None,
        memory: bool = False,
    ) -> None:
        super().__init__()
        model, config = settings.network, model_config_of(settings)
        self.encoders, self.heads = nn.ModuleList(), nn.ModuleList()
        self._has_quantiles = quantiles is not None
        for _ in range(count):
            if settings.encoder is not None:
                encoder = build_encoder(observations, config, settings.encoder)
            else:  # Only the convolutions come before the action joins in.
                encoder = default_encoder(observations, model, [])
            inputs = encoder.output_size + memory * model.lstm_cell_size + layout.num_values
            widths = [*model.fcnet_hiddens, *model.head_fcnet_hiddens]
            head = DenseStack(inputs, widths, model.fcnet_activation, False)
            self.encoders.append(encoder)
            self.heads.append(head.add(layout.num_logits or quantiles or 1, "linear", None))
        self.memory = None
        if memory:
            encoder = build_encoder(observations, config, settings.encoder)
            self.memory = RecurrentEncoder(encoder, model, 0)

    def forward(self, obs: Tree, actions: Tensor | None = None) -> Tensor:
        """Each critic's Q-values."""
        stand_in = stand_ins.get().get(self)
        outputs = None if stand_in is None else stand_in(obs, actions)
        values = self.unscaled(obs, actions) if outputs is None else list(outputs.values())
        return torch.stack(values) * self._rewards.scale

    def unscaled(self, obs: Tree, actions: Tensor | None) -> list[Tensor]:
        """Each critic's output, in units of the rewards' scale."""
        joining = [] if actions is None else [actions]
        if self.memory is not None:
            zeros = obs.state_in.new_zeros(len(obs.mask), self.memory.state_size)
            joining.insert(0, self.memory.unroll(obs.obs, zeros, obs.mask)[obs.rows])
            obs = obs.latest
        outputs = [
            head(torch.cat([encoder(obs), *joining], 1) if joining else encoder(obs))
            for encoder, head in zip(self.encoders, self.heads, strict=True)
        ]
        return outputs if actions is None or self._has_quantiles else [q[:, 0] for q in outputs]


class CustomCritics(Critics, nn.ModuleList):
    """`count` instances of a user's `critic`, called as `QCritics` are. They have no memory."""

    def __init__(
        self,
        factory: Any,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        count: int,
        quantiles: int | None = None,
    ) -> None:
        super().__init__(
            make_user_module(factory, observations, layout, settings) for _ in range(count)
        )
        self._layout, self._width = layout, layout.num_logits or quantiles
        if isinstance(self[0], Module) and self[0].initial_state() is not None:
            raise ConfigError(
                f"The critic {type(self[0]).__name__} defines initial_state(), but a critic of "
                "your own reads single steps. Unset `critic`: the built-in ones have memory "
                "whenever the policy does."
            )
        with torch.no_grad():
            actions = torch.zeros(ROWS, layout.num_values) if layout.num_values else None
            try_on_examples(observations, lambda obs: self(obs, actions))

    def forward(self, obs: Tree, actions: Tensor | None = None) -> Tensor:
        """Each critic's Q-values."""
        obs = obs.latest if isinstance(obs, History) else obs
        owner, rows = f"{type(self[0]).__name__}.forward(obs, actions)", count_rows(obs)
        shape = [rows] if self._width is None else [rows, self._width]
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
