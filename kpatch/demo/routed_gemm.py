"""A routed MXFP4 GEMM, like the second half of a mixture of experts.

    out[token] += weight * (x[token, slot] @ w[expert].T)

Rows come sorted by expert, in blocks of 16. Each row's id is `token | slot << 24`, and padding has `tokens` for its
token. A workgroup of four waves computes 16 rows by 64 columns, passes them through LDS so that each thread gets two
neighbouring columns, and adds those to the output.
"""

import functools
from typing import Any

import flydsl.compiler as flyc
import flydsl.expr as fx
import torch

from kpatch.demo import hardware as hw

TILE_M, TILE_N, TILE_K, THREADS = 16, 64, 128, 256


@functools.cache
def compile_routed_gemm(*, n: int, k: int, topk: int) -> Any:
    tile_bytes = TILE_M * TILE_N * 2
    lds_bytes = tile_bytes + TILE_M * 4

    @flyc.kernel
    def routed_gemm_kernel(
        out: fx.Tensor,
        x: fx.Tensor,
        x_scales: fx.Tensor,
        w: fx.Tensor,
        w_scales: fx.Tensor,
        row_ids: fx.Tensor,
        row_weights: fx.Tensor,
        block_experts: fx.Tensor,
        tokens: fx.Int32,
    ) -> None:
        thread, block = fx.Int32(fx.thread_idx.x), fx.Int32(fx.block_idx.y)
        wave, group, lane_in_group = thread // 64, thread % 64 // 16, thread % 16
        first_row, first_column = block * TILE_M, fx.Int32(fx.block_idx.x) * TILE_N
        lds_tile = hw.lds_start()
        lds_rows = lds_tile + tile_bytes

        def element(dtype: Any, tensor: Any, offset: Any, count: int = 1) -> Any:
            return hw.load(dtype, hw.address_of(tensor) + fx.Int64(offset), count)

        def stage_row(row: Any) -> None:
            hw.store(element(fx.Int32, row_ids, (first_row + row) * 4), lds_rows + row * 4)

        if thread < TILE_M:
            stage_row(thread)

        row_id = element(fx.Int32, row_ids, (first_row + lane_in_group) * 4)
        x_row = ((row_id & 0xFFFFFF) < tokens).select((row_id & 0xFFFFFF) * topk + (row_id >> 24), fx.Int32(0))
        w_row = element(fx.Int32, block_experts, block * 4) * n + first_column + wave * 16 + lane_in_group
        sums = fx.Vector.filled(4, 0.0, fx.Float32)
        for step in fx.range_constexpr(k // TILE_K):
            # Each lane takes one block of 32 values: 16 bytes, and a scale byte.
            x_block, w_block = x_row * (k // 32) + step * 4 + group, w_row * (k // 32) + step * 4 + group
            sums = hw.scaled_mfma(
                element(fx.Int32, x, x_block * 16, 4),
                element(fx.Uint8, x_scales, x_block),
                element(fx.Int32, w, w_block * 16, 4),
                element(fx.Uint8, w_scales, w_block),
                sums,
            )

        for index in fx.range_constexpr(4):
            row = group * 4 + index
            value = sums[index] * element(fx.Float32, row_weights, (first_row + row) * 4)
            hw.store(value.to(fx.BFloat16), lds_tile + (row * TILE_N + wave * 16 + lane_in_group) * 2)
        fx.gpu.barrier()

        def store_pair(row: Any, column: Any, pair: Any) -> None:
            token = hw.load(fx.Int32, lds_rows + row * 4) & 0xFFFFFF
            if token < tokens:
                hw.atomic_add(pair, hw.address_of(out) + (fx.Int64(token) * n + fx.Int64(column)) * 2)

        for half in fx.range_constexpr(2):
            row, column = half * 8 + thread // 32, thread % 32 * 2
            store_pair(row, first_column + column, hw.load(fx.BFloat16, lds_tile + (row * TILE_N + column) * 2, 2))

    @flyc.jit
    def launch_routed_gemm(
        out: fx.Tensor,
        x: fx.Tensor,
        x_scales: fx.Tensor,
        w: fx.Tensor,
        w_scales: fx.Tensor,
        row_ids: fx.Tensor,
        row_weights: fx.Tensor,
        block_experts: fx.Tensor,
        tokens: fx.Int32,
        blocks: fx.Int32,
        stream: fx.Stream,
    ) -> None:
        kernel = routed_gemm_kernel(out, x, x_scales, w, w_scales, row_ids, row_weights, block_experts, tokens)
        kernel.launch(grid=(n // TILE_N, blocks, 1), block=(THREADS, 1, 1), smem=lds_bytes, stream=stream)

    return launch_routed_gemm


def routed_gemm(
    x: Any, x_scales: Any, w: Any, w_scales: Any, row_ids: Any, row_weights: Any, block_experts: Any
) -> Any:
    """x is [tokens, topk, k / 2] and w is [experts, n, k / 2]: two fp4 values to a byte, and a scale byte for 32."""
    (tokens, topk, half_k), n = x.shape, w.shape[1]
    if n % TILE_N or 2 * half_k % TILE_K:
        raise ValueError(f"n must be a multiple of {TILE_N}, and k of {TILE_K}")
    out = torch.zeros(tokens, n, dtype=torch.bfloat16, device=x.device)
    launch = compile_routed_gemm(n=n, k=2 * half_k, topk=topk)
    tensors = out, x, x_scales, w, w_scales, row_ids, row_weights, block_experts
    launch(*tensors, tokens, len(block_experts), torch.cuda.current_stream())
    return out
