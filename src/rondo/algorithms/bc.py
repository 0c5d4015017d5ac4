"""Behaviour cloning: the policy that makes a dataset's actions most likely."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator
from torch import Tensor

from rondo.algorithms.learner import Assignment
from rondo.algorithms.on_policy import MinibatchSettings, OnPolicyLearner
from rondo.config.builder import AlgorithmConfig
from rondo.config.fields import path_text, setting
from rondo.connectors.actions import ClipActions
from rondo.errors import ConfigError
from rondo.experience.table import Table
from rondo.maths.trees import Columns
from rondo.networks.recurrent import counted_rows
from rondo.sampling.recording import Recording


class BCSettings(MinibatchSettings):
    """Runners read the dataset as they would step envs, an episode in place of each env."""

    defaults = {"lr": 1e-3, "grad_clip": 10.0, "num_envs_per_env_runner": 32, "num_epochs": 1}

    input_: Annotated[str, BeforeValidator(path_text)] | None = setting(
        None, "offline_data", "A local Minari dataset: its id, or its folder."
    )

    @property
    def dataset(self) -> str | None:
        if self.input_ is None:
            raise ConfigError(
                "An offline algorithm learns from a dataset, as the algorithm of the whole run. "
                "Name one with .offline_data(input_=...); `rondo record` makes them."
            )
        return self.input_


OwnSettings = TypeVar("OwnSettings", bound=BCSettings)


class BCLearner(OnPolicyLearner[OwnSettings]):
    """Its network has PPO's shape, critic included, so that PPO can go on from it."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment)
        if not all(isinstance(connector, ClipActions) for connector in self.policy.module_to_env):
            raise ConfigError(
                "Recorded actions are the env's, and cannot be traced back through module_to_env "
                "connectors. Leave those out, and append them to the trained policy."
            )
        self.recording = Recording(imitates=True)

    @property
    def rows_per_update(self) -> int:
        return self.settings.minibatch_size

    def prepare(self, table: Table) -> Columns:
        """Some envs only advise with their masks, so a recorded action counts as allowed."""
        if (mask := table.columns.get("action_mask")) is not None:
            played = self.policy.layout.encode(table.columns["actions"])[:, : mask.shape[1]]
            table.columns["action_mask"] = mask | (played > 0)
        return super().prepare(table)

    def loss(self, batch: Columns) -> tuple[Tensor, dict[str, Any]]:
        distribution, _ = self.forward(batch)
        loss = -distribution.log_prob(counted_rows(batch, ("actions",))["actions"]).mean()
        return loss, {"policy_loss": loss}

    def update(self, batch: Columns) -> None:
        self.run_epochs(batch, self.settings)


class BCConfig(AlgorithmConfig):
    algorithm = "BC"
    settings_class = BCSettings
    default_learner = BCLearner
