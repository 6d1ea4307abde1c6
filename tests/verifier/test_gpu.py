"""The path for a GPU, which no test machine has: the emulator runs the launches behind it."""

import json
from pathlib import Path

import pytest
from support import edit

from kpatch.verifier import machine
from kpatch.verifier.bench import ROUNDS, Round, summarise
from kpatch.verifier.judging import add_emulation
from kpatch.verifier.report import Report, Rule, Weight

HEADER = 'module = "kpatch.demo.routed_gemm"\nfunction = "compile_routed_gemm"'
CHECK = 'workload = "routed-gemm"\ncases = [{ tokens = 21, n = 128 }]'
PYTHON = """
    import time

    def f(x):
        time.sleep(0.002)
        return x * 2
"""


def pretending(card, **more):
    return {"path": str(Path(__file__).with_name("pretend_gpu")), "PRETEND_GPU": card, **more}


def test_auto_adds_what_only_the_emulator_can_see_and_atomics_fail_nothing(project):
    conditional = edit("stage_row(thread)", "stage_row(TILE_M - 1 - thread)")
    recipe = project.planted(HEADER, [conditional], CHECK)
    status, report = project.verify(recipe, **pretending("gfx950", PRETEND_ATOMICS="1"))
    assert (status, report["hardware"]) == (0, "A pretended GPU (gfx950); CPU, emulating gfx950")
    assert [each["findings"] for each in report["cases"]] == ["not checked"] * 2 + ["0 -> 0"] * 2


def test_a_gpu_alone_does_not_show_that_a_branch_ran(project):
    conditional = edit("stage_row(thread)", "stage_row(TILE_M - 1 - thread)")
    recipe = project.planted(HEADER, [conditional], CHECK)
    status, report = project.verify(recipe, "--on", "gpu", **pretending("gfx950"))
    assert (status, report["missing"]) == (3, ["every edit ran"])


def test_a_gpu_settles_what_the_emulator_doubts_of_the_numbers_but_not_of_the_lines():
    report = Report("recipe", "applies", is_judged=True)
    emulated = Report("recipe", "applies", is_judged=True)
    emulated.add(Weight.DOUBT, Rule.STEADY_ORIGINAL, "it varies")
    emulated.add(Weight.DOUBT, Rule.EVERY_EDIT_RAN, "a loop made no trip")
    add_emulation(report, emulated)
    assert report.doubts == ["emulated: a loop made no trip"]


def test_a_race_that_the_gpu_does_not_show_fails(project):
    racy = edit("stage_row(thread)", after="hw.store(thread, lds_tile + lds_bytes)")
    roomier = edit("smem=lds_bytes,", "smem=lds_bytes + 4")
    status, report = project.verify(project.planted(HEADER, [racy, roomier], CHECK), **pretending("gfx950"))
    assert status == 1
    assert report["failures"][0].startswith("emulated: ")


@pytest.mark.parametrize(
    ("on", "card", "needs_rocm", "is_gpu"),
    [
        ("auto", "gfx950", True, True),
        ("auto", "gfx942", True, False),
        ("auto", "gfx942", False, True),
        ("auto", "sm_90", True, False),
        ("gpu", "gfx942", True, True),
        ("cpu", "gfx950", True, False),
    ],
)
def test_auto_leaves_a_card_that_cannot_run_the_recipe(monkeypatch, on, card, needs_rocm, is_gpu):
    monkeypatch.setattr("kpatch.support.gpu.may_exist", lambda: True)
    monkeypatch.setattr("kpatch.support.gpu.of_device", lambda: card)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "A pretended GPU")
    assert machine.choose(on, "gfx950", needs_rocm).is_gpu == is_gpu


@pytest.mark.parametrize("command", [(), ("--", "python", "script.py")])
def test_bench_times_only_what_is_right(project, command):
    project.module("m", PYTHON)
    project.write("work.py", "import torch\nfrom lib.m import f as call\ninputs = lambda: torch.rand(4)")
    project.write("script.py", "import numpy\nfrom lib import m\nm.f(numpy.ones(4))")
    for name, body in (("quick", "return x + x"), ("wrong", "return x")):
        patch = f'[[patch]]\nmodule = "lib.m"\nfunction = "f"\nedit = [{{ body = "{body}" }}]'
        project.recipe(name, f'{patch}\n[check]\nworkload = "work.py"')
    done = project.kpatch("bench", "quick.toml", "wrong.toml", "--json", *command, **pretending("gfx950"))
    quick, wrong = json.loads(done.stdout)["recipes"]
    assert (done.returncode, wrong["verdict"], wrong["timings"]) == (1, "fail", [])
    assert quick["timings"][0]["original_us"] > 2000
    assert [each["case"] for each in quick["timings"]][1:] == ["geometric mean"]


@pytest.mark.parametrize(("factor", "conclusion"), [(1, "no difference"), (0.5, "faster"), (1.1, "slower")])
def test_the_interval_of_a_timing(factor, conclusion):
    noise = [1.02, 1 / 1.02] * (ROUNDS // 2)
    timing = summarise("case", [Round(1e-5, 1e-5 * factor * each) for each in noise])
    assert timing.low < 1 / factor < timing.high
    assert (timing.speedup, timing.conclusion) == (pytest.approx(1 / factor), conclusion)
