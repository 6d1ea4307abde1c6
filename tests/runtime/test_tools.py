"""Other tools treat a patched module as if the edit had been made on disk."""

import json

import pytest

OPS = """
    import functools

    import torch

    library = torch.library.Library("tools", "FRAGMENT")

    def as_op(function):
        library.define(f"{function.__name__}(Tensor x) -> Tensor")
        library.impl(function.__name__, function, "CPU")
        return lambda x: torch.ops.tools.registered(x)

    def scale(x, n: int = 1):
        return x * 2

    def by_rows(x):
        return x * 2

    def raising(x, case, limit=None):
        return x * 2

    def wrapped(x, n=1):
        return x * 2

    @functools.cache
    def build():
        return 2

    def launch(x):
        return x * build()

    @as_op
    def registered(x):
        return x * 2
"""
RECIPE = """
    [[patch]]
    module = "lib.m"
    function = "scale"
    when = { n = 1 }
    edit = [{ find = "2", replace = "3" }]

    [[patch]]
    module = "lib.m"
    function = "by_rows"
    when = "x.shape[0] < 8 and arch() != 'none'"
    edit = [{ find = "2", replace = "3" }]

    [[patch]]
    module = "lib.m"
    function = "raising"
    when = '''x.shape[3] == 1 if case == 0 else x.size(-2) == 1 if case == 1 else x.shape[0] < limit if case == 2
        else 8 // (x.shape[0] - 4) == 0 if case == 3 else min(limit, 3) == 3 if case == 4 else x.stride(0) == 1'''
    edit = [{ find = "2", replace = "3" }]

    [[patch]]
    module = "lib.m"
    function = "wrapped"
    when = { n = 1 }
    wrap = "around.py:plus_one"

    [[patch]]
    module = "lib.m"
    function = "build"
    launch = { function = "lib.m.launch", when = "x.shape[0] < 8" }
    edit = [{ find = "2", replace = "3" }]

    [[patch]]
    module = "lib.m"
    function = "registered"
    when = "x.shape[0] < 8"
    edit = [{ find = "2", replace = "3" }]
"""
WITH_TORCH = """
    import json, os, torch, kpatch

    if os.environ["WHEN"] == "late":
        import lib.m
    kpatch.apply("r")
    from lib import m

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def first(tensors):
        return [tensor[0].item() for tensor in tensors]

    def model(x):
        return m.scale(x), m.scale(x, 2), m.wrapped(x), m.wrapped(x, n=2)

    def sized(x):
        return m.by_rows(x), m.launch(x)

    def raising(x):
        return [m.raising(x, case) for case in range(6)]

    x, results = torch.ones(4), {}
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    results["compiled"] = [first(compiled(x)) for _ in range(3)][-1], len(graphs)
    results["counts"] = kpatch.status()[0][3:5]
    compiled = torch.compile(sized, fullgraph=True, dynamic=True, backend=backend)
    results["dynamic"] = [first(compiled(torch.ones(rows))) for rows in (3, 4, 9, 10, 5)], len(graphs)
    compiled = torch.compile(raising, fullgraph=True, dynamic=True, backend="eager")
    results["raising"] = [first(compiled(torch.ones(rows))) for rows in (4, 20)]
    ahead = torch.compile(lambda x: (m.scale(x), m.scale(x, 2)), fullgraph=True, backend="eager")
    results["ahead"] = first(ahead.aot_compile(((x,), {}))(x))
    scripted = torch.jit.script(m.scale)
    results["scripted"] = first([scripted(x), scripted(x, 2)])
    results["registered"] = first([m.registered(x), m.registered(torch.ones(9))])
    print(json.dumps(results))
"""


@pytest.mark.parametrize("when", ["early", "late"])
def test_torch(project, when, with_torch):
    project.module("m", OPS)
    project.recipe("r", RECIPE)
    project.write("around.py", "def plus_one(original, *args, **kwargs):\n    return original(*args, **kwargs) + 1\n")
    assert json.loads(with_torch.python(project, WITH_TORCH, WHEN=when)) == {
        "compiled": [[3, 2, 3, 2], 1],
        "counts": [1, 1],
        "dynamic": [[[3, 3], [3, 3], [2, 2], [2, 2], [3, 3]], 3],
        "raising": [[2, 2, 2, 2, 2, 3], [2, 2, 2, 3, 2, 3]],
        "ahead": [3, 2],
        "scripted": [3, 2],
        "registered": [3, 2],
    }


