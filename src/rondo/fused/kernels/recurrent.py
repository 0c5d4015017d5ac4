"""One step of an LSTM or a GRU, for acting. The gates are in the order of torch's weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rondo.fused.kernels.activations import ONE, sigmoid, tanh
from rondo.maths.compiling import kernel


@kernel
def recur(
    inputs: NDArray[Any],
    state: NDArray[Any],
    input_matrix: NDArray[Any],
    hidden_matrix: NDArray[Any],
    bias: NDArray[Any],
    hidden_bias: NDArray[Any],
) -> NDArray[Any]:
    """The next state: h, and for an LSTM then c."""
    size, after = hidden_matrix.shape[1], np.empty(state.shape, np.float32)
    hidden = np.empty((len(state), size), np.float32)
    for row in range(len(state)):
        for i in range(size):
            hidden[row, i] = state[row, i]
    seen, recalled = np.dot(inputs, input_matrix.T), np.dot(hidden, hidden_matrix.T)
    for row in range(len(state)):
        new, old, out = seen[row], recalled[row], after[row]
        for i in range(len(bias)):
            new[i] += bias[i]
            old[i] += hidden_bias[i]
        if len(bias) == 3 * size:
            for i in range(2 * size):
                new[i] = sigmoid(new[i] + old[i])
            keep, proposal, gated = new[size:], new[2 * size :], old[2 * size :]
            for i in range(size):
                fresh = tanh(proposal[i] + new[i] * gated[i])
                out[i] = (ONE - keep[i]) * fresh + keep[i] * hidden[row, i]
        else:
            for i in range(len(bias)):
                old[i] += new[i]
                new[i] = sigmoid(old[i])
            keep, proposal, show = new[size:], old[2 * size :], new[3 * size :]
            before, cell = state[row][size:], out[size:]
            for i in range(size):
                cell[i] = keep[i] * before[i] + new[i] * tanh(proposal[i])
            for i in range(size):
                out[i] = show[i] * tanh(cell[i])
    return after
