"""The verdicts, on a plain Python target and a workload of one's own."""

import sys

import pytest
from support import block, edit

from kpatch.errors import RecipeError
from kpatch.testing import assert_state, assert_verdict

MODULE = """
    import dataclasses
    import numpy as np

    SEEN = {}

    @dataclasses.dataclass
    class Result:
        y: object

    def f(x, factor, out=None):
        y = x * factor
        return y
"""
WORKLOAD = """
    import numpy as np
    from lib import m

    def inputs(size=8, factor=2):
        return {"x": np.random.rand(size), "factor": factor}

    def call(x, factor):
        return m.f(x, factor)
"""
REFERENCE = """
    def reference(x, factor):
        x *= factor  # It has a copy of its own.
        return x
"""
CHECK = 'workload = "work.py"\n'
GUARD = "when = { factor = 2 }"


@pytest.fixture(autouse=True)
def target(project):
    project.module("m", MODULE)
    project.write("work.py", WORKLOAD + REFERENCE)


def said(report):
    return "\n".join([*report.failures, *report.doubts, *report.notes])


def test_a_pass(project, plant):
    recipe = plant("x * factor", "x + x", CHECK + "outside = [{ factor = 3 }]", GUARD)
    status, report = project.verify(recipe)
    assert (status, report["verdict"], report["missing"]) == (0, "pass", [])
    assert [each["patched vs original"] for each in report["cases"]] == ["bit-identical", "bit-identical", "same"]
    assert [each["error vs reference"] for each in report["cases"]] == ["0 -> 0", "0 -> 0", "not checked"]
    assert {each["findings"] for each in report["cases"]} == {"not checked"}


@pytest.mark.parametrize(
    ("replace", "check", "message"),
    [
        ("np.nextafter(x + x, 9)", "", "the outputs differ"),
        ("np.nextafter(x + x, 0)", "", "that is as small as rounding"),
        ("x * np.nan", "tolerance = 0.9", "the outputs differ"),
        ("x * 2.01", "tolerance = 0.1", "the patched side misses the reference"),
        ("SEEN.setdefault(id(x), x + x).copy()", "", "inputs changed: the outputs differ"),
        ("np.add(x, x, out=SEEN.setdefault(0, x * 0))", "", "overwrote the output of the first"),
        ("np.add(x, x, out=x).copy()", "", "changes its input x"),
        ("x + x", "outside = [{ size = 4 }]", "the guard chose the patched side"),
        ("x.missing", "", "the patched side fails"),
        ("__import__('os').abort()", "", "was killed by SIGABRT"),
        ("x + x", "cases = [{ expect = 'raises' }]", "the patched side takes the case"),
        ("x.missing", "cases = [{ expect = 'raises' }]", "the patched side fails: AttributeError"),
    ],
)
def test_a_counterexample_fails(verify, plant, replace, check, message):
    report = verify(plant("x * factor", replace, CHECK + check, GUARD))
    assert report.verdict == "fail"
    assert message in "\n".join(report.failures)


@pytest.mark.parametrize(
    ("replace", "check", "rule", "message"),
    [
        ("x + x", "cases = [{ factor = 3 }]", "the guard holds", "its guard chose the original"),
        ("x + x", 'expect = "fixes"', "a fix is a fix", "the original neither raises"),
        ("x + x", "cases = [{ size = 0 }]", "the outputs say something", "all zero, NaN or never written"),
    ],
)
def test_missing_evidence_is_named(verify, plant, replace, check, rule, message):
    report = verify(plant("x * factor", replace, CHECK + check, GUARD))
    assert report.verdict == "inconclusive"
    assert rule in [each.value for each in report.missing]
    assert message in said(report)


@pytest.mark.parametrize(
    ("statement", "unreached"),
    [
        ("if len(x) > 100:\n    y = x * 0\nelse:\n    y = x + x", "y = x * 0"),
        ("y = x + x\nfor _ in range(len(x) - 8):\n    y = y * 0", "y = y * 0"),
        ("y = x + x\ndef never():\n    return 0", "return 0"),
        pytest.param(
            "y = x * 0 if len(x) > 100 else x + x",
            "x * 0",
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="Python tells columns from 3.11 on"),
        ),
    ],
)
def test_code_that_no_case_ran_is_shown_with_its_line(verify, plant, statement, unreached):
    report = verify(plant("y = $_", statement, guard=GUARD))
    assert report.verdict == "inconclusive"
    assert f"m.py:11  {unreached}" in said(report)


