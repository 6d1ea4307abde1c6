"""Triton and FlyDSL kernels behind a command: in a function, launched by the test itself, and given bare addresses."""

from support import edit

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
        if not HAS_BIAS:
            LIMIT: tl.constexpr = 70
        if count > 1000:
            value += 5
        if count > LIMIT:
            value -= 0.01
        tl.store(y + index, value, mask=index < count)

    @triton.autotune([triton.Config({"SIZE": 64}), triton.Config({"SIZE": 128})], key=[])
    @triton.jit
    def fill(y, SIZE: tl.constexpr):
        tl.store(y + tl.arange(0, 64), 3.0)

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
    settled_by_the_compiler = [edit("70", "80"), edit("value -= 0.01", "value += -0.01")]
    never_taken = [edit("value += 1", "value += 2"), edit("value += 5", "value += 6")]
    edits = {
        "right": [edit("$VALUE * 2", "$VALUE * 4 * 0.5"), *settled_by_the_compiler],
        "wrong": [edit("tl.load($POINTER, mask=$_) * 2", "tl.load($POINTER) * 2.01")],
        "unreached": [edit("$VALUE * 2", "$VALUE * (3 if HAS_BIAS else 2)"), *never_taken],
    }
    header = 'module = "lib.m"\nfunction = "double"\nwhen = { HAS_BIAS = false }'
    recipes = [project.planted(header, edits[name], 'command = ["python", "script.py"]', name) for name in edits]
    right, wrong, unreached = project.verify_all(*recipes, "--on", "cpu")
    assert right["verdict"] == "pass"
    assert [each["case"] for each in right["cases"]] == ["f(float32[100])", "double(float32[100], float32[100])"]
    assert sum("the outputs differ" in each for each in wrong["failures"]) == 2
    assert f"at {project.folder}/lib/m.py:8" in "".join(each for each in wrong["failures"] if "out-of-bounds" in each)
    places = [each.splitlines()[1].split("m.py:")[1] for each in unreached["doubts"] if "no case ran" in each]
    assert places == ["8  3", "10  value += 2", "14  value += 6"]


def test_an_old_finding_is_not_new_in_a_case_that_only_the_patch_takes(project, verify):
    stray = TRITON.replace("index, mask=index < count) * 2", "index) * 2")
    project.module("m", stray.replace("y = torch.empty_like(x)", "assert len(x) > 60\n        y = torch.empty_like(x)"))
    calls = "for size in (100, 50):\n    assert m.f(torch.ones(size, device='cuda')).min() > 1.9"
    project.write("script.py", f"import torch\nfrom lib import m\n{calls}")
    report = verify(project.simple("fix", "len(x) > 60", "len(x) > 0"), "python", "script.py")
    assert report.verdict == "pass"
    assert "the original has a finding: out-of-bounds" in "".join(report.notes)


def test_an_autotuned_kernel_runs_in_its_other_configurations(project, verify):
    project.module("m", TRITON)
    workload = "import torch\nfrom lib import m\ninputs = lambda: torch.zeros(64)\ncall = lambda y: m.fill[(1,)](y)"
    project.write("work.py", workload + " and None")
    change = edit("tl.store($$$)", "tl.store(y + 63 - tl.arange(0, 64), 3.0 + SIZE // 128)")
    report = verify(project.planted('module = "lib.m"\nfunction = "fill"', [change], 'workload = "work.py"'))
    assert report.failures[0].startswith("defaults with SIZE: 128")


def test_flydsl_with_a_bare_address(project):
    project.module("m", FLYDSL)
    project.write("script.py", FLYDSL_SCRIPT)
    right = project.simple("right", "lane + 1", "lane + 1 + fx.Int32(fx.block_idx.x)", "build")
    wrong = project.simple("wrong", "lane + 1", "lane + 1 + lane // 63", "build")
    right, wrong = project.verify_all(right, wrong, "--on", "cpu", "--", "python", "script.py")
    assert right["verdict"] == "pass"
    assert len(right["cases"]) <= 4
    assert [each.partition("(")[0] for each in wrong["failures"] if "1 of 64 values" in each] == ["run", "fill_0"]
