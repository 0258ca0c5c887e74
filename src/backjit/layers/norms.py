"""Batch and layer normalisation."""

from dataclasses import dataclass

from backjit.layers.base import Layer, Parameter, Shape, Traits, ones, require_row, zeros
from backjit.utils.arguments import real_number


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Each column or channel is standardised over the batch, then scaled and shifted (Ioffe and Szegedy, 2015).

    Its weights are (scale, shift, mean, variance). The last two follow the batches' by `momentum`, as in PyTorch, and
    stand in for them in prediction and in a batch of one row.
    """

    momentum: float = 0.1
    eps: float = 1e-5

    traits = Traits(needs_whole_batch=True, steps="any")

    def __post_init__(self) -> None:
        real_number("momentum", self.momentum, positive=True, below=1 + 1e-12)
        real_number("eps", self.eps, positive=True)

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        channels = shape[-1:]
        return (
            Parameter("scale", channels, ones),
            Parameter("shift", channels, zeros),
            Parameter("mean", channels, zeros, trained=False),
            Parameter("variance", channels, ones, trained=False, minimum=0),
        )

    def output_gain(self, gain: float) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True)
class LayerNorm(Layer):
    """Each row is standardised, then scaled and shifted (Ba, Kiros and Hinton, 2016). Its weights: (scale, shift)."""

    eps: float = 1e-5

    traits = Traits(steps="each")

    def __post_init__(self) -> None:
        real_number("eps", self.eps, positive=True)

    def output_shape(self, shape: Shape) -> Shape:
        require_row(shape)
        return shape

    def parameters(self, shape: Shape) -> tuple[Parameter, ...]:
        return Parameter("scale", shape, ones), Parameter("shift", shape, zeros)

    def output_gain(self, gain: float) -> float:
        return 1.0
