"""`verify RECIPE -- COMMAND`, on a plain Python target."""

import pytest

MODULE = """
    import numpy as np

    TOTAL = np.zeros(4)

    def both(x, sink=None):
        if sink:
            sink(x * 5)
        return x * 3, x * 4

    def f(x, out=None, scale=2):
        if len(x) == 3:
            raise ValueError("three")
        y = x * scale
        if out is None:
            return y
        out[:] = y

    class Layer:
        def __init__(self):
            self.weight = np.random.rand(8)

        def forward(self, x):
            return f(x) * self.weight
"""
HARNESS = """
    import time

    def timed(function, *args):
        began = time.perf_counter()
        return [function(*args) for _ in range(100)][-1], time.perf_counter() - began
"""
SCRIPT = """
    import numpy as np
    from lib import m, test_common

    x = np.random.default_rng().random(8)
    y, seconds = test_common.timed(m.f, x)
    assert np.allclose(y, 2 * x, rtol=0.01)
    m.f(x, np.zeros(8))
    m.Layer().forward(x)
"""
TESTS = """
    import numpy as np
    import pytest
    from lib import m

    @pytest.mark.parametrize("size", SIZES)
    def test_f(size):
        x = np.random.rand(size)
        assert np.allclose(m.f(x), 2 * x, rtol=0.01)
"""
PYTEST = ("python", "-m", "pytest", "-q", "-p", "no:hypothesispytest", "test_f.py")


@pytest.fixture(autouse=True)
def target(project):
    project.module("m", MODULE)
    project.module("test_common", HARNESS)
    project.write("script.py", SCRIPT)


def test_each_call_is_a_case_and_repeats_are_one(project):
    recipe = project.simple("fix", "x * scale", "scale * x")
    status, report = project.verify(recipe, "--source", ".", "--", "python", "script.py", "--json")
    assert (status, report["verdict"]) == (0, "pass")
    assert [each["case"] for each in report["cases"]] == [
        "f(float64[8])",
        "f(float64[8], float64[8])",
        "forward(float64[8], float64[8])",
    ]


@pytest.mark.parametrize(
    ("find", "replace", "message"),
    [
        ("x * scale", "x * scale * 1.001", "f(float64[8]): the outputs differ"),
        ("x * scale", "x * 3", "the command fails only on the patched side"),
        ("out[:] = y", "out[1:] = y[1:]", "within out[0:1]"),
        ("y = $Y", "y = $Y\nTOTAL[0] += 1", "TOTAL is set by the patched"),
        ("y = $Y", "f.calls = getattr(f, 'calls', 0) + 1\ny = $Y + (f.calls == 50)", "the outputs differ"),
        ("y = $Y", "y = vars(f).setdefault(id(x), $Y).copy()", "inputs changed: the outputs differ"),
    ],
)
def test_a_difference_fails_even_if_the_command_tolerates_it(project, verify, find, replace, message):
    report = verify(project.simple("fix", find, replace), "python", "script.py")
    assert message in "\n".join(report.failures)


def test_a_stored_command_with_a_tolerance(verify, plant):
    check = 'command = ["python", "script.py"]\ntolerance = 0.002'
    assert verify(plant("x * scale", "x * scale * 1.001", check)).verdict == "pass"


def test_a_new_parameter_and_a_new_default_are_no_other_inputs(project, verify):
    assert verify(project.simple("fix", "scale=2,", "scale=2.0, unused=1"), "python", "script.py").verdict == "pass"


def test_calls_in_child_processes_count(project, verify):
    report = verify(project.simple("fix", "x * scale", "x * 2.001"), "sh", "-c", "python script.py && true")
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("print()", "no Python of the command imported the target"),
        (SCRIPT + "    assert False", "fails on both sides"),
        (SCRIPT + "    import sys; sys.settrace(None)", "replaced the trace function"),
        (
            SCRIPT.replace("np.random.default_rng()", "np.random.default_rng(__import__('os').getpid())"),
            "different inputs",
        ),
    ],
)
def test_a_command_that_shows_nothing(project, verify, script, message):
    project.write("script.py", script)
    report = verify(project.simple("fix", "x * scale", "scale * x"), "python", "script.py")
    assert report.verdict == "inconclusive"
    assert message in "\n".join(report.doubts)