@pytest.mark.parametrize(
    ("find", "replace", "unreached"),
    [
        ("LIMIT = 1", "LIMIT = 2", "y = y * LIMIT"),
        ("gain = base", "gain = 2", "y = y * gain"),
        ("base = 1", "base = 2", "y = y * gain"),
        ("factor=2,", "factor=3", "factor=3"),
    ],
)
def test_a_new_value_must_be_read(project, verify, find, replace, unreached):
    rarely = """base = 1
        gain = base
        if len(x) > 100:
            y = y * LIMIT
            y = y * gain
        return y"""
    project.module("m", MODULE.replace("return y", rarely).replace("factor,", "factor=2,") + "    LIMIT = 1")
    report = verify(project.planted('module = "lib.m"', [edit(find, replace)], CHECK))
    assert report.verdict == "inconclusive"
    assert unreached in report.doubts[0]


@pytest.mark.parametrize(("size", "verdict"), [(8, "inconclusive"), (200, "pass")])
@pytest.mark.parametrize(("name", "reading"), [("GAIN", "knobs.GAIN"), ("gain", "knobs.Knobs().gain")])
def test_a_constant_that_another_module_reads(project, verify, name, reading, size, verdict):
    project.module("knobs", "GAIN = 1\nclass Knobs:\n    gain = 1")
    rarely = f"if len(x) > 100:\n            y = y * {reading}\n        return y"
    project.module("m", "    from lib import knobs" + MODULE.replace("return y", rarely))
    check = CHECK + f"cases = [{{ size = {size} }}]"
    report = verify(project.planted('module = "lib.knobs"', [edit(f"{name} = 1", f"{name} = 1.0")], check))
    assert report.verdict == verdict
    assert verdict == "pass" or f"m.py:14  y = y * {reading}" in report.doubts[0]


@pytest.mark.parametrize(
    "refusal",
    [
        "if factor < 0:\n    raise ValueError(factor)",
        "if factor < 0:\n    message = f'{factor} is negative'\n    raise ValueError(message)",
        "assert factor >= 0, 'negative' if factor < 0 else 'not a number'",
    ],
)
def test_a_refusal_need_not_be_reached(verify, plant, refusal):
    assert verify(plant("y = $_", before=refusal)).verdict == "pass"


@pytest.mark.parametrize(("size", "verdict"), [(8, "inconclusive"), (200, "pass")])
def test_a_deletion_needs_the_original_to_have_run_it(project, verify, plant, size, verdict):
    project.module(
        "m", MODULE.replace("return y", "if len(x) > 100:\n            y = y + 0\n            y = +y\n        return y")
    )
    assert verify(plant("y = +y", check=CHECK + f"cases = [{{ size = {size} }}]")).verdict == verdict


@pytest.mark.parametrize(
    ("condition", "guard", "verdict"),
    [("len(x) > 100", "", "inconclusive"), ("len(x) > 100", GUARD, "inconclusive"), ("factor > 5", GUARD, "pass")],
)
def test_a_replaced_branch_must_have_run_unless_the_guard_rules_it_out(project, verify, condition, guard, verdict):
    project.module("m", MODULE.replace("return y", f"if {condition}:\n            y = y + 1\n        return y"))
    recipe = project.planted(f'module = "lib.m"\nfunction = "f"\n{guard}', [{"body": "return x + x"}], CHECK)
    assert verify(recipe).verdict == verdict


def test_what_only_a_warm_up_ran_has_not_been_tried(project, verify, plant):
    project.write("work.py", WORKLOAD + "    m.f(np.ones(200), 2)")
    assert verify(plant("return y", before="if len(x) > 100:\n    y = y * 9")).verdict == "inconclusive"


def test_what_a_call_leaves_in_its_module_is_compared(project, verify, plant):
    project.module("m", MODULE.replace("{}", '{"last": np.zeros(8)}').replace("return y", 'SEEN["last"][:] = x'))
    project.write("work.py", WORKLOAD)
    assert "within lib.m.SEEN.last[" in verify(plant("$LAST[:] = x", "$LAST[:] = y")).failures[0]


