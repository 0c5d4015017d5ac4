"""The built-in modules: an encoder, perhaps an LSTM or a GRU, and a head for each output."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rondo.envs.spaces import Space
from rondo.maths.trees import Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.encoders import build_encoder, build_head
from rondo.networks.module import Module, Outputs
from rondo.networks.recurrent import RecurrentEncoder
from rondo.networks.user_code import model_settings_of

EncoderClass = Callable[..., Any] | None


class EncoderModule(Module):
    """An `encoder` and a `policy_head` that gives `logits`. Subclasses make the two."""

    encoder: Any
    policy_head: Any

    def forward(self, obs: Tree, state: Tree | None) -> Outputs:
        """The `logits`."""
        return {"logits": self.policy_head(self.encoder(obs))}


class _OneEncoderModule(EncoderModule):
    """A module whose heads all read one encoder, which `model_config` may give an LSTM or a GRU."""

    def __init__(
        self, observations: Space, model_config: Mapping[str, Any], encoder: EncoderClass
    ) -> None:
        super().__init__()
        plain = build_encoder(observations, model_config, encoder)
        model = model_settings_of(model_config)
        self.encoder = RecurrentEncoder(plain, model, 0) if model.is_recurrent else plain
        self._state_size = self.encoder.state_size if model.is_recurrent else 0

    def initial_state(self) -> Tensor | None:
        """Zeros, if it has an LSTM or a GRU."""
        return torch.zeros(self._state_size) if self._state_size else None

    def forward(self, obs: Tree, state: Tree | None) -> Outputs:
        """The outputs of the heads, and any `state`."""
        if state is None:
            return self._heads(self.encoder(obs))
        features, state = self.encoder.step(obs, state)
        return {**self._heads(features), "state": state}

    def unroll(self, obs: Tree, state: Tree, mask: Tensor) -> Outputs:
        """Whole sequences, in one call of the LSTM or GRU."""
        return self._heads(self.encoder.unroll(obs, state, mask))

    def _heads(self, features: Tensor) -> Outputs:
        return {"logits": self.policy_head(features)}


class ActorModule(_OneEncoderModule):
    """The actor of SAC, TD3 and MADDPG. With `deviations`, its `logits` end with a log deviation
    for each Box value."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        model_config: Mapping[str, Any],
        *,
        encoder: EncoderClass = None,
        deviations: bool = True,
    ) -> None:
        super().__init__(observation_space, model_config, encoder)
        layout, model = ActionLayout(action_space), model_settings_of(model_config)
        width = layout.width + deviations * layout.num_values
        self.policy_head = build_head(self.encoder, model, width, gain=0.01)


class QModule(_OneEncoderModule):
    """DQN's module, which gives `q_values`. With `dueling` (Wang et al. 2016, arXiv:1511.06581),
    Q = V + A - mean(A). With several `atoms` it gives `q_logits`: so many for each option."""

    _atoms = 1

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        model_config: Mapping[str, Any],
        *,
        encoder: EncoderClass = None,
        dueling: bool = True,
        atoms: int = 1,
    ) -> None:
        super().__init__(observation_space, model_config, encoder)
        layout, model = ActionLayout(action_space), model_settings_of(model_config)
        self.policy_head = build_head(self.encoder, model, layout.num_logits * atoms)
        self.value_head = build_head(self.encoder, model, atoms) if dueling else None
        self._atoms = atoms

    def _heads(self, features: Tensor) -> Outputs:
        q, has_atoms = self.policy_head(features), self._atoms > 1
        q = q.unflatten(1, (-1, self._atoms)) if has_atoms else q
        if self.value_head is not None:
            value = self.value_head(features)
            q = (value[:, None] if has_atoms else value) + q - q.mean(1, keepdim=True)
        return {"q_logits" if has_atoms else "q_values": q}

    def forward_policy(self, obs: Tree, state: Tree | None) -> Outputs:
        """Where it can, the advantages alone, which rank the actions as the Q-values do."""
        if state is not None or self._atoms > 1:
            return self.forward(obs, state)
        return {"q_values": self.policy_head(self.encoder(obs))}


class ActorCriticModule(EncoderModule):
    """The module of the on-policy algorithms. Its state holds the policy's recurrent state and
    then the critic's. `with_critic=False` leaves `value` to a learner that has a central critic."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        model_config: Mapping[str, Any],
        *,
        encoder: EncoderClass = None,
        with_critic: bool = True,
    ) -> None:
        super().__init__()
        layout, model = ActionLayout(action_space), model_settings_of(model_config)

        def make_encoder(offset: int) -> Any:
            plain = build_encoder(observation_space, model_config, encoder, orthogonal=True)
            return RecurrentEncoder(plain, model, offset) if model.is_recurrent else plain

        self.encoder = make_encoder(0)
        deviations = 0 if model.free_log_std else layout.num_values
        # A small gain starts the policy near uniform, whatever the observations' scale.
        self.policy_head = build_head(self.encoder, model, layout.width + deviations, gain=0.01)
        offset = self.encoder.state_size if model.is_recurrent else 0
        separate = with_critic and not model.vf_share_layers
        self.value_encoder = make_encoder(offset) if separate else None
        self.value_head = build_head(self.encoder, model, 1, gain=1.0) if with_critic else None
        self._state_size = offset * (1 + separate)
        self.log_std: Tensor | None = None
        # This keeps the norm of the noise from growing with the number of action dimensions.
        std = model.initial_std or min(0.7, 1.2 / math.sqrt(layout.num_values or 1))
        if model.free_log_std and layout.num_values:
            self.log_std = nn.Parameter(torch.full((layout.num_values,), std).log())
        elif deviations:
            with torch.no_grad():
                self.policy_head[-1].bias[-deviations:] = math.log(std)

    def initial_state(self) -> Tensor | None:
        """Zeros, if it has an LSTM or a GRU."""
        return torch.zeros(self._state_size) if self._state_size else None

    def forward(self, obs: Tree, state: Tree | None) -> Outputs:
        """The `logits`, the `value` and any `state`."""
        if state is None:
            return self._heads([encoder(obs) for encoder in self._encoders()])
        features, states = zip(*(part.step(obs, state) for part in self._encoders()), strict=True)
        return {**self._heads(list(features)), "state": torch.cat(states, 1)}

    def forward_policy(self, obs: Tree, state: Tree | None) -> Outputs:
        """The `logits`. A recurrent module runs its critic too, to advance the critic's state."""
        return super().forward(obs, None) if state is None else self.forward(obs, state)

    def forward_value(self, obs: Tree, state: Tree | None) -> Outputs:
        """The `value`."""
        assert self.value_head is not None
        encoder = self._encoders()[-1]
        features = encoder(obs) if state is None else encoder.step(obs, state)[0]
        return {"value": self.value_head(features).squeeze(1)}

    def unroll(self, obs: Tree, state: Tree, mask: Tensor) -> Outputs:
        """Whole sequences, in one call of each LSTM or GRU."""
        return self._heads([encoder.unroll(obs, state, mask) for encoder in self._encoders()])

    def _encoders(self) -> list[Any]:
        return [self.encoder] if self.value_encoder is None else [self.encoder, self.value_encoder]

    def _heads(self, features: list[Tensor]) -> Outputs:
        outputs = {"logits": self.policy_head(features[0])}
        if self.value_head is not None:
            outputs["value"] = self.value_head(features[-1]).squeeze(1)
        return outputs
