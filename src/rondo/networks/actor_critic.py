"""The network of the on-policy algorithms: a policy and a value function."""

from typing import Any

from torch import Tensor

from rondo.config.settings import Settings
from rondo.envs.spaces import Space
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.default_modules import ActorCriticModule
from rondo.networks.policy_network import PolicyNetwork
from rondo.networks.recurrent import unpad


class ActorCritic(PolicyNetwork):
    """The network of a module that gives `logits` or a `distribution`, and a `value`."""

    takes_distribution = True

    def __init__(
        self,
        observations: Space,
        layout: ActionLayout,
        settings: Settings,
        with_critic: bool = True,
    ) -> None:
        module = self.make_module(
            ActorCriticModule, observations, layout, settings, with_critic=with_critic
        )
        super().__init__(layout, module)

    def forward(self, batch: Columns) -> tuple[Any, Any]:
        """The action distribution and the value of each row that `unpad` keeps."""
        outputs = self.outputs(batch)
        mask = unpad(batch, ("action_mask",)).get("action_mask")
        values = outputs.get("value")
        values = None if values is None else self.reward_normaliser.to_values(values)
        return self.distribution(self.policy_of(outputs), mask), values

    def policy(self, batch: Columns) -> Any:
        """The distribution alone, for a batch of rows."""
        outputs = self.outputs(batch, "forward_policy")
        return self.distribution(self.policy_of(outputs), batch.get("action_mask"))

    def values(self, batch: Columns) -> Tensor:
        """The values alone, for a batch of rows."""
        return self.reward_normaliser.to_values(self.outputs(batch, "forward_value")["value"])


class StochasticActor(ActorCritic):
    """An `ActorCritic` without a value function, for a learner that has a central one."""

    def __init__(self, observations: Space, layout: ActionLayout, settings: Settings) -> None:
        super().__init__(observations, layout, settings, with_critic=False)
