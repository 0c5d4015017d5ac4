"""DQN's gradient by kernel. `DQNLearner.loss` is the reference."""

import math
from typing import Any

from rondo.fused.kernels.dqn import dqn_gradient
from rondo.fused.kernels.threads import current_board
from rondo.fused.loss import FusedLoss, require_actions, require_sizes
from rondo.fused.networks import PARAMETERS, network_program
from rondo.fused.programs import joined
from rondo.maths.trees import Array, Columns


class FusedDQN(FusedLoss):
    """One kernel call for each batch."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        online = self._register(
            network_program(learner.network, self._space, None, [PARAMETERS]), "policy"
        )
        target = self._register(network_program(learner.target, self._space, None, [PARAMETERS]))
        self._networks = online.code, online.weights, target.code, target.weights
        self._widths = {
            **dict.fromkeys(("obs", "next_obs"), online.inputs),
            "next_action_mask": online.width,
            **dict.fromkeys(("actions", "rewards", "discounts", "weights"), 1),
        }

    @staticmethod
    def suits(learner: Any) -> bool:
        network = learner.network
        has_its_target = (network, learner.target) in learner.runtime.targets.pairs
        return has_its_target and network.layout.is_one_choice and not network.state_size

    def backward(self, batch: Columns) -> tuple[float, dict[str, Any], Array]:
        batch = batch | {"obs": joined(batch["obs"]), "next_obs": joined(batch["next_obs"])}
        require_sizes(batch, len(batch["actions"]), self._widths)
        settings = self.learner.settings
        loss, mean_q, mean_error, errors = dqn_gradient(
            current_board(),
            *self._networks,
            self.gradient_of["policy"],
            self._transform,
            self._rewards.scale,
            settings.double_q,
            settings.td_error_loss_fn == "huber",
            *map(batch.__getitem__, self._widths),
        )
        if math.isnan(loss):
            require_actions(batch["actions"], self._layout)
        return loss, {"qf_mean": mean_q, "td_error_mean": mean_error}, errors
