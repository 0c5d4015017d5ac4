"""What SAC and TD3 share: an actor, and Q critics that regress on the lesser of their targets."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rondo.algorithms.learner import Assignment
from rondo.algorithms.off_policy import ReplayLearnerSettings
from rondo.algorithms.optimiser import Adam
from rondo.algorithms.transitions import TransitionLearner
from rondo.config.fields import Flag, Schedule, setting
from rondo.config.settings import Settings
from rondo.errors import ConfigError
from rondo.maths.seeds import derive_seed
from rondo.maths.trees import Array, Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import seeded
from rondo.networks.passes import DensePass
from rondo.networks.q_critics import QCritics
from rondo.policy.neural import NeuralPolicy

_PARTS_OF_LOSS = (
    *("backward", "loss", "critic_loss", "next_values"),
    *("soft_value", "normal", "_target_entropy"),
)


class TwinCriticSettings(ReplayLearnerSettings):
    defaults = {
        "lr": 1e-3,
        "train_batch_size": 128,
        "training_intensity": 128,
        "num_envs_per_env_runner": 4,
        "min_sample_timesteps_per_iteration": 500,
        "model_config": {"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"},
    }

    twin_q: Flag = setting(True, "training", "Whether there are two critics, or one.")
    actor_lr: Schedule | None = setting(None, "training", "The actor's rate; null for lr.")
    critic_lr: Schedule | None = setting(None, "training", "The critics' rate; null for lr.")


OwnSettings = TypeVar("OwnSettings", bound=TwinCriticSettings)


def require_bounds(algorithm: str, layout: ActionLayout, settings: Settings) -> None:
    if layout.num_values and not (layout.is_bounded and settings.normalize_actions):
        raise ConfigError(
            f"{algorithm} stretches tanh over a Box's bounds, so it needs normalize_actions and "
            f"finite bounds, and has {layout.space}. Bound the space, or use PPO."
        )


def q_values(critics: Sequence[DensePass], inputs: Array) -> Array:
    """(critics, rows), for observations joined with actions."""
    return np.array([critic(inputs)[:, 0] for critic in critics])


class TwinCriticLearner(TransitionLearner[OwnSettings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        inputs, own = self.policy.env_to_module.output_space, self.settings
        with seeded(derive_seed(assignment.seed, "critic", self.policy_id)):
            self.critics = QCritics(inputs, self.network.layout, own, own.twin_q).flatten()
        self.target_critics = self.target_of(self.critics)
        self.critic_optimiser = Adam(self.critics, self.policy_id, self.kernels)
        self.optimisers.append(self.critic_optimiser)
        if self.kernels:
            self.actor_pass = DensePass(self.network, self.network.policy_path)
            self.critic_passes, self.target_passes = (
                [DensePass(critics, [head]) for head in critics.heads]
                for critics in (self.critics, self.target_critics)
            )

    def fuses(self, policy: NeuralPolicy) -> bool:
        """For Box actions and critics with no encoder, while no subclass has changed the loss."""
        written_for = next(kind for kind in type(self).__mro__ if "fused_gradient" in vars(kind))
        unchanged = all(
            getattr(type(self), part, None) is getattr(written_for, part, None)
            for part in _PARTS_OF_LOSS
        )
        plain_critics = self.settings.encoder is None and not policy.layout.num_choices
        return self._suits_kernels(policy) and unchanged and plain_critics

    def gradient_of(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        return self.fused_gradient(batch) if self.kernels else super().gradient_of(batch)

    @abstractmethod
    def fused_gradient(self, batch: Columns) -> tuple[float, dict[str, float], Array | None]:
        """What `backward` gives, from the kernels and slopes that are worked out by hand."""

    def fit_critics(self, batch: Columns, next_values: Array) -> tuple[dict[str, float], Array]:
        """`critic_loss` and its gradient, by kernel. Returns its metrics and each row's error."""
        targets = batch["rewards"] + batch["discounts"] * next_values
        inputs = np.hstack([batch["obs"], batch["actions"].clip(-1, 1)])
        q = q_values(self.critic_passes, inputs)
        errors = q - targets
        for critic, own in zip(self.critic_passes, errors, strict=True):
            slopes = 2 / len(own) * batch["weights"] * own
            critic.backward(slopes[:, None], self.critic_optimiser.gradient)
        loss, sizes = (
            float((batch["weights"] * errors**2).sum() / len(targets)),
            abs(errors).mean(0),
        )
        return {"qf_loss": loss, "qf_mean": q.mean(), "td_error_mean": sizes.mean()}, sizes

    @abstractmethod
    def next_values(self, batch: Columns) -> Tensor:
        """What each row's successor is worth."""

    def critic_loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        targets = batch["rewards"] + batch["discounts"] * self.next_values(batch)
        if self.network.layout.is_one_choice:
            rows = torch.arange(len(targets), device=targets.device)
            q = self.critics(batch["obs"])[:, rows, batch["actions"]]
        else:
            q = self.critics(batch["obs"], batch["actions"].clamp(-1, 1))  # As the env got them.
        errors = q - targets
        loss = (batch["weights"] * errors.square()).mean(1).sum()
        return loss, {"qf_loss": loss, "qf_mean": q.mean(), "td_error": errors.abs().mean(0)}

    def normal(self, like: Tensor) -> Tensor:
        noise: Tensor = self.tensors(self.generator.standard_normal(tuple(like.shape), np.float32))
        return noise

    def lr_of(self, optimiser: Adam) -> float:
        own = self.settings
        return self.rate(own.critic_lr if optimiser.module is self.critics else own.actor_lr)

    def in_force(self) -> dict[str, Any]:
        own = self.settings
        return super().in_force() | {
            "lr": self.rate(own.actor_lr),
            "critic_lr": self.rate(own.critic_lr),
        }

    def get_state(self) -> State:
        return {**super().get_state(), "critics": self.critics.get_state()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.critics.set_state(state["critics"])
