"""Buffer resources, transfers into LDS, atomics, spin-waits and samples."""

import ml_dtypes
import numpy as np
import pytest
from harness import LANE, amdgcn, kernel_of, launch_of, per_lane, proves, proves_each, run

from kpatch.emulator.device import Device
from kpatch.emulator.outcome import Portion

GLOBAL, LDS = "ptr addrspace(1)", "ptr addrspace(3)"
TILE = "@tile = addrspace(3) global [2048 x i8] undef"


def resource(name, pointer, size, form="raw.ptr"):
    """The lines that make it, and the operand."""
    lines = f"%{name} = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1({GLOBAL} {pointer}, i16 0, i64 {size}, i32 159744)\n"
    if "ptr" in form:
        return lines, f"ptr addrspace(8) %{name}"
    lines += f"%{name}.bits = ptrtoint ptr addrspace(8) %{name} to i128\n%{name}.words = bitcast i128 %{name}.bits to <4 x i32>\n"
    return lines, f"<4 x i32> %{name}.words"


@proves(
    *amdgcn("make.buffer.rsrc", *(f"{form}.buffer.{name}" for form in ("raw", "raw.ptr") for name in ("load", "store")))
)
def test_a_resource_drops_each_dword_past_its_size():
    for form in ("raw", "raw.ptr"):
        source, out = np.arange(1, 17, dtype=np.int32), np.full(16, -1, np.int32)
        (first, reads), (second, writes) = resource("in", "%p0", 28, form), resource("out", "%p1", 40, form)
        body = f"""{first}{second}%offset = mul i32 %thread, 16
            %value = call <4 x i32> @llvm.amdgcn.{form}.buffer.load.v4i32({reads}, i32 %offset, i32 4, i32 2)
            call void @llvm.amdgcn.{form}.buffer.store.v4i32(<4 x i32> %value, {writes}, i32 %offset, i32 0, i32 0)"""
        assert run(body, source, out) == ()
        assert out.tolist() == [2, 3, 4, 5, 6, 7, 0, 0, 0, 0] + [-1] * 6


@proves("llvm.amdgcn.s.buffer.load", "addrspacecast", "ptrtoaddr")
def test_scalar_loads_and_fat_pointers():
    lines, words = resource("in", "%p0", 40, "raw")
    values = ("i32", LANE + 1)
    scalar = f"{lines}%r = call i32 @llvm.amdgcn.s.buffer.load.i32({words}, i32 8, i32 0)"
    assert set(per_lane(scalar, "i32", np.int32, values)) == {3}
    fat = f"""{lines}%start = addrspacecast ptr addrspace(8) %in to ptr addrspace(7)
        %place = getelementptr i32, ptr addrspace(7) %start, i32 %thread
        %r = load i32, ptr addrspace(7) %place"""
    assert per_lane(fat, "i32", np.int32, values).tolist() == [*range(1, 11)] + [0] * 54
    distance = f"%x = ptrtoaddr {GLOBAL} %in0 to i64\n%y = ptrtoaddr {GLOBAL} %p0 to i64\n%r = sub i64 %x, %y"
    assert per_lane(distance, "i64", np.int64, values).tolist() == (4 * LANE).tolist()


def test_a_resource_that_claims_more_than_its_tensor_never_reaches_other_memory():
    memory, (lines, operand) = np.zeros(64, np.int32), resource("out", "%p0", 2**32 - 1)
    body = f"{lines}%offset = mul i32 %thread, 4\ncall void @llvm.amdgcn.raw.ptr.buffer.store.i32(i32 7, {operand}, i32 %offset, i32 0, i32 0)"
    (finding,) = run(body, memory[:10])
    assert (finding.kind, finding.buffer, finding.offset, finding.count) == ("out-of-bounds", "p0", 40, 54)
    assert (finding.accesses[0].lane, memory.tolist()) == (10, [7] * 10 + [0] * 54)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8, 12, 16, 32])
