"""PPO's gradients by kernel. `PPOLearner.loss` is the reference."""

import math
from typing import Any

import numpy as np

from rondo.fused.kernels import ppo
from rondo.fused.kernels.acting import log_softmax
from rondo.fused.kernels.threads import current_board
from rondo.fused.loss import FusedLoss, require_actions, require_sizes
from rondo.fused.networks import PARAMETERS, network_program, require_default_unroll
from rondo.fused.programs import NO_LENGTHS, NO_STATES, by_length, joined, require_lengths
from rondo.maths.trees import Array, Columns, map_tree

_RECORDED = (
    "loss_mask",
    "action_logp",
    "advantages",
    "value_targets",
    "action_dist_inputs",
    "actions",
)


class FusedPPO(FusedLoss):
    """One kernel call for each minibatch."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        arguments = learner.network, self._space
        require_default_unroll(learner.network)
        self._program = self._register(
            network_program(*arguments, None, [PARAMETERS, "value"]), "policy"
        )
        self._critic = network_program(*arguments, "forward_value", ["value"])

    def values(self, observed: Columns) -> Array:
        """The critic's estimates."""
        states = joined(observed["state_in"]) if self._critic.state else NO_STATES
        done = self._critic.forward(self._inputs(observed["obs"]), states, remembers=False)
        return done.outputs[:, 0, 0] * float(self._rewards.scale)

    def gradients(self, batch: Columns) -> "FusedPPO":
        """Take the batch from which `compute` will draw its rows or sequences."""
        learner, layout, program = self.learner, self._layout, self._program
        count, steps, states, self._lengths = len(batch["actions"]), 1, NO_STATES, NO_LENGTHS
        columns = {name: batch[name] for name in ("obs", *_RECORDED)}
        if program.state:
            steps, states = batch["loss_mask"].shape[1], joined(batch["state_in"])
            self._lengths = np.ascontiguousarray(batch["seq_lens"], np.int64)
            require_lengths(self._lengths, count, steps)
            require_sizes({"state_in": states}, count, {"state_in": learner.network.state_size})
            columns = map_tree(lambda column: column.reshape(-1, *column.shape[2:]), columns)
        columns["obs"] = joined(columns["obs"])
        widths = dict.fromkeys(columns, 1) | {"obs": program.inputs}
        widths["actions"] = layout.num_choices + layout.num_values
        widths["action_dist_inputs"] = program.width - 1
        require_sizes(columns, count * steps, widths)
        require_actions(columns["actions"], layout)

        settings, scale = learner.settings, self._rewards.scale
        columns["value_targets"] = columns["value_targets"] / scale
        columns["action_dist_inputs"] = log_softmax(
            joined(columns["action_dist_inputs"]), layout.choice_sizes
        )
        records = joined(tuple(columns[name] for name in _RECORDED))
        coefficients = [learner.clip, (settings.vf_clip_param or math.inf) / scale**2]
        coefficients += [settings.vf_loss_coeff, learner.entropy_coeff, learner.kl_coeff]
        self._totals, self._count = np.zeros(len(ppo.METRICS)), 0
        self._arguments = (
            *(current_board(), program.code, program.weights, self.gradient_of["policy"]),
            layout.choice_sizes,
            self._inputs(columns["obs"]).reshape(count, steps, -1),
            *(states, self._lengths, records.reshape(count, steps, -1)),
            *(np.array(coefficients, float), self._totals),
        )
        return self

    def compute(self, rows: Array) -> float:
        """Put the gradient of these rows' loss in the optimiser, and return that loss."""
        self._count += 1
        if not len(rows):
            return math.nan  # The mean of nothing, as in torch.
        return ppo.ppo_gradient(*self._arguments, by_length(rows, self._lengths))

    def take_metrics(self) -> dict[str, Any]:
        """The means since the last call."""
        means = dict(zip(ppo.METRICS, (self._totals / self._count).tolist(), strict=True))
        self._totals[:] = self._count = 0
        # The critic's error is reported in the env's units.
        growth = self._rewards.scale**2 - 1
        means["total_loss"] += self.learner.settings.vf_loss_coeff * growth * means["vf_loss"]
        for name in "vf_loss", "vf_loss_unclipped":
            means[name] += growth * means[name]
        return means
