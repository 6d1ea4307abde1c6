"""Plants seeded faults in real kernels, and verifies each through upstream's own test.

    KPATCH_AITER_REPO=... KPATCH_FLYDSL_CHECKOUT=... python benchmarks/mutants.py RESULTS [COUNT]

flydsl 0.3.1 must be the one that Python imports. Results stay in the folder RESULTS, and a second run goes on where the
first stopped. Each mutant is also written to disk and run by `plain_run`, which says whether any memory differs.
"""

import ast
import copy
import json
import math
import os
import random
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import plain_run
import warm_pytest
from measure import header, required, row, unpack_aiter

from kpatch.verifier.options import Options
from kpatch.verifier.verify import verifier


class Kernel(NamedTuple):
    checkout: str
    module: str
    name: str
    test: str


def triton(module, name, test):
    return Kernel("aiter", f"aiter.ops.triton._triton_kernels.{module}", name, f"op_tests/triton_tests/{test}")


KERNELS = [
    Kernel("flydsl", "kernels.norm.softmax_kernel", "softmax_kernel", "tests/kernels/test_softmax.py"),
    Kernel("flydsl", "kernels.norm.rmsnorm_kernel", "rmsnorm_kernel", "tests/kernels/test_rmsnorm.py::test_rmsnorm"),
    Kernel(
        "flydsl", "kernels.norm.layernorm_kernel", "layernorm_kernel", "tests/kernels/test_layernorm.py::test_layernorm"
    ),
    Kernel(
        "flydsl",
        "kernels.norm.rmsnorm_kernel",
        "fused_add_rmsnorm_kernel",
        "tests/kernels/test_rmsnorm.py::test_fused_add_rmsnorm",
    ),
    Kernel(
        "flydsl",
        "kernels.norm.layernorm_kernel",
        "layernorm_quant_kernel",
        "tests/kernels/test_layernorm.py::test_layernorm_dynamicquant",
    ),
    triton("softmax", "_softmax_kernel_online", "test_softmax.py"),
    triton("quant.quant", "_mxfp4_quant_op", "quant/test_quant_mxfp4.py::test_dynamic_mxfp4_quant"),
    triton("normalization.rmsnorm", "_rms_norm_kernel", "normalization/test_rmsnorm.py::test_rmsnorm"),
    triton("normalization.norm", "_layernorm_kernel", "normalization/test_layernorm.py::test_layernorm"),
    triton("fusions.fused_qk_concat", "_unit_rope_cat", "fusions/test_fused_qk_concat.py::test_qk_rope_cat"),
]
VARIABLES = {
    "AITER_TRITON_ONLY": "1",
    "ROCDSL_SOFTMAX_SHAPES": "8,2048,bf16;4,1000,f32",
    "ROCDSL_RMSNORM_SHAPES": "8,4096,bf16;4,1000,f32",
    "ROCDSL_LAYERNORM_SHAPES": "8,8192,bf16;4,1000,f32",
}
OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod}
OTHER_OPERATOR |= {ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr, ast.LShift: ast.RShift, ast.RShift: ast.LShift}
OTHER_COMPARISON = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq}


class Mutant(NamedTuple):
    kind: str
    statement: ast.stmt
    replacement: str


def mutations(statement):
    """Each way to plant one fault in a simple statement."""
    yield Mutant("a dropped statement", statement, "pass")
    for position in range(len(list(ast.walk(statement)))):
        changed = copy.deepcopy(statement)
        if kind := mutate(list(ast.walk(changed))[position]):
            yield Mutant(kind, statement, ast.unparse(changed))


def mutate(node):
    if isinstance(node, (ast.BinOp, ast.AugAssign)) and type(node.op) in OTHER_OPERATOR:
        node.op = OTHER_OPERATOR[type(node.op)]()
        return "an operator"
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        node.value += 1
        return "a constant"
    if isinstance(node, ast.Compare) and type(node.ops[0]) in OTHER_COMPARISON:
        node.ops[0] = OTHER_COMPARISON[type(node.ops[0])]()
        return "a mask"
    if isinstance(node, ast.Call) and any(keyword.arg == "mask" for keyword in node.keywords):
        node.keywords = [keyword for keyword in node.keywords if keyword.arg not in ("mask", "other")]
        return "a mask"
    return None


def simple_statements(function):
    kinds = (ast.Assign, ast.AugAssign, ast.Expr)
    statements = [node for node in ast.walk(function) if isinstance(node, kinds)]
    return sorted(statements, key=lambda node: node.lineno)


