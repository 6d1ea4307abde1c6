"""What counts as an output of a call, beside the values that it returns."""

import sys
import types

import numpy as np
import pytest
import torch

from kpatch.verifier import state
from kpatch.verifier.comparison import Names, compare
from kpatch.verifier.recording import Recording
from kpatch.verifier.snapshots import Store


@pytest.fixture
def differences(tmp_path):
    """Between two functions, each given its own arguments from `make`."""
    store = Store(str(tmp_path))

    def outputs(function, arguments):
        recording = Recording(store, arguments)
        return recording.outputs(function(**arguments))

    def find(original, patched, make):
        found = compare(store, outputs(original, make()), outputs(patched, make()), Names("original", "patched"))
        return "\n".join(each.where for each in found)

    return find


@pytest.mark.parametrize("ones", [np.ones, torch.ones])
@pytest.mark.parametrize("part", [np.s_[1], np.s_[:, :3], np.s_[::2, 1:]])
def test_the_memory_around_a_view(differences, ones, part):
    wholes = []

    def make():
        wholes.append(ones((4, 6)))
        return {"x": wholes[-1][part]}

    def fill(x):
        x[...] = 2

    def overrun(x):
        fill(x)
        wholes[-1][3, 5] = 0

    assert differences(fill, fill, make) == ""
    assert differences(fill, overrun, make) == "the memory around x is set by the patched, and not by the original"


def test_two_slices_of_one_tensor_are_not_around_each_other(differences):
    def make():
        return dict(zip("qk", torch.ones(4, 8).chunk(2, dim=1)))

    assert "around" not in differences(lambda q, k: k.add_(1), lambda q, k: k.add_(2), make)


@pytest.mark.parametrize(
    ("original", "patched", "message"),
    [
        (lambda x: x.clone(), lambda x: x, "in the memory of x"),
        (lambda x: (x + 0, x + 0), lambda x: (x + 0,) * 2, "in the memory of output[0]"),
        (lambda x: x.t().contiguous(), lambda x: x.t().clone(), "with strides [1, 3]"),
        (lambda x: x * 2, lambda x: (x * 2).detach(), "that requires grad"),
        (lambda x: np.ones(3), lambda x: np.ma.ones(3), "a MaskedArray"),
    ],
)
def test_equal_values_in_another_layout_differ(differences, original, patched, message):
    assert message in differences(original, patched, lambda: {"x": torch.ones(2, 3, requires_grad=True)})


def test_what_a_method_is_handed(differences):
    found = differences(lambda put: put(np.ones(2)), lambda put: put(np.zeros(2)), lambda: {"put": [].append})
    assert "put.__self__[0]" in found


def test_a_tensor_in_one_of_tritons_wrappers(differences):
    from triton import language, reinterpret

    def make():
        return {"x": reinterpret(torch.ones(4), language.int32)}

    assert "x.base" in differences(lambda x: None, lambda x: x.base.zero_() is None or None, make)


def test_the_arrays_that_a_module_holds():
    pool = type("Pool", (), {"__module__": "lib.m", "shared": np.ones(1)})
    foreign = types.SimpleNamespace(array=np.ones(1))
    namespace = {"__name__": "lib.m", "SPACE": {"a": [np.ones(1)]}, "Pool": pool, "foreign": foreign, "sys": sys}
    assert list(state.of_modules([namespace], ["lib"])) == ["lib.m.SPACE.a[0]", "lib.m.Pool.shared"]
