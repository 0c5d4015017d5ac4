"""The base of SAC, TD3 and TQC: an actor, and Q critics that regress on a pessimistic target."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn

from rondo.config.fields import Code, Flag, Schedule, setting
from rondo.config.settings import Settings
from rondo.errors import ConfigError
from rondo.learning.off_policy import ReplayLearner, ReplayLearnerSettings
from rondo.learning.spec import LearnerSpec
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Columns
from rondo.networks.actions import ActionLayout
from rondo.networks.q_critics import Critics, CustomCritics, QCritics
from rondo.networks.tensors import seeded
from rondo.networks.user_code import sharing


class TwinCriticSettings(ReplayLearnerSettings):
    """The settings of an actor with Q critics."""

    defaults = {
        "lr": 1e-3,
        "train_batch_size": 128,
        "training_intensity": 128,
        "burn_in_len": 8,  # The critics' memory starts each sequence from zeros.
        "num_envs_per_env_runner": 4,
        "min_sample_timesteps_per_iteration": 500,
        "model_config": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"},
    }

    twin_q: Flag = setting(True, "training", "Whether there are two critics, or one.")
    actor_lr: Schedule | None = setting(None, "training", "The actor's rate; null for lr.")
    critic_lr: Schedule | None = setting(None, "training", "The critics' rate; null for lr.")
    critic: Code | None = setting(
        None, "rl_module", "An nn.Module class to use in place of each Q critic."
    )

    structural: ClassVar[tuple[str, ...]] = ("twin_q", "critic")

    @property
    def critic_shape(self) -> tuple[int, int | None]:
        """The number of critics, and of each one's quantiles if it has any."""
        return 2 if self.twin_q else 1, None

    def custom_networks(self) -> list[Any]:
        """The user's classes that are made with `model_config`."""
        return super().custom_networks() + ([] if self.critic is None else [self.critic])


S = TypeVar("S", bound=TwinCriticSettings)


def require_bounds(algorithm: str, layout: ActionLayout, settings: Settings) -> None:
    """Refuse Box actions over which tanh cannot be stretched."""
    if layout.num_values and not (layout.is_bounded and settings.normalize_actions):
        raise ConfigError(
            f"{algorithm} stretches tanh over a Box's bounds, so it needs normalize_actions and "
            f"finite bounds, and has {layout.space}. Bound the space, or use PPO."
        )


class TwinCriticLearner(ReplayLearner[S]):
    """The base of an actor with Q critics, `critics`, and their `target_critics`."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        settings = self.settings
        space = self.policy.env_to_module.output_space
        arguments = space, self.network.layout, settings, *settings.critic_shape
        self.critics: Critics
        with seeded(derive_seed(spec.seed, "critic", self.policy_id)):
            if settings.critic is None:
                self.critics = QCritics(*arguments, memory=self.network.state_size > 0)
            else:
                with sharing(self.runtime.shared_modules):
                    self.critics = CustomCritics(settings.critic, *arguments)
        self.critics.normalise_like(self.network)
        self.target_critics = self.target_of(self.critics)

    def parameter_groups(self) -> dict[str, nn.Module]:
        """The actor and the critics."""
        return {"policy": self.network, "critics": self.critics}

    def learning_rate(self, group: str) -> float | None:
        """`actor_lr` and `critic_lr`, where they are set."""
        if group == "policy":
            return self.rate(self.settings.actor_lr)
        return self.rate(self.settings.critic_lr) if group == "critics" else self.lr

    @abstractmethod
    def next_values(self, batch: Columns) -> Tensor:
        """The value of each row's `next_obs`, from which the critics' targets are made.

        Args:
            batch: the argument of `loss`.

        Returns:
            A tensor of shape (rows,), with no gradient.
        """

    def critic_loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The sum of the critics' mean squared TD errors.

        Args:
            batch: the argument of `loss`.

        Returns:
            That loss, and the metrics `qf_loss`, `qf_mean` and `td_error`.
        """
        targets = batch["rewards"] + batch["discounts"] * self.next_values(batch)
        if self.network.layout.num_choices:  # The mean over the choices, as in DQN.
            taken = self.network.layout.options(batch["actions"])
            q = self.critics(batch["obs"]).take_along_dim(taken[None], 2).mean(2)
        else:
            q = self.critics(batch["obs"], batch["actions"].clamp(-1, 1))  # As the env got them.
        errors = q - targets
        loss = (batch["weights"] * (errors / self.reward_scale).square()).mean(1).sum()
        return loss, {"qf_loss": loss, "qf_mean": q.mean(), "td_error": errors.abs().mean(0)}

    def normal(self, like: Tensor) -> Tensor:
        """Standard normal noise of the same shape, from the learner's generator."""
        noise: Tensor = self.tensors(self.generator.standard_normal(tuple(like.shape), np.float32))
        return noise

    def current_values(self) -> dict[str, Any]:
        """The base class's metrics, with the actor's rate as `lr`, and the critics' rate."""
        rates = {"lr": self.settings.actor_lr, "critic_lr": self.settings.critic_lr}
        return super().current_values() | {name: self.rate(rate) for name, rate in rates.items()}
