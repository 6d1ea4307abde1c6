"""Triton and FlyDSL kernels behind a command: in a function, launched by the test itself, and given bare addresses."""

TRITON = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def double(x, y, count, HAS_BIAS: tl.constexpr):
        index = tl.arange(0, 128)
        value = tl.load(x + index, mask=index < count) * 2
        if HAS_BIAS:
            value += 1
        tl.store(y + index, value, mask=index < count)

    def f(x):
        y = torch.empty_like(x)
        double[(1,)](x, y, len(x), False)
        return y
"""
TRITON_SCRIPT = """
    import torch
    from lib import m

    x = torch.randn(100, device="cuda")
    torch.testing.assert_close(m.f(x), 2 * x, atol=0.1, rtol=0.1)
    m.double[(1,)](x, torch.empty_like(x), 50, False)
"""
FLYDSL = """
    import flydsl.compiler as flyc
    import flydsl.expr as fx
    import torch

    from kpatch.demo import hardware as hw

    def build():
        @flyc.kernel
        def fill(address: fx.Int64):
            lane = fx.Int32(fx.thread_idx.x)
            hw.store(lane + 1, address + fx.Int64(lane * 4))

        @flyc.jit
        def launch(address: fx.Int64, stream: fx.Stream):
            fill(address).launch(grid=(1, 1, 1), block=(64, 1, 1), stream=stream)

        return launch

    def run(launch, address):
        launch(address, torch.cuda.current_stream())
"""
FLYDSL_SCRIPT = """
    import torch
    from lib import m

    launch = m.build()
    out = torch.zeros(64, dtype=torch.int32, device="cuda")
    for _ in range(100):
        m.run(launch, out.data_ptr())
    launch(out.zero_().data_ptr(), torch.cuda.current_stream())
"""


def test_triton(project):
    project.module("m", TRITON)
    project.write("script.py", TRITON_SCRIPT)
    edits = {
        "right": ("$VALUE * 2", "$VALUE * 4 * 0.5", {"when": "{ HAS_BIAS = false }"}),
        "tolerated": ("$VALUE * 2", "$VALUE * 2.01", {}),
        "unmasked": ("tl.load($POINTER, mask=$_)", "tl.load($POINTER)", {}),
        "unreached": ("value += 1", "value += 2", {}),
    }
    recipes = [project.simple(name, find, replace, "double", **keys) for name, (find, replace, keys) in edits.items()]
    right, tolerated, unmasked, unreached = project.verify_all(*recipes, "--on", "cpu", "--", "python", "script.py")
    assert right["verdict"] == "pass"
    assert [each["case"] for each in right["cases"]] == ["f(float32[100])", "double(float32[100], float32[100])"]
    assert len(tolerated["failures"]) == 2
    assert "new finding: out-of-bounds" in unmasked["failures"][0]
    assert (unreached["verdict"], unreached["missing"][0]) == ("inconclusive", "every edit ran")


def test_flydsl_with_a_bare_address(project):
    project.module("m", FLYDSL)
    project.write("script.py", FLYDSL_SCRIPT)
    right = project.simple("right", "lane + 1", "lane + 1 + fx.Int32(fx.block_idx.x)", "build")
    wrong = project.simple("wrong", "lane + 1", "lane + 1 + lane // 63", "build")
    right, wrong = project.verify_all(right, wrong, "--on", "cpu", "--", "python", "script.py")
    assert right["verdict"] == "pass"
    assert len(right["cases"]) <= 4
    assert [each.partition("(")[0] for each in wrong["failures"] if "1 of 64 values" in each] == ["run", "fill_0"]
