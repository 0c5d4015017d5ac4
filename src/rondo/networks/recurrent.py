"""An LSTM or a GRU after an encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rondo.config.settings import ModelSettings
from rondo.kernels.dense import predict
from rondo.kernels.recurrent import recur
from rondo.maths.trees import Array, Columns, Tree, map_tree
from rondo.networks.dense import layer_table
from rondo.networks.flat import FlatModule


class RecurrentEncoder(nn.Module):
    """Its state is one matrix: h, and for an LSTM then c. `offset` is where it lies in the
    network's, which may hold a critic's too."""

    def __init__(self, encoder: nn.Module, model: ModelSettings, offset: int) -> None:
        super().__init__()
        self.encoder, self.output_size = encoder, model.lstm_cell_size
        kind = nn.LSTM if model.use_lstm else nn.GRU
        self.rnn = kind(encoder.output_size, self.output_size, batch_first=True)
        for name, parameter in self.rnn.named_parameters():
            nn.init.zeros_(parameter) if "bias" in name else nn.init.orthogonal_(parameter)
        self.state_size = self.output_size * (2 if model.use_lstm else 1)
        self.span = slice(offset, offset + self.state_size)

    def step(self, obs: Tree, states: Tensor) -> tuple[Tensor, Tensor]:
        """One step for each row: the features, and this encoder's part of the next state."""
        inputs, own = self.encoder(obs), states[:, self.span]
        # The cell functions cost a third of a call of the module, and share its weights.
        weights: tuple[Any, ...] = (
            self.rnn.weight_ih_l0,
            self.rnn.weight_hh_l0,
            self.rnn.bias_ih_l0,
            self.rnn.bias_hh_l0,
        )
        if isinstance(self.rnn, nn.GRU):
            hidden = torch.gru_cell(inputs, own, *weights)
            return hidden, hidden
        hidden, cell = torch.lstm_cell(inputs, own.chunk(2, 1), *weights)
        return hidden, torch.cat([hidden, cell], 1)

    def unroll(self, batch: Columns) -> Tensor:
        """The features of a batch of chunks, flat, for the rows in its `loss_mask`."""
        mask = batch["loss_mask"]
        real = torch.arange(mask.shape[1], device=mask.device) < batch["seq_lens"].unsqueeze(1)
        features = self.encoder(map_tree(lambda column: column[real], batch["obs"]))
        longest = int(batch["seq_lens"].max())
        inputs = features.new_zeros(len(mask), longest, features.shape[1])
        inputs[real[:, :longest]] = features
        state = [
            part.unsqueeze(0).contiguous()
            for part in batch["state_in"][:, self.span].split(self.output_size, 1)
        ]
        outputs: Tensor = self.rnn(inputs, tuple(state) if len(state) == 2 else state[0])[0]
        return outputs[mask[:, :longest]]


class KernelStep:
    """`RecurrentEncoder.step` by kernel, where the encoder is dense. It gives the next state."""

    def __init__(self, network: FlatModule, part: RecurrentEncoder) -> None:
        self._weights, self._layers = network.weights, layer_table(network, [part.encoder])[0]
        self._span = part.span
        self._cell = [parameter.detach().numpy() for parameter in part.rnn.parameters()]

    def __call__(self, obs: Array, states: Array) -> Array:
        inputs = predict(self._weights, self._layers, obs) if len(self._layers) else obs
        return recur(inputs, np.ascontiguousarray(states[:, self._span]), *self._cell)


def features_of(encoder: nn.Module, batch: Columns) -> Tensor:
    """The features of a batch of rows, or of the counted rows of a batch of chunks."""
    if not isinstance(encoder, RecurrentEncoder):
        features: Tensor = encoder(batch["obs"])
        return features
    return (
        encoder.unroll(batch)
        if "seq_lens" in batch
        else encoder.step(batch["obs"], batch["state_in"])[0]
    )


def counted_rows(batch: Columns, names: tuple[str, ...]) -> Columns:
    """Some columns, without padding: flat, and in the order in which the network answers."""
    columns = {name: batch[name] for name in names if name in batch}
    if "seq_lens" not in batch:
        return columns
    counted: Columns = map_tree(lambda column: column[batch["loss_mask"]], columns)
    return counted
