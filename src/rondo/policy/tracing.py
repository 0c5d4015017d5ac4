"""Following one observation through a policy."""

from typing import Any

import numpy as np

from rondo.connectors.base import Context
from rondo.connectors.env_pipeline import ActingPipeline
from rondo.connectors.memory import Memory
from rondo.maths.trees import Tree, map_tree


class Trace(list[dict[str, Any]]):
    """A dict for each transform, in order: `place`, `name`, `input` and `output`, with no row
    axis. It prints as a table."""

    def __repr__(self) -> str:
        rows = [("place", "name", "input", "output")]
        rows += [(s["place"], s["name"], _brief(s["input"]), _brief(s["output"])) for s in self]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def note(self, place: str, name: str, before: Tree, after: Tree) -> None:
        """Add a transform, given its input and output as batches of one row."""
        one = [map_tree(lambda leaf: np.array(leaf[0]), batch) for batch in (before, after)]
        self.append({"place": place, "name": name, "input": one[0], "output": one[1]})

    def follow(
        self, pipeline: ActingPipeline, batch: Tree, context: Context, memory: Memory
    ) -> Tree:
        """Run a pipeline on a batch of one row, note each connector, and return the output."""
        for position, connector in enumerate(pipeline):
            span = range(position, position + 1)
            before, batch = batch, pipeline(batch, context, memory, np.zeros(1, np.int64), span)
            self.note(pipeline.place, connector.name, before, batch)
        return batch


def _brief(value: Tree) -> str:
    def one(leaf: Any) -> str:
        if leaf.size <= 6:
            return " ".join(np.array2string(leaf, precision=3, suppress_small=True).split())
        return f"{leaf.dtype}{leaf.shape} from {float(leaf.min()):.3g} to {float(leaf.max()):.3g}"

    return str(map_tree(one, value)).replace("'", "")
