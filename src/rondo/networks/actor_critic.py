"""The network of the on-policy algorithms: a policy and a value function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.kernels.dense import predict
from rondo.maths.trees import Array, Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import Path, layer_table
from rondo.networks.distributions import ActionDistribution
from rondo.networks.encoders import build_encoder, build_head
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.recurrent import RecurrentEncoder, counted_rows, features_of


class ActorCritic(PolicyNetwork):
    """`with_critic=False` leaves the value function to a learner that has a central one."""

    def __init__(
        self,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        with_critic: bool = True,
    ) -> None:
        super().__init__(layout)
        model = settings.network

        def encoder(offset: int) -> Any:
            plain = build_encoder(observations, settings, orthogonal=True)
            return RecurrentEncoder(plain, model, offset) if model.is_recurrent else plain

        self.encoder = encoder(0)
        deviations = 0 if model.free_log_std else layout.num_values
        # A small gain starts the policy near uniform, whatever the observations' scale.
        self.policy_head = build_head(self.encoder, model, layout.width + deviations, gain=0.01)
        separate = with_critic and not model.vf_share_layers
        self.value_encoder = encoder(getattr(self.encoder, "state_size", 0)) if separate else None
        self.value_head = build_head(self.encoder, model, 1, gain=1.0) if with_critic else None
        if model.free_log_std and layout.num_values:
            self.log_std = nn.Parameter(torch.full((layout.num_values,), model.initial_std).log())

    @property
    def value_path(self) -> Path:
        assert self.value_head is not None
        return self.encoder if self.value_encoder is None else self.value_encoder, self.value_head

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Any]:
        """The action distribution and the value of each row; for chunks, of each counted row."""
        features = features_of(self.encoder, batch)
        mask = counted_rows(batch, ("action_mask",)).get("action_mask")
        distribution = self.distribution(self.policy_head(features), mask)
        if self.value_head is None:
            return distribution, None
        if self.value_encoder is not None:
            features = features_of(self.value_encoder, batch)
        return distribution, self.value_head(features).squeeze(1)

    def policy(self, batch: Columns) -> ActionDistribution:
        """The distribution alone, for a batch of rows."""
        outputs = self.policy_head(features_of(self.encoder, batch))
        return self.distribution(outputs, batch.get("action_mask"))

    def values(self, batch: Columns) -> Tensor:
        encoder, head = self.value_path
        values: Tensor = head(features_of(encoder, batch)).squeeze(1)
        return values

    def values_by_kernel(self, obs: Array) -> Array:
        layers, _ = layer_table(self, self.value_path)
        return predict(self.weights, layers, np.ascontiguousarray(obs, np.float32))[:, 0]
