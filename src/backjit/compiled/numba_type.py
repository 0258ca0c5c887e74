"""How Numba sees a kernel. Its methods check the arrays and call an entry, so the user's code compiles little."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import (
    NativeValue,
    box,
    make_attribute_wrapper,
    models,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from backjit.compiled.entries import Refusals
from backjit.compiler.cache import source_digest
from backjit.cpu.calls import Callee
from backjit.cpu.entries.requests import (
    BAD_ROW,
    BAD_STEP,
    BAD_TARGET,
    BAD_TOKEN,
    DIVERGED,
    OUT_OF_RATES,
    UNKNOWN_LABEL,
    InlinedEntry,
    Operand,
    Request,
    ask,
    inlined,
    put,
)
from backjit.cpu.jit import helper
from backjit.cpu.simd.vectors import pointer
from backjit.errors import DivergenceError, LengthError

FORWARD, JACOBIAN, UPDATE = range(0, 6, 2)
INPUTS, OUTPUTS, TARGETS = range(6, 9)
"""The places in a kernel's table, which has three callees and then three lengths."""

INLINED = {"forceinline": True}


class KernelType(types.Type):
    def __init__(self, refusals: Refusals, inlined_update: InlinedEntry | None) -> None:
        self.refusals = refusals
        self.inlined_update = inlined_update
        # The digest makes the user's cached functions stale when backjit's entries change.
        lacks = "".join(
            f", no {name} ({reason})" for name, reason in refusals._asdict().items() if reason and name != "reset"
        )
        super().__init__(
            f"backjit.Kernel({source_digest()}{'' if inlined_update is None else inlined_update.constants}{lacks})"
        )


@register_model(KernelType)
class KernelModel(models.StructModel):
    def __init__(self, manager: Any, kind: KernelType) -> None:
        members = [("meminfo", types.MemInfoPointer(types.voidptr)), ("parent", types.pyobject), ("table", types.int64)]
        super().__init__(manager, kind, members)


make_attribute_wrapper(KernelType, "table", "_table")


@unbox(KernelType)
def _unbox(kind: KernelType, kernel: Any, c: Any) -> NativeValue:
    """Numba's count of references keeps the Python object alive, and with it all that the entries point into."""
    native = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    table = c.pyapi.object_getattr_string(kernel, "_table_address")
    native.table = c.pyapi.long_as_longlong(table)
    c.pyapi.decref(table)
    native.parent = kernel
    native.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(c.builder.inttoptr(native.table, cgutils.voidptr_t), kernel)
    return NativeValue(native._getvalue(), is_error=cgutils.is_not_null(c.builder, c.pyapi.err_occurred()))


@box(KernelType)
def _box(kind: KernelType, value: Any, c: Any) -> Any:
    parent = cgutils.create_struct_proxy(kind)(c.context, c.builder, value=value).parent
    c.pyapi.incref(parent)
    c.context.nrt.decref(c.builder, kind, value)
    return parent


@helper
def _field(table: int, place: int) -> Any:
    return pointer(table, np.int64)[place]


@helper
def _callee(table: int, method: int) -> Callee:
    return Callee(_field(table, method), _field(table, method + 1))


@helper
def _operand(array: Any) -> Operand:
    return Operand(types.int64(array.ctypes.data), int(array.itemsize == 8), array.strides[-1], array.strides[0])


@register_jitable(inline="always")  # a call would keep Numba from dropping the arrays' reference counts
def _raise_for(status: int) -> None:
    if status == BAD_ROW or status == BAD_STEP:  # noqa: SIM109
        raise ValueError("x has NaN or infinity, or numbers so large that the model's sums overflow")
    if status == BAD_TOKEN:
        raise ValueError("x must be a token: a whole number from 0, below the number that the Embedding has")
    if status == BAD_TARGET:
        raise ValueError("target is not finite, or lies outside the range that the loss takes")
    if status == UNKNOWN_LABEL:
        raise ValueError("target is not among the classes. A kernel cannot grow an output: name all in classes=")
    if status == OUT_OF_RATES:
        raise ValueError(
            "the schedule has no more rates. If it has brought the rate to 0, train with a final rate above 0. If it "
            "has gone past the 1,048,576 steps that a kernel works out ahead, go on with net.model().kernel()"
        )
    if status == DIVERGED:
        raise DivergenceError(
            "training diverged in this update, and the kernel's weights are spoilt. Try a lower rate."
        )


