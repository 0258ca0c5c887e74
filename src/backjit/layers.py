"""Layers: frozen descriptions of the parts of a network."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from backjit.activations import ACTIVATIONS, Nonlinearity
from backjit.arguments import one_of, real_number, whole_number
from backjit.custom import CustomActivation
from backjit.windows import Shape, Window, slide

__all__ = [
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "Reshape",
]


def nonlinearity_of(activation: str | CustomActivation | None) -> Nonlinearity:
    if isinstance(activation, CustomActivation):
        return Nonlinearity(activation.formula, gain=1)
    if callable(activation):
        raise TypeError(f"activation must be a name, or CustomActivation(function, derivative), not {activation!r}")
    if isinstance(activation, str) and activation == "softmax":
        raise ValueError("softmax is not an activation here: leave it out, and loss='cross_entropy' applies it")
    return ACTIVATIONS[one_of("activation", "identity" if activation is None else activation, ACTIVATIONS)]


@dataclass(frozen=True)
class Dense:
    """A fully connected layer: activation(x @ W + b), with W of shape (inputs, units)."""

    units: int
    activation: str | CustomActivation | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", whole_number("units", self.units, at_least=1))
        nonlinearity_of(self.activation)

    def __repr__(self) -> str:
        return f"Dense({self.units})" if self.activation is None else f"Dense({self.units}, {self.activation!r})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.activation)


@dataclass(frozen=True)
class Activation:
    """An activation by itself, to follow a normalising layer."""

    name: str | CustomActivation

    def __post_init__(self) -> None:
        nonlinearity_of(self.name)

    def __repr__(self) -> str:
        return f"Activation({self.name!r})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.name)


@dataclass(frozen=True)
class Dropout:
    """In training, each value is zeroed with this chance, and the rest grow to make up for it (Srivastava, 2014)."""

    rate: float

    def __post_init__(self) -> None:
        real_number("rate", self.rate, below=1)

    def __repr__(self) -> str:
        return f"Dropout({self.rate!r})"

    @property
    def threshold(self) -> int:
        """The chance, out of 2³²."""
        return int(self.rate * 2**32)


@dataclass(frozen=True, kw_only=True)
class BatchNorm:
    """Each column or channel is standardised over the batch, then scaled and shifted (Ioffe and Szegedy, 2015).

    Its weights are (scale, shift, mean, variance). The last two follow the batches' by `momentum`, as in PyTorch, and
    stand in for them in prediction and in a batch of one row.
    """

    momentum: float = 0.1
    eps: float = 1e-5

    def __post_init__(self) -> None:
        real_number("momentum", self.momentum, positive=True, below=1 + 1e-12)
        real_number("eps", self.eps, positive=True)


@dataclass(frozen=True, kw_only=True)
class LayerNorm:
    """Each row is standardised, then scaled and shifted (Ba, Kiros and Hinton, 2016). Its weights: (scale, shift)."""

    eps: float = 1e-5

    def __post_init__(self) -> None:
        real_number("eps", self.eps, positive=True)


def _extents(name: str, value: Any, axes: int) -> Shape:
    """One number stands for all the axes."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * axes
    if len(values) != axes:
        raise ValueError(f"{name} must be a whole number, or {axes} of them, not {value!r}")
    return tuple(whole_number(name, number, at_least=1) for number in values)


def _brief(extents: Shape) -> str:
    return repr(extents[0] if len(set(extents)) == 1 else extents)


@dataclass(frozen=True, repr=False)
class Convolution:
    filters: int
    size: Any
    activation: str | CustomActivation | None = None
    stride: Any = 1
    padding: Literal["valid", "same"] = "valid"

    axes: ClassVar[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "filters", whole_number("filters", self.filters, at_least=1))
        for name in ("size", "stride"):
            object.__setattr__(self, name, _extents(name, getattr(self, name), self.axes))
        one_of("padding", self.padding, ["valid", "same"])
        nonlinearity_of(self.activation)

    def __repr__(self) -> str:
        arguments = [str(self.filters), _brief(self.size)]
        arguments += [] if self.activation is None else [repr(self.activation)]
        arguments += [f"stride={_brief(self.stride)}"] * (max(self.stride) > 1)
        arguments += ["padding='same'"] * (self.padding == "same")
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.activation)

    def window(self, shape: Shape) -> Window:
        return slide(shape, self.size, self.stride, self.padding == "same", self.filters)


class Conv2D(Convolution):
    """Filters over images of (rows, columns, channels). Its weights: (rows, columns, channels, filters), and biases.

    `size` and `stride` are a number or a pair. "same" pads with zeros, so that the output is ⌈input / stride⌉.
    """

    axes = 2


class Conv1D(Convolution):
    """`Conv2D` for a sequence of (length, channels). Its weights are (size, channels, filters), and biases."""

    axes = 1


@dataclass(frozen=True, repr=False)
class Pooling:
    size: Any = 2

    axes: ClassVar[int]
    averages: ClassVar[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _extents("size", self.size, self.axes))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_brief(self.size)})"

    def window(self, shape: Shape) -> Window:
        return slide(shape, self.size, self.size, same=False, filters=None)


class MaxPool2D(Pooling):
    """Each channel's largest value in windows that lie side by side. Rows and columns that fill none are dropped."""

    axes = 2
    averages = False


class AvgPool2D(Pooling):
    """`MaxPool2D`, with the mean."""

    axes = 2
    averages = True


class MaxPool1D(Pooling):
    """`MaxPool2D` for a sequence."""

    axes = 1
    averages = False


class AvgPool1D(Pooling):
    """`AvgPool2D` for a sequence."""

    axes = 1
    averages = True


@dataclass(frozen=True)
class Reshape:
    """The same values in another shape, which leaves out the rows of the batch. One length may be −1."""

    shape: Shape

    def __post_init__(self) -> None:
        if not isinstance(self.shape, tuple | list) or not 1 <= len(self.shape) <= 3:
            raise ValueError(f"shape must be a tuple of 1 to 3 lengths, such as (28, 28, 1), not {self.shape!r}")
        object.__setattr__(self, "shape", tuple(whole_number("shape", length, at_least=-1) for length in self.shape))
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise ValueError(f"shape must have lengths of at least 1, or one of -1, not {self.shape}")

    def __repr__(self) -> str:
        return f"Reshape({self.shape})"


@dataclass(frozen=True)
class Flatten:
    """An image as a row, in the order of rows, columns and channels. It costs nothing."""

    shape: ClassVar[Shape] = (-1,)


Weighted: TypeAlias = Dense | Convolution
"""The layers that multiply by a matrix."""
Layer: TypeAlias = Weighted | Pooling | Activation | Dropout | BatchNorm | LayerNorm | Reshape | Flatten
