"""`run --emulate` on a program that knows nothing of kpatch."""

import sys

import pytest

PROGRAM = """
    import sys

    import flydsl.compiler as flyc
    import flydsl.expr as fx
    import torch

    @flyc.kernel
    def double(x: fx.Tensor):
        x[fx.thread_idx.x] = x[fx.thread_idx.x] * 2

    @flyc.jit
    def twice(x: fx.Tensor):
        double(x).launch(grid=(1, 1, 1), block=(64, 1, 1))
        double(x).launch(grid=(1, 1, 1), block=(64, 1, 1))

    x = torch.ones(int(sys.argv[1]), device="cuda")
    twice(x)
    torch.cuda.synchronize()
    print(x.is_cuda, x.cpu().sum().item(), torch.cuda.get_device_properties(0).gcnArchName[:6])
"""


@pytest.mark.parametrize("arch", ["gfx950", "gfx942"])
def test_an_unchanged_program_runs(project, arch):
    done = project.kpatch("run", "--emulate", "--arch", arch, "--", sys.executable, project.write("p.py", PROGRAM), 64)
    assert (done.returncode, done.stdout) == (0, f"True 256.0 {arch}\n")


def test_it_ends_with_the_findings(project):
    done = project.kpatch("run", "--emulate", "--", sys.executable, project.write("p.py", PROGRAM), 60)
    assert (done.returncode, done.stdout) == (1, "True 240.0 gfx950\n")
    for part in ("out-of-bounds", "x (240 bytes), offset 240", "wave 0, lane 60", "p.py:9"):
        assert part in done.stderr