def test_each_entry_of_a_json_file_must_be_looked_up(project, verify):
    project.write("lib/tiles.json", '{"small": {"size": 1}, "large": {"size": 1}}')
    reading = "import json\nTILES = json.load(open(__file__.replace('m.py', 'tiles.json')))\n"
    project.module("m", reading + block(MODULE).replace("return y", "return y + TILES['small']['size'] / 1e9"))
    section = '[[json]]\npath = "lib/tiles.json"\nset = { small.size = 2 }'
    check = f"[check]\n{CHECK}tolerance = 0.01"
    project.write("work.py", WORKLOAD)
    assert verify(project.recipe("one", f"{section}\n{check}")).verdict == "pass"
    report = verify(project.recipe("two", f"{section.replace(' }', ', large.size = 2 }')}\n{check}"))
    assert "the target never read 'large'" in report.doubts[0]


def test_a_reference_that_raises_is_an_error_of_the_workload(project, verify, plant):
    project.write("work.py", WORKLOAD + "    reference = lambda x, factor: 1 / 0")
    with pytest.raises(RecipeError, match=r"reference\(\) raised ZeroDivisionError"):
        verify(plant("x * factor", "x + x"))


def test_several_checks_add_up(project, verify, plant):
    recipe = plant("y = $_", "if len(x) > 100:\n    y = factor * x\nelse:\n    y = x + x")
    text = (project.folder / recipe).read_text().replace("[check]", "[[check]]")
    project.write("both.toml", f"{text}\n[[check]]\n{CHECK}cases = [{{ size = 200 }}]")
    assert verify(recipe).verdict == "inconclusive"
    assert verify(project.folder / "both.toml").verdict == "pass"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("return {'a': [Result(y)]}", "output.a[0].y"),
        ("out[:] = y", "within out["),
    ],
)
def test_a_result_is_found_wherever_it_is(project, verify, plant, ending, message):
    project.module("m", MODULE.replace("return y", ending))
    workload = WORKLOAD.replace('"factor": factor', '"factor": factor, "out": np.zeros(size)')
    project.write("work.py", workload.replace("x, factor)", "x, factor, out)"))
    assert verify(plant("x * factor", "x + x")).verdict == "pass"
    assert message in verify(plant("x * factor", "x + 1")).failures[0]


@pytest.mark.parametrize(("replace", "verdict"), [("(x * factor).round(1)", "pass"), ("(x * factor).round(2)", "fail")])
def test_a_reference_with_several_answers(project, verify, plant, replace, verdict):
    answers = "OneOf({'exact': x * factor, 'rounded': (x * factor).round(1)})"
    reference = f"    from kpatch.verifier.reference import OneOf\n    reference = lambda x, factor: {answers}"
    project.write("work.py", WORKLOAD + reference)
    assert verify(plant("x * factor", replace)).verdict == verdict


def test_what_cannot_be_compared_is_named(project, verify, plant):
    project.module("m", MODULE.replace("return y", "return y, iter(lambda: y, None), (each for each in y)"))
    project.write("work.py", WORKLOAD)
    report = verify(plant("x * factor", "x + x"))
    assert report.verdict == "inconclusive"
    assert "output[2] is a generator" in said(report)


def test_inputs_that_differ_are_shared(project, verify, plant):
    project.write("work.py", (WORKLOAD + REFERENCE).replace("np.random.rand", "np.random.default_rng().random"))
    assert verify(plant("x * factor", "x + x")).verdict == "pass"
    assert verify(plant("x * factor", "x + 1")).verdict == "fail"


def test_an_original_that_differs_from_itself_fails_nothing(project, verify, plant):
    project.module("m", MODULE.replace("return y", "return y + np.random.default_rng().random()"))
    project.write("work.py", WORKLOAD)
    report = verify(plant("x * factor", "x + x"))
    assert report.verdict == "inconclusive"
    assert "differs from itself" in said(report)


