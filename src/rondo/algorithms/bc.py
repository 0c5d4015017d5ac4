"""Behaviour cloning: the policy that makes a dataset's actions most likely."""

from typing import Any, TypeVar

from torch import Tensor

from rondo.config.typed import BCBuilder
from rondo.experience.table import Table
from rondo.learning.offline import OfflineSettings, require_plain_actions
from rondo.learning.on_policy import MinibatchSettings, OnPolicyLearner
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns, take
from rondo.networks.recurrent import unpad
from rondo.policy.following import follow
from rondo.sampling.data_spec import DataSpec


class BCSettings(MinibatchSettings, OfflineSettings):
    """The settings of BC.

    Runners read the dataset as they would step envs, an episode in place of each env."""

    defaults = {"lr": 1e-3, "grad_clip": 10.0, "num_envs_per_env_runner": 32, "num_epochs": 1}

    needs_rewards = False


S = TypeVar("S", bound=BCSettings)


class BCLearner(OnPolicyLearner[S]):
    """The learner of BC.

    Its network has PPO's shape, critic included, so that PPO can go on from it."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        require_plain_actions(self.policy)
        self.data_spec = DataSpec(uses_dataset_actions=True)

    def prepare(self, table: Table) -> Columns:
        """The batch, with each recorded action allowed, since some envs do not enforce masks."""
        if (mask := table.columns.get("action_mask")) is not None:
            played = self.policy.layout.encode(table.columns["actions"])[:, : mask.shape[1]]
            table.columns["action_mask"] = mask | (played > 0)
        return super().prepare(table)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The negative log-likelihood of the recorded actions."""
        distribution, _ = self.forward(batch)
        loss = -distribution.log_prob(unpad(batch, ("actions",))["actions"]).mean()
        return loss, {"policy_loss": loss}

    def report(self) -> dict[str, dict[str, Any]]:
        """The base class's metrics, and the negative log-likelihood of some held-out actions."""
        report, data = super().report(), self.spec.data
        has_trained = report[self.policy_id]["total_loss"] is not None
        if has_trained and data is not None and (log := data.held_out_sample) is not None:
            total = sum(
                self.policy.log_likelihood(observed, take(log.actions, rows), as_loss=True).sum()
                for rows, observed, _ in follow(self.policy, log)
            )
            report[self.policy_id]["held_out_loss"] = -float(total) / len(log)
        return report


class BCConfig(BCBuilder):
    """The config of behaviour cloning from a dataset."""

    algorithm = "BC"
    settings_class = BCSettings
    default_learner = BCLearner
