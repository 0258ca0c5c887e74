"""Layers: frozen descriptions of the parts of a network."""

from dataclasses import dataclass

from backjit.activations import ACTIVATIONS, Nonlinearity
from backjit.arguments import one_of, whole_number


@dataclass(frozen=True)
class Dense:
    """A fully connected layer: activation(x @ W + b), with W of shape (inputs, units)."""

    units: int
    activation: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", whole_number("units", self.units, at_least=1))
        if self.activation is not None:
            one_of("activation", self.activation, ACTIVATIONS)

    def __repr__(self) -> str:
        return f"Dense({self.units})" if self.activation is None else f"Dense({self.units}, {self.activation!r})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return ACTIVATIONS[self.activation or "identity"]
