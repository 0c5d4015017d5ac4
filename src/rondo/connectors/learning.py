"""The pipeline between experience and loss."""

from collections.abc import Iterable, Mapping

import numpy as np

from rondo.connectors.base import Connector, LearnerContext
from rondo.connectors.pipeline import Pipeline, shapes
from rondo.maths.trees import Columns, leaves, map_tree


class LearnerPipeline(Pipeline):
    def __init__(self, connectors: Iterable[Connector]) -> None:
        super().__init__("learner", connectors)

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        for position, connector in enumerate(self):
            output = self.call(position, dict(batch), context)
            if not type(connector).__module__.startswith(f"{__package__}."):
                output = self._checked(position, batch, output)
            batch = output
        return batch

    def _checked(self, position: int, batch: Columns, output: object) -> Columns:
        if not isinstance(output, Mapping):
            raise self.blame(position, batch, f"gave {shapes(output)}, not a dict of columns")
        columns: Columns = {name: map_tree(np.asarray, column) for name, column in output.items()}
        rows = len(batch["rewards"])
        for name in {**batch, **columns}:
            before = [leaf.shape for leaf in leaves(batch[name])] if name in batch else None
            after = [leaf.shape for leaf in leaves(columns[name])] if name in columns else None
            if after != before if before else any(shape[:1] != (rows,) for shape in after or ()):
                raise self.blame(
                    position,
                    batch,
                    f"gave {shapes(columns)}. Column {name!r} must stay, keep its shape, and have "
                    f"{rows} rows; to leave rows out, set their loss_mask to False",
                )
        # Float64 creeps in easily, and networks do not take it.
        for name, column in columns.items():
            like = batch.get(name, map_tree(_single_precision, column))
            columns[name] = map_tree(
                lambda leaf, old: np.ascontiguousarray(leaf, old.dtype), column, like
            )
        return columns


def _single_precision(leaf: np.ndarray) -> np.ndarray:
    return leaf.astype(np.float32) if leaf.dtype == np.float64 else leaf
