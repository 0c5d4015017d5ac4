"""Behaviour cloning: the policy that makes a dataset's actions most likely."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator
from torch import Tensor

from rondo.config.fields import path_text, setting
from rondo.config.typed import BCBuilder
from rondo.connectors.actions import ClipActions
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.learning.on_policy import MinibatchSettings, OnPolicyLearner
from rondo.learning.spec import LearnerSpec
from rondo.maths.trees import Columns
from rondo.networks.recurrent import unpad
from rondo.sampling.data_spec import DataSpec


class BCSettings(MinibatchSettings):
    """The settings of BC.

    Runners read the dataset as they would step envs, an episode in place of each env."""

    defaults = {"lr": 1e-3, "grad_clip": 10.0, "num_envs_per_env_runner": 32, "num_epochs": 1}

    input_: Annotated[str, BeforeValidator(path_text)] | None = setting(
        None, "offline_data", "A local Minari dataset: its id, or its folder."
    )

    @property
    def dataset(self) -> str | None:
        """The dataset's id or folder."""
        if self.input_ is None:
            raise ConfigError(
                "An offline algorithm learns from a dataset, as the algorithm of the whole run. "
                "Name one with .offline_data(input_=...); `rondo record` makes them."
            )
        return self.input_


S = TypeVar("S", bound=BCSettings)


class BCLearner(OnPolicyLearner[S]):
    """The learner of BC.

    Its network has PPO's shape, critic included, so that PPO can go on from it."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__(spec)
        if not all(isinstance(connector, ClipActions) for connector in self.policy.module_to_env):
            raise ConfigError(
                "Recorded actions are the env's, and cannot be traced back through module_to_env "
                "connectors. Leave those out, and append them to the trained policy."
            )
        self.data_spec = DataSpec(uses_dataset_actions=True)

    def prepare(self, table: Table) -> Columns:
        """The batch.

        Some envs only advise with their masks, so a recorded action counts as allowed."""
        if (mask := table.columns.get("action_mask")) is not None:
            played = self.policy.layout.encode(table.columns["actions"])[:, : mask.shape[1]]
            table.columns["action_mask"] = mask | (played > 0)
        return super().prepare(table)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        """The negative log-likelihood of the recorded actions."""
        distribution, _ = self.forward(batch)
        loss = -distribution.log_prob(unpad(batch, ("actions",))["actions"]).mean()
        return loss, {"policy_loss": loss}


class BCConfig(BCBuilder):
    """The config of behaviour cloning from a dataset."""

    algorithm = "BC"
    settings_class = BCSettings
    default_learner = BCLearner