@pytest.mark.parametrize("threads", [37, 128])
def test_scattered_accesses_of_every_size_across_two_tensors(size, threads):
    random, kind = np.random.default_rng(size), f"<{size} x i8>"
    order, tables = random.permutation(threads).astype(np.int32), random.integers(0, 256, (2, threads, 32), np.uint8)
    out = np.zeros_like(tables[0])
    body = f"""%at = getelementptr i32, {GLOBAL} %p0, i32 %thread
        %row = load i32, {GLOBAL} %at
        %is_odd = trunc i32 %row to i1
        %table = select i1 %is_odd, {GLOBAL} %p2, {GLOBAL} %p1
        %source = getelementptr [32 x i8], {GLOBAL} %table, i32 %thread
        %value = load {kind}, {GLOBAL} %source
        %shared = getelementptr [32 x i8], {LDS} @dynamic, i32 %row
        store {kind} %value, {LDS} %shared
        %back = load {kind}, {LDS} %shared
        %target = getelementptr [32 x i8], {GLOBAL} %p3, i32 %row
        store {kind} %back, {GLOBAL} %target"""
    top = "@dynamic = external addrspace(3) global [0 x i8]"
    assert run(body, order, *tables, out, block=threads, top=top, lds=32 * threads) == ()
    np.testing.assert_array_equal(out[order, :size], tables[order % 2, np.arange(threads), :size])
    assert not out[:, size:].any()


def test_an_address_that_the_kernel_finds_in_memory():
    target = np.zeros(64, np.int32)
    body = f"%start = load {GLOBAL}, {GLOBAL} %p0\n%place = getelementptr i32, {GLOBAL} %start, i32 %thread\nstore i32 %thread, {GLOBAL} %place"
    assert run(body, np.uint64([target.ctypes.data]), others=[target]) == ()
    assert target.tolist() == LANE.tolist()
    assert [each.buffer for each in run(body, np.uint64([target.ctypes.data]))] == ["an address in no tensor"]


def test_a_table_of_constants():
    top = "@table = internal addrspace(4) constant [3 x {i8, float}] [{i8, float} {i8 1, float 0.5}, {i8, float} zeroinitializer, {i8, float} {i8 2, float f0x40400000}]"
    body = "%place = getelementptr {i8, float}, ptr addrspace(4) @table, i32 %a, i32 1\n%r = load float, ptr addrspace(4) %place"
    assert per_lane(body, "float", np.float32, ("i32", np.int32([2, 1, 0])), top=top).tolist() == [3, 0, 0.5]


TRANSFERS = [f"{form}.buffer.load{mode}.lds" for form in ("raw", "raw.ptr") for mode in ("", ".async")]
TRANSFERS += ["global.load.lds", "global.load.async.lds", "load.to.lds", "load.async.to.lds"]


@proves_each([*amdgcn(*TRANSFERS), "buffer_load_dword", "buffer_load_dwordx4"])
def test_a_transfer_lands_lane_after_lane_and_its_offset_moves_both_ends(name):
    size = 4 if name == "buffer_load_dword" else 16
    lines, operand = resource("in", "%p0", 4096, "raw.ptr" if "ptr" in name else "raw")
    if name.startswith("buffer"):
        text = rf"s_mov_b32 m0, $0\0A{name} $1, $2, 0 offen offset:$3 lds"
        transfer = f'call void asm "{text}", "s,v,s,n"({LDS} @tile, i32 %offset, {operand}, i32 32)'
    elif "buffer" in name:
        transfer = f"call void @{name}({operand}, {LDS} @tile, i32 16, i32 %offset, i32 0, i32 32, i32 0)"
    else:
        transfer = f"call void @{name}({GLOBAL} %source, {LDS} @tile, i32 16, i32 32, i32 0)"
    body = f"""{lines}%reversed = xor i32 %thread, 63
        %offset = mul i32 %reversed, 16
        %source = getelementptr i8, {GLOBAL} %p0, i32 %offset
        {transfer}
        %place = getelementptr [{size} x i8], {LDS} getelementptr (i8, {LDS} @tile, i32 32), i32 %thread
        %value = load i32, {LDS} %place
        %target = getelementptr i32, {GLOBAL} %p1, i32 %thread
        store i32 %value, {GLOBAL} %target"""
    out = np.zeros(64, np.int32)
    assert run(body, np.arange(1024, dtype=np.int32), out, top=TILE) == ()
    assert out.tolist() == (4 * LANE[::-1] + 8).tolist()


