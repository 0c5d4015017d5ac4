"""An LSTM or a GRU after an encoder, and the batches of sequences that it reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from rondo.config.settings import ModelSettings
from rondo.maths.trees import Columns, Tree, map_tree


class RecurrentEncoder(nn.Module):
    """An encoder followed by an LSTM or a GRU.

    Its state is one matrix: h, and for an LSTM then c. `offset` is where it lies in the
    network's, which may hold a critic's too."""

    def __init__(self, encoder: nn.Module, model: ModelSettings, offset: int) -> None:
        super().__init__()
        self.encoder, self.output_size = encoder, model.lstm_cell_size
        kind = nn.LSTM if model.use_lstm else nn.GRU
        self.rnn = kind(encoder.output_size, self.output_size, batch_first=True)
        for name, parameter in self.rnn.named_parameters():
            if "bias" in name:
                nn.init.zeros_(parameter)
            else:
                nn.init.orthogonal_(parameter)
        self.state_size = self.output_size * (2 if model.use_lstm else 1)
        self.span = slice(offset, offset + self.state_size)

    def step(self, obs: Tree, states: Tensor) -> tuple[Tensor, Tensor]:
        """One step for each row: the features, and this encoder's part of the next state."""
        inputs, state = self.encoder(obs), states[:, self.span]
        # The cell functions cost a third of a call of the module, and share its weights.
        weights: tuple[Any, ...] = (
            self.rnn.weight_ih_l0,
            self.rnn.weight_hh_l0,
            self.rnn.bias_ih_l0,
            self.rnn.bias_hh_l0,
        )
        if isinstance(self.rnn, nn.GRU):
            hidden = torch.gru_cell(inputs, state, *weights)
            return hidden, hidden
        hidden, cell = torch.lstm_cell(inputs, state.chunk(2, 1), *weights)
        return hidden, torch.cat([hidden, cell], 1)

    def unroll(self, obs: Tree, states: Tensor, mask: Tensor) -> Tensor:
        """The features of padded sequences, with a row for each true entry of `mask`."""
        features = self.encoder(map_tree(lambda column: column[mask], obs))
        mask = mask[:, : int(mask.sum(1).max())]
        inputs = features.new_zeros(*mask.shape, features.shape[1])
        inputs[mask] = features
        parts = states[:, self.span].split(self.output_size, 1)  # type: ignore[no-untyped-call]
        state = [part.unsqueeze(0).contiguous() for part in parts]
        outputs: Tensor = self.rnn(inputs, tuple(state) if len(state) == 2 else state[0])[0]
        return outputs[mask]


@dataclass(frozen=True)
class History:
    """Observations from replay, with the steps that led up to them. It is the `obs` or `next_obs`
    of a batch whose policy has memory. Networks and critics take it, and give an output for each
    row of the batch.

    Attributes:
        obs: tensors of shape (sequences, steps, ...), padded at the end with zeros.
        state_in: the memory that the policy had before each sequence, when it acted.
        mask: booleans of shape (sequences, steps), false in the padding.
        rows: where the batch's rows are in `tensor[mask]`.
    """

    obs: Tree
    state_in: Tensor
    mask: Tensor
    rows: Tensor
    # A cache, by network: its weights' versions and its outputs for all steps. Only `at` shares it.
    unrolled: dict[nn.Module, tuple[list[int], Tensor]] = field(
        default_factory=dict, repr=False, init=False
    )

    @property
    def latest(self) -> Tree:
        """The observation of each row of the batch, as a policy without memory has it."""
        return map_tree(lambda tensor: tensor[self.mask][self.rows], self.obs)

    def at(self, rows: Tensor) -> "History":
        """Other rows of the same sequences."""
        other = replace(self, rows=rows)
        vars(other)["unrolled"] = self.unrolled
        return other

    def map(self, function: Callable[[Tree], Tree]) -> "History":
        """The same steps, with `function` applied to the observations."""
        return replace(self, obs=function(self.obs))


def unpad(batch: Columns, names: tuple[str, ...]) -> Columns:
    """Some columns of a batch without its padding: flat, and in the order of a network's outputs.
    A batch of rows has no padding, so one loss serves networks with and without memory."""
    columns = {name: batch[name] for name in names if name in batch}
    if "seq_lens" not in batch:
        return columns
    counted: Columns = map_tree(lambda column: column[batch["loss_mask"]], columns)
    return counted


counted_rows = unpad
