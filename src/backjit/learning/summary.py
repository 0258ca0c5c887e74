"""The table of layers in a network's summary."""

import math

from backjit.graph.network import Network
from backjit.graph.nodes import describe_steps


def table_of_layers(network: Network) -> list[str]:
    graph = network.graph
    shapes = [
        describe_steps(*shape) if tensor.has_steps else "×".join(f"{length:,}" for length in shape)
        for tensor, shape in zip(network.tensors, network.shapes, strict=True)
    ]
    if network.sequence_form and network.sequence_form.tokens:
        shapes[0] = shapes[0].replace("channel", "token")
    counts = [
        sum(math.prod(parameter.shape) for parameter in node.parameters if parameter.trained) for node in graph.nodes
    ]
    rows = [("layer", "outputs", "parameters"), ("input", shapes[0], "")]
    starts = (0, *graph.layer_ends)
    for number, layer in enumerate(network.layers):
        rows.append((repr(layer), shapes[number + 1], f"{sum(counts[starts[number] : starts[number + 1]]):,}"))
    rows.append(("total", "", f"{sum(counts):,}"))
    first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [f"{name:{first}}  {shape:>{second}}  {count:>{third}}".rstrip() for name, shape, count in rows]
