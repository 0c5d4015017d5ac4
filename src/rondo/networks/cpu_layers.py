"""Faster CPU forms of a CNN's layers. Results differ from torch's only by rounding."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from rondo.networks.dense import ACTIVATIONS, Dense

# A batch goes through the convolutions in pieces, whose widest layer has this many floats for each
# thread. Those stay in the cache, and the allocator reuses their memory. A whole batch's would be
# returned to the system after each pass, and paged in again for the next.
_PIECE_FLOATS = 2**19
# From these sizes oneDNN's product gains more than it spends on converting its arguments.
_WIDE_WEIGHTS, _WIDE_ROWS, _WIDE_ROWS_WITH_GRADIENT = 2**18, 8, 64


def runs_on_cpu(tensor: Tensor) -> bool:
    """Whether it is computed on a CPU in the usual way: not exported, traced or autocast."""
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._are_functorch_transforms_active()
        or torch.is_autocast_enabled("cpu")
        or tensor.device.type != "cpu"
    )


def are_plain(layers: Sequence[Any] | nn.ModuleList) -> bool:
    """Whether `convolve` may stand in for calling these layers."""
    return all(
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        and "forward" not in vars(layer)
        for layer in layers
    )


def convolve(planes: Tensor, factor: float, layers: Any, activation: str, widest: int) -> Tensor:
    """The flat output of plain convolutions, each with the activation, on `planes * factor`.

    Args:
        planes: images of shape (rows, channels, height, width), in any dtype and layout.
        factor: their scale.
        layers: one or more `nn.Conv2d`.
        activation: a key of `ACTIVATIONS`.
        widest: the most numbers that one image has at any layer.
    """
    # With channels last in memory, oneDNN converts no layer's input or output. The parameters
    # keep the usual layout, in which they are saved and optimised.
    weights = [layer.weight.contiguous(memory_format=torch.channels_last) for layer in layers]
    weights[0] = weights[0] * factor
    activate = torch.relu_ if activation == "relu" else ACTIVATIONS[activation]

    def apply(index: int, inputs: Tensor) -> Tensor:
        layer = layers[index]
        settings = layer.stride, layer.padding, layer.dilation, layer.groups
        return torch.conv2d(inputs, weights[index], layer.bias, *settings)

    def features(piece: Tensor) -> Tensor:
        floats = _as_floats(piece)
        if piece.dtype == torch.uint8 and torch.is_grad_enabled():
            with _keeping_bytes(floats, piece):
                sums = apply(0, floats)
        else:
            sums = apply(0, floats)
        del floats
        for index in range(1, len(weights)):
            sums = apply(index, activate(sums))
        return sums.flatten(1)

    count = math.ceil(len(planes) * widest / (_PIECE_FLOATS * torch.get_num_threads()))
    if (count := min(count, len(planes))) <= 1:
        return ACTIVATIONS[activation](features(planes))
    return activate(torch.cat([features(piece) for piece in planes.tensor_split(count)]))


def _as_floats(planes: Tensor) -> Tensor:
    return planes.to(torch.float32, memory_format=torch.channels_last)


def _keeping_bytes(floats: Tensor, source: Tensor) -> Any:
    """A block in which autograd saves bytes in place of `floats`, their copy. Converting them
    again for the backward pass is faster than fetching four times as much from memory."""
    address, kept = id(floats), source.clone(memory_format=torch.channels_last)
    return torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: kept if id(tensor) == address else tensor,
        lambda saved: _as_floats(saved) if saved.dtype == torch.uint8 else saved,
    )


@cache
def _mkl_lags() -> bool:
    """Whether this is one of AMD's CPUs with AVX-512. Torch's matrix products are MKL's, which
    there have half the speed of oneDNN's."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return bool(has_both and features.get("sse4a") and features.get("avx512_f"))


class WideDense(Dense):
    """A dense layer after the convolutions, where most of a CNN's weights are. It takes oneDNN's
    matrix products where those are the faster."""

    def forward(self, input: Tensor) -> Tensor:
        """The activations."""
        least = _WIDE_ROWS_WITH_GRADIENT if torch.is_grad_enabled() else _WIDE_ROWS
        if (
            runs_on_cpu(input)
            and _mkl_lags()
            and (input.ndim, input.dtype) == (2, torch.float32)
            and len(input) >= least
            and self.weight.numel() >= _WIDE_WEIGHTS
        ):
            return ACTIVATIONS[self.activation](_Linear.apply(input, self.weight, self.bias))  # type: ignore[no-untyped-call]
        return super().forward(input)


class _Linear(torch.autograd.Function):
    """oneDNN's linear layer, with the second derivative that torch lacks for it."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return nn.functional.linear(rows.to_mkldnn(), weight, bias).to_dense()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        rows, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return gradient @ weight, gradient.T @ rows, gradient.sum(0)
        of_rows, *of_parameters = torch.ops.aten.mkldnn_linear_backward(
            rows.to_mkldnn(), gradient.to_mkldnn(), weight, [True] * 3
        )
        return of_rows.to_dense(), *of_parameters
