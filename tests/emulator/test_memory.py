"""Control flow, buffer resources, transfers into LDS, atomics and spin-waits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import Builder, launch, per_lane

from kpatch.emulator.device import Device, LaunchError


def resource(k, pointer, size):
    return k.op("rocdl.make.buffer.rsrc", "ptr<8>", pointer, k.constant(0, "i16"), k.constant(size, "i64"), 0)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=130))
def test_lanes_leave_a_loop_at_different_times(starts):
    """Collatz steps, with a branch inside the loop, and a value from its last round that is used after it."""

    def steps(k, start):
        head, body, odd, even, join, done = (k.new_block(*["i32"] * count) for count in (2, 0, 0, 0, 1, 0))
        k.op("llvm.br", None, start, 0, to=[head])
        k.block, (value, count) = head, head.arguments
        doubled = k.op("llvm.add", "i32", count, count)
        k.op("llvm.cond_br", None, k.op("llvm.icmp", "i1", value, 1, predicate=1), to=[body, done])
        k.block = body
        k.op("llvm.cond_br", None, k.op("llvm.trunc", "i1", value), to=[odd, even])
        k.block = odd
        k.op("llvm.br", None, k.op("llvm.add", "i32", k.op("llvm.mul", "i32", value, 3), 1), to=[join])
        k.block = even
        k.op("llvm.br", None, k.op("llvm.udiv", "i32", value, 2), to=[join])
        k.block = join
        k.op("llvm.br", None, join.arguments[0], k.op("llvm.add", "i32", count, 1), to=[head])
        k.block = done
        return doubled

    def collatz(value):
        return 0 if value == 1 else 1 + collatz(3 * value + 1 if value % 2 else value // 2)

    assert per_lane(steps, "i32", np.int32, [("i32", np.int32(starts))]).tolist() == [
        2 * collatz(each) for each in starts
    ]


def test_a_resource_drops_each_dword_past_its_size():
    k, source, out = Builder("ptr<1>", "ptr<1>"), np.arange(1, 17, dtype=np.int32), np.full(16, -1, np.int32)
    offset = k.op("llvm.mul", "i32", k.thread(), 16)
    loaded = k.op("rocdl.raw.ptr.buffer.load", "vector<4xi32>", resource(k, k.arguments[0], 28), offset, 4, 0)
    k.op("rocdl.raw.ptr.buffer.store", None, loaded, resource(k, k.arguments[1], 40), offset, 0, 0)
    assert launch(k, [source, out]).findings == []
    assert out.tolist() == [2, 3, 4, 5, 6, 7, 0, 0, 0, 0] + [-1] * 6


def test_a_resource_that_claims_more_than_its_tensor_never_reaches_other_memory():
    k, memory = Builder("ptr<1>"), np.zeros(64, np.int32)
    k.op(
        "rocdl.raw.ptr.buffer.store",
        None,
        7,
        resource(k, k.arguments[0], 2**32 - 1),
        k.op("llvm.mul", "i32", k.thread(), 4),
        0,
        0,
    )
    (finding,) = launch(k, [memory[:10]]).findings
    assert (finding.kind, finding.buffer, finding.offset, finding.count, finding.accesses[0].lane) == (
        "out-of-bounds",
        "array0",
        40,
        54,
        10,
    )
    assert memory.tolist() == [7] * 10 + [0] * 54


def test_private_memory():
    def through_private(k, value):
        array = k.op("llvm.alloca", "ptr<5>", 2, elem_type="i32")
        k.op("llvm.store", None, value, k.element(array, 1, "i32"))
        return k.op("llvm.load", "i32", k.element(array, 1, "i32"))

    assert per_lane(through_private, "i32", np.int32, [("i32", np.arange(128, dtype=np.int32))]).tolist() == list(
        range(128)
    )


@pytest.mark.parametrize(
    ("wait", "kinds"),
    [
        (None, ["race"]),
        ("s_waitcnt vmcnt(2)", ["race"]),
        ("s_waitcnt lgkmcnt(0)", ["race"]),
        ("s_waitcnt vmcnt(1)", []),
        ("s_waitcnt 0", []),
    ],
)
def test_a_load_into_lds_is_in_flight_until_a_wait_covers_it(wait, kinds):
    k, source, out = Builder("ptr<1>", "ptr<1>"), np.arange(128, dtype=np.int32), np.zeros(128, np.int32)
    thread, tile = k.thread(), k.op("llvm.mlir.addressof", "ptr<3>", global_name="@tile")
    own_half = k.element(tile, k.op("llvm.and", "i32", thread, 64), "i32")
    k.op(
        "rocdl.raw.ptr.buffer.load.lds",
        None,
        resource(k, k.arguments[0], 512),
        own_half,
        4,
        k.op("llvm.mul", "i32", thread, 4),
        0,
        0,
        0,
    )
    k.op("llvm.load", "i32", k.arguments[0])  # One later access, which vmcnt(1) leaves outstanding
    k.op("llvm.inline_asm", None, asm_string=rf"{wait or ''}\0As_barrier")
    k.op(
        "llvm.store",
        None,
        k.op("llvm.load", "i32", k.element(tile, k.op("llvm.xor", "i32", thread, 64), "i32")),
        k.element(k.arguments[1], thread, "i32"),
    )
    assert [each.kind for each in launch(k, [source, out], 128, lds={"tile": 512}).findings] == kinds
    assert out.tolist() == np.roll(source, 64).tolist()


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (0, 60),
        (1, 5 + sum(range(-3, 61))),
        (2, 5 - sum(range(-3, 61))),
        (3, 0),
        (5, -1),
        (7, 60),
        (8, -3),
        (9, -1),
        (10, 0),
    ],
)
def test_integer_atomics(number, expected):
    k, cell = Builder("ptr<1>"), np.int32([5])
    k.op("llvm.atomicrmw", "i32", k.arguments[0], k.op("llvm.sub", "i32", k.thread(), 3), bin_op=number)
    assert (launch(k, [cell]).findings, cell.tolist()) == ([], [expected])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_change_no_result(threads):
    """Float additions do not commute, and the tickets come from an atomic's result."""
    values, grid = np.random.default_rng(0).standard_normal((6000, 64), np.float32), 6000
    for uses_result in (False, True):
        k, sums, tickets = Builder(*["ptr<1>"] * 3), np.zeros(64, np.float32), np.zeros((grid, 64), np.float32)
        index = k.op("llvm.add", "i32", k.op("llvm.mul", "i32", k.op("rocdl.workgroup.id.x", "i32"), 64), k.thread())
        value = k.op("llvm.load", "f32", k.element(k.arguments[0], index, "f32"))
        old = k.op("llvm.atomicrmw", "f32", k.element(k.arguments[1], k.thread(), "f32"), value, bin_op=11)
        k.op("llvm.store", None, old if uses_result else value, k.element(k.arguments[2], index, "f32"))
        launch(k, [values, sums, tickets], grid=grid, device=Device(threads=threads))
        running = np.cumsum(values, axis=0, dtype=np.float32)
        assert sums.tolist() == running[-1].tolist()
        np.testing.assert_array_equal(tickets[1:], running[:-1] if uses_result else values[1:])