def test_torch_compile_does_not_pass_over_the_guard_of_a_triton_kernel(project, with_torch):
    pytest.importorskip("triton")
    source = """
        import triton

        @triton.jit
        def kernel(x, SIZE):
            x + 1

        def run(x):
            kernel[(1,)](x, 4)
            return x + 1
    """
    project.module("m", source)
    project.simple("r", "1", "2", "kernel", when="{ SIZE = 4 }")
    program = """
        import torch, torch.utils._triton, triton

        torch.utils._triton.has_triton = lambda: True  # As on a GPU
        triton.JITFunction.run = lambda kernel, *args, **options: print("x + 2" in kernel.src)
        from lib import m

        torch.compile(m.run, backend="eager")(torch.ones(4))
        torch._dynamo.reset()
        try:
            torch.compile(m.run, backend="eager", fullgraph=True)(torch.ones(4))
        except torch._dynamo.exc.Unsupported as error:
            print("patch the kernel without a guard" in str(error))
    """
    assert with_torch.python(project, program, KPATCH="r").split() == ["True", "True"]


def test_numba_compiles_both_sides_and_its_cache_follows_the_recipe(project):
    pytest.importorskip("numba")
    project.module("m", "import numba\n@numba.njit(cache=True)\ndef f(n):\n    return 10\ndef g(n):\n    return 10\n")
    project.simple("own", "10", "20", "f", when="{ n = 1 }")
    project.simple("later", "10", "30", "g", when="{ n = 1 }")
    program = "import numba; from lib.m import f, g; g = numba.njit(g); print(f(1), f(2), g(1), g(2))"
    outputs = [project.python(program, KPATCH=recipes) for recipes in ("", "own,later", "")]
    assert outputs == ["10 10 10 10", "20 10 30 10", "10 10 10 10"]


def test_coverage_reports_the_side_that_did_not_run(project):
    pytest.importorskip("coverage")
    project.module("m", "def f(n):\n    return 'old'\n")
    project.simple("r", "'old'", "'new'", when="{ n = 1 }")
    output = project.python("""
        import coverage, kpatch
        kpatch.apply("r")
        measurement = coverage.Coverage(data_file=None)
        with measurement.collect():
            from lib import m
            m.f(1)
        lines = open(m.__file__).read().splitlines()
        print(lines[measurement.analysis(m.__file__)[2][-1] - 1])
    """)
    assert output == "return 'old'"


def test_another_loader_still_instruments_the_module(project):
    project.module("m", "def f():\n    return 'old'\n")
    project.simple("r", "'old'", "'new'")
    program = """
        import sys, lib
        from importlib.machinery import FileFinder, SourceFileLoader

        class Instrumenting(SourceFileLoader):
            def source_to_code(self, data, path):
                return compile(data + b"MARK = 'instrumented'", path, "exec")

        sys.path_importer_cache[lib.__path__[0]] = FileFinder(lib.__path__[0], (Instrumenting, [".py"]))
        from lib import m
        print(m.f(), m.MARK)
    """
    assert project.python(program, KPATCH="r", PYTHONDONTWRITEBYTECODE="1") == "new instrumented"


def test_a_module_finds_its_neighbours_and_what_it_builds(project):
    project.write("csrc/kernel.cu", "beside the package")
    project.write("lib/jit/__init__.py", "")
    project.write("lib/jit/built_before.py", "")
    source = """
        import importlib, os, pathlib

        HERE = pathlib.Path(__file__).resolve().parent

        def f():
            (HERE / "built_now.py").write_text("")
            importlib.invalidate_caches()
            built = [importlib.import_module(f"lib.jit.{name}") for name in ("built_before", "built_now")]
            return "old", (HERE.parents[1] / "csrc/kernel.cu").read_text(), built[0].__file__
    """
    project.module("jit/core", source)
    project.simple("r", '"old"', '"new"', module="jit.core")
    output = project.python("from lib.jit import core; print(*core.f(), sep=';')", KPATCH="r")
    assert output.split(";") == ["new", "beside the package", str(project.folder / "lib/jit/built_before.py")]
    assert not (project.folder / "lib/jit/built_now.py").exists()


@pytest.mark.parametrize("folder", ["csrc", "aiter_meta/csrc"])
def test_csrc_is_found_in_a_checkout_and_in_a_wheel(project, folder):
    project.write("aiter/__init__.py", f"import sys; sys.path.insert(0, {str((project.folder / folder).parent)!r})")
    project.write(f"{folder}/tools/m.py", "def f():\n    return 'old'\n")
    project.recipe("r", "[[patch]]\nmodule = 'csrc.tools.m'\nedit = [{ find = '\"old\"', replace = '\"new\"' }]")
    assert project.kpatch("check", "r", "--source", project.folder).returncode == 0
    assert project.python("import kpatch; kpatch.apply('r'); import aiter, csrc.tools.m as m; print(m.f())") == "new"