DWORDS = {"b32": 1, "b64": 2, "b96": 3, "b128": 4, "dword": 1, "dwordx2": 2, "dwordx3": 3, "dwordx4": 4}


@proves_each(
    [
        f"{'ds_' + lds if size[0] == 'b' else 'global_' + tensor}_{size}"
        for size in DWORDS
        for lds, tensor in (("read", "load"), ("write", "store"))
    ]
)
def test_memory_in_inline_assembly(name):
    size = name.rpartition("_")[2]
    kind, values = f"<{DWORDS[size]} x i32>", np.arange(256, dtype=np.int32).reshape(64, 4)
    if name.startswith("ds_"):
        place, text = (
            f"getelementptr <4 x i32>, {LDS} @tile",
            rf"ds_write_{size} $1, $2 offset:16\0Ads_read_{size} $0, $1 offset:$3",
        )
    else:
        place = f"getelementptr <4 x i32>, {GLOBAL} getelementptr (i8, {GLOBAL} %p1, i32 -16)"
        text = rf"global_store_{size} $1, $2, off offset:16 sc0 nt\0Aglobal_load_{size} $0, $1, off offset:$3 sc1"
    body = f"""%place = {place}, i32 %thread
        %some = shufflevector <4 x i32> %a, <4 x i32> poison, {kind} <{", ".join(f"i32 {each}" for each in range(DWORDS[size]))}>
        %r = call {kind} asm "{text}", "=v,v,v,n,~{{memory}}"({LDS if name[0] == "d" else GLOBAL} %place, {kind} %some, i32 16)"""
    found = per_lane(body, kind, np.int32, ("<4 x i32>", values), ("<4 x i32>", values * 0), top=TILE).reshape(64, -1)
    np.testing.assert_array_equal(found[:, : DWORDS[size]], values[:, : DWORDS[size]])


@proves_each([f"ds_read_b64_tr_b{bits}" for bits in (4, 8, 16)])
def test_transposed_reads_in_inline_assembly(name):
    start = f"%place = getelementptr i64, {LDS} @tile, i32 %thread\nstore i64 %a, {LDS} %place\n%r = call i64 "
    values = ("i64", np.random.default_rng(0).integers(0, 2**63, 64))
    forms = [f'asm "{name} $0, $1", "=v,v"', f"@llvm.amdgcn.ds.read.tr{name.rpartition('b')[2]}.b64"]
    by_hand, intrinsic = (per_lane(f"{start}{each}({LDS} %place)", "i64", np.int64, values, top=TILE) for each in forms)
    assert by_hand.tolist() == intrinsic.tolist() != values[1].tolist()


OPERANDS = list(range(-3, 61))
BUFFER_ATOMICS = {
    **{"swap": 60, "add": 5 + sum(OPERANDS), "sub": 5 - sum(OPERANDS), "and": 0, "or": -1},
    **{"xor": 5 ^ np.bitwise_xor.reduce(OPERANDS), "smax": 60, "smin": -3, "umax": -1, "umin": 0},
    **{"fadd": 5 + sum(OPERANDS), "fmax": 60, "fmin": -3, "cmpswap": -3},
}


@proves_each(amdgcn(*(f"{form}.buffer.atomic.{name}" for form in ("raw", "raw.ptr") for name in BUFFER_ATOMICS)))
def test_buffer_atomics_go_lane_by_lane(name):
    operation, (lines, operand) = name.rpartition(".")[2], resource("cell", "%p0", 4, name)
    kind, cell = ("float", np.float32([5])) if operation[0] == "f" else ("i32", np.int32([5]))
    expected = "i32 5, " if operation == "cmpswap" else ""
    body = f"""{lines}%i32 = sub i32 %thread, 3
        %float = sitofp i32 %i32 to float
        %old = call {kind} @{name}({kind} %{kind}, {expected}{operand}, i32 0, i32 0, i32 0)"""
    assert (run(body, cell), cell.tolist()) == ((), [BUFFER_ATOMICS[operation]])