def waiting_kernel(signaller):
    """All workgroups wait for a flag, which one of them sets."""
    k = Builder("ptr<1>", "ptr<1>")
    signal, spin, done = k.new_block(), k.new_block(), k.new_block()
    group = k.op("rocdl.workgroup.id.x", "i32")
    k.op("llvm.cond_br", None, k.op("llvm.icmp", "i1", group, signaller, predicate=0), to=[signal, spin])
    k.block = signal
    k.op(
        "llvm.inline_asm",
        None,
        k.arguments[0],
        9,
        asm_string="global_store_dword $0, $1, off sc0 sc1",
        constraints="v,v",
    )
    k.op("llvm.br", to=[spin])
    k.block = spin
    flag = k.op(
        "llvm.inline_asm", "i32", k.arguments[0], asm_string="global_load_dword $0, $1, off sc1", constraints="=v,v"
    )
    k.op("llvm.cond_br", None, k.op("llvm.icmp", "i1", flag, 0, predicate=0), to=[spin, done])
    k.block = done
    k.op("llvm.store", None, flag, k.element(k.arguments[1], group, "i32"))
    return k


def test_a_spin_wait_for_a_later_workgroup_ends_and_is_unproven():
    out = np.zeros(5, np.int32)
    findings = launch(waiting_kernel(4), [np.zeros(1, np.int32), out], grid=5).findings
    assert (out.tolist(), {each.kind for each in findings}) == ([9] * 5, {"unproven"})


def test_a_spin_wait_for_nobody_is_a_finding(monkeypatch):
    monkeypatch.setenv("KPATCH_STEP_LIMIT", "100000")
    assert [
        each.kind for each in launch(waiting_kernel(7), [np.zeros(1, np.int32), np.zeros(5, np.int32)], grid=5).findings
    ] == ["never-ends"]


def test_the_hardwares_limits():
    k = Builder()
    k.op("llvm.mlir.addressof", "ptr<3>", global_name="@tile")
    with pytest.raises(LaunchError, match="needs 70000 bytes of LDS, and gfx942 has 65536"):
        launch(k, [], arch="gfx942", lds={"tile": 70000})
    with pytest.raises(LaunchError, match="2048 threads"):
        launch(Builder(), [], threads=2048)
