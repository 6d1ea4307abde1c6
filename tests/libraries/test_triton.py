"""Triton kernels: on a GPU where there is one, and otherwise in the emulator."""

import sys

import pytest
import torch

KERNELS = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def bias(x):
        return x + 10

    @triton.jit
    def kernel(out, SIZE: tl.constexpr):
        index = tl.arange(0, SIZE)
        tl.store(out + index, bias(index) + 100)

    def run(size=4):
        out = torch.zeros(size, dtype=torch.int32, device="cuda")
        kernel[(1,)](out, SIZE=size)
        return out
"""
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


@pytest.fixture
def kernels(project, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    project.module("m", KERNELS)
    project.simple("kernel", "100", "200", "kernel", when="{ SIZE = 4 }")
    project.simple("helper", "10", "20", "bias")
    project.write("work.py", "from lib import m\ndef inputs(size=4): return size\ndef call(size): return m.run(size)")
    return project


def test_edits_before_and_after_the_first_launch(kernels):
    program = """
        import kpatch
        from lib import m

        def show():
            print(m.run(4)[0].item(), m.run(8)[0].item())

        show()
        kpatch.revert()
        show()
        for name in ("helper", "kernel"):
            kpatch.apply(name)
            show()
    """
    options = ["-p", "kernel"] if HAS_GPU else ["-p", "kernel", "--emulate"]
    done = kernels.kpatch("run", *options, "--", sys.executable, kernels.write("script.py", program))
    assert done.stdout.splitlines() == ["210 110", "110 110", "120 120", "220 120"]


def test_the_cache_key_covers_the_patched_text(kernels):
    program = """
        import linecache
        import kpatch
        from lib import m

        keys = [m.kernel.cache_key]
        with kpatch.apply("helper"):
            linecache.clearcache()
            keys.append(m.kernel.cache_key)
            assert "x + 20" in m.bias.src
        print(keys[0] != keys[1], keys[0] == m.kernel.cache_key)
    """
    assert kernels.python(program) == "True True"


def checked(project, name, replace):
    path = project.simple(name, "bias(index) + 100", replace, "kernel", when="{ SIZE = 4 }")
    with open(path, "a") as file:
        file.write('\n[check]\nworkload = "work.py"\noutside = [{ size = 8 }]\n')
    return path


@pytest.mark.parametrize("on", ["cpu", pytest.param("gpu", marks=needs_gpu)])
def test_verify(kernels, on):
    right = checked(kernels, "right", "bias(index) + 99 + tl.num_programs(0)")
    wrong = checked(kernels, "wrong", "bias(index) + 100 + (index >> 1)")
    right, wrong = kernels.verify_all(right, wrong, "--on", on)
    assert (right["verdict"], right["cases"][-1]["code"]) == ("pass", "original's")
    assert "the outputs differ" in wrong["failures"][0]


@needs_gpu
def test_bench(kernels):
    done = kernels.kpatch("bench", checked(kernels, "same", "100 + bias(index)"))
    assert done.returncode == 0
    assert "geometric mean" in done.stdout


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
@pytest.mark.parametrize("command", [["bench"], ["verify", "--on", "gpu"]])
def test_without_a_gpu(kernels, command):
    done = kernels.kpatch(*command, checked(kernels, "same", "100 + bias(index)"))
    assert done.returncode == 3
    assert "GPU" in done.stdout + done.stderr
