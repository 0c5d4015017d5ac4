"""PPO's gradients by kernel. `PPOLearner.loss` is the reference."""

import math
from typing import Any

import numpy as np

from rondo.fused.flat_parameters import flat_weights, offset_of
from rondo.fused.kernels.acting import log_softmax
from rondo.fused.kernels.dense import INPUTS, predict, workspace
from rondo.fused.kernels.ppo import METRICS, ppo_gradient
from rondo.fused.loss import FusedLoss, require_in_bounds
from rondo.fused.mlp import layer_table
from rondo.maths.trees import Array, Columns

_TARGETS = "action_logp", "advantages", "value_targets"


def _matrix(column: Array) -> Array:
    return np.ascontiguousarray(column, np.float32).reshape(len(column), -1)


class FusedPPO(FusedLoss):
    """One kernel call for each minibatch."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        module = learner.network.module
        self._weights = flat_weights(module)
        critic = module.encoder if module.value_encoder is None else module.value_encoder
        policy_path, value_path = (module.encoder, module.policy_head), (critic, module.value_head)
        self._layers, (self._head, _) = layer_table(self._weights, policy_path, value_path)
        self._value_layers = layer_table(self._weights, value_path)[0]
        self._log_std_at = (
            -1 if module.log_std is None else offset_of(module.log_std, self._weights)
        )

    def values(self, obs: Array) -> Array:
        """The critic's estimates."""
        inputs = self._inputs(obs).reshape(len(obs), self._layers[0, INPUTS])
        outputs: Array = predict(self._weights, self._value_layers, inputs)
        return outputs[:, 0] * float(self._rewards.scale)

    def gradients(self, batch: Columns) -> "FusedPPO":
        """Take the batch from which `compute` will draw its rows."""
        learner, layout = self.learner, self.learner.network.layout
        widths = {
            "obs": self._layers[0, INPUTS],
            "actions": layout.num_choices + layout.num_values,
            "action_dist_inputs": layout.width + layout.num_values,
        }
        require_in_bounds(batch, widths | dict.fromkeys(_TARGETS, 1), layout)
        settings, scale = learner.settings, self._rewards.scale
        batch = batch | {"value_targets": batch["value_targets"] / scale}
        coefficients = [
            learner.clip,
            (settings.vf_clip_param or math.inf) / scale**2,
            settings.vf_loss_coeff,
        ]
        self._totals, self._count, self._most_rows = np.zeros(len(METRICS)), 0, 0
        self._network = (
            *(self._weights, self.gradient_of["policy"], self._layers, self._head),
            *(self._log_std_at, layout.choice_sizes),
        )
        self._batch = (
            self._inputs(batch["obs"]),
            _matrix(batch["actions"]),
            log_softmax(_matrix(batch["action_dist_inputs"]), layout.choice_sizes),
            _matrix(np.stack([batch[name] for name in _TARGETS], axis=1)),
            np.array([*coefficients, learner.entropy_coeff, learner.kl_coeff], float),
            self._totals,
        )
        return self

    def compute(self, rows: Array) -> float:
        """Put the gradient of these rows' loss in the optimiser, and return that loss."""
        if len(rows) > self._most_rows:
            self._most_rows, self._work = len(rows), workspace(self._layers, len(rows))
        self._count += 1
        return ppo_gradient(*self._network, self._work, *self._batch, rows)

    def take_metrics(self) -> dict[str, Any]:
        """The means since the last call."""
        means = dict(zip(METRICS, (self._totals / self._count).tolist(), strict=True))
        self._totals[:] = self._count = 0
        # The critic's error is reported in the env's units.
        growth = self._rewards.scale**2 - 1
        means["total_loss"] += self.learner.settings.vf_loss_coeff * growth * means["vf_loss"]
        for name in "vf_loss", "vf_loss_unclipped":
            means[name] += growth * means[name]
        return means
