"""DQN's gradient by kernel. `DQNLearner.loss` is the reference."""

from typing import Any

from rondo.fused.flat_parameters import flat_weights
from rondo.fused.kernels.dense import INPUTS, workspace
from rondo.fused.kernels.dqn import dqn_gradient
from rondo.fused.loss import FusedLoss, require_in_bounds
from rondo.fused.mlp import layer_table
from rondo.maths.trees import Array, Columns


class FusedDQN(FusedLoss):
    """One kernel call for each batch."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        module, self._layout = learner.network.module, learner.network.layout
        self._weights, self._target = flat_weights(module), flat_weights(learner.target)
        heads = [head for head in (module.policy_head, module.value_head) if head is not None]
        paths = [(module.encoder, head) for head in heads]
        self._layers, (self._head, *_) = layer_table(self._weights, *paths)
        self._widths = {
            **dict.fromkeys(("obs", "next_obs"), int(self._layers[0, INPUTS])),
            **dict.fromkeys(("actions", "rewards", "discounts", "weights"), 1),
            "next_action_mask": self._layout.num_logits,
        }

    @staticmethod
    def suits(learner: Any) -> bool:
        return (learner.network, learner.target) in learner.runtime.targets.pairs

    def _backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        require_in_bounds(batch, self._widths, self._layout)
        settings = self.learner.settings
        loss, mean_q, mean_error, errors = dqn_gradient(
            self._weights,
            self._target,
            self.gradient_of["policy"],
            self._layers,
            self._head,
            workspace(self._layers, len(batch["actions"])),
            settings.double_q,
            settings.td_error_loss_fn == "huber",
            batch["obs"],
            batch["next_obs"],
            batch["next_action_mask"],
            batch["actions"],
            batch["rewards"],
            batch["discounts"],
            batch["weights"],
        )
        return loss, {"qf_mean": mean_q, "td_error_mean": mean_error}, errors
