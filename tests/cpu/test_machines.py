"""Vector units other than this machine's: their kernels run here, and their own instructions are inspected."""

import json
import os
import re

import pytest
from llvmlite import binding, ir

from backjit.cpu.machine import FEATURES, IS_ARM, UNIT, VECTOR_UNITS
from backjit.cpu.simd import system
from tests.helpers import python

REAL_INSTRUCTIONS = {
    "sse2": {"NUMBA_CPU_NAME": "generic"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
}
TARGETS = {  # the triple, the processor, and a multiply-add on whole vectors
    "neon": ("aarch64-unknown-linux-gnu", "generic", r"fmla\s+v\d+\.4s"),
    "avx512": ("x86_64-unknown-linux-gnu", "skylake-avx512", r"vfmadd\d+ps.*%zmm"),
}
KERNEL_TESTS = [
    "tests/cpu/test_kernels.py",
    "tests/cpu/test_products.py",
    "tests/cpu/test_perceptron_kernels.py",
    "tests/cpu/test_elementary.py",
    "tests/test_layers.py",
    "tests/test_images.py",
]
# Each unit compiles every kernel again, so by default it runs only those tests that its own shapes could break.
ON_EVERY_UNIT = "match_the_oracle or cut_into_blocks or float32_follows or exact_on_integers and ovr"
ALSO_ON = {"avx512": " or strips or bfloat16 or any_stack", "sse2": " or ulp", "avx2": " or strips", "neon": ""}
LOOP = re.compile(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)\1$", re.MULTILINE | re.DOTALL)
SPILL = re.compile(r"(%[xyz]mm|\bq\d).*(%rsp|\[sp)|%rsp.*%[xyz]mm")


@pytest.mark.parametrize("unit", [name for name in VECTOR_UNITS if name != UNIT.name])
def test_kernel_tests_pass_as(unit):
    """With the unit's own instructions where this machine has them, else with its shapes of vector and tile."""
    native = unit in REAL_INSTRUCTIONS and not IS_ARM and f"+{unit}" in FEATURES.split(",")
    code = f"""
        import sys, pytest
        from backjit.cpu.machine import UNIT
        assert UNIT.name == {unit!r}
        sys.exit(pytest.main(["-q", "-x", "-p", "no:cacheprovider", *sys.argv[1:]]))
    """
    chosen = [] if "EVERY_UNIT_IN_FULL" in os.environ else ["-k", f"not float64 and ({ON_EVERY_UNIT}{ALSO_ON[unit]})"]
    python(code, *KERNEL_TESTS, *chosen, **(REAL_INSTRUCTIONS[unit] if native else {"BACKJIT_VECTOR_UNIT": unit}))


def assemble(module_text, triple, processor):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    portable = re.sub(r'^target .*$|"target-(cpu|features)"="[^"]*"', "", module_text, flags=re.MULTILINE)
    module = binding.parse_assembly(portable)
    module.triple = triple
    return binding.Target.from_triple(triple).create_target_machine(cpu=processor, opt=3).emit_assembly(module)


@pytest.mark.parametrize("unit", TARGETS)
def test_ops_compile_to_the_instructions_of(unit, tmp_path):
    code = """
        import json, numpy as np, backjit as bj
        from backjit.activations import gelu
        from backjit.cpu.kernels import outputs
        from backjit.cpu.kernels import dense
        from backjit.cpu.kernels import loss
        from backjit.losses import LOSSES
        ops = {
            "forward": dense.forward(np.float32, gelu, False),
            "backward": dense.backward(np.float32, False),
            "update": dense.update(np.float32, bj.Adam().rule, False),
            "loss": loss.compare(np.float32, LOSSES["cross_entropy"], True),
            "probabilities": outputs.write_probabilities(np.float32, "softmax"),
        }
        print(json.dumps({name: op.inspect_llvm() for name, op in ops.items()}))
    """
    modules = json.loads(python(code, BACKJIT_VECTOR_UNIT=unit, NUMBA_CACHE_DIR=tmp_path).stdout)
    *target, multiply_add = TARGETS[unit]
    sums = VECTOR_UNITS[unit].tile_rows * VECTOR_UNITS[unit].tile_vectors
    for name, text in modules.items():
        assembly = assemble(text, *target)
        assert re.search(multiply_add, assembly), name
        assert not re.search(r"\b(expf?|logf?|fmaf?|erfcf?)\b", re.sub(r"(#|//).*", "", assembly)), name
        if name in ("forward", "backward", "update"):
            blocks = LOOP.findall(assembly)
            loops = [body for _, body in blocks if len(re.findall(multiply_add, body)) >= sums]
            loops = [body for body in loops if re.search("prefetch|prfm", body)]  # only products prefetch
            assert loops, f"{name} has no loop over a whole tile"
            spills = [len(SPILL.findall(loop)) for loop in loops]
            assert max(spills) <= 2, f"{name} keeps more than one of its sums on the stack"


@pytest.mark.skipif(IS_ARM, reason="Numba compiles only for the architecture that it runs on")
def test_bfloat16_tiles_compile_to_the_instruction_without_spills(tmp_path):
    """Numba compiles them for a Zen 4, and they are never run."""
    code = """
        import json, numpy as np, backjit as bj
        from backjit.activations import relu
        from backjit.cpu.kernels import dense
        ops = dense.forward(np.float32, relu, True), dense.backward(np.float32, True)
        ops += (dense.update(np.float32, bj.Adam().rule, True),)
        print(json.dumps([op._library.get_asm_str() for op in ops]))
    """
    zen4 = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512f,+avx512bf16", "NUMBA_CACHE_DIR": tmp_path}
    for assembly in json.loads(python(code, **zen4).stdout):
        loops = [body for _, body in LOOP.findall(assembly) if len(re.findall(r"vdpbf16ps.*%zmm", body)) >= 24]
        assert loops
        assert not any(SPILL.search(loop) for loop in loops)


def test_the_floating_point_mode_is_set_on_arm():
    function = ir.Function(ir.Module(), ir.FunctionType(ir.IntType(64), [ir.IntType(64)]), "swap")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(system.swap_mode_on_arm(builder, function.args[0]))
    assert re.search(r"mrs\s+x\d+, FPCR.*msr\s+FPCR", assemble(str(function.module), *TARGETS["neon"][:2]), re.DOTALL)
