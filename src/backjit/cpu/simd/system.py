"""What the runner needs from the processor and the system: atomics, indirect calls and the floating-point mode."""

import ctypes
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from backjit.compiler.ir import I32, call_llvm
from backjit.cpu.machine import IS_ARM
from backjit.cpu.simd.vectors import I64, Intrinsic, to_pointer

FLUSH_DENORMALS = 1 << 24 if IS_ARM else 0x9FC0
"""The mode in which kernels run: round to nearest, trap nothing, and take denormals for zero."""


def yield_address() -> int:
    """The system's function that offers this thread's core to another."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def swap_mode_on_x86(builder: ir.IRBuilder, mode: ir.Value) -> ir.Value:
    slot = cgutils.alloca_once(builder, I32)
    raw = builder.bitcast(slot, cgutils.voidptr_t)
    call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), raw)
    before = builder.load(slot)
    builder.store(builder.trunc(mode, I32), slot)
    call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), raw)
    return builder.zext(before, I64)


def swap_mode_on_arm(builder: ir.IRBuilder, mode: ir.Value) -> ir.Value:
    before = call_llvm(builder, "aarch64.get.fpcr", I64)
    call_llvm(builder, "aarch64.set.fpcr", ir.VoidType(), mode)
    return before


@intrinsic
def swap_float_mode(_: Any, mode: Any) -> Intrinsic:
    """Set this thread's floating-point control register, and return what it held."""
    swap = swap_mode_on_arm if IS_ARM else swap_mode_on_x86
    return types.int64(types.int64), lambda _, builder, __, values: swap(builder, values[0])


def _caller(has_result: bool) -> Any:
    def typer(_: Any, address: Any, *arguments: Any) -> Intrinsic:
        def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value | None:
            passed = cgutils.unpack_tuple(builder, values[1], len(arguments))
            kind = ir.FunctionType(I64 if has_result else ir.VoidType(), [value.type for value in passed])
            result = builder.call(to_pointer(builder, values[0], kind.as_pointer()), passed)
            return result if has_result else None

        return (types.int64 if has_result else types.void)(
            types.int64, types.StarArgTuple.from_types(arguments)
        ), codegen

    return intrinsic(typer)


call = _caller(has_result=False)
"""`call(address, *arguments)` calls the C function there. The address is data, so the caller stays cacheable."""
call_for_result = _caller(has_result=True)
"""The same, for one that returns an int64."""


@intrinsic
def keep_rolled(_: Any) -> Intrinsic:
    """In a loop of a few rounds, this stops LLVM from unrolling it, which would cost more to start than it saved."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), codegen


@intrinsic
def stack_address(_: Any) -> Intrinsic:
    """A place on this thread's stack, which tells it from other threads."""
    return types.int64(), lambda _, builder, *__: builder.ptrtoint(cgutils.alloca_once(builder, I64), I64)


@intrinsic
def atomic_write(_: Any, address: Any, value: Any) -> Intrinsic:
    """Write an int64, after all that this thread has written before it."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        builder.store_atomic(values[1], to_pointer(builder, values[0], I64.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), codegen


@intrinsic
def atomic_read(_: Any, address: Any) -> Intrinsic:
    """The int64 at an address, with all that its writer wrote before it."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return builder.load_atomic(to_pointer(builder, values[0], I64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), codegen


def _atomic(operation: str) -> Any:
    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return builder.atomic_rmw(operation, to_pointer(builder, values[0], I64.as_pointer()), values[1], "acq_rel")

    return intrinsic(lambda _, address, operand: (types.int64(types.int64, types.int64), codegen))


atomic_add = _atomic("add")
"""`atomic_add(address, amount)` returns the int64 that was there before."""
atomic_swap = _atomic("xchg")
"""`atomic_swap(address, value)` returns the int64 that was there before."""
atomic_max = _atomic("max")
"""`atomic_max(address, value)` returns the int64 that was there before."""


@intrinsic
def relax(_: Any) -> Intrinsic:
    """Tell the core that this thread is spinning."""

    def codegen(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        name, arguments = ("aarch64.hint", [I32(1)]) if IS_ARM else ("x86.sse2.pause", [])
        call_llvm(builder, name, ir.VoidType(), *arguments)

    return types.void(), codegen