def test_packed_atomics_round_each_sum():
    values, cells = (
        np.random.default_rng(0).standard_normal((64, 2)).astype(ml_dtypes.bfloat16),
        np.zeros(2, ml_dtypes.bfloat16),
    )
    body = f"""%place = getelementptr i32, {GLOBAL} %p0, i32 %thread
        %pair = load <2 x bfloat>, {GLOBAL} %place
        %old = atomicrmw fadd {GLOBAL} %p1, <2 x bfloat> %pair syncscope("agent") monotonic, align 4"""
    assert run(body, values, cells) == ()
    assert cells.tolist() == sum(values[1:], values[0]).tolist()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("stored", ["%value", "%old"])
def test_threads_change_no_result(threads, stored):
    """Float additions do not commute, and the tickets come from an atomic's result."""
    values = np.random.default_rng(0).standard_normal((30000, 64), np.float32)
    sums, tickets = np.zeros(64, np.float32), np.zeros_like(values)
    body = f"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
        %source = getelementptr [64 x float], {GLOBAL} %p0, i32 %group, i32 %thread
        %value = load float, {GLOBAL} %source
        %sum = getelementptr float, {GLOBAL} %p1, i32 %thread
        %old = atomicrmw fadd {GLOBAL} %sum, float %value monotonic
        %ticket = getelementptr [64 x float], {GLOBAL} %p2, i32 %group, i32 %thread
        store float {stored}, {GLOBAL} %ticket"""
    assert run(body, values, sums, tickets, grid=len(values), threads=threads) == ()
    running = np.cumsum(values, axis=0, dtype=np.float32)
    assert sums.tolist() == running[-1].tolist()
    np.testing.assert_array_equal(tickets[1:], running[:-1] if stored == "%old" else values[1:])


@pytest.mark.parametrize(("second_wave_stores", "kinds"), [("false", []), ("true", ["race"])])
def test_a_racing_read_is_a_finding_only_if_its_value_counts(second_wave_stores, kinds):
    cells = np.zeros((2, 64), np.int32)
    body = f"""%lane = and i32 %thread, 63
        %source = getelementptr i32, {GLOBAL} %p0, i32 %lane
        %old = load i32, {GLOBAL} %source
        %new = add i32 %old, 1
        %is_first_wave = icmp ult i32 %thread, 64
        %stores = or i1 %is_first_wave, {second_wave_stores}
        br i1 %stores, label %store, label %end
        store:
        %target = getelementptr i32, {GLOBAL} %p0, i32 %thread
        store i32 %new, {GLOBAL} %target
        br label %end
        end:"""
    assert ([each.kind for each in run(body, cells, block=128, repeats_loads=True)], set(cells[0])) == (kinds, {1})
    assert [each.kind for each in run(body, cells, block=128)] == ["race"]


@pytest.mark.parametrize(
    ("first", "kinds"),
    [
        ("", set()),
        (f"store i32 7, {GLOBAL} %p0\n%after = load i32, {GLOBAL} %p0\nbr label %end\nunused:", set()),
        (f"%before = load i32, {GLOBAL} %p0", {"race"}),
        (f"%old = atomicrmw add {GLOBAL} %p0, i32 7 monotonic\nbr label %end\nunused:", {"race"}),
    ],
)
def test_writing_the_value_that_is_there_can_still_race(first, kinds):
    """Workgroup 0 does something first, and all store 7."""
    body = f"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
        %is_first = icmp eq i32 %group, 0
        br i1 %is_first, label %first, label %all
        first:
        {first}
        br label %all
        all:
        store i32 7, {GLOBAL} %p0
        br label %end
        end:"""
    assert {each.kind for each in run(body, np.zeros(1, np.int32), block=1, grid=3)} == kinds


@pytest.mark.parametrize("reduction", ["maxnum", "minnum"])
def test_unwritten_lds_in_an_extreme_that_ignores_nan_and_zero(reduction):
    body = f"""%left = load float, {LDS} @tile
        %extreme = call float @llvm.{reduction}.f32(float %left, float {1.0 if reduction == "maxnum" else -1.0})
        store float %extreme, {GLOBAL} %p0"""
    assert [each.kind for each in run(body, np.zeros(1, np.float32), top=TILE)] == ["unwritten-lds"]


