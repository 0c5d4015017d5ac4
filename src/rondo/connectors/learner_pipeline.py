"""The pipeline between experience and loss."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rondo.connectors.base import Connector, LearnerContext
from rondo.connectors.pipeline import Pipeline, shapes
from rondo.connectors.rewards import ScaleRewards
from rondo.errors import logger
from rondo.maths.trees import Array, Columns, leaves, map_tree


class LearnerPipeline(Pipeline):
    """A learner's connectors. With a `layout`, the actions that they leave are checked against it.

    With replay, a connector runs as rows are stored, unless it sets `runs_at_sampling`.
    `ScaleRewards` must give all rows the same scale, so it and any `ClipRewards` after it change
    rewards only when they are sampled, through `at_sampling`. With `defers_rewards`, every
    `ClipRewards` waits until then.
    """

    def __init__(
        self, connectors: Iterable[Connector], layout: Any = None, defers_rewards: bool = False
    ) -> None:
        super().__init__("learner", connectors)
        self._layout = layout
        first = next((at for at, c in enumerate(self) if isinstance(c, ScaleRewards)), len(self))
        first = 0 if defers_rewards else first
        self._deferred: dict[int, Any] = {
            at: c for at, c in enumerate(self) if at >= first and hasattr(c, "transform_rewards")
        }
        self.at_sampling = self._transform_rewards if self._deferred else None
        self._warned = False
        self._on_samples = [at for at, c in enumerate(self) if c.runs_at_sampling]
        self.changes_samples = bool(self._on_samples)

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        for position in range(len(self)):
            batch = self._run(position, batch, context)
        return batch

    def before_replay(self, batch: Columns, context: LearnerContext) -> Columns:
        """The columns to store. Their rewards have yet to go through `at_sampling`."""
        for position in range(len(self)):
            if position in self._on_samples:
                continue
            rewards = batch["rewards"]
            batch = self._run(position, batch | {"rewards": rewards.copy()}, context)
            if position in self._deferred:
                batch["rewards"] = rewards
            elif position > min(self._deferred, default=position) and not self._warned:
                self._warned = not np.array_equal(batch["rewards"], rewards)
                if self._warned:
                    logger.warning(
                        "%s changes the rewards before they are scaled: with replay, ScaleRewards "
                        "acts when rows are sampled. Put ScaleRewards last.",
                        self.where(position),
                    )
        return batch

    def after_sampling(self, batch: Columns, context: LearnerContext) -> Columns:
        """A batch from replay, as the connectors with `runs_at_sampling` leave it."""
        for position in self._on_samples:
            given, batch = batch, self._run(position, batch, context)
            before, after = (leaves((part["obs"], part["next_obs"])) for part in (given, batch))
            if "sequences" in given and not all(map(np.array_equal, before, after)):
                problem = "changed observations, which a policy with memory reads from `sequences`"
                raise self.blame(position, given, problem)
        return batch

    def _transform_rewards(self, rewards: Array) -> Array:
        for connector in self._deferred.values():
            rewards = connector.transform_rewards(rewards)
        return rewards

    @property
    def reward_scale(self) -> float:
        """What `at_sampling` now divides rewards by."""
        return math.prod(c.scale for c in self if isinstance(c, ScaleRewards))

    def _run(self, position: int, batch: Columns, context: LearnerContext) -> Columns:
        output: Columns = self.call(position, dict(batch), context)
        if type(self[position]).__module__.startswith(f"{__package__}."):
            return output
        checked = self._checked(position, batch, output)
        if self._layout is not None:
            actions = np.asarray(output["actions"])
            rows = actions.reshape(-1, self._layout.num_choices + self._layout.num_values)
            if (fault := self._layout.find_fault(rows)) is not None:
                raise self.blame(position, batch, f"gave {fault}")
        return checked

    def _checked(self, position: int, batch: Columns, output: object) -> Columns:
        if not isinstance(output, Mapping):
            raise self.blame(position, batch, f"gave {shapes(output)}, not a dict of columns")
        columns: Columns = {name: map_tree(np.asarray, column) for name, column in output.items()}
        rows = len(batch["rewards"])
        for name in {**batch, **columns}:
            before = [leaf.shape for leaf in leaves(batch[name])] if name in batch else None
            after = [leaf.shape for leaf in leaves(columns[name])] if name in columns else None
            has_rows = all(shape[:1] == (rows,) for shape in after or ())
            fits = after == before if before else has_rows
            if not fits:
                raise self.blame(
                    position,
                    batch,
                    f"gave {shapes(columns)}. Column {name!r} must stay, keep its shape, and have "
                    f"{rows} rows; to leave rows out, set their loss_mask to False",
                )
        for name in "slots", "first", "joint_row":
            if name in batch and not np.array_equal(batch[name], columns[name]):
                raise self.blame(position, batch, f"changed {name!r}, which links the rows")
        # Float64 creeps in easily, and networks do not take it.
        for name, column in columns.items():
            like = batch.get(name, map_tree(_single_precision, column))
            columns[name] = map_tree(
                lambda leaf, old: np.ascontiguousarray(leaf, old.dtype), column, like
            )
        return columns


def _single_precision(leaf: np.ndarray) -> np.ndarray:
    return leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf
