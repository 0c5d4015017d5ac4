"""The base of IQL and CQL: Q critics that learn from logged rows."""

from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn

from rondo.config.fields import Code, Flag, Schedule, setting
from rondo.errors import ConfigError
from rondo.learning.offline import DatasetLearner, DatasetSettings
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.q_critics import Critics, CustomCritics, QCritics
from rondo.networks.tensors import seeded
from rondo.networks.user_code import sharing


class OfflineCriticSettings(DatasetSettings):
    """The settings of an offline algorithm with Q critics."""

    twin_q: Flag = setting(True, "training", "Whether there are two critics, or one.")
    actor_lr: Schedule | None = setting(None, "training", "The policy's rate; null for lr.")
    critic_lr: Schedule | None = setting(None, "training", "The critics' rate; null for lr.")
    critic: Code | None = setting(
        None, "rl_module", "An nn.Module class to use in place of each Q critic."
    )

    structural: ClassVar[tuple[str, ...]] = ("twin_q", "critic")

    def custom_networks(self) -> list[Any]:
        """The user's classes that are made with `model_config`."""
        return super().custom_networks() + ([] if self.critic is None else [self.critic])

    def check_actions(self, layout: ActionLayout) -> None:
        """Refuse Boxes together with choices."""
        if layout.num_choices and layout.num_values:
            raise ConfigError(
                f"IQL and CQL need Box actions or choices, not both as in {layout.space}. BC and "
                "MARWIL take any. If all the columns are quantities, give action_space=Box(...)."
            )


S = TypeVar("S", bound=OfflineCriticSettings)


class OfflineCriticLearner(DatasetLearner[S]):
    """The base of an offline learner with `critics` and `target_critics`. Its methods give values
    above the `baseline`, in units of `reward_scale`."""

    def make_critics(self) -> None:
        """Make the critics and their targets. Call it in `__init__`."""
        settings, space = self.settings, self.policy.env_to_module.output_space
        arguments = space, self.network.layout, settings, 2 if settings.twin_q else 1
        self.critics: Critics
        with seeded(derive_seed(self.spec.seed, "critic", self.policy_id)):
            if settings.critic is None:
                self.critics = QCritics(*arguments)
            else:
                with sharing(self.runtime.shared_modules):
                    self.critics = CustomCritics(settings.critic, *arguments)
        self.critics.normalise_like(self.network)
        self.target_critics = self.target_of(self.critics)

    def logged_values(self, critics: nn.Module, batch: Columns) -> Tensor:
        """Each critic's value of each row's action. With several choices, the mean of theirs."""
        layout = self.network.layout
        if layout.num_choices:
            q = critics(batch["obs"]).take_along_dim(layout.options(batch["actions"])[None], 2)
            q = q.mean(2)
        else:
            q = critics(batch["obs"], batch["actions"])
        values: Tensor = q / self.reward_scale
        return values

    def td_loss(
        self, batch: Columns, q: Tensor, next_values: Tensor
    ) -> tuple[Tensor, dict[str, Any]]:
        """The sum of the critics' mean squared TD errors, and the metrics `qf_loss` and `qf_mean`.

        Args:
            batch: the argument of `loss`.
            q: each critic's value of each row's action.
            next_values: the value of each `next_obs`, with no gradient.
        """
        targets = batch["rewards"] / self.reward_scale + batch["discounts"] * next_values
        loss = (batch["weights"] * (q - targets).square()).mean(1).sum()
        return loss, {
            "qf_loss": loss,
            "qf_mean": q.detach().mean() * self.reward_scale + self.baseline,
        }

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The policy, and any critics beside it."""
        critics = {"critics": self.critics} if hasattr(self, "critics") else {}
        return {"policy": self.network, **critics}

    def learning_rate(self, group: str) -> float | None:
        """`actor_lr` and `critic_lr`, where they are set."""
        rates = {"policy": self.settings.actor_lr, "critics": self.settings.critic_lr}
        return self.rate(rates.get(group))
