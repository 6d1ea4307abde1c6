"""How far the emulator's outputs are from a real GPU's, for aiter's Triton kernels that also compile for NVIDIA.

python benchmarks/against_gpu.py save AITER outputs.pt     # On the machine with the GPU
python benchmarks/against_gpu.py compare AITER outputs.pt  # Anywhere
"""

import importlib
import sys
import types

import numpy as np
import torch

AMD_OPTIONS = ("waves_per_eu", "matrix_instr_nonkdim", "kpack")
TILES = {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 2}
GEMM = {**TILES, "NUM_KSPLIT": 1, "SPLITK_BLOCK_SIZE": 1024, "cache_modifier": None}


def operation(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"aiter.ops.triton.{module}"), name)


def normal(*shape, dtype=torch.bfloat16, scale=1):
    """The same values on every machine."""
    values = np.random.RandomState([*shape, scale]).standard_normal(shape) * scale
    return torch.from_numpy(values).float().to(dtype).cuda()


def quantise_fp8():
    codes, scales = torch.empty(64, 1024, dtype=torch.float8_e4m3fn, device="cuda"), torch.empty(64, device="cuda")
    operation("quant.quant.dynamic_per_token_quant_fp8_i8")(codes, normal(64, 1024), scales)
    return codes


def gemm_int8():
    x, w = (normal(rows, 1024, dtype=torch.int8, scale=20) for rows in (64, 128))
    scales = normal(64, 1, dtype=torch.float32), normal(1, 128, dtype=torch.float32)
    return operation("gemm.basic.gemm_a8w8.gemm_a8w8")(x, w, *scales, config=dict(GEMM))


KERNELS = {
    "softmax, f32": lambda: operation("softmax.softmax")(normal(64, 1000, dtype=torch.float32)),
    "RMSNorm, bf16": lambda: operation("normalization.rmsnorm.rms_norm")(normal(64, 1024), normal(1024), 1e-6),
    "LayerNorm, f32": lambda: operation("normalization.norm.layer_norm")(
        normal(64, 1024, dtype=torch.float32), *(normal(1024, dtype=torch.float32, scale=each) for each in (1, 2))
    ),
    "RoPE, bf16": lambda: operation("rope.rope.rope_fwd")(
        normal(32, 2, 8, 128), normal(32, 1, 1, 64, dtype=torch.float32), 0, True, False
    ),
    "SiLU and multiply, bf16": lambda: operation("activation.fused_silu_mul")(normal(64, 2048)),
    "top-k, f32": lambda: operation("topk.topk")(normal(64, 512, dtype=torch.float32), 8)[1],
    "quantising to fp8": quantise_fp8,
    "quantising to MXFP4": lambda: operation("quant.quant.dynamic_mxfp4_quant")(normal(64, 1024))[0],
    "its scales": lambda: operation("quant.quant.dynamic_mxfp4_quant")(normal(64, 1024))[1],
    "GEMM, bf16 to f32": lambda: operation("gemm.basic.gemm_a16w16.gemm_a16w16")(
        normal(64, 1024), normal(128, 1024), dtype=torch.float32, config=dict(GEMM)
    ),
    "GEMM, int8 to bf16": gemm_int8,
}


def outputs():
    return {name: kernel().cpu() for name, kernel in KERNELS.items()}


def import_without_rocm(checkout):
    """aiter's own `__init__` needs ROCm, and these kernels do not."""
    dtypes = types.SimpleNamespace(fp8=torch.float8_e4m3fn)
    sys.modules["aiter"] = types.ModuleType("aiter")
    vars(sys.modules["aiter"]).update(__path__=[f"{checkout}/aiter"], dtypes=dtypes)
    sys.modules["aiter.utility"] = types.SimpleNamespace(dtypes=dtypes)
    importlib.import_module("aiter.ops.triton.utils._triton.arch_info")._CACHED_ARCH = "gfx950"


def save(checkout, path):
    from triton.runtime.jit import JITFunction

    run = JITFunction.run

    def run_without_amd_options(kernel, *args, **options):
        unknown = set(AMD_OPTIONS) - set(kernel.arg_names)
        return run(kernel, *args, **{name: value for name, value in options.items() if name not in unknown})

    JITFunction.run = run_without_amd_options
    import_without_rocm(checkout)
    torch.save(outputs(), path)


def compare(checkout, path):
    from measure import header, row

    import kpatch

    expected = torch.load(path)
    sys.path.insert(0, checkout)
    with kpatch.emulate():
        found = outputs()
    header("kernel", "values", "that differ", "largest difference, over the largest value")
    for name, values in found.items():
        ours, theirs = values.double(), expected[name].double()
        largest = ((ours - theirs).abs().max() / theirs.abs().max()).item()
        row(name, ours.numel(), (ours != theirs).sum().item(), f"{largest:.1e}" if largest else 0)


if __name__ == "__main__":
    {"save": save, "compare": compare}[sys.argv[1]](*sys.argv[2:])
