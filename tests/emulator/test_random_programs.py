from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import disagreements


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_random_programs_agree_with_llvm(first_seed):
    assert disagreements(range(first_seed, first_seed + 20), fused_every=20) == []
