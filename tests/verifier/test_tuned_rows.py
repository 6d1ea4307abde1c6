"""Each row of a `[[table]]` must have been looked up."""

import pytest

CORE = """
    import os
    ROOT = os.path.dirname(os.path.dirname(__file__))
    AITER_CONFIG_GEMM = os.getenv("AITER_CONFIG_GEMM", f"{ROOT}/configs/tuned_gemm.csv")
    AITER_CONFIG_OTHER = os.getenv("AITER_CONFIG_OTHER", f"{ROOT}/configs/tuned_other.csv")
    compile_ops = None
"""
WITH_PANDAS = """
    import pandas
    from aiter.jit import core

    def gemm(x):
        rows = pandas.read_csv(core.AITER_CONFIG_GEMM).set_index(["cu_num", "M", "bias"]).to_dict("index")
        return x + rows.get((256, len(x), False))["splitK"] / 1e9
"""
WITH_CSV = """
    import csv
    from aiter.jit import core

    def gemm(x):
        with open(core.AITER_CONFIG_GEMM) as file:
            return x + sum(int(row["splitK"]) for row in csv.DictReader(file)) / 1e9
"""
WORKLOAD = "import numpy\nfrom aiter.ops import gemm as call\ninputs = lambda: numpy.random.rand(16)"
CHECK = '[check]\nworkload = "work.py"\ntolerance = 0.01'


@pytest.fixture(autouse=True)
def aiter(project):
    for path in ("__init__.py", "jit/__init__.py"):
        project.write(f"aiter/{path}", "")
    project.write("aiter/jit/core.py", CORE)
    for name in ("gemm", "other"):
        project.write(f"aiter/configs/tuned_{name}.csv", "cu_num,M,bias,splitK\n256,16,False,0\n256,32,False,0\n")
        project.write(f"aiter/configs/untuned_{name}.csv", "M,bias\n")
    project.write("work.py", WORKLOAD)


def section(table, condition):
    return f'[[table]]\nname = "tuned_{table}"\nwhere = "{condition}"\nset = {{ splitK = 2 }}\n'


def test_rows_and_tables_that_no_case_looks_up_are_named(project, verify):
    project.write("aiter/ops.py", WITH_PANDAS)
    report = verify(project.recipe("rows", section("gemm", "M >= 16") + section("other", "M == 16") + CHECK))
    assert report.doubts == [
        "recipe 'rows', table 1: the target never read the row cu_num=256 M=32",
        "recipe 'rows', table 2: the target never read the row cu_num=256 M=16",
    ]


def test_a_target_that_goes_through_the_file_itself_has_read_every_row(project, verify):
    project.write("aiter/ops.py", WITH_CSV)
    assert verify(project.recipe("rows", section("gemm", "M >= 16") + CHECK)).verdict == "pass"
