"""The network of the on-policy algorithms: a policy and a value function."""

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.settings import ModelSettings
from rondo.envs.spaces import Space
from rondo.kernels.dense import predict
from rondo.maths.trees import Array, Columns, Tree
from rondo.networks.actions import ActionLayout
from rondo.networks.dense import DenseStack, Path, layer_table
from rondo.networks.distributions import ActionDistribution
from rondo.networks.flat import to_tensors
from rondo.networks.policy_network import PolicyNetwork


class ActorCritic(PolicyNetwork):
    def __init__(self, observations: Space, layout: ActionLayout, model: ModelSettings) -> None:
        super().__init__(layout)

        def encoder() -> DenseStack:
            (inputs,) = observations.shape or ()
            return DenseStack(inputs, model.fcnet_hiddens, model.fcnet_activation)

        def head(outputs: int, gain: float) -> DenseStack:
            hidden = DenseStack(features, model.head_fcnet_hiddens, model.head_fcnet_activation)
            return hidden.add(outputs, "linear", gain)

        self.encoder = encoder()
        features = self.encoder.output_size
        deviations = 0 if model.free_log_std else layout.num_values
        # A small gain starts the policy near uniform, whatever the observations' scale.
        self.policy_head = head(layout.num_logits + layout.num_values + deviations, gain=0.01)
        self.value_encoder = None if model.vf_share_layers else encoder()
        self.value_head = head(1, gain=1.0)
        if model.free_log_std and layout.num_values:
            self.log_std = nn.Parameter(torch.zeros(layout.num_values))

    @property
    def value_path(self) -> Path:
        return self.encoder if self.value_encoder is None else self.value_encoder, self.value_head

    def forward(self, batch: Columns) -> tuple[ActionDistribution, Tensor]:
        """The action distribution and the value of each row."""
        features = self.encoder(batch["obs"])
        distribution = self.distribution(self.policy_head(features), batch.get("action_mask"))
        if self.value_encoder is not None:
            features = self.value_encoder(batch["obs"])
        return distribution, self.value_head(features).squeeze(1)

    @torch.no_grad()
    def values(self, obs: Tree, kernels: bool) -> Array:
        if kernels:
            layers, _ = layer_table(self, self.value_path)
            return predict(self.weights, layers, np.ascontiguousarray(obs, np.float32))[:, 0]
        encoder, head = self.value_path
        values: Array = head(encoder(to_tensors(obs))).numpy()[:, 0]
        return values
