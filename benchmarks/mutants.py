"""Plants seeded faults in real kernels, and verifies each through upstream's own test.

    KPATCH_AITER_REPO=... KPATCH_FLYDSL_CHECKOUT=... python benchmarks/mutants.py RESULTS [COUNT]

flydsl 0.3.1 and the triton that aiter pins must be the ones that Python imports. A mutant changes one statement, or one
condition, that the test runs. It is also written to disk and run by `plain_run`, which says whether any memory differs.
Results stay in the folder RESULTS, and a second run goes on where the first stopped.
"""

import ast
import copy
import gc
import importlib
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
import small_cases
import warm_pytest
from measure import header, required, results_folder, row, unpack_aiter
from triton.runtime.cache import triton_key

from kpatch.verifier.options import Options
from kpatch.verifier.verify import verifier


class Kernel(NamedTuple):
    checkout: str
    module: str
    name: str
    test: str


def triton_kernel(module, name, test):
    return Kernel("aiter", f"aiter.ops.triton._triton_kernels.{module}", name, f"op_tests/triton_tests/{test}")


def flydsl_kernel(module, name, test):
    return Kernel("flydsl", f"kernels.{module}", name, f"tests/kernels/{test}")


KERNELS = [
    triton_kernel("softmax", "_softmax_kernel_online", "test_softmax.py"),
    triton_kernel("quant.quant", "_mxfp4_quant_op", "quant/test_quant_mxfp4.py::test_dynamic_mxfp4_quant"),
    triton_kernel("normalization.rmsnorm", "_rms_norm_kernel", "normalization/test_rmsnorm.py::test_rmsnorm"),
    triton_kernel("fusions.fused_qk_concat", "_unit_rope_cat", "fusions/test_fused_qk_concat.py::test_qk_rope_cat"),
    triton_kernel(
        "gemm.basic.gemm_a16w16", "_gemm_a16_w16_kernel", "gemm/basic/test_gemm_a16w16.py::test_gemm_a16_w16"
    ),
    triton_kernel(
        "attention.pa_decode", "_paged_attn_decode_v1_wo_dot_kernel", "attention/test_pa_decode.py::test_paged_attn"
    ),
    flydsl_kernel("norm.softmax_kernel", "softmax_kernel", "test_softmax.py"),
    flydsl_kernel("norm.rmsnorm_kernel", "rmsnorm_kernel", "test_rmsnorm.py::test_rmsnorm"),
    flydsl_kernel("norm.layernorm_kernel", "layernorm_kernel", "test_layernorm.py::test_layernorm"),
    Kernel(
        "aiter",
        "aiter.ops.flydsl.kernels.silu_and_mul_fq",
        "silu_and_mul_fq_kernel",
        "op_tests/flydsl_tests/test_silu_and_mul_fq.py",
    ),
]
TRYING_SECONDS = 8
QUICK_SECONDS = 0.7
MOST_CASES = 2
VARIABLES = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "ROCDSL_SOFTMAX_SHAPES": "8,2048,bf16;4,1000,f32",
    "ROCDSL_RMSNORM_SHAPES": "8,4096,bf16;4,1000,f32",
    "ROCDSL_LAYERNORM_SHAPES": "8,8192,bf16;4,1000,f32",
}
IMPORTED_ONCE = (
    "flydsl.compiler",
    "flydsl.expr",
    "flydsl._mlir.dialects.llvm",
    "kpatch.emulator.device",
    "kpatch.libraries.triton.seam",
    "kpatch.verifier.command.probe",
)
OF_THOSE_THAT_DIFFER = ("memory differs", "of those: cut short", "test passes", "verify passes")
OTHER_OPERATOR = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod}
OTHER_OPERATOR |= {ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr, ast.LShift: ast.RShift, ast.RShift: ast.LShift}
OTHER_COMPARISON = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq}


class Mutant(NamedTuple):
    kind: str
    node: ast.AST
    """A simple statement, or the condition of an `if`."""
    replacement: str


def mutations(node):
    """Each way to plant one fault."""
    if isinstance(node, ast.stmt):
        yield Mutant("a dropped statement", node, "pass")
    for position in range(len(list(ast.walk(node)))):
        changed = copy.deepcopy(node)
        if kind := mutate(list(ast.walk(changed))[position]):
            yield Mutant(kind, node, ast.unparse(changed))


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


def places_in(function):
    statements = [node for node in ast.walk(function) if isinstance(node, (ast.Assign, ast.AugAssign, ast.Expr))]
    conditions = [node.test for node in ast.walk(function) if isinstance(node, ast.If)]
    code = [node for node in statements if not isinstance(node.value, ast.Constant) or not isinstance(node, ast.Expr)]
    return sorted(code + conditions, key=lambda node: node.lineno)


