"""aiter's FlyDSL GEMM in bf16: a @ b.T."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor

from kpatch.libraries.aiter import without_rocm

without_rocm.import_only_kernels()
gemm_kernels = importlib.import_module("aiter.ops.flydsl.gemm_kernels")

VARIES = {"m": range(1, 4097), "n": range(128, 8193, 128), "k": range(256, 8193, 128), "tile_m": (16, 32, 64)}
GUARD_NAMES = {"B_TO_LDS": "b_to_lds"}


def inputs(m: int = 16, n: int = 256, k: int = 512, tile_m: int = 16, b_to_lds: bool = False) -> dict[str, Any]:
    return {
        "a": torch.randn(m, k).bfloat16(),
        "b": torch.randn(n, k).bfloat16(),
        "tile_m": tile_m,
        "b_to_lds": b_to_lds,
    }


def call(**arguments: Any) -> Tensor:
    return gemm_kernels.flydsl_hgemm(**arguments, tile_k=128, block_m_warps=1, block_n_warps=4, async_copy=True)


def reference(a: Tensor, b: Tensor, **tiling: Any) -> Tensor:
    return a.float() @ b.float().T