class Subject:
    """One kernel, with the mutants of those of its statements that its test runs."""

    def __init__(self, kernel, folder, pytest):
        self.kernel = kernel
        self.pytest = pytest
        self.checkout = folder / kernel.checkout
        self.scratch = folder / f"{kernel.checkout}-mutated"
        self.file = Path(*kernel.module.split(".")).with_suffix(".py")
        self.source = (self.checkout / self.file).read_text()
        self.arguments = [kernel.test, "-q", "-p", "small_cases", "--cases-of-each=3"]
        self.original = self.run_on_disk(self.source)
        if not self.original.all_passed:
            sys.exit(f"{kernel.test} does not pass unchanged")
        tree = ast.parse(self.source)
        function = next(node for node in ast.walk(tree) if getattr(node, "name", "") == kernel.name)
        self.statements = simple_statements(function)
        self.mutants = self._shuffled_mutants()

    def _shuffled_mutants(self):
        """The kinds take turns."""
        path = os.path.realpath(self.scratch / self.file)
        by_kind = {}
        for statement in self.statements:
            if any((path, line) in self.original.lines for line in range(statement.lineno, statement.end_lineno + 1)):
                for mutant in mutations(statement):
                    by_kind.setdefault(mutant.kind, []).append(mutant)
        generator = random.Random(self.kernel.name)
        ranked = []
        for mutants in by_kind.values():
            generator.shuffle(mutants)
            ranked += enumerate(mutants)
        return [mutant for _, mutant in sorted(ranked, key=lambda each: each[0])]

    def run_on_disk(self, source):
        (self.scratch / self.file).write_text(source)
        try:
            return plain_run.run(self.scratch, self.arguments)
        finally:
            (self.scratch / self.file).write_text(self.source)

    def mutated_source(self, mutant):
        lines = self.source.splitlines(keepends=True)
        indent = " " * mutant.statement.col_offset
        lines[mutant.statement.lineno - 1 : mutant.statement.end_lineno] = [f"{indent}{mutant.replacement}\n"]
        return "".join(lines)

    def recipe(self, mutant):
        alike = [each for each in self.statements if ast.dump(each) == ast.dump(mutant.statement)]
        edit = {"in": self.kernel.name, "find": ast.unparse(mutant.statement), "count": len(alike)}
        edit["nth"] = alike.index(mutant.statement) + 1
        edit |= {"delete": True} if mutant.replacement == "pass" else {"replace": mutant.replacement}
        lines = ["[[patch]]", f"module = {json.dumps(self.kernel.module)}", "[[patch.edit]]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in edit.items()]
        lines += ["[check]", f"command = {json.dumps([*self.pytest, *self.arguments])}"]
        return "\n".join(lines)


def try_mutant(subject, mutant, checker, recipe):
    """None for one that the static checks refuse, such as a dropped assignment that leaves a name undefined."""
    recipe.write_text(subject.recipe(mutant))
    report = checker.verify(str(recipe))
    if report.state != "applies":
        return None
    plain = subject.run_on_disk(subject.mutated_source(mutant))
    return {
        "kernel": subject.kernel.name,
        "kind": mutant.kind,
        "line": mutant.statement.lineno,
        "replacement": mutant.replacement,
        "verdict": report.verdict,
        "why": [*report.failures, *report.doubts][:2],
        "differs": not plain.has_ended or plain.memory != subject.original.memory,
        "test passes": plain.all_passed,
    }


def prepare(folder):
    if not (folder / "aiter").exists():
        unpack_aiter("v0.1.20.post1", folder / "aiter", "op_tests", "csrc/cpp_itfs")
    if not (folder / "flydsl").exists():
        checkout = Path(required("KPATCH_FLYDSL_CHECKOUT", "a checkout of FlyDSL v0.3.1"))
        for part in ("kernels", "tests"):
            shutil.copytree(checkout / part, folder / "flydsl" / part, copy_function=shutil.copyfile)
    for name in ("aiter", "flydsl"):
        shutil.copytree(folder / name, folder / f"{name}-mutated", dirs_exist_ok=True, copy_function=shutil.copyfile)


def run_kernel(kernel, folder, count, pytest):
    path = folder / f"{kernel.name}.json"
    results = json.loads(path.read_text()) if path.exists() else []
    if len([each for each in results if each]) >= count:
        return results
    subject = Subject(kernel, folder, pytest)
    with verifier(Options(str(subject.checkout), "cpu", progress=lambda text: None)) as checker:
        for mutant in subject.mutants[len(results) :]:
            results.append(try_mutant(subject, mutant, checker, folder / "mutant.toml"))
            path.write_text(json.dumps(results, indent=1))
            if len([each for each in results if each]) >= count:
                break
    return results


def print_row(name, results):
    verdicts = Counter(each["verdict"] for each in results)
    different = [each for each in results if each["differs"]]
    missed_by_test = [each for each in different if each["test passes"]]
    missed_by_verify = [each for each in different if each["verdict"] == "pass"]
    counts = [verdicts[verdict] for verdict in ("fail", "inconclusive", "pass")]
    row(name, len(results), *counts, len(different), len(missed_by_test), len(missed_by_verify))


def main(folder, count=200):
    folder = Path(folder).absolute()
    folder.mkdir(exist_ok=True)
    prepare(folder)
    here = os.path.dirname(os.path.abspath(__file__))
    os.environ.update(
        VARIABLES,
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONPATH=os.pathsep.join(filter(None, [here, os.environ.get("PYTHONPATH")])),
    )
    header(
        "kernel", "mutants", "fail", "inconclusive", "pass", "memory differs", "of those, test passes", "verify passes"
    )
    everything = []
    with warm_pytest.serving(str(folder / "pytest.socket")) as pytest:
        for number, kernel in enumerate(KERNELS):
            share = math.ceil((int(count) - len(everything)) / (len(KERNELS) - number))
            results = [each for each in run_kernel(kernel, folder, share, pytest) if each][:share]
            print_row(f"`{kernel.name}`", results)
            everything += results
    print_row("All", everything)


if __name__ == "__main__":
    main(*sys.argv[1:])