class Subject:
    """One kernel, the cases of its test that are used, and its mutants."""

    def __init__(self, kernel, folder, pytest):
        self.kernel = kernel
        self.pytest = pytest
        self.checkout = folder / kernel.checkout
        self.scratch = folder / f"{kernel.checkout}-mutated"
        self.file = kernel.module.replace(".", "/") + ".py"
        self.source = (self.checkout / self.file).read_text()
        self.function = next(
            node for node in ast.walk(ast.parse(self.source)) if getattr(node, "name", "") == kernel.name
        )
        self.cases = self._chosen_cases(folder / f"{kernel.name}-cases.json")
        self.original = self.run_on_disk(self.source, [self.file])
        if memory_of(self.original) != memory_of(self.run_on_disk(self.source)):
            sys.exit(f"{kernel.test} differs from itself")
        self.mutants = self._shuffled_mutants()
        if not self.mutants:
            sys.exit(f"{kernel.test} runs no line of {kernel.name}")

    def _chosen_cases(self, path):
        """Those that run the most of the kernel, and of those the largest that are quick."""
        if not path.exists():
            tried = small_cases.try_cases(self.scratch, [self.kernel.test], [self.file], TRYING_SECONDS)
            own_lines = {(self.file, line) for line in range(self.function.lineno, self.function.end_lineno + 1)}
            reach = {name: len(case.lines & own_lines) for name, case in tried.items() if case.outcome == "passed"}
            ranked = sorted(reach, key=lambda name: (reach[name], -max(tried[name].seconds, QUICK_SECONDS)))
            chosen = [name for name in ranked[-MOST_CASES:] if reach[name]]
            if not chosen:
                sys.exit(f"no case of {self.kernel.test} passes and runs {self.kernel.name}")
            path.write_text(json.dumps(chosen))
        # pytest names a case from the folder of its settings, which in FlyDSL is not the checkout.
        test_file = self.kernel.test.partition("::")[0]
        return [f"{test_file}::{name.partition('::')[2]}" for name in json.loads(path.read_text())]

    def _shuffled_mutants(self):
        """The kinds take turns."""
        lines_run = {line for case in self.original.values() for _, line in case.lines}
        by_kind = {}
        for node in places_in(self.function):
            if lines_run.intersection(range(node.lineno, node.end_lineno + 1)):
                for mutant in mutations(node):
                    by_kind.setdefault(mutant.kind, []).append(mutant)
        generator = random.Random(self.kernel.name)
        ranked = []
        for mutants in by_kind.values():
            generator.shuffle(mutants)
            ranked += enumerate(mutants)
        return [mutant for _, mutant in sorted(ranked, key=lambda each: each[0])]

    def run_on_disk(self, source, watched_files=()):
        (self.scratch / self.file).write_text(source)
        try:
            return plain_run.run(self.scratch, self.cases, watched_files)
        finally:
            (self.scratch / self.file).write_text(self.source)

    def mutated_source(self, mutant):
        lines = self.source.encode().splitlines(keepends=True)
        node = mutant.node
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
        return before.decode() + mutant.replacement + after.decode()

    def recipe(self, mutant):
        alike = [node for node in ast.walk(self.function) if ast.dump(node) == ast.dump(mutant.node)]
        alike.sort(key=lambda node: (node.lineno, node.col_offset))
        edit = {"in": self.kernel.name, "find": ast.unparse(mutant.node), "count": len(alike)}
        edit["nth"] = alike.index(mutant.node) + 1
        edit |= {"delete": True} if mutant.replacement == "pass" else {"replace": mutant.replacement}
        lines = ["[[patch]]", f"module = {json.dumps(self.kernel.module)}", "[[patch.edit]]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in edit.items()]
        lines += ["[check]", f"command = {json.dumps([*self.pytest, *self.cases])}"]
        return "\n".join(lines)


def memory_of(cases):
    return {name: case.memory for name, case in cases.items()}


def try_mutant(subject, mutant, checker, recipe):
    """None for one that the static checks refuse, such as a dropped assignment that leaves a name undefined."""
    recipe.write_text(subject.recipe(mutant))
    report = checker.verify(str(recipe))
    if report.state != "applies":
        return None
    plain = subject.run_on_disk(subject.mutated_source(mutant))
    outcomes = {case.outcome for case in plain.values()}
    return {
        "kind": mutant.kind,
        "line": mutant.node.lineno,
        "replacement": mutant.replacement,
        "verdict": report.verdict,
        "why": [*report.failures, *report.doubts][:2],
        "cut short": "cut short" in outcomes,
        "differs": memory_of(plain) != memory_of(subject.original),
        "test passes": outcomes == {"passed"},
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
    if count_tried(results) >= count:
        return results
    subject = Subject(kernel, folder, pytest)
    with verifier(Options(str(subject.checkout), "cpu", progress=lambda text: None)) as checker:
        for mutant in subject.mutants[len(results) :]:
            results.append(try_mutant(subject, mutant, checker, folder / "mutant.toml"))
            path.write_text(json.dumps(results, indent=1))
            if count_tried(results) >= count:
                break
    return results


def count_tried(results):
    return len(results) - results.count(None)


def print_row(name, results):
    tried = [each for each in results if each]
    verdicts = Counter(each["verdict"] for each in tried)
    different = [each for each in tried if each["differs"]]
    cells = [results.count(None), len(tried), verdicts["fail"], verdicts["inconclusive"], verdicts["pass"]]
    cells += [len(different), sum(each["cut short"] for each in different)]
    cells += [sum(each["test passes"] for each in different), sum(each["verdict"] == "pass" for each in different)]
    row(name, *cells)


def main(folder, count=200):
    folder = results_folder(folder)
    prepare(folder)
    os.environ.update(VARIABLES)
    for module in IMPORTED_ONCE:
        importlib.import_module(module)
    triton_key()  # It hashes all of Triton, which each fork would do again.
    gc.freeze()
    header("kernel", "refused", "mutants", "fail", "inconclusive", "pass", *OF_THOSE_THAT_DIFFER)
    everything = []
    with warm_pytest.serving(str(folder / "pytest.socket")) as pytest:
        for number, kernel in enumerate(KERNELS):
            share = math.ceil((int(count) - count_tried(everything)) / (len(KERNELS) - number))
            results = run_kernel(kernel, folder, share, pytest)
            print_row(f"`{kernel.name}`", results)
            everything += results
    print_row("All", everything)


if __name__ == "__main__":
    main(*sys.argv[1:])