def test_a_test_that_only_the_patch_passes_shows_a_fix(project, verify):
    project.write("test_f.py", TESTS.replace("SIZES", "[3, 8]"))
    refusal = "if len(x) == 3:\n    $$$"
    report = verify(project.simple("fix", refusal, "x = x + 0"), *PYTEST)
    assert report.verdict == "pass"
    assert "the patch fixes test_f.py::test_f[3]" in "\n".join(report.notes)
    report = verify(project.simple("fix", refusal, "x = x * 1.001"), *PYTEST)
    assert report.failures[0].startswith("test_f[8]: f(float64[8]): the outputs differ")
    assert not list(project.folder.glob("**/.pytest_cache")) + list(project.folder.glob("**/__pycache__"))


@pytest.mark.parametrize(
    ("lines", "verdict"),
    [
        ("assert (m.f(x) == 2).all()", "pass"),
        ("assert m.f(x).shape == (3,)", "inconclusive"),
        ("assert (m.f(x) == 2).all(); m.f(x + 1)", "inconclusive"),
    ],
)
def test_a_fix_is_shown_right_only_by_an_assertion_on_its_values(project, verify, lines, verdict):
    project.write("script.py", f"import numpy as np\nfrom lib import m\nx = np.ones(3)\n{lines}")
    assert verify(project.simple("fix", "len(x) == 3", "len(x) == 0"), "python", "script.py").verdict == verdict


def test_a_test_that_fails_without_the_others_vouches_for_nothing(project, verify):
    first = "def test_first():\n    READY.append(True)"
    second = "def test_second():\n    assert READY\n    m.f(np.ones(3))"
    project.write("test_f.py", f"import numpy as np\nfrom lib import m\nREADY = []\n{first}\n{second}")
    report = verify(project.simple("fix", "len(x) == 3", "len(x) == 0"), *PYTEST)
    assert "nothing shows the patched side right" in report.doubts[0]


def test_each_output_that_a_fix_changes_must_be_asserted(project, verify):
    project.write("script.py", "import numpy as np\nfrom lib import m\nassert m.both(np.ones(2))[0].sum() == 14")
    report = verify(project.simple("fix", "return $_", "return x * 7, x * 9", "both"), "python", "script.py")
    assert report.verdict == "inconclusive"
    assert "changes output[1], which no assertion was seen to check" in report.doubts[0]


@pytest.mark.parametrize(
    ("size", "find", "replace", "verdict"),
    [(4, "len(x) == 3", "len(x) >= 3", "pass"), (3, "raise $_", "x = +x", "fail")],
)
def test_an_error_that_the_command_expects(project, verify, size, find, replace, verdict):
    demand = "else:\n    assert False" if verdict == "pass" else ""
    call = f"try:\n    m.f(np.ones({size}))\nexcept ValueError:\n    pass\n{demand}"
    project.write("script.py", f"import numpy as np\nfrom lib import m\n{call}")
    assert verify(project.simple("fix", find, replace), "python", "script.py").verdict == verdict


def test_what_a_callback_is_handed_is_compared(project, verify):
    project.write("script.py", "import numpy as np\nfrom lib import m\nm.both(np.ones(2), lambda y: None)")
    report = verify(project.simple("fix", "x * 5", "x * 6", "both"), "python", "script.py")
    assert "handed to sink" in report.failures[0]


def test_a_driver_that_returns_none_of_its_data_shows_nothing(project, verify):
    project.module("driver", "import numpy as np\nfrom lib import m\nrun = lambda: m.f(np.ones(8)).shape")
    report = verify(project.simple("fix", "x * scale", "x + 1"), "python", "-c", "from lib.driver import run; run()")
    assert "hold none of the data" in report.doubts[0]


def test_a_wrapper_is_seen_from_outside(project, verify):
    project.write("script.py", "import numpy as np\nfrom lib import m\nm.f(np.ones(8))")
    recipe = project.recipe("wrapped", '[[patch]]\nmodule = "lib.m"\nfunction = "f"\nwrap = "around.py:around"')
    for factor, verdict in (("1", "pass"), ("1.5", "fail")):
        project.write("around.py", f"def around(original, *args):\n    return original(*args) * {factor}")
        assert verify(recipe, "python", "script.py").verdict == verdict


@pytest.mark.parametrize("arguments", [("fix.toml", "--"), ("--", "true")])
def test_bad_usage(project, arguments):
    project.simple("fix", "x * scale", "scale * x")
    assert project.kpatch("verify", *arguments).returncode == 2
