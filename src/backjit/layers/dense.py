"""The fully connected layer."""

from dataclasses import dataclass, replace

from backjit.activations import Nonlinearity
from backjit.custom import CustomActivation
from backjit.layers.base import Layer, Parameter, Shape, Traits, matrix_and_bias, nonlinearity_of, require_row
from backjit.utils.arguments import whole_number


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer: activation(x @ W + b), with W of shape (inputs, units). It acts on each step."""

    units: int
    activation: str | CustomActivation | None = None

    traits = Traits(is_dense=True, steps="each")

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", whole_number("units", self.units, at_least=1))
        nonlinearity_of(self.activation)

    def __repr__(self) -> str:
        return f"Dense({self.units})" if self.activation is None else f"Dense({self.units}, {self.activation!r})"

    @property
    def nonlinearity(self) -> Nonlinearity:
        return nonlinearity_of(self.activation)

    def output_shape(self, shape: Shape) -> Shape:
        require_row(shape)
        return (self.units,)

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        return matrix_and_bias((shape[0], self.units))

    def multiplies(self, shape: Shape) -> int:
        return shape[0] * self.units

    def with_units(self, units: int) -> "Dense":
        return replace(self, units=units)
