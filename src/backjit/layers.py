"""Layers: frozen descriptions of the parts of a network."""

from dataclasses import dataclass
from typing import TypeAlias

from backjit.activations import ACTIVATIONS, Nonlinearity
from backjit.arguments import one_of, real_number, whole_number
from backjit.custom import CustomActivation


def nonlinearity_of(activation: str | CustomActivation | None) -> Nonlinearity:
    if isinstance(activation, CustomActivation):
        return Nonlinearity(activation.formula, gain=1)
    if callable(activation):
        raise TypeError(f"activation must be a name, or CustomActivation(function, derivative), not {activation!r}")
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
    """Each column is standardised over the batch, then scaled and shifted (Ioffe and Szegedy, 2015).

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


Layer: TypeAlias = Dense | Activation | Dropout | BatchNorm | LayerNorm
