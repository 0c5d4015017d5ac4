"""Cutting a batch into the sequences that a recurrent network learns from."""

from rondo.config.fields import checked, whole
from rondo.connectors.base import Connector, LearnerContext
from rondo.errors import ConfigError
from rondo.experience.sequences import chunk_rows
from rondo.maths.trees import Array, Columns, map_tree


class CutSequences(Connector):
    """A learner connector that cuts a batch into padded sequences, for a recurrent network.

    It makes every column (chunks, max_seq_len, ...), padded with zeros, so that `loss_mask` is
    False in the padding. `state_in` becomes each chunk's stored first state, and `seq_lens` its
    length. No chunk crosses an episode's end. By default the length is the policy's."""

    places = ("learner",)

    def __init__(self, max_seq_len: int | None = None) -> None:
        if max_seq_len is not None:
            max_seq_len = checked("max_seq_len", max_seq_len, whole, least=1)
        self.max_seq_len = max_seq_len

    def __call__(self, batch: Columns, context: LearnerContext) -> Columns:
        if "state_in" not in batch or "seq_lens" in batch:
            raise ConfigError(f"{self.name} is for recurrent policies, once in their pipeline.")
        length = self.max_seq_len or context.settings.network.max_seq_len
        rows, real = chunk_rows(context.table.next, length)

        def cut(column: Array) -> Array:
            chunks: Array = column[rows]
            chunks[~real] = 0
            return chunks

        columns = {name: column for name, column in batch.items() if name != "state_in"}
        starts = batch["state_in"][rows[:, 0]]
        return {**map_tree(cut, columns), "state_in": starts, "seq_lens": real.sum(axis=1)}
