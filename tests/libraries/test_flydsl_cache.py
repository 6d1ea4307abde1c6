"""FlyDSL's real keys and disk cache. Only the linker and the launch, which need ROCm, are left out."""

import json
from pathlib import Path

import pytest
from support import FLYDSL_VERSIONS, flydsl_path

KERNELS = """
    import functools

    import flydsl.compiler as flyc
    import flydsl.expr as fx

    from lib import helpers

    @functools.cache
    def build(size):
        grid = [3001]

        @flyc.kernel
        def kernel(x: fx.Int32):
            fx.printf("{} {}", x + 1001, helpers.Shared.bias(x) + size)

        @flyc.jit
        def launch(x: fx.Int32):
            kernel(x).launch(grid=(grid[0], 1, 1), block=(64, 1, 1))

        return launch

    def run(size):
        build(size)(7)
"""
HARNESS = """
    import json, linecache, re
    from flydsl._mlir import ir
    from flydsl.compiler import jit_function
    import kpatch

    launched, compiled = [], []

    def compile_module(traced, **options):
        compiled.append(1)
        return ir.Module.parse(str(traced))

    jit_function.MlirCompiler.compile = staticmethod(compile_module)
    jit_function.CompiledArtifact._get_func_exe = lambda self: lambda packed: launched.append(self._ir_text)

    def run(size=1):
        from lib import kernels

        linecache.clearcache()
        compiled.clear()
        kernels.run(size)
        print(json.dumps([sorted({*map(int, re.findall(r"\\b[1-4]00[12]\\b(?= :)", launched.pop()))}), len(compiled)]))
"""
STOCK = [1001, 2001, 3001]


@pytest.fixture(params=FLYDSL_VERSIONS)
def launches(request, project, tmp_path, with_torch):
    """Runs steps in a new process; for each launch, the constants in its code and whether it was compiled."""
    project.module("kernels", KERNELS)
    project.module("helpers", "class Shared:\n    @staticmethod\n    def bias(x):\n        return x + 2001\n")
    project.write("harness.py", HARNESS)
    guard = {"when": "{ size = 1 }", "clears": '["lib.kernels.build"]'}
    project.simple("kernel", "1001", "1002", "build", "kernels", **guard)
    project.simple("builder", "3001", "3002", "build", "kernels", **guard)
    project.simple("helper", "2001", "2002", "Shared.bias", "helpers")
    project.recipe(
        "compiler",
        """
        [[patch]]
        module = "flydsl.compiler.kernel_function"
        function = "KernelLauncher.launch"
        edit = [{ find = "_normalize_dim(grid)", replace = "_normalize_dim((4002, 1, 1))" }]
        """,
    )
    variables = {
        "path": flydsl_path(request.param),
        "FLYDSL_RUNTIME_CACHE_DIR": str(tmp_path / "stock"),
        "KPATCH_CACHE_DIR": str(tmp_path / "own"),
        "ARCH": "gfx950",
        "FLYDSL_GPU_ARCH": "gfx950",
    }

    def run(steps, **more):
        output = with_torch.python(project, f"from harness import *\n{steps}", **variables, **more)
        return [tuple(json.loads(line)) for line in output.splitlines()]

    assert run("run(1); run(2)") == [(STOCK, 1), (STOCK, 1)]
    return run


PATCHED = {
    "kernel": [1002, 2001, 3001],
    "builder": [1001, 2001, 3002],
    "helper": [1001, 2002, 3001],
    "compiler": [1001, 2001, 4002],
}


def test_each_kind_of_edit_gets_past_a_warm_cache_and_leaves_it_alone(launches, tmp_path):
    def stock_files():
        return {path: path.read_bytes() for path in Path(tmp_path, "stock").rglob("*.pkl")}

    before = stock_files()
    assert len(before) == 2
    for recipe, constants in PATCHED.items():
        outside = (STOCK, 0) if recipe in ("kernel", "builder") else (constants, 1)
        assert launches("run(1); run(2)", KPATCH=recipe) == [(constants, 1), outside], recipe
    assert launches("run(1)", KPATCH="builder") == [(PATCHED["builder"], 0)]
    assert launches("run(1); run(2)") == [(STOCK, 0), (STOCK, 0)]
    assert stock_files() == before


def test_apply_and_revert_after_the_kernel_has_run(launches):
    steps = "".join(f"kpatch.apply({name!r}); run(); kpatch.revert(); run()\n" for name in PATCHED)
    expected = [each for constants in PATCHED.values() for each in (constants, STOCK)]
    assert [constants for constants, _ in launches(f"run()\n{steps}")] == [STOCK, *expected]


@pytest.mark.parametrize("launches", ["installed"], indirect=True)
def test_a_patch_that_may_not_be_compiled_raises(launches):
    assert launches("run(2)", KPATCH="builder", FLYDSL_RUNTIME_RUN_ONLY="1") == [(STOCK, 0)]
    with pytest.raises(AssertionError, match="FLYDSL_RUNTIME_RUN_ONLY=1 forbids"):
        launches("run(1)", KPATCH="builder", FLYDSL_RUNTIME_RUN_ONLY="1")


@pytest.mark.parametrize("launches", ["0.3.1"], indirect=True)
def test_a_patch_that_no_kernel_reaches_leaves_the_cache_alone(launches, project):
    project.simple("host", "7", "8", "run", "kernels")
    assert launches("run()", KPATCH="host") == [(STOCK, 0)]


@pytest.mark.parametrize("launches", ["0.3.1"], indirect=True)
def test_a_helper_that_a_recipe_creates_is_part_of_the_key(launches, project):
    recipe = """
        [[patch]]
        module = "lib.extra"
        create = "def bias(x): return x + VALUE"

        [[patch]]
        module = "lib.kernels"
        edit = [{ before = "from lib import extra" }, { find = "x + 1001", replace = "extra.bias(x)" }]
    """
    for value in (1002, 4001):
        project.recipe("helped", recipe.replace("VALUE", str(value)))
        assert launches("run()", KPATCH="helped") == [(sorted([value, 2001, 3001]), 1)]
