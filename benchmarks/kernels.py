"""Real kernels of aiter, each with its inputs and the same maths in plain NumPy.

Each function is called under emulation, and returns the kernel's call and NumPy's. NumPy gets float32 inputs for
nothing, except where decoding them is the kernel's point.
"""

import importlib

import numpy as np
import torch

from kpatch.libraries.aiter import without_rocm

without_rocm.import_only_kernels()

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
FP4_PAIRS = np.stack([np.tile(FP4, 16), np.repeat(FP4, 16)], axis=1)
FP8 = torch.float8_e4m3fn


def triton_op(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"aiter.ops.triton.{module}"), name)


def normal(*shape, dtype=torch.bfloat16):
    """A tensor on the GPU, and its values as an array."""
    tensor = torch.randn(shape, device="cuda").to(dtype)
    return tensor, tensor.float().cpu().numpy()


def mxfp4(*shape):
    codes = torch.randint(0, 256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8, device="cuda")
    return codes, torch.randint(122, 127, (*shape[:-1], shape[-1] // 32), dtype=torch.uint8, device="cuda")


def decoded(codes, scales):
    blocks = np.take(FP4_PAIRS, codes, axis=0).reshape(len(codes), -1, 32)
    return (blocks * np.exp2(scales - np.float32(127))[..., None]).reshape(len(codes), -1)


def plain_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def plain_rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def gemm_bf16():
    (x, xs), (w, ws) = normal(1024, 4096), normal(2048, 4096)
    gemm = triton_op("gemm.basic.gemm_a16w16.gemm_a16w16")
    return lambda: gemm(x, w), lambda: xs @ ws.T


def gemm_fp4():
    (x, x_scales), (w, w_scales) = mxfp4(512, 4096), mxfp4(4096, 4096)
    arrays = [each.cpu().numpy() for each in (x, x_scales, w, w_scales)]
    gemm = triton_op("gemm.basic.gemm_afp4wfp4.gemm_afp4wfp4")
    return lambda: gemm(x, w, x_scales, w_scales), lambda: decoded(*arrays[:2]) @ decoded(*arrays[2:]).T


def gemm_fp8():
    (x, xs), (w, ws) = normal(1024, 4096, dtype=FP8), normal(2048, 4096, dtype=FP8)
    (x_scale, rows), (w_scale, columns) = normal(1024, 1, dtype=torch.float32), normal(1, 2048, dtype=torch.float32)
    gemm = triton_op("gemm.basic.gemm_a8w8.gemm_a8w8")
    return lambda: gemm(x, w, x_scale, w_scale), lambda: xs @ ws.T * rows * columns


def attention():
    (q, qs), (k, ks), (v, vs) = (normal(1, 1024, 8, 128) for _ in range(3))
    attend = triton_op("attention.mha.flash_attn_func")

    def plain():
        heads = [(qs[0, :, head], ks[0, :, head], vs[0, :, head]) for head in range(8)]
        return np.stack([plain_softmax(a @ b.T * 128**-0.5) @ c for a, b, c in heads], axis=1)

    return lambda: attend(q, k, v), plain


def rms_norm():
    (x, xs), (weight, weights) = normal(2048, 4096), normal(4096)
    norm = triton_op("normalization.rmsnorm.rms_norm")
    return lambda: norm(x, weight, 1e-6), lambda: plain_rms_norm(xs, weights)


def quantise_fp4():
    x, xs = normal(2048, 4096)
    quantise = triton_op("quant.quant.dynamic_mxfp4_quant")

    def plain():
        blocks = xs.reshape(-1, 32)
        exponents = np.floor(np.log2(np.abs(blocks).max(1, keepdims=True) * np.float32(8 / 7))) - 2
        sizes = np.abs(blocks) * np.exp2(-exponents)
        codes = (blocks < 0).view(np.uint8) * np.uint8(8)
        for boundary in (FP4[:7] + FP4[1:8]) / 2:
            codes += sizes > boundary
        return codes[:, ::2] | codes[:, 1::2] << 4, exponents

    return lambda: quantise(x), plain


def _moe(workload, case, n, k):
    from kpatch.verifier.workload import Workload, locate

    stage = Workload(locate(workload, ".")).module
    inputs = stage.inputs(tokens=512, experts=33, **case)
    weights, scales = (each.cpu().numpy() for each in mxfp4(33, n, k))
    _, rows = normal(512 * 9 // 33, k)
    return lambda: stage.call(**inputs), lambda: [rows @ decoded(*expert).T for expert in zip(weights, scales)]


def moe_stage2():
    return _moe("moe-stage2", {}, 7168, 2048)


# These were added when the tuning was over.


def moe_stage1():
    return _moe("moe-stage1", {"inter_dim": 2048, "tile_m": 64}, 4096, 7168)


def gemm_fp8_block_scaled():
    (x, xs), (w, ws) = normal(512, 4096, dtype=FP8), normal(2048, 4096, dtype=FP8)
    (x_scale, rows), (w_scale, columns) = normal(512, 32, dtype=torch.float32), normal(16, 32, dtype=torch.float32)
    gemm = triton_op("gemm.basic.gemm_a8w8_blockscale.gemm_a8w8_blockscale")

    def plain():
        left = xs.reshape(512, 32, 128) * rows[:, :, None]
        right = ws.reshape(16, 128, 32, 128) * columns[:, None, :, None]
        return left.reshape(512, -1) @ right.reshape(2048, -1).T

    return lambda: gemm(x, w, x_scale, w_scale), plain


def batched_gemm():
    (x, xs), (w, ws) = normal(16, 128, 1024), normal(16, 512, 1024)
    gemm = triton_op("gemm.batched.batched_gemm_bf16.batched_gemm_bf16")
    return lambda: gemm(x, w), lambda: xs @ ws.transpose(0, 2, 1)


def softmax():
    x, xs = normal(2048, 4096)
    kernel = triton_op("softmax.softmax")
    return lambda: kernel(x), lambda: plain_softmax(xs)


def layer_norm():
    (x, xs), (weight, weights), (bias, biases) = normal(2048, 4096), normal(4096), normal(4096)
    norm = triton_op("normalization.norm.layer_norm")
    return lambda: norm(x, weight, bias), lambda: plain_rms_norm(xs - xs.mean(1, keepdims=True), weights) + biases


def rope():
    (x, xs), (angle, angles) = normal(1024, 2, 32, 128), normal(1024, 1, 1, 64, dtype=torch.float32)
    rotate = triton_op("rope.rope.rope_fwd")

    def plain():
        first, second, cos, sin = xs[..., :64], xs[..., 64:], np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    return lambda: rotate(x, angle, 0, True, False), plain


def quantise_fp8():
    x, xs = normal(2048, 4096)
    codes, scales = torch.empty_like(x, dtype=FP8), torch.empty(2048, device="cuda")
    quantise = triton_op("quant.quant.dynamic_per_token_quant_fp8_i8")

    def plain():
        import ml_dtypes

        scale = np.abs(xs).max(1, keepdims=True) / 448
        return (xs / scale).astype(ml_dtypes.float8_e4m3fn), scale

    return lambda: quantise(codes, x, scales), plain


TUNED = [gemm_bf16, gemm_fp8, gemm_fp4, attention, rms_norm, quantise_fp4, moe_stage2]
UNTUNED = [gemm_fp8_block_scaled, batched_gemm, softmax, layer_norm, rope, quantise_fp8, moe_stage1]
FLYDSL = [moe_stage1, moe_stage2]
