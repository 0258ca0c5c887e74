"""Embeddings, windows along steps, and the moves between a row and its steps."""

import numpy as np

from backjit.cuda.buffers import blocks_for
from backjit.cuda.card import Launch
from backjit.cuda.jit import Kernel
from backjit.cuda.kernels import steps
from backjit.cuda.kernels.rows import Source
from backjit.cuda.lowering.base import LOWERINGS, Arrays, Lowering, Workspace
from backjit.cuda.lowering.dense import sparse_gradient
from backjit.cuda.tuning import TUNING
from backjit.graph.nodes import Node, Tensor
from backjit.layers import Embedding
from backjit.layers.steps import JoinSteps, SlideSteps, SplitSteps


@LOWERINGS.register(Embedding)
class EmbeddingLowering(Lowering[Embedding]):
    def __init__(self, workspace: Workspace, node: Node) -> None:
        super().__init__(workspace, node)
        self._tokens = self.net.card.empty(self.rows, np.int32)

    def forward(self, arrays: Arrays) -> list[Launch]:
        assert arrays.job is not None
        sources = self.workspace.steps[self.node.input.timeline].sources
        arguments = self.stage(arrays), arrays.parameters(self.net), arrays.job.inputs.values, sources, self._tokens
        return self.over_values(steps.embed(self.real, TUNING.block), self.layer.units, *arguments)

    def gradient(self, arrays: Arrays) -> list[Launch]:
        """Each step is a sparse row, whose one entry is a 1 at its token."""
        assert arrays.job is not None
        counting = self.net.card.upload(np.arange(self.rows + 1, dtype=np.int64))
        ones = self.net.card.upload(np.ones(self.rows, self.real))
        inputs = arrays.job.inputs._replace(values=ones, columns=self._tokens, row_starts=counting)
        job = arrays.job._replace(inputs=inputs, order=counting)
        source = Source(self.real, self.real, False, np.int32)
        return sparse_gradient(self, arrays._replace(job=job), source, has_biases=False)


@LOWERINGS.register(SlideSteps)
class SlideLowering(Lowering[SlideSteps]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(steps.slide_forward(self.real, self.layer.gives, TUNING.block), self.node.output, arrays)

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self._launch(steps.slide_backward(self.real, self.layer.gives, TUNING.block), self.node.input, arrays)

    def _launch(self, kernel: Kernel, written: Tensor, arrays: Arrays) -> list[Launch]:
        before, after = (
            self.workspace.steps[tensor.timeline].offsets for tensor in (self.node.input, self.node.output)
        )
        size, stride, padding, dilation = self.layer.window
        slide = steps.Slide(before, after, size, stride, dilation, is_causal=int(padding == "causal"))
        blocks = blocks_for(self.net.card, self.workspace.rows_in(written.timeline) * written.size)
        return [Launch(kernel, blocks, (arrays.stage(self.addresses), slide))]


@LOWERINGS.register(SplitSteps, JoinSteps)
class RegroupLowering(Lowering[SplitSteps | JoinSteps]):
    def forward(self, arrays: Arrays) -> list[Launch]:
        return self.over_values(steps.regroup(self.real, True, TUNING.block), self.node.input.size, self.stage(arrays))

    def backward(self, arrays: Arrays) -> list[Launch]:
        return self.over_values(steps.regroup(self.real, False, TUNING.block), self.node.input.size, self.stage(arrays))
