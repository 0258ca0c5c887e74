"""Graphs and steps are plain data, so they are tested with no kernel."""

from dataclasses import dataclass

import pytest

import backjit as bj
from backjit.graph.descent import Descent
from backjit.graph.network import make_network
from backjit.graph.parameters import groups_of
from backjit.graph.step import gradient_step, prediction_step, split_training_step, training_step

PLAIN = Descent(bj.Adam())
MIXED = [bj.Dropout(0.1), bj.Dense(8), bj.BatchNorm(), bj.Activation("relu"), bj.Flatten(), bj.Dense(3)]


def graph_of(layers, shape=(5,)):
    return make_network(5, layers, "squared", shape).graph


def numbers(nodes):
    return [node.number for node in nodes]


def test_layers_that_work_in_place_or_reshape_share_their_inputs_buffer():
    graph = graph_of(MIXED)
    assert [node.output.buffer for node in graph.nodes] == [0, 1, 2, 2, 2, 3]
    assert graph.buffer_sizes == (5, 8, 8, 3)


def test_a_training_step_fuses_the_rule_into_dense_layers_alone():
    step = training_step(graph_of(MIXED), PLAIN)
    assert numbers(step.forward) == [0, 1, 2, 3, 5]
    assert numbers(step.backward) == [5, 2]
    assert numbers(step.gradients) == [1, 2, 5]
    assert (step.fused, numbers(step.unfused)) == ({1, 5}, [2])
    assert step.stores_gradient
    assert not step.is_plain
    assert training_step(graph_of([bj.Dense(4), bj.Dense(3)]), PLAIN).is_plain


@pytest.mark.parametrize("options", [{"l1": 0.1}, {"l2": 0.1}, {"clip_norm": 1.0}])
def test_penalties_and_clipping_fuse_nothing(options):
    step = training_step(graph_of(MIXED), Descent(bj.Adam(), **options))
    assert (step.fused, numbers(step.unfused), step.adjusts_gradient) == (set(), [1, 2, 5], True)


def test_only_training_drops_and_only_training_updates():
    graph = graph_of(MIXED)
    assert numbers(prediction_step(graph, 3).forward) == [1, 2]
    step = gradient_step(graph, PLAIN)
    assert (numbers(step.forward), step.fused, step.unfused) == ([1, 2, 3, 5], set(), ())
    first, second = split_training_step(graph, PLAIN)
    assert (first.fused, first.unfused, second.forward, numbers(second.unfused)) == (set(), (), (), [1, 2, 5])


def test_a_residual_block_is_a_fork_and_a_sum_and_each_tensor_has_one_reader():
    block = bj.Residual([bj.Dense(4), bj.Residual([bj.Activation("relu")])], shortcut=[bj.Dense(4)])
    graph = graph_of([bj.Dense(6), block, bj.Dense(3)])
    names = [type(node.layer).__name__ for node in graph.nodes]
    assert names == ["Dense", "Fork", "Dense", "Fork", "Activation", "Sum", "Dense", "Sum", "Dense"]
    assert graph.layer_ends == (1, 8, 9)
    read = [tensor.buffer for node in graph.nodes if node.layer.traits.storage == "buffer" for tensor in node.inputs]
    assert sorted(read) == list(range(len(graph.buffer_sizes) - 1))
    assert numbers(training_step(graph, PLAIN).backward) == [8, 7, 6, 5, 3, 2, 1]


@dataclass(frozen=True, repr=False)
class FrozenDense(bj.Dense):
    def parameters(self, shape):
        return tuple(parameter._replace(trained=False) for parameter in super().parameters(shape))


def test_no_backward_work_is_done_before_the_first_trained_layer():
    step = training_step(graph_of([FrozenDense(4), FrozenDense(4), bj.Dense(4), FrozenDense(3)]), PLAIN)
    assert (numbers(step.backward), numbers(step.gradients)) == ([3], [2])


def test_parameters_are_grouped_by_what_they_say_of_themselves():
    groups = groups_of(graph_of(MIXED).nodes)
    assert [(*group.key, group.rows, group.columns, group.is_product, group.trained) for group in groups] == [
        (1, "weight", 6, 8, True, True),
        (2, "scale", 2, 8, False, True),
        (2, "mean", 2, 8, False, False),
        (5, "weight", 9, 3, True, True),
    ]


def test_an_error_inside_a_block_names_the_path_to_it():
    with pytest.raises(ValueError, match=r"layers\[1\].shortcut\[0\], MaxPool2D\(2\), is given shape \(4,\)"):
        graph_of([bj.Dense(4), bj.Residual([], shortcut=[bj.MaxPool2D(2)])])
    with pytest.raises(ValueError, match=r"layers\[0\], Residual.*not \(4,\) and \(5,\): add a shortcut"):
        graph_of([bj.Residual([bj.Dense(4)])])
