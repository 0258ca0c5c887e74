"""Every layer runs on both devices, exports to ONNX and goes into files."""

import ast
import dataclasses
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import backjit as bj
from backjit.cpu.lowering import LOWERINGS as ON_CPU
from backjit.cpu.lowering.workspace import Workspace
from backjit.cpu.network.planning import NetworkPlanner
from backjit.cpu.packing import PackedParameters
from backjit.cpu.planning import Source
from backjit.graph.descent import Descent
from backjit.graph.network import make_network
from backjit.graph.step import training_step
from backjit.layers import Layer
from backjit.storage.keys import DESCRIPTIONS
from backjit.storage.onnx.export import LOWERINGS as IN_ONNX
from tests.helpers import python

FLOAT32 = np.dtype(np.float32)


def layer_types(base=Layer):
    own = [kind for kind in base.__subclasses__() if kind.__module__.startswith("backjit.")]
    return [found for kind in own for found in (kind, *layer_types(kind))]


def node_types():
    """Those that a graph can hold. A layer that is made of others never becomes a node."""
    return [
        kind
        for kind in layer_types()
        if not kind.__subclasses__() or kind.__name__ in bj.__all__
        if kind is not bj.Residual
    ]


def require_lowerings(table, needs_views):
    kinds = [kind for kind in node_types() if needs_views or getattr(kind.traits, "storage", None) != "view"]
    assert len(kinds) >= 13
    for kind in kinds:
        assert callable(table[object.__new__(kind)])


def test_every_layer_has_a_lowering_for_the_cpu_and_for_onnx():
    require_lowerings(ON_CPU, needs_views=False)
    require_lowerings(IN_ONNX, needs_views=True)


@pytest.mark.skipif(find_spec("numba_cuda") is None, reason="install the extra `cuda13`")
def test_every_layer_has_a_lowering_for_the_gpu():
    code = """
        from backjit.cuda.lowering import LOWERINGS
        from tests.graph.test_lowerings import require_lowerings
        require_lowerings(LOWERINGS, needs_views=False)
    """
    python(code, NUMBA_ENABLE_CUDASIM=1)


def test_a_layer_with_no_lowering_is_refused_by_name():
    @dataclasses.dataclass(frozen=True)
    class Unknown(Layer):
        def output_shape(self, shape):
            return shape

    with pytest.raises(NotImplementedError, match=r"Unknown\(\) has no lowering for the CPU"):
        bj.train([Unknown(), bj.Dense(1)], [[0.0]], [0.0], loss="squared")


def test_files_have_a_key_for_every_field_of_every_description():
    public = [getattr(module, name) for module in (bj, bj.schedules) for name in module.__all__]
    descriptions = {kind for kind in public if dataclasses.is_dataclass(kind)}
    assert descriptions <= {keys.owner for keys in DESCRIPTIONS.values()}
    for keys in DESCRIPTIONS.values():
        assert sorted(keys.attributes.values()) == sorted(field.name for field in dataclasses.fields(keys.owner))


def test_only_lowerings_ask_for_a_layers_type():
    names = {kind.__name__ for kind in layer_types()}
    for path in Path(bj.__file__).parent.rglob("*.py"):
        if "lowering" not in str(path):
            for call in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("isinstance", "issubclass"):
                    asked = {getattr(node, "id", None) for node in ast.walk(call.args[1])}
                    assert not asked & names, f"{path}, line {call.lineno}"


def test_the_cpus_plan_waits_only_where_rows_meet():
    network = make_network(5, [bj.Dense(8), bj.BatchNorm(), bj.Activation("relu"), bj.Dense(3)], "cross_entropy")
    descent = Descent(bj.Adam())
    parameters = PackedParameters(network, FLOAT32, descent.rule.states)
    workspace = Workspace(network, descent, parameters, Source(FLOAT32, None), 16, True, None)
    plan = NetworkPlanner(workspace, 16).learning(training_step(network.graph, descent), labelled=True)
    assert [[type(call.arguments).__name__ for call in phase] for phase in plan.phases] == [
        ["Gather", "Forward"],
        ["Norm"],
        ["InPlace", "Forward", "Compare", "Backward"],
        ["Norm"],
        ["Tally", "Update", "Norm", "Update"],
        ["FullGradient"],
    ]
