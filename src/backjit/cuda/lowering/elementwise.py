"""Layers that work in place: activations, dropout and augmentation."""

from backjit.compiler.randomness import layer_key
from backjit.cuda.card import Launch
from backjit.cuda.kernels import augmentation, elementwise
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node
from backjit.layers import Activation, Dropout
from backjit.layers.augmentation import Augmentation


@LOWERINGS.register(Activation)
class ActivationLowering(Lowering[Activation]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        kernel = elementwise.change(self.real, self.layer.nonlinearity.formula, TUNING.block)
        settings = elementwise.InPlace(int(self.node.input.needs_gradient), key=0, threshold=0, growth=self.real(1))
        return self.over_values(kernel, self.node.input.size, self.stage(arrays), settings)


@LOWERINGS.register(Dropout)
class DropoutLowering(Lowering[Dropout]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        settings = elementwise.InPlace(
            wants_slopes=int(self.node.input.needs_gradient),
            key=layer_key(self.net.descent.seed, self.node.number),
            threshold=self.layer.threshold,
            growth=self.real(2**32 / (2**32 - self.layer.threshold)),
        )
        kernel = elementwise.change(self.real, None, TUNING.block)
        return self.over_values(kernel, self.node.input.size, self.stage(arrays), settings)


@LOWERINGS.register(Augmentation)
class AugmentationLowering(Lowering[Augmentation]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._originals = workspace.reserve(self.rows * node.input.size)

    def forward(self, arrays: Arrays) -> list[Launch]:
        key = layer_key(self.net.descent.seed, self.node.number)
        arguments = self.stage(arrays), self.layer.moves(self.node.input.shape), key, self._originals
        launches = []
        for copies in (True, False):
            kernel = augmentation.augment(self.real, copies, TUNING.block)
            launches += self.over_values(kernel, self.node.input.size, *arguments)
        return launches
