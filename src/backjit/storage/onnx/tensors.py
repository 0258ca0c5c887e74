"""ONNX graphs, written as arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from onnx import checker, helper, numpy_helper

from backjit.compiler import series

OPSETS = {"": 18, "ai.onnx.ml": 2}


@dataclass(eq=False)
class OnnxTensor:
    """A tensor that an operator makes of others, or an input. Python's floats take its dtype."""

    operator: str
    dtype: Any
    operands: tuple[Any, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)

    __array_ufunc__ = None  # so that an array on the left defers to this

    def then(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> "OnnxTensor":
        return OnnxTensor(operator, dtype or self.dtype, (self, *map(self.like, others)), attributes)

    def like(self, other: Any) -> Any:
        """Arrays of whole numbers are places and shapes, and stay so."""
        keeps = isinstance(other, OnnxTensor) or (isinstance(other, np.ndarray) and other.dtype.kind != "f")
        return other if keeps else np.asarray(other, self.dtype)

    def cast(self, dtype: Any) -> "OnnxTensor":
        same = np.dtype(dtype) == self.dtype
        return self if same else self.then("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "OnnxTensor":
        """Each row."""
        return self.then("Reshape", np.array([0, *shape], np.int64))

    def at(self, index: Any, axis: int) -> "OnnxTensor":
        return self.then("Gather", np.asarray(index, np.int64), axis=axis)

    def size_along(self, axis: int) -> Any:
        """A tensor of one int64."""
        return self.then("Shape", dtype=np.int64, start=axis, end=axis + 1)

    def output(self, number: int) -> "OnnxTensor":
        """One of the several that this operator gives. Its attribute `outputs` says how many."""
        return OnnxTensor("output", self.dtype, (self,), {"number": number})

    def columns(self, places: Any) -> "OnnxTensor":
        return self.at(places, axis=1)

    def __neg__(self) -> "OnnxTensor":
        return self.then("Neg")


def _define(name: str, operator: str, dtype: Any = None) -> None:
    setattr(OnnxTensor, f"__{name}__", lambda self, other: self.then(operator, other, dtype=dtype))


def _define_reflected(name: str, operator: str) -> None:
    setattr(OnnxTensor, f"__r{name}__", lambda self, other: OnnxTensor(operator, self.dtype, (self.like(other), self)))


for _pair in {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "matmul": "MatMul"}.items():
    _define(*_pair)
    _define_reflected(*_pair)
for _pair in {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}.items():
    _define(*_pair, np.bool_)


def where(condition: OnnxTensor, yes: Any, no: Any) -> Any:
    like = next((side for side in (yes, no) if isinstance(side, OnnxTensor)), condition.operands[0])
    return OnnxTensor("Where", like.dtype, (condition, like.like(yes), like.like(no)))


def side_by_side(parts: list[Any], axis: int = 1) -> Any:
    return parts[0].then("Concat", *parts[1:], axis=axis)


def _unary(operator: str, x: OnnxTensor) -> Any:
    return x.then(operator)


# ONNX Runtime has the next three in float32 alone.


def cos(x: OnnxTensor) -> Any:
    return x.then("Cos") if x.dtype == np.float32 else x.then("Add", math.pi / 2).then("Sin")


def atan(x: Any) -> Any:
    """One step of Newton's method triples float32's digits."""
    angle = x.cast(np.float32).then("Atan").cast(x.dtype)
    if x.dtype == np.float32:
        return angle
    sine = angle.then("Sin")
    cosine = cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def erfc(x: Any) -> Any:
    return 1.0 - x.then("Erf") if x.dtype == np.float32 else series.erfc(MATH, x, bits=64)


MATH: Any = SimpleNamespace(
    **{name: partial(_unary, name.title()) for name in ("abs", "exp", "log", "sin", "sqrt", "tanh")},
    atan=atan,
    cos=cos,
    erfc=erfc,
    expm1=lambda x: x.then("Exp") - 1.0,
    log1p=lambda x: (x + 1.0).then("Log"),
    maximum=lambda x, floor: x.then("Max", floor),
    where=where,
    argmax=lambda x: x.then("ArgMax", dtype=np.int64, axis=1, keepdims=0),
    softmax=partial(_unary, "Softmax"),
    sigmoid=partial(_unary, "Sigmoid"),
    side_by_side=side_by_side,
)
"""A `formulas.Math` and a `predictions.ScoreMath`, so that a graph follows the formulas that the model runs."""


def graph_input(name: str, dtype: Any, *shape: int | str | None) -> Any:
    return OnnxTensor("input", dtype, attributes={"name": name, "shape": shape})


class Body(NamedTuple):
    """The graph inside a loop, as an attribute of its operator. Each of its inputs and outputs has rows of one axis."""

    inputs: list[OnnxTensor]
    outputs: list[OnnxTensor]


def _graph(
    outputs: dict[str, tuple[OnnxTensor, tuple[Any, ...]]], prefix: str, first: Sequence[OnnxTensor] = ()
) -> Any:
    """Only what the outputs depend on is written, and the inputs in `first`."""
    names = dict[int, str]()
    nodes = list[Any]()
    inputs = list[Any]()
    constants = list[Any]()
    waiting: list[Any] = [*(node for node, _ in outputs.values()), *reversed(first)]
    while waiting:  # a stack of its own, since a deep net would pass Python's
        item = waiting[-1]
        if missing := [operand for operand in getattr(item, "operands", ()) if id(operand) not in names]:
            waiting += missing[::-1]
        elif id(waiting.pop()) not in names:
            names[id(item)] = name = f"{prefix}/{len(names)}"
            if isinstance(item, np.ndarray):
                constants.append(
                    numpy_helper.from_array(item.astype(object) if item.dtype.kind in "UST" else item, name)
                )
            elif item.operator == "input":
                names[id(item)] = prefix + item.attributes["name"]
                inputs.append(_describe(names[id(item)], item.dtype, item.attributes["shape"]))
            elif item.operator == "output":
                names[id(item)] = f"{names[id(item.operands[0])]}.{item.attributes['number']}"
            else:
                nodes.append(_node(item, [names[id(operand)] for operand in item.operands], name))
    nodes += [helper.make_node("Identity", [names[id(node)]], [name]) for name, (node, _) in outputs.items()]
    described = [_describe(name, node.dtype, shape) for name, (node, shape) in outputs.items()]
    return helper.make_graph(nodes, prefix or "backjit", inputs, described, constants)


def _node(tensor: OnnxTensor, operands: list[str], name: str) -> Any:
    attributes = dict(tensor.attributes)
    if isinstance(body := attributes.get("body"), Body):
        outputs = {f"{name}/output {number}": (output, (None,)) for number, output in enumerate(body.outputs)}
        attributes["body"] = _graph(outputs, name, body.inputs)
    results = [f"{name}.{number}" for number in range(attributes.pop("outputs", 0))] or [name]
    return helper.make_node(tensor.operator, operands, results, **attributes)


def serialise(outputs: dict[str, tuple[OnnxTensor, tuple[Any, ...]]]) -> bytes:
    """Each output comes with the shape of its rows."""
    graph = _graph(outputs, "")
    model = helper.make_model_gen_version(
        graph, producer_name="backjit", opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()]
    )
    checker.check_model(model)
    return bytes(model.SerializeToString())


def _describe(name: str, dtype: Any, shape: tuple[Any, ...]) -> Any:
    dtype = np.dtype(object if np.dtype(dtype).kind in "UST" else dtype)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["rows", *shape])