def test_a_private_array_ends_before_the_next_threads():
    body = """%array = alloca [2 x i32], addrspace(5)
        %index = udiv i32 %thread, 40
        %place = getelementptr i32, ptr addrspace(5) %array, i32 %index
        store i32 1, ptr addrspace(5) %place"""
    assert run(body, block=80) == ()
    assert [(each.kind, each.offset, each.count) for each in run(body, block=90)] == [("out-of-bounds", 8, 10)]


def wait_for(signaller, out):
    """All workgroups wait for a flag, which one of them sets."""
    body = rf"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
        %signals = icmp eq i32 %group, {signaller}
        br i1 %signals, label %signal, label %spin
        signal:
        call void asm "buffer_wbl2 sc1\0Aglobal_store_dword $0, $1, off sc0 sc1", "v,v"({GLOBAL} %p0, i32 9)
        br label %spin
        spin:
        %flag = call i32 asm "global_load_dword $0, $1, off sc1\0Abuffer_inv sc0 sc1", "=v,v"({GLOBAL} %p0)
        call void @llvm.amdgcn.s.barrier()
        %is_clear = icmp eq i32 %flag, 0
        br i1 %is_clear, label %spin, label %done
        done:
        fence syncscope("agent") acquire
        %place = getelementptr i32, {GLOBAL} %p1, i32 %group
        store i32 %flag, {GLOBAL} %place"""
    return {each.kind for each in run(body, np.zeros(1, np.int32), out, grid=5)}


@proves("buffer_wbl2", "buffer_inv", "fence")
def test_a_spin_wait_for_a_later_workgroup_ends_and_is_unproven():
    out = np.zeros(5, np.int32)
    assert (wait_for(4, out), out.tolist()) == ({"unproven"}, [9] * 5)


def test_a_spin_wait_for_nobody_is_a_finding(monkeypatch):
    monkeypatch.setenv("KPATCH_STEP_LIMIT", "100000")
    assert wait_for(7, np.zeros(5, np.int32)) == {"never-ends"}


@proves("llvm.trap")
def test_a_trap_is_a_finding():
    body = "%is_late = icmp ugt i32 %thread, 70\nbr i1 %is_late, label %abort, label %end\nabort:\ncall void @llvm.trap()\nunreachable\nend:"
    assert run(body, block=71) == ()
    assert [(each.kind, each.accesses[0].lane) for each in run(body, block=72)] == [("trap", 7)]


def test_a_sample_has_the_first_and_the_last_workgroup():
    out = np.zeros((101, 2048), np.int32)
    body = f"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
        %place = getelementptr [2048 x i32], {GLOBAL} %p0, i32 %group, i32 %thread
        store i32 1, {GLOBAL} %place"""
    outcome = Device().run(launch_of(kernel_of(body, 1), [out], grid=101), Portion(3))
    assert (outcome.workgroups_run, outcome.workgroups, np.flatnonzero(out[:, 0]).tolist()) == (3, 101, [0, 50, 100])


def test_a_trap_ends_the_launch_and_the_outcome_says_where():
    body = """%group = call i32 @llvm.amdgcn.workgroup.id.x()
        %is_late = icmp ugt i32 %group, 4
        br i1 %is_late, label %abort, label %end
        abort:
        unreachable
        end:"""
    outcome = Device().run(launch_of(kernel_of(body, 0), [], grid=9))
    assert (outcome.workgroups_run, outcome.workgroups) == (5, 9)


def test_the_stamps_of_one_launch_mean_nothing_to_the_next():
    out, device = np.zeros((8192, 64), np.int32), Device()
    for number, flip in enumerate((0, 1, 0)):
        body = f"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
            %row = xor i32 %group, {flip}
            %place = getelementptr [64 x i32], {GLOBAL} %p0, i32 %row, i32 %thread
            store i32 {number + 1}, {GLOBAL} %place"""
        assert device.run(launch_of(kernel_of(body, 1), [out], grid=len(out))).findings == ()
    assert (out == 3).all()