def _require_floats(name: str, array: Any, ndim: int, is_written: bool = False) -> None:
    if not (isinstance(array, types.Array) and array.ndim == ndim and array.dtype in (types.float32, types.float64)):
        raise TypingError(f"{name} must be a {ndim}-dimensional array of float32 or float64, not {array}")
    if not array.aligned or (is_written and not array.mutable):
        raise TypingError(f"{name} must be an aligned array{', and not read-only' if is_written else ''}")


def _require_method(net: KernelType, name: str) -> None:
    if reason := getattr(net.refusals, name):
        raise TypingError(f"this kernel has no {name}: {reason}")


# Inside `prange`, an exception ends its thread's loop and may never reach the caller. So where nothing learns from a
# row that is not finite, its answer is NaN, and the other rows get theirs.


@overload_method(KernelType, "forward", jit_options=INLINED)
def _forward(net: Any, x: Any, out: Any) -> Any:
    _require_floats("x", x, 1)
    _require_floats("out", out, 1, is_written=True)

    def forward(net: Any, x: Any, out: Any) -> Any:
        table = net._table
        found = len(x), len(out)
        needed = _field(table, INPUTS), _field(table, OUTPUTS)
        if found != needed:
            _spoil(_operand(out), 1, len(out))
            raise LengthError("(x, out)", found, needed)
        status = ask(_callee(table, FORWARD), Request(_operand(x), _operand(out), 0))
        if status:
            _spoil(_operand(out), 1, len(out))
            if status != BAD_ROW:
                _raise_for(status)

    return forward


@overload_method(KernelType, "jacobian", jit_options=INLINED)
def _jacobian(net: Any, x: Any, out: Any) -> Any:
    _require_method(net, "jacobian")
    _require_floats("x", x, 1)
    _require_floats("out", out, 2, is_written=True)

    def jacobian(net: Any, x: Any, out: Any) -> Any:
        table = net._table
        found = len(x), out.shape
        needed = _field(table, INPUTS), (_field(table, OUTPUTS), _field(table, INPUTS))
        if found != needed:
            _spoil(_operand(out), out.shape[0], out.shape[1])
            raise LengthError("(x, out)", found, needed)
        if ask(_callee(table, JACOBIAN), Request(_operand(x), _operand(out), 0)):
            _spoil(_operand(out), out.shape[0], out.shape[1])

    return jacobian


# Numba drops the counts of references around an error only where it can see the `raise`, so this is inlined early.
@overload_method(KernelType, "update", inline="always")
def _update(net: Any, x: Any, target: Any) -> Any:
    _require_method(net, "update")
    _require_floats("x", x, 1)
    request_of = _request_of_number
    if not isinstance(target, types.Integer | types.Float | types.Boolean):
        _require_floats("a target that is not a number", target, 1)
        request_of = _request_of_array
    ask_update = ask if net.inlined_update is None else inlined(net.inlined_update)

    def update(net: Any, x: Any, target: Any) -> Any:
        table = net._table
        request, count = request_of(x, target)
        found = len(x), count
        needed = _field(table, INPUTS), _field(table, TARGETS)
        if found != needed:
            raise LengthError("(x, target)", found, needed)
        status = ask_update(_callee(table, UPDATE), request)
        if status:
            _raise_for(status)

    return update


@helper
def _request_of_number(x: Any, target: Any) -> tuple[Request, int]:
    bits: Any = np.float64(target).view(np.int64)
    return Request(_operand(x), Operand(0, 0, 0, 0), bits), 1


@helper
def _request_of_array(x: Any, target: Any) -> tuple[Request, int]:
    return Request(_operand(x), _operand(target), 0), len(target)


@overload_method(KernelType, "reset")
def _reset(net: Any) -> Any:
    _require_method(net, "reset")

    def reset(net: Any) -> Any:
        ask(_callee(net._table, FORWARD), Request(Operand(0, 0, 0, 0), Operand(0, 0, 0, 0), 0))

    return reset


def _point_to_forward(name: str) -> None:
    @overload_method(KernelType, name)
    def refuse(net: Any, x: Any) -> Any:
        raise TypingError(f"a kernel has no {name}: call net.forward(x, out), which writes one row's scores")


for _name in ("predict", "predict_proba", "decision_function"):
    _point_to_forward(_name)


def _add_length(name: str, place: int) -> None:
    overload_attribute(KernelType, name)(lambda net: lambda net: _field(net._table, place))


_add_length("inputs", INPUTS)
_add_length("outputs", OUTPUTS)


@helper
def _spoil(out: Operand, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            put(out, row, column, np.nan)
