import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kpatch.verifier import values
from kpatch.verifier.comparison import Names, compare, says_something
from kpatch.verifier.snapshots import Store
from kpatch.verifier.spread import Spread

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(str(tmp_path_factory.mktemp("store")))


def differences(store, expected, found):
    snapshots = [store.keep(values.leaves(each, "output")) for each in (expected, found)]
    return compare(store, *snapshots, Names("expected", "found"))


def agree(store, expected, found, tolerance):
    return all(each.is_within(tolerance) for each in differences(store, expected, found))


@given(arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i1", "i8", "?"]), arrays.array_shapes(min_dims=0)), st.data())
def test_arrays_are_identical_exactly_if_their_values_are(store, first, data):
    second = first.copy()
    second.flat[data.draw(st.integers(0, first.size - 1))] = data.draw(arrays.from_dtype(first.dtype))
    is_same = [repr(each) for each in first.flat] == [repr(each) for each in second.flat]
    assert agree(store, first, second, 0) == is_same


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float16, torch.int16])
def test_the_place_of_a_difference(store, dtype):
    expected = torch.ones(300, 5000).to(dtype)
    found = expected.clone()
    found[250:252, 7] = 3
    (difference,) = differences(store, expected, found)
    assert difference.where.startswith(
        "2 of 1500000 values differ, within output[250:252, 7:8]; the worst is at [250, 7]"
    )
    assert math.isinf(difference.error) == (dtype is torch.int16)


@pytest.mark.parametrize("large", [1e6, -1e9, np.finfo("f4").min, -np.inf])
@pytest.mark.parametrize("where", [np.s_[0, 0], np.s_[0], np.s_[:, 2:]])
def test_large_values_hide_nothing(store, large, where):
    expected = RANDOM.normal(size=(4, 64)).astype("f4")
    wrong, close = expected * 1.1, expected * np.float32(1 + 1e-6)
    for each in (expected, wrong, close):
        each[where] = large
    assert not agree(store, expected, wrong, 1e-3)
    assert agree(store, expected, close, 1e-3)


def test_one_wrong_row_among_many_is_not_averaged_away(store):
    expected = RANDOM.normal(size=(10_000, 16))
    found = expected.copy()
    found[1234] *= 1.02
    assert not agree(store, expected, found, 0.01)


def test_a_value_that_has_cancelled_is_held_to_its_row(store):
    expected = np.array([1e-9, *RANDOM.normal(size=63)])
    assert agree(store, expected, np.array([3e-9, *expected[1:]]), 1e-6)


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (np.arange(10_000), np.arange(10_000) + 1),
        (10**6, 10**6 + 1),
        (np.ones(4, "f4"), np.ones(4, "f8")),
        (np.ones(4), np.ones((4, 1))),
        ({"a": 1.0}, {"a": 1.0, "b": None}),
        ("x" * 500, "x" * 499 + "y"),
        ({1, 2}, {1, 3}),
        (np.array([np.ones(2), "a"], object), np.array([np.zeros(2), "a"], object)),
    ],
)
def test_what_no_tolerance_covers(store, expected, found):
    assert not agree(store, expected, found, 0.5)


@pytest.mark.parametrize(
    ("output", "is_telling"),
    [
        (np.zeros(9), False),
        (np.array([0, np.nan, np.inf]), False),
        (np.full(9, 2**31 - 1, "i4"), False),
        ((np.zeros(9), 9, "name"), False),
        (None, False),
        (np.array([0, np.nan, 1]), True),
        (3, True),
        ("name", True),
    ],
)
def test_outputs_that_say_something(store, output, is_telling):
    assert says_something(store, store.keep(values.leaves(output, "output"))) == is_telling


def test_a_copy_keeps_views_together_and_shares_nothing():
    whole = torch.arange(12.0).view(3, 4)
    whole.is_shuffled = True
    copy = values.copied({"whole": whole, "row": whole[1].expand(2, 4), "library": math})
    copy["whole"].zero_()
    assert (copy["row"].stride(), copy["row"].sum(), whole.sum()) == ((0, 1), 0, 66)
    assert copy["whole"].is_shuffled


@pytest.mark.parametrize(
    ("moved", "has_atomics", "is_allowed"), [(5, True, True), (5, False, False), (4000, True, False)]
)
def test_a_few_atomics_in_another_order(store, moved, has_atomics, is_allowed):
    """Even if the original's few runs happened to agree."""
    expected = torch.randn(8, 512, generator=torch.manual_seed(0)).bfloat16()
    found = expected.clone()
    found.view(torch.int16).view(-1)[:moved] += 1
    (difference,) = differences(store, expected, found)
    assert Spread([], is_gpu=True, may_reorder=has_atomics).allows(difference) == is_allowed


def test_the_spread_bounds_both_the_rms_and_the_peak(store):
    expected = RANDOM.normal(size=(4, 4096)).astype("f4")

    def noisy(size):
        return (expected + size * RANDOM.normal(size=expected.shape)).astype("f4")

    spread = Spread(differences(store, expected, noisy(1e-3)), is_gpu=True, may_reorder=True)
    spiked = expected.copy()
    spiked[0, 0] += 0.05
    assert spread.allows(*differences(store, expected, noisy(1e-3)))
    assert not spread.allows(*differences(store, expected, noisy(5e-3)))
    assert not spread.allows(*differences(store, expected, spiked))


def test_short_rows_that_are_far_smaller_than_their_neighbours_count(store):
    expected = RANDOM.normal(size=(64, 4)) * np.tile([[1], [1e-4]], (32, 1))
    assert agree(store, expected, expected * 1.001, 0.01)
    assert not agree(store, expected, expected * np.tile([[1], [0]], (32, 1)), 0.01)


@pytest.mark.parametrize(("steps", "is_allowed"), [(2, True), (3, False)])
def test_reordered_atomics_may_move_a_few_values_by_two_steps(store, steps, is_allowed):
    expected = np.ones((200, 512), np.float16)
    found = expected.copy()
    found[:2] += steps * 2**-10
    (difference,) = differences(store, expected, found)
    assert Spread([], is_gpu=True, may_reorder=True).allows(difference) == is_allowed
