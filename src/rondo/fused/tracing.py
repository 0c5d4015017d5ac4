"""Finding out what a module computes, by running its `forward` on stand-ins for tensors.

Only what treats each row of a batch by itself, and has a layer in the kernels, can be traced.
Anything else raises, and the module stays with torch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rondo.errors import ConfigError
from rondo.fused.flat_parameters import offset_of
from rondo.fused.graph import JOIN, Node, Span
from rondo.fused.kernels import layers
from rondo.maths.trees import Array


class Untraceable(Exception):
    """A module does something that the kernels are not sure to do alike. The message says what."""


def require_width(what: str, found: int, expected: int) -> None:
    """Refuse sizes that would take a kernel outside its arrays. Kernels do not test indices."""
    if found != expected:
        raise ConfigError(f"{what} has {found} numbers, where the network needs {expected}.")


def _refuse(*_: Any) -> NoReturn:
    raise Untraceable("it branches on a tensor's values or on the number of rows")


class _Rows(int):
    """The size of the batch, which may only be handed to `view`, `reshape` or `expand`."""

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse


_ROWS = _Rows(1)
_NUMBERS = int, float, np.integer, np.floating


def _need(condition: object, what: str) -> None:
    if not condition:
        raise Untraceable(f"no kernel has {what}")


def _layer(kind: int, shape: Sequence[int], *sources: "Traced", **details: Any) -> "Traced":
    _need(torch.is_grad_enabled(), "layers that take no gradient")
    _need(all(source.dtype == torch.float32 for source in sources), "arithmetic on integers")
    node = Node(kind, math.prod(shape), [source.span for source in sources], **details)
    return Traced(node.whole, shape)


def _in_place(operation: Callable[..., "Traced"]) -> Any:
    return lambda self, other: self._become(operation(self, other))


class Traced:
    """A stand-in for a tensor of shape (rows, *`row_shape`). Its methods are torch's."""

    dtype, device = torch.float32, torch.device("cpu")
    __eq__ = __bool__ = __len__ = __iter__ = _refuse
    __array_ufunc__ = None  # So that NumPy's numbers leave arithmetic to it.

    def __init__(self, span: Span, row_shape: Sequence[int], base: "Traced | None" = None) -> None:
        self.span, self.row_shape = span, tuple(row_shape)
        self.shape, self.ndim = (_ROWS, *row_shape), 1 + len(row_shape)
        self.is_shared = base is not None  # Whether a change in place would show in another.
        if base is not None:
            self.dtype, base.is_shared = base.dtype, True

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable("it was used outside a trace")  # Inside one, the `Tracer` is asked first.

    def _become(self, result: "Traced") -> "Traced":
        _need(not self.is_shared and result.row_shape == self.row_shape, "this change in place")
        self.span = result.span
        return self

    def _last_axis(self, dim: int) -> int:
        _need(self.ndim == 2 and dim in (1, -1), "operations along this axis")
        return self.row_shape[0]

    def _affine(self, factor: float, shift: float) -> "Traced":
        return _layer(layers.AFFINE, self.row_shape, self, constants=(factor, shift))

    def _combined(self, kind: int, other: Any, sign: float = 1.0) -> "Traced":
        if isinstance(other, _NUMBERS):
            number = float(other)
            return self._affine(1, sign * number) if kind == layers.ADD else self._affine(number, 0)
        if isinstance(other, Tensor):
            name = "mul" if kind == layers.MULTIPLY else "add" if sign > 0 else "sub"
            return cast(Traced, getattr(torch, name)(self, other))
        shapes = sorted([self.row_shape, other.row_shape], key=math.prod)
        _need(shapes[0] in (shapes[1], (1,) * len(shapes[1])), "this broadcast")
        return _layer(kind, shapes[1], self, other, constants=(sign, 0))

    def add(self, other: Any) -> "Traced":
        """The sum with a number, a vector of weights or another stand-in."""
        return self._combined(layers.ADD, other)

    def sub(self, other: Any) -> "Traced":
        """The difference from a number, a vector of weights or another stand-in."""
        return self._combined(layers.ADD, other, -1.0)

    def mul(self, other: Any) -> "Traced":
        """The product with a number, a vector of weights or another stand-in."""
        return self._combined(layers.MULTIPLY, other)

    def div(self, other: Any) -> "Traced":
        """The quotient by a number."""
        _need(isinstance(other, _NUMBERS), "division by a tensor")
        return self.float()._affine(1 / float(other), 0)

    def neg(self) -> "Traced":
        """The negation."""
        return self._affine(-1, 0)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__, __truediv__, __neg__ = sub, div, neg

    def __rsub__(self, other: Any) -> "Traced":
        return self.neg().add(other)

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, (add, sub, mul, div))

    def _activated(self, kind: int, inplace: bool = False, *constants: float) -> "Traced":
        result = _layer(kind, self.row_shape, self, constants=(*constants, 0, 0)[:2])
        return self._become(result) if inplace else result

    def tanh(self) -> "Traced":
        """The hyperbolic tangent."""
        return self._activated(layers.TANH)

    def sigmoid(self) -> "Traced":
        """The logistic function."""
        return self._activated(layers.SIGMOID)

    def relu(self, inplace: bool = False) -> "Traced":
        """The positive part."""
        return self._activated(layers.RELU, inplace)

    def leaky_relu(self, negative_slope: float = 0.01, inplace: bool = False) -> "Traced":
        """A ReLU with a slope below 0."""
        _need(negative_slope >= 0, "a falling leaky ReLU")
        return self._activated(layers.RELU, inplace, negative_slope)

    def elu(self, alpha: float = 1.0, inplace: bool = False) -> "Traced":
        """The exponential linear unit."""
        _need(alpha == 1, "an ELU with this alpha")
        return self._activated(layers.ELU, inplace)

    def silu(self, inplace: bool = False) -> "Traced":
        """x sigmoid(x)."""
        result = self * self.sigmoid()
        return self._become(result) if inplace else result

    def gelu(self, approximate: str = "none") -> "Traced":
        """x times the normal distribution function of x, or its approximation by tanh."""
        if approximate == "none":
            return self * self._activated(layers.NORMAL_CDF)
        cubic = self * (self * self * 0.044715 + 1)
        return self * (cubic * math.sqrt(8 / math.pi)).sigmoid()

    def clamp(self, min: float | None = None, max: float | None = None) -> "Traced":
        """The values, within bounds that are numbers."""
        bounds = -math.inf if min is None else min, math.inf if max is None else max
        _need(all(isinstance(bound, _NUMBERS) for bound in bounds), "bounds that are tensors")
        return self._activated(layers.CLAMP, False, *bounds)

    clip = clamp

    def sum(self, dim: int, keepdim: bool = False) -> "Traced":
        """Each row's sum."""
        self._last_axis(dim)
        return _layer(layers.SUM, (1,) if keepdim else (), self)

    def mean(self, dim: int, keepdim: bool = False) -> "Traced":
        """Each row's mean."""
        return self.sum(dim, keepdim) / self.row_shape[0]

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The shape, or one axis of it."""
        return self.shape if dim is None else self.shape[dim]

    def reshape(self, *shape: Any) -> "Traced":
        """A view in which each row has another shape."""
        rows, *rest = shape[0] if isinstance(shape[0], tuple | list) else shape
        if rows is _ROWS and -1 in rest:
            rest[rest.index(-1)] = self.span.width // -math.prod(rest)
        _need(
            (rows is _ROWS or rows == -1) and math.prod(rest) == self.span.width, "this reshaping"
        )
        return Traced(self.span, rest, self)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Traced":
        """A view in which some consecutive axes are one."""
        start, end = start_dim % self.ndim, end_dim % self.ndim
        return self.reshape(*self.shape[:start], -1, *self.shape[end + 1 :])

    def expand(self, *shape: Any) -> "Traced":
        """A view in which a single column is repeated."""
        rows, width = shape[0] if len(shape) == 1 else shape
        own = self._last_axis(1)
        _need(rows is _ROWS and (width == -1 or own in (1, width)), "this expansion")
        repeated = _layer(layers.AFFINE, (max(width, own),), self, constants=(1, 0))
        return Traced(repeated.span, repeated.row_shape, self)

    def expand_as(self, other: "Traced") -> "Traced":
        """`expand`, to the shape of `other`."""
        return self.expand(other.shape)

    def squeeze(self, dim: int) -> "Traced":
        """A view without an axis of size 1."""
        axis = dim % self.ndim
        kept = [size for i, size in enumerate(self.shape) if i != axis or size != 1]
        return self.reshape(kept)

    def unsqueeze(self, dim: int) -> "Traced":
        """A view with a new axis of size 1."""
        axis = dim % (self.ndim + 1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def __getitem__(self, index: Any) -> "Traced":
        rows, columns = index
        _need(rows is Ellipsis or rows == slice(None), "picking rows")
        picked = range(self._last_axis(1))[columns]
        part = range(picked, picked + 1) if isinstance(picked, int) else picked
        _need(part.step == 1 and part, "this slice")
        span = Span(self.span.node, self.span.start + part.start, len(part))
        return Traced(span, (len(part),) if part is picked else (), self)

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple["Traced", ...]:
        """Views of so many columns each."""
        width, parts, start = self._last_axis(dim), [], 0
        if isinstance(split_size, int):
            split_size = [split_size] * math.ceil(width / split_size)
        for size in split_size:
            parts.append(self[:, start : start + size])
            start += size
        return tuple(parts)

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Traced", ...]:
        """So many views, of equal width."""
        return self.split(math.ceil(self._last_axis(dim) / chunks), dim)

    def clone(self) -> "Traced":
        """A copy, which may be changed in place."""
        twin = Traced(self.span, self.row_shape)
        twin.dtype = self.dtype
        return twin

    def contiguous(self) -> "Traced":
        """Itself."""
        return self

    def to(self, dtype: Any) -> "Traced":
        """Itself, as float32 on the CPU."""
        _need(dtype in (torch.float32, self.device, "cpu"), "types other than float32")
        return self.float() if dtype == torch.float32 else self

    def float(self) -> "Traced":
        """Itself, as float32."""
        return self if self.dtype == torch.float32 else Traced(self.span, self.row_shape)


def join(tensors: Sequence[Traced], dim: int = 0) -> Traced:
    """`torch.cat`."""
    width = sum(tensor._last_axis(dim) for tensor in tensors)
    return _layer(JOIN, (width,), *tensors)


def constant(value: float, width: int) -> Traced:
    """The same number in every row."""
    zero = _layer(layers.PARAMETER, (1,))
    return _layer(layers.AFFINE, (width,), zero, constants=(0, value))


def _hardtanh(
    input: Traced, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Traced:
    result = input.clamp(min_val, max_val)
    return input._become(result) if inplace else result


def _relu6(input: Traced, inplace: bool = False) -> Traced:
    return _hardtanh(input, 0.0, 6.0, inplace)


def _selu(input: Traced, inplace: bool = False) -> Traced:
    positive = input.relu()
    result = (positive + (input.elu() - positive) * 1.6732632423543772) * 1.0507009873554805
    return input._become(result) if inplace else result


def _glu(input: Traced, dim: int = -1) -> Traced:
    value, gate = input.chunk(2, dim)
    return value * gate.sigmoid()


_METHODS = (
    "add sub mul div neg tanh sigmoid relu leaky_relu elu silu gelu clamp clip sum mean reshape "
    "clone flatten squeeze unsqueeze chunk split"
)


class Tracer(TorchFunctionMode):
    """A block in which torch's functions add layers to a graph. Parameters must view `weights`."""

    def __init__(self, weights: Array) -> None:
        super().__init__()
        self._weights = weights
        self._rules: dict[Any, Callable[..., Any]] = {
            getattr(owner, name): getattr(Traced, name)
            for owner in (torch, functional)
            for name in _METHODS.split()
            if hasattr(owner, name)
        }
        self._rules |= {functional.linear: self._linear, functional.layer_norm: self._norm}
        self._rules |= {torch.lstm_cell: self._lstm, torch.gru_cell: self._gru}
        self._rules |= dict.fromkeys([torch.cat, torch.concat, torch.concatenate], join)
        self._rules |= {torch.hstack: lambda tensors: join(tensors, 1)}
        self._rules |= {functional.hardtanh: _hardtanh, functional.relu6: _relu6}
        self._rules |= {functional.selu: _selu, functional.glu: _glu, torch.prelu: self._prelu}
        for name in "add", "sub", "mul", "clamp", "clip", "expand", "expand_as":
            rule = self._with_parameters(getattr(Traced, name))
            self._rules |= {getattr(o, name): rule for o in (torch, Tensor) if hasattr(o, name)}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function not in self._rules:
            name = getattr(function, "__name__", function)
            name = function.__self__.__name__ if name == "__get__" else name  # As in `weight.T`.
            raise Untraceable(f"no kernel has `{name}`")
        return self._rules[function](*args, **(kwargs or {}))

    def _place(self, parameter: Tensor | None, *shape: int) -> int:
        if parameter is None:
            return -1
        _need(type(parameter) is nn.Parameter, "tensors other than parameters")
        place = offset_of(parameter, self._weights)
        _need(0 <= place <= len(self._weights) - parameter.numel(), "another module's parameters")
        if parameter.ndim == 2:
            require_width("A layer's input", shape[-1], parameter.shape[-1])
        _need(parameter.shape == shape, "weights of this shape")
        return place

    def parameter(self, parameter: Tensor) -> Traced:
        """A vector of weights, in every row."""
        _need(parameter.shape[:-1] in ((), (1,)), "a matrix outside a linear layer")
        return _layer(
            layers.PARAMETER, (parameter.numel(),), bias=self._place(parameter, *parameter.shape)
        )

    def _with_parameters(self, method: Callable[..., Traced]) -> Callable[..., Traced]:
        return lambda *arguments, **keywords: method(
            *(self.parameter(x) if isinstance(x, Tensor) else x for x in arguments), **keywords
        )

    def _prelu(self, input: Traced, weight: Tensor) -> Traced:
        positive = input.relu()
        return positive + (input - positive) * self.parameter(weight)

    def _linear(self, input: Traced, weight: Tensor, bias: Tensor | None = None) -> Traced:
        width = len(weight)
        places = {
            "matrix": self._place(weight, width, input._last_axis(1)),
            "bias": self._place(bias, width),
        }
        return _layer(layers.LINEAR, (width,), input, **places)

    def _norm(
        self,
        input: Traced,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Traced:
        width = input._last_axis(-len(normalized_shape))
        places = {"matrix": self._place(weight, width), "bias": self._place(bias, width)}
        return _layer(layers.NORM, (width,), input, constants=(eps, 0), **places)

    def _lstm(self, input: Traced, state: Sequence[Traced], *weights: Any) -> tuple[Traced, Traced]:
        gates = self._linear(input, *weights[::2]) + self._linear(state[0], *weights[1::2])
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell

    def _gru(self, input: Traced, state: Traced, *weights: Any) -> Traced:
        from_input = self._linear(input, *weights[::2]).chunk(3, 1)
        from_state = self._linear(state, *weights[1::2]).chunk(3, 1)
        reset, update = ((from_input[i] + from_state[i]).sigmoid() for i in range(2))
        candidate = (from_input[2] + reset * from_state[2]).tanh()
        return update * (state - candidate) + candidate
