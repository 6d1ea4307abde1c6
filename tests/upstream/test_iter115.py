"""iter115 beyond its own cases: with many experts, at production sizes, and with holes in its guards."""

import re

import pytest
from support import ROOT, flydsl_path, required

RECIPE = (ROOT / "patches" / "iter115.toml").read_text()
PATCH = RECIPE.partition("[check]")[0]
WRAPS_AT = 2**32 // (7168 * 2) + 1


@pytest.fixture
def verify(project, aiter_at):
    def run(recipe, *options):
        source = aiter_at("v0.1.14")
        path = project.write("variant.toml", recipe.encode())
        return project.verify(path, "--source", source, "--on", "cpu", *options, path=flydsl_path("0.1.7"))[1]

    return run


@pytest.fixture
def large():
    required("KPATCH_LARGE_TESTS", "1, for the tests that take 10 GB of memory")


def with_case(patch, case):
    return f'{patch}[check]\nworkload = "moe-stage2"\ncases = [{case}]'


def test_with_257_experts(verify):
    report = verify(with_case(PATCH, "{ tokens = 64, experts = 257 }"))
    assert report["verdict"] == "pass"
    assert report["cases"][0]["error vs reference"] != "not checked"


def test_exploring_finds_that_the_guard_needs_accumulate(verify):
    loose = RECIPE.replace("accumulate = true\n", "").replace("{ accumulate = false }, ", "")
    report = verify(loose, "--explore", "600")
    assert report["verdict"] == "fail"
    assert "accumulate = false" in "".join(note for note in report["notes"] if note.startswith("exploring found"))


def test_at_its_last_size(verify, large):
    report = verify(with_case(PATCH, "{ tokens = 149796 }"))
    assert report["verdict"] == "pass"
    assert report["cases"][0]["patched vs original"].startswith("bit-identical in a sample")


def test_without_its_launch_guard_the_offsets_wrap(verify, large):
    report = verify(with_case(re.sub(r"launch = .*\n", "", PATCH), "{ tokens = 310000 }"))
    assert "the outputs differ" in report["failures"][0]


def test_the_original_is_right_past_that_size(project, aiter_at, large):
    """A sample leaves each of its tiles with one expert's share, which is held against the reference for that share."""
    program = f"""
        import kpatch, torch
        from kpatch.libraries import launches
        from kpatch.verifier.workload import Workload

        class Sampler:
            before = lambda self, launch: launches.Portion(16)
            after = lambda self, launch, outcome: None

        with kpatch.emulate(), launches.watched_by(Sampler()):
            from kpatch.emulator.host.placement import adopt
            from kpatch.verifier.allocation import UntouchedHugeTensors

            workload = Workload({str(ROOT / "verify" / "moe-stage2.py")!r})
            inputs = workload.inputs({{"tokens": 310000}})
            for each in inputs.values():
                isinstance(each, torch.Tensor) and adopt(each)
            with UntouchedHugeTensors():
                out = workload.call(inputs)
        import mxfp4

        ids, weights = inputs["sorted_token_ids"], inputs["sorted_weights"]
        scales = inputs["a2_scale"].view(-1, 32, 64)
        written = {WRAPS_AT} + out[{WRAPS_AT}:].any(dim=1).nonzero().flatten()
        errors = []
        for token in written[:: len(written) // 4].tolist():
            columns = out[token] != 0
            shares = []
            for row in ((ids & 0xFFFFFF) == token).nonzero().flatten().tolist():
                scale = mxfp4.unshuffle_scales(scales[row // 32])[row % 32]
                values = mxfp4.dequantise(inputs["inter_states"][token, ids[row] >> 24][None], scale[None])
                expert = inputs["sorted_expert_ids"][row // 64]
                shares.append(weights[row] * mxfp4.times_expert(values, inputs["w2"], inputs["w2_scale"], expert)[0])
            tile = slice(*(columns.nonzero()[0, 0] // 128 * 128 + torch.tensor([0, 128])).tolist())
            errors.append(min(float((share[tile] - out[token, tile]).norm() / share[tile].norm()) for share in shares))
        print(len(errors), max(errors))
    """
    path = f"{aiter_at('v0.1.14')}:{flydsl_path('0.1.7')}"
    count, error = project.python(program, path=path, PYTHONDONTWRITEBYTECODE="1").split()[-2:]
    assert int(count) >= 4
    assert float(error) < 0.01
