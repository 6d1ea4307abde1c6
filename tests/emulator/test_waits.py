"""Waits and barriers, judged by the assembly beside the IR. Two waves each fill a row of LDS and read the other's."""

import numpy as np
import pytest
from harness import amdgcn, proves, run

TRANSFER = (
    "call void @llvm.amdgcn.global.load.async.lds(ptr addrspace(1) %source, ptr addrspace(3) %own, i32 4, i32 0, i32 0)"
)
STORE = "store i32 %thread, ptr addrspace(3) %own"
BARRIER = "call void @llvm.amdgcn.s.barrier()"
LOAD, LOAD_TO_LDS = "global_load_dword v1, v0, s[0:1]", "global_load_lds_dword v0, s[0:1]"
WRITE, READ = "ds_write_b32 v0, v0", "ds_read_b32 v1, v0"


def kinds(steps, instructions, read="%other", workgroups=3):
    body = f"""%source = getelementptr i32, ptr addrspace(1) %p0, i32 %thread
        %own = getelementptr i32, ptr addrspace(3) @tile, i32 %thread
        %flipped = xor i32 %thread, 64
        %other = getelementptr i32, ptr addrspace(3) @tile, i32 %flipped
        {chr(10).join(steps)}
        %value = load i32, ptr addrspace(3) {read}
        %target = getelementptr i32, ptr addrspace(1) %p1, i32 %thread
        store i32 %value, ptr addrspace(1) %target"""
    arrays = np.arange(128, dtype=np.int32), np.zeros(128, np.int32)
    assembly, top = "\n".join([*instructions, READ, "s_endpgm"]), "@tile = addrspace(3) global [128 x i32] undef"
    found = run(body, *arrays, block=128, grid=workgroups, top=top, assembly=assembly)
    assert arrays[1].tolist() == (arrays[0] ^ (64 if read == "%other" else 0)).tolist()
    return [each.kind for each in found]


@proves("llvm.amdgcn.s.barrier")
@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ([], ["race"]),
        (["s_waitcnt lgkmcnt(0)"], ["race"]),
        (["s_waitcnt vmcnt(0)"], []),
        (["s_waitcnt 0x0F70"], []),
        ([LOAD, "s_waitcnt vmcnt(1)"], []),
        ([LOAD, "s_waitcnt vmcnt(2)"], ["race"]),
        (["s_cbranch_execz .L0", LOAD, ".L0:", "s_waitcnt vmcnt(1)"], ["unproven"]),
        (["s_cbranch_scc0 1f", "s_waitcnt vmcnt(0)", "1:"], ["unproven"]),
        ([".L0:", LOAD, "s_cbranch_scc1 .L0", "s_waitcnt vmcnt(1)"], []),
        ([".L0:", LOAD, "s_cbranch_scc1 .L0", "s_waitcnt vmcnt(2)"], ["unproven"]),
        ([".L0:", LOAD, "s_xor_b64 exec, exec, s[2:3]", "s_cbranch_execnz .L0", "s_waitcnt vmcnt(2)"], ["race"]),
    ],
)
def test_a_transfer_is_in_flight_until_a_wait_in_the_assembly_covers_it(between, expected):
    assert kinds([TRANSFER, BARRIER], [LOAD_TO_LDS, *between, "s_barrier"]) == expected


def test_a_transfer_stays_in_flight_over_several_barriers():
    assert kinds([TRANSFER, BARRIER, BARRIER], [LOAD_TO_LDS, "s_barrier", "s_barrier"]) == ["race"]
    assert kinds([TRANSFER, BARRIER, BARRIER], [LOAD_TO_LDS, "s_barrier", "s_waitcnt vmcnt(0)", "s_barrier"]) == []


