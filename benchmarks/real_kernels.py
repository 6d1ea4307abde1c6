"""Real kernels of aiter and FlyDSL, each with its inputs and the same maths in plain NumPy.

Each function is called under emulation, and returns the kernel's call and NumPy's, which give the same array. NumPy
gets float32 inputs for nothing, except where decoding them is the kernel's point.
"""

import importlib

import ml_dtypes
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


def filling(out, call):
    """For a kernel that writes into an argument."""

    def run():
        call()
        return out

    return run


def plain_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def plain_rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def gemm_bf16():
    (x, xs), (w, ws) = normal(1024, 4096), normal(2048, 4096)
    gemm = triton_op("gemm.basic.gemm_a16w16.gemm_a16w16")
    return lambda: gemm(x, w), lambda: xs @ ws.T


def gemm_fp4(m=512, n=4096, k=4096):
    (x, x_scales), (w, w_scales) = mxfp4(m, k), mxfp4(n, k)
    arrays = [each.cpu().numpy() for each in (x, x_scales, w, w_scales)]
    gemm = triton_op("gemm.basic.gemm_afp4wfp4.gemm_afp4wfp4")
    return lambda: gemm(x, w, x_scales, w_scales), lambda: decoded(*arrays[:2]) @ decoded(*arrays[2:]).T


def gemm_fp8(m=1024, operation="gemm.basic.gemm_a8w8.gemm_a8w8"):
    (x, xs), (w, ws) = normal(m, 4096, dtype=FP8), normal(2048, 4096, dtype=FP8)
    (x_scale, rows), (w_scale, columns) = normal(m, 1, dtype=torch.float32), normal(1, 2048, dtype=torch.float32)
    gemm = triton_op(operation)
    return lambda: gemm(x, w, x_scale, w_scale), lambda: xs @ ws.T * rows * columns


def attention():
    (q, qs), (k, ks), (v, vs) = (normal(1, 1024, 8, 128) for _ in range(3))
    attend = triton_op("attention.mha.flash_attn_func")

    def plain():
        heads = [(qs[0, :, head], ks[0, :, head], vs[0, :, head]) for head in range(8)]
        return np.stack([plain_softmax(a @ b.T * 128**-0.5) @ c for a, b, c in heads], axis=1)[None]

    return lambda: attend(q, k, v), plain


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
        return (codes[:, ::2] | codes[:, 1::2] << 4).reshape(len(xs), -1)

    return lambda: quantise(x)[0], plain


def flydsl_gemm():
    from kernels.gemm.hgemm_splitk import hgemm_splitk_

    (x, xs), (w, ws), (out, _) = normal(1024, 4096), normal(4096, 4096), normal(1024, 4096)
    return filling(out, lambda: hgemm_splitk_(out, x, w, hgemm_kwargs={"SPLIT_K": 1})), lambda: xs @ ws.T


def flydsl_softmax():
    from kernels.norm.softmax_kernel import build_softmax_module

    x, xs = normal(2048, 8192, dtype=torch.float32)
    launch = build_softmax_module(2048, 8192, "f32")

    def run():
        launch(x, out := torch.empty_like(x), 2048)
        return out

    return run, lambda: plain_softmax(xs)


def softmax():
    x, xs = normal(2048, 4096)
    kernel = triton_op("softmax.softmax")
    return lambda: kernel(x), lambda: plain_softmax(xs)


def rope():
    (x, xs), (angle, angles) = normal(1024, 2, 32, 128), normal(1024, 1, 1, 64, dtype=torch.float32)
    rotate = triton_op("rope.rope.rope_fwd")

    def plain():
        first, second, cos, sin = xs[..., :64], xs[..., 64:], np.cos(angles), np.sin(angles)
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    return lambda: rotate(x, angle, 0, True, False), plain


def moe_stage2():
    from kpatch.verifier.workload import Workload, locate

    stage = Workload(locate("moe-stage2", ".")).module
    inputs = stage.inputs(tokens=512, experts=33)
    layout = stage.mxfp4
    states, ids, experts = inputs["inter_states"], inputs["sorted_token_ids"], inputs["sorted_expert_ids"]
    row_scales, work = layout.unshuffle_scales(inputs["a2_scale"]), []
    for expert, rows, tokens, slots in layout.rows_by_expert(ids, experts, 512):
        values = layout.dequantise(states[tokens, slots], row_scales[rows]) * inputs["sorted_weights"][rows, None]
        codes = layout.unshuffle_weight(inputs["w2"][expert].view(torch.uint8))
        scales = layout.unshuffle_scales(inputs["w2_scale"].view(torch.uint8).chunk(33)[expert])
        work.append([each.cpu().numpy() for each in (tokens, values, codes, scales)])

    def plain():
        out = np.zeros((512, 7168), np.float32)
        for tokens, values, codes, scales in work:
            out[tokens] += values @ decoded(codes, scales).T
        return out

    return lambda: stage.call(**inputs), plain


# These were chosen when the tuning was over.


