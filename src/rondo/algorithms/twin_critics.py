"""What SAC and TD3 share: an actor, and Q critics that regress on the lesser of their targets."""

from abc import abstractmethod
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
from rondo.maths.trees import Columns, State
from rondo.networks.actions import ActionLayout
from rondo.networks.flat import seeded
from rondo.networks.q_critics import QCritics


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


class TwinCriticLearner(TransitionLearner[OwnSettings]):
    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        inputs, own = self.policy.env_to_module.output_space, self.settings
        with seeded(derive_seed(assignment.seed, "critic", self.policy_id)):
            self.critics = QCritics(inputs, self.network.layout, own, own.twin_q).flatten()
        self.target_critics = self.target_of(self.critics)
        self.optimisers.append(Adam(self.critics, self.policy_id, kernels=False))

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