@proves(*amdgcn("s.waitcnt", "asyncmark", "wait.asyncmark"), "s_waitcnt")
def test_a_wait_that_the_wave_ran_settles_which_path_it_took():
    in_doubt = [LOAD_TO_LDS, "s_cbranch_scc0 .L0", "s_waitcnt vmcnt(0)", ".L0:", "s_barrier"]
    mark = "call void @llvm.amdgcn.asyncmark()\n"
    for wait, expected in {
        "call void @llvm.amdgcn.s.waitcnt(i32 3952)": [],
        "call void @llvm.amdgcn.s.waitcnt(i32 3953)": ["unproven"],
        'call void asm "s_waitcnt vmcnt($0) & expcnt(7)", "n"(i32 0)': [],
        f"{mark}{mark}call void @llvm.amdgcn.wait.asyncmark(i16 1)": [],
        f"{mark}call void @llvm.amdgcn.wait.asyncmark(i16 1)": ["unproven"],
    }.items():
        assert kinds([TRANSFER, wait, BARRIER], in_doubt) == expected, wait


@pytest.mark.parametrize(
    ("between", "expected"),
    [([], ["race"]), (["s_waitcnt vmcnt(0)"], []), ([READ, "s_waitcnt vmcnt(0)"], ["unproven"])],
)
def test_a_wave_must_wait_for_its_own_transfer(between, expected):
    assert kinds([TRANSFER], [LOAD_TO_LDS, *between], read="%own") == expected


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ([], ["race"]),
        (["s_waitcnt vmcnt(0)"], ["race"]),
        (["s_waitcnt lgkmcnt(0)"], []),
        ([READ, "s_waitcnt lgkmcnt(1)"], []),
        ([WRITE, "s_waitcnt lgkmcnt(1)"], ["unproven"]),
    ],
)
def test_a_bare_barrier_does_not_wait_for_stores(between, expected):
    assert kinds([STORE, BARRIER], [WRITE, *between, "s_barrier"]) == expected


def test_the_compiler_waits_only_for_what_it_sees():
    awaited = TRANSFER.replace(".async", "")
    by_hand = '%early = call i32 asm "ds_read_b32 $0, $1", "=v,v"(ptr addrspace(3) %own)'
    assembly = [LOAD_TO_LDS, READ, "s_waitcnt vmcnt(0)"]
    assert kinds([awaited], assembly, read="%own") == []
    assert kinds([awaited, by_hand], assembly, read="%own") == ["unproven"]


def test_a_store_must_not_overtake_the_waves_own_transfer():
    assert kinds([TRANSFER, STORE], [LOAD_TO_LDS, WRITE, "s_waitcnt vmcnt(0)"], read="%own") == ["race"]
    assert kinds([TRANSFER, STORE], [LOAD_TO_LDS, "s_waitcnt vmcnt(0)", WRITE], read="%own") == []


def test_steps_that_fit_no_path_are_unproven():
    assert kinds([TRANSFER, TRANSFER, BARRIER], [LOAD_TO_LDS, "s_barrier"]) == ["unproven"]


@proves("s_cmp_eq_u32", "s_cbranch_scc0", "s_barrier")
def test_staggered_barriers_are_legal():
    """Wave 1 takes one barrier more, and so reads after wave 0 has ended."""
    extra = r'call void asm "s_cmp_eq_u32 $0, 64\0As_cbranch_scc0 1f\0As_barrier\0A1:", "s"(i32 %thread)'
    assembly = [WRITE, "s_waitcnt lgkmcnt(0)", "s_cbranch_scc0 1f", "s_barrier", "1:", "s_barrier"]
    assert kinds([STORE, extra, BARRIER], assembly) == []


def test_waves_that_write_the_same_value_may_each_read_it_back():
    def findings(value, grid):
        body = f"""%group = call i32 @llvm.amdgcn.workgroup.id.x()
            %late = udiv i32 %group, 40
            %unlike = mul i32 %late, %thread
            store i32 {value}, ptr addrspace(3) @cell
            %back = load i32, ptr addrspace(3) @cell"""
        return {each.kind for each in run(body, block=256, grid=grid, top="@cell = addrspace(3) global i32 undef")}

    assert (findings("7", 41), findings("%unlike", 40)) == (set(), set())
    assert findings("%unlike", 41) == {"race"}  # The same addresses were harmless forty times before.