def add_and_rms_norm():
    (x, xs), (residual, residuals), (weight, weights) = normal(1024, 7168), normal(1024, 7168), normal(7168)
    out, total = torch.empty_like(x), torch.empty_like(x)
    norm = triton_op("normalization.rmsnorm.rmsnorm2d_fwd_with_add")
    run = filling(out, lambda: norm(out, x, residual, total, weight, 1e-6))
    return run, lambda: plain_rms_norm(xs + residuals, weights)


def flydsl_rms_norm():
    from kernels.norm.rmsnorm_kernel import build_rmsnorm_module

    (x, xs), (weight, weights), (out, _) = normal(1024, 8192), normal(8192), normal(1024, 8192)
    launch = build_rmsnorm_module(8192, "bf16")
    return filling(out, lambda: launch(x, weight, out, 1024)), lambda: plain_rms_norm(xs, weights)


def silu_and_multiply():
    x, xs = normal(1024, 8192)
    activate = triton_op("activation.fused_silu_mul")
    return lambda: activate(x), lambda: xs[:, :4096] / (1 + np.exp(-xs[:, :4096])) * xs[:, 4096:]


def quantise_fp8():
    x, xs = normal(2048, 4096)
    codes, scale = torch.empty_like(x, dtype=FP8), torch.full((1,), 0.02, device="cuda")
    quantise = triton_op("quant.quant.static_per_tensor_quant_fp8_i8")
    return lambda: quantise(codes, x, scale), lambda: (xs / np.float32(0.02)).astype(ml_dtypes.float8_e4m3fn)


def rope_from_tables():
    (q, qs), (k, ks) = normal(1024, 32, 128), normal(1024, 8, 128)
    (cos, cosines), (sin, sines) = normal(4096, 64), normal(4096, 64)
    positions = torch.randint(4096, (1024,), device="cuda")
    places, rotate = positions.cpu().numpy(), triton_op("rope.rope.rope_cached_thd_positions_2c_fwd")

    def plain():
        c, s, rotated = cosines[places, None], sines[places, None], []
        for x in (qs, ks):
            first, second = x[..., :64], x[..., 64:]
            rotated.append(np.concatenate([first * c - second * s, second * c + first * s], axis=-1))
        return rotated[0]

    return lambda: rotate(q, k, cos, sin, positions, 0, True, False)[0], plain


def paged_attention():
    import triton.language as tl

    (q, qs), (k, ks), (v, vs), (out, _) = (
        normal(8, 32, 128),
        normal(512, 4, 16, 128),
        normal(512, 4, 16, 128),
        normal(8, 32, 128),
    )
    tables = torch.randperm(512, device="cuda").int().view(8, 64)
    lengths, one = torch.full((8,), 1024, dtype=torch.int32, device="cuda"), torch.ones(1, device="cuda")
    pages, attend = tables.cpu().numpy(), triton_op("attention.pa_decode.paged_attention_decode")

    def plain():
        keys, values = (each[pages].transpose(0, 2, 1, 3, 4).reshape(8, 4, 1024, 128) for each in (ks, vs))
        scores = qs.reshape(8, 4, 8, 128) @ keys.transpose(0, 1, 3, 2) * 128**-0.5
        return (plain_softmax(scores) @ values).reshape(8, 32, 128)

    return filling(out, lambda: attend(out, q, k, v, lengths, tables, 128**-0.5, 1024, tl.bfloat16, one, one)), plain


def grouped_gemm():
    (x, xs), (w, ws) = normal(2048, 1024), normal(8, 1024, 1536)
    sizes = [500, 12, 300, 212, 256, 256, 100, 412]
    counts, gemm = torch.tensor(sizes, dtype=torch.int32, device="cuda"), triton_op("gmm.gmm")
    groups = np.split(xs, np.cumsum(sizes)[:-1])
    return lambda: gemm(x, w, counts), lambda: np.concatenate([rows @ each for rows, each in zip(groups, ws)])


def gemm_bf16_by_fp8():
    (x, xs), (w, ws), (scale, scales) = (
        normal(256, 4096),
        normal(2048, 4096, dtype=FP8),
        normal(16, 32, dtype=torch.float32),
    )
    gemm = triton_op("gemm.basic.gemm_a16w8_blockscale.gemm_a16w8_blockscale")

    def plain():
        return xs @ (ws.reshape(16, 128, 32, 128) * scales[:, None, :, None]).reshape(2048, -1).T

    return lambda: gemm(x, w, scale), plain


def decode_gemm_fp4():
    return gemm_fp4(m=16, n=2048, k=7168)


def gluon_gemm_fp8():
    return gemm_fp8(m=512, operation="gluon.gemm_a8w8.gemm_a8w8")


TUNED = [gemm_bf16, gemm_fp8, gemm_fp4, attention, softmax, rope, quantise_fp4, flydsl_gemm, flydsl_softmax, moe_stage2]
UNTUNED = [
    *(gemm_bf16_by_fp8, decode_gemm_fp4, gluon_gemm_fp8, grouped_gemm, paged_attention),
    *(add_and_rms_norm, flydsl_rms_norm, silu_and_multiply, rope_from_tables, quantise_fp8),
]
NOT_FOR_THE_INTERPRETER = [flydsl_gemm, flydsl_softmax, flydsl_rms_norm, moe_stage2, gluon_gemm_fp8]
