"""The runtime on the real aiter."""

import json
import sys

from support import ROOT, flydsl_path

V14, V20 = "v0.1.14", "v0.1.20.post1"

FUSED_MOE = f"""
    import hashlib, json, runpy, sys
    import kpatch  # For the emulator, which stands in for the GPU
    from kpatch.libraries import stand_ins

    if sys.argv[1] == "export":
        from patches import status
    else:
        kpatch.apply("moe-picked-kernels")
        status = kpatch.status
    with kpatch.emulate(check=False):
        import torch

        workload = runpy.run_path({str(ROOT / "verify/fused-moe.py")!r})
        torch.manual_seed(0)
        inputs = workload["inputs"](tokens=65, inter_dim=512)
        inputs = {{name: value.cuda() if hasattr(value, "cuda") else value for name, value in inputs.items()}}
        with stand_ins.recording() as calls:
            output = workload["call"](**inputs).cpu().float()
    digest = hashlib.sha256(output.numpy().tobytes()).hexdigest()
    print(json.dumps([sorted(map(repr, calls)), digest, bool(output.any()), list(map(str, status()))]))
"""
CACHE_KEYS = """
    import json, kpatch
    from kpatch.libraries.aiter import without_rocm

    without_rocm.import_only_kernels()
    with kpatch.emulate(check=False):
        from aiter.ops.flydsl.kernels.mixed_moe_gemm_2stage import compile_mixed_moe_gemm2
        from flydsl.compiler import jit_function

        keys = []
        for out_dtype in ("bf16", "fp8"):
            launcher = compile_mixed_moe_gemm2(
                model_dim=1024, inter_dim=512, experts=12, topk=9, tile_m=64, tile_n=128, tile_k=256,
                doweight_stage2=True, a_dtype="fp4", b_dtype="fp4", out_dtype=out_dtype, accumulate=False,
            )
            launcher._ensure_cache_manager()
            keys.append([jit_function._jit_function_cache_key(launcher.func), getattr(launcher, "_kpatch_salt", "")])
    print(json.dumps(keys))
"""


def test_an_export_gives_the_kernels_and_the_output_of_apply(project, aiter_at):
    source = aiter_at(V14)
    assert project.kpatch("export", "moe-picked-kernels", "--source", source, "-o", "patches.py").returncode == 0
    alone = project.run(sys.executable, "-S", "-c", "import patches; print(patches.status())", path=str(source))
    assert "iter115: armed" in alone.stdout, alone.stderr
    program = project.write("moe.py", FUSED_MOE)
    results = []
    for way in ("export", "apply"):
        done = project.run(sys.executable, program, way, path=f"{source}:{ROOT / 'verify'}:{flydsl_path('0.1.7')}")
        assert done.returncode == 0, done.stderr
        results.append(json.loads(done.stdout.splitlines()[-1]))
    _, _, has_values, status = results[0]
    assert results[0] == results[1]
    assert has_values
    assert any("moe-picked-kernels: live" in line and "patched 1" in line for line in status), status


def test_a_kernel_outside_the_guard_keeps_stocks_cache_key(project, aiter_at):
    path = f"{aiter_at(V20)}:{flydsl_path('0.3.1')}"
    stock, patched = (
        json.loads(project.python(CACHE_KEYS, path=path, KPATCH=recipe).splitlines()[-1])
        for recipe in ("", "fp8-scale-fix")
    )
    assert patched[0] == stock[0]
    assert patched[1][1] != stock[1][1]
