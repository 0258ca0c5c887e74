"""Layers that work in place: activations, dropout and augmentation."""

from backjit.compiler.randomness import layer_key
from backjit.cpu.calls import Call
from backjit.cpu.kernels import augmentation, elementwise
from backjit.cpu.lowering.base import LOWERINGS, Lowering
from backjit.cpu.lowering.step_plan import StepPlan
from backjit.cpu.lowering.workspace import Buffers
from backjit.cpu.planning import ABSENT
from backjit.layers import Activation, Dropout
from backjit.layers.augmentation import Augmentation


def _in_place(buffers: Buffers, width: int) -> elementwise.InPlace:
    return elementwise.InPlace(buffers.values, buffers.deltas, width, wants_slopes=buffers.deltas != ABSENT)


@LOWERINGS.register(Activation)
class ActivationLowering(Lowering[Activation]):
    def forward(self, plan: StepPlan) -> None:
        op = elementwise.activate(self.real, self.layer.nonlinearity.formula)
        plan.by_rows(Call(op, _in_place(self.after, self.node.output.size)))


@LOWERINGS.register(Dropout)
class DropoutLowering(Lowering[Dropout]):
    def forward(self, plan: StepPlan) -> None:
        key = layer_key(self.workspace.descent.seed, self.node.number)
        arguments = _in_place(self.after, self.node.output.size)._replace(key=key, threshold=self.layer.threshold)
        plan.by_rows(Call(elementwise.drop(self.real), arguments))


@LOWERINGS.register(Augmentation)
class AugmentationLowering(Lowering[Augmentation]):
    def forward(self, plan: StepPlan) -> None:
        self.workspace.need_scratch(self.node.input.size + self.workspace.lanes)
        key = layer_key(self.workspace.descent.seed, self.node.number)
        arguments = augmentation.Augment(self.after.values, self.layer.moves(self.node.input.shape), key)
        plan.by_rows(Call(augmentation.augment(self.real), arguments))