class TestFixes:
    FAULT = "if len(x) % 2:\n            FAULT\n        y = x * factor"
    CASES = CHECK + 'expect = "fixes"\ncases = [{ size = 7 }, { size = 8 }]'

    def with_fault(self, project, fault):
        project.module("m", MODULE.replace("y = x * factor", self.FAULT.replace("FAULT", fault)))

    @pytest.mark.parametrize("fault", ["x = x + 1", "raise ValueError", "__import__('os').abort()"])
    def test_the_reference_decides_where_the_original_is_wrong(self, project, verify, plant, fault):
        self.with_fault(project, fault)
        assert verify(plant(fault, "x = x + 0", self.CASES)).verdict == "pass"
        assert verify(plant(fault, "x = x + 2", self.CASES)).verdict == "fail"

    def test_other_cases_must_still_agree(self, project, verify, plant):
        self.with_fault(project, "raise ValueError")
        report = verify(plant("if len(x) % 2:\n    $$$", "x = np.nextafter(x, 9)", self.CASES))
        assert report.failures[0].startswith("size=8: the outputs differ")

    def test_without_a_reference_nothing_shows_it_right(self, project, verify, plant):
        self.with_fault(project, "raise ValueError")
        project.write("work.py", WORKLOAD)
        assert "needs a `reference`" in verify(plant("raise ValueError", "x = x + 5", self.CASES)).doubts[0]

    def test_the_reference_vouches_only_for_what_it_gives(self, project, verify, plant):
        project.module("m", MODULE.replace("y = x * factor", "y = x * factor + 1\n        out[:] = y"))
        workload = (WORKLOAD + REFERENCE).replace('"factor": factor', '"factor": factor, "out": np.zeros(size)')
        project.write("work.py", workload.replace("x, factor)", "x, factor, out)"))
        report = verify(plant("x * factor + 1", "x * factor", CHECK + 'expect = "fixes"'))
        assert report.verdict == "inconclusive"
        assert "the fix also changes out" in report.doubts[0]

    def test_a_fix_may_refuse_a_case(self, project, verify, plant):
        self.with_fault(project, "x = x + 1")
        check = CHECK + 'cases = [{ size = 7, expect = "raises" }, { size = 8 }]'
        assert verify(plant("x = x + 1", "raise ValueError('odd')", check)).verdict == "pass"
        assert 'expect = "raises"' in verify(plant("x = x + 1", "raise ValueError('odd')", self.CASES)).failures[0]


@pytest.mark.parametrize(("name", "verdict"), [("SPEED", "pass"), ("SHADE", "inconclusive")])
def test_a_variable_must_be_read(project, verify, name, verdict):
    reading = "import os\nSPEED = os.getenv('SPEED')\ndef unused():\n    return os.getenv('SHADE')\n"
    project.module("m", reading + block(MODULE))
    recipe = project.recipe("setting", f'[[env]]\nname = "{name}"\nvalue = 1\ntarget = "lib"\n[check]\n{CHECK}')
    assert verify(recipe).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [("1", "pass"), ("2", "fail"), ("(1 if args else 2)", "inconclusive")])
def test_a_wrapper(project, verify, factor, verdict):
    project.write("around.py", f"def around(original, *args):\n    return original(*args) * {factor}")
    patch = '[[patch]]\nmodule = "lib.m"\nfunction = "f"\nwrap = "around.py:around"'
    assert verify(project.recipe("wrapped", f"{patch}\n[check]\n{CHECK}")).verdict == verdict


@pytest.mark.parametrize(("more", "verdict"), [("", "pass"), ("def unused():\\n    return 0", "inconclusive")])
def test_a_new_module(project, verify, more, verdict):
    create = f'[[patch]]\nmodule = "lib.new"\ncreate = "def double(x):\\n    return x + x\\n{more}"\n'
    edit = '{ find = "y = $_", replace = "from lib.new import double\\ny = double(x)" }'
    use = f'[[patch]]\nmodule = "lib.m"\nfunction = "f"\nedit = [{edit}]\n'
    assert verify(project.recipe("new", f"{create}{use}[check]\n{CHECK}")).verdict == verdict


def test_a_recipe_without_a_check_is_inconclusive(project):
    status, report = project.verify(project.simple("bare", "x * factor", "x + x"))
    assert status == 3
    assert "verify RECIPE -- COMMAND" in report["doubts"][0]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (CHECK + "cases = [{ sise = 4 }]", "did you mean 'size'"),
        (CHECK + "cases = [{ expect = 'fix' }]", "did you mean 'fixes'"),
        (CHECK + "cases = [{ sample = 'all' }]", "`sample` is a number"),
        (CHECK + "command = ['true']", "exactly one of `workload` and `command`"),
        ("command = ['no-such-program']", "cannot run 'no-such-program'"),
    ],
)
def test_a_bad_check(project, plant, check, message):
    done = project.kpatch("verify", plant("x * factor", "x + x", check))
    assert done.returncode == 2
    assert message in done.stderr


def test_the_pytest_helpers(project, plant):
    assert_state(plant("x * factor", "x + x"), source=project.folder)
    assert assert_verdict(plant("x * factor", "x + x"), source=project.folder).rows
    with pytest.raises(pytest.fail.Exception, match="expected pass, found fail"):
        assert_verdict(plant("x * factor", "x + 1"), source=project.folder)
    with pytest.raises(pytest.fail.Exception, match="expected applies, found drifted"):
        assert_state(plant("x / factor", "x"), source=project.folder)
