"""The table in which a device, or ONNX, looks up how to run a layer."""

from collections.abc import Callable
from typing import cast

from backjit.layers.base import Layer


class LoweringTable[Lowering]:
    """A layer's lowering turns its node into the kernels or operators of one target."""

    def __init__(self, target: str) -> None:
        self._target = target
        self._lowerings: dict[type, Lowering] = {}

    def register[Registered](self, *layer_types: type) -> Callable[[Registered], Registered]:
        """A decorator. The lowering also serves subclasses of these types."""

        def add(lowering: Registered) -> Registered:
            self._lowerings.update(dict.fromkeys(layer_types, cast(Lowering, lowering)))
            return lowering

        return add

    def __getitem__(self, layer: Layer) -> Lowering:
        for layer_type in type(layer).__mro__:
            if layer_type in self._lowerings:
                return self._lowerings[layer_type]
        raise NotImplementedError(f"{layer!r} has no lowering for {self._target}")
