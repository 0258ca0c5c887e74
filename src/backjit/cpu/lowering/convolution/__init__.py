"""Convolution. Which way it is computed follows from its shape alone, so no batch and no thread changes a bit."""

from backjit.cpu.lowering.base import LOWERINGS
from backjit.cpu.lowering.convolution.base import ConvolutionLowering, fused_pools
from backjit.cpu.lowering.convolution.patches import PatchLowering
from backjit.cpu.lowering.convolution.winograd import WinogradLowering, suits_winograd
from backjit.cpu.lowering.workspace import Workspace
from backjit.graph.nodes import Node
from backjit.layers.convolution import Convolution

__all__ = ["fused_pools"]


@LOWERINGS.register(Convolution)
def lower_convolution(workspace: Workspace, node: Node) -> ConvolutionLowering:
    assert isinstance(node.layer, Convolution)
    if suits_winograd(node.layer.window(node.input.shape), workspace.lanes):
        return WinogradLowering(workspace, node)
    return PatchLowering(workspace, node)
