"""Operations across lanes, and what a kernel can ask about its launch, each beside its meaning as whole arrays."""

import numpy as np
import pytest
from harness import LANE, amdgcn, call, per_lane, proves, proves_each, run

VALUES = LANE + 100
ROWS = VALUES.reshape(4, 16)
OLD = -1


def shifted(rows, by):
    padded = np.pad(rows, [(0, 0), (abs(by), abs(by))], constant_values=OLD)
    return padded[:, abs(by) - by :][:, : rows.shape[1]]


DPP = {
    0b00011011: VALUES.reshape(16, 4)[:, ::-1],
    0x103: shifted(ROWS, -3),
    0x112: shifted(ROWS, 2),
    0x121: np.roll(ROWS, 1, axis=1),
    0x130: shifted(VALUES[None], -1),
    0x134: np.roll(VALUES, -1),
    0x138: shifted(VALUES[None], 1),
    0x13C: np.roll(VALUES, 1),
    0x140: ROWS[:, ::-1],
    0x141: VALUES.reshape(8, 8)[:, ::-1],
    0x142: np.repeat([OLD, *ROWS[:3, 15]], 16),
    0x143: np.repeat([OLD, VALUES[31]], 32),
    0x155: np.repeat(ROWS[:, 5], 16),
}


def dpp(control, rows=15, banks=15, bound="false"):
    inputs = ("i32", np.full(64, OLD, np.int32)), ("i32", VALUES)
    options = f"i32 {control}, i32 {rows}, i32 {banks}, i1 {bound}"
    return call("llvm.amdgcn.update.dpp.i32", "i32", np.int32, *inputs, extra=options).tolist()


@proves("llvm.amdgcn.update.dpp")
@pytest.mark.parametrize("control", DPP, ids=hex)
def test_dpp(control):
    assert dpp(control) == DPP[control].flatten().tolist()


def test_dpp_masks_and_bound_control():
    expected = np.full((4, 16), OLD)
    expected[1, :4] = [0, 0, *ROWS[1, :2]]
    assert dpp(0x112, rows=0b0010, banks=0b0001, bound="true") == expected.flatten().tolist()


@proves(*amdgcn("ds.bpermute", "ds.permute", "ds.swizzle"))
def test_permutes_and_swizzles():
    order, values = np.random.default_rng(0).permutation(64).astype(np.int32), ("i32", VALUES)
    read = call("llvm.amdgcn.ds.bpermute", "i32", np.int32, ("i32", order * 4 + 256), values)
    assert read.tolist() == VALUES[order].tolist()
    assert (
        call("llvm.amdgcn.ds.permute", "i32", np.int32, ("i32", order * 4), values)[order].tolist() == VALUES.tolist()
    )
    for pattern, sources in ((0x041F, LANE ^ 1), (0x8000, LANE & ~3)):
        assert (
            call("llvm.amdgcn.ds.swizzle", "i32", np.int32, values, extra=f"i32 {pattern}").tolist()
            == VALUES[sources].tolist()
        )


@proves_each(amdgcn("permlane16.swap", "permlane32.swap"))
def test_swapping_halves(name):
    half = 16 if "16" in name else 32
    expected = np.stack([VALUES, -VALUES]).reshape(2, -1, 2, half).transpose(2, 1, 0, 3).reshape(2, 64)
    found = call(name, "{i32, i32}", np.int32, ("i32", VALUES), ("i32", -VALUES), extra="i1 false, i1 true")
    assert found.T.tolist() == expected.tolist()


def in_upper_lanes(instruction, kind="i32"):
    """What an instruction gives in a branch that only lanes 40 and up take."""
    body = f"""
        %is_upper = icmp uge i32 %thread, 40
        %is_odd = trunc i32 %a to i1
        br i1 %is_upper, label %inside, label %after
        inside:
        %found = call {kind} @llvm.amdgcn.{instruction}
        br label %after
        after:
        %r = phi {kind} [0, %entry], [%found, %inside]"""
    return set(per_lane(body, kind, f"uint{kind[1:]}", ("i32", VALUES))[40:].tolist())


@proves(*amdgcn("readfirstlane", "readlane", "ballot"))
def test_inactive_lanes():
    assert in_upper_lanes("readfirstlane.i32(i32 %a)") == {140}
    assert in_upper_lanes("readfirstlane.i32(i32 %thread)") == {40}
    assert in_upper_lanes("readlane.i32(i32 %a, i32 3)") == {103}
    assert in_upper_lanes("ds.bpermute(i32 12, i32 %a)") == {0}
    assert in_upper_lanes("update.dpp.i32(i32 7, i32 %a, i32 323, i32 15, i32 15, i1 false)") == {7}
    assert in_upper_lanes("ballot.i64(i1 %is_odd)", "i64") == {sum(1 << lane for lane in range(41, 64, 2))}


@proves(*amdgcn("mbcnt.lo", "mbcnt.hi", "wavefrontsize"))
def test_counting_lanes():
    body = (
        "%low = call i32 @llvm.amdgcn.mbcnt.lo(i32 -1, i32 5)\n%r = call i32 @llvm.amdgcn.mbcnt.hi(i32 255, i32 %low)"
    )
    assert per_lane(body, "i32", np.int32).tolist() == (5 + np.minimum(LANE, 40)).tolist()
    assert set(call("llvm.amdgcn.wavefrontsize", "i32", np.int32)) == {64}


@proves_each(amdgcn("ds.read.tr4.b64", "ds.read.tr8.b64", "ds.read.tr16.b64"))
def test_transposed_reads(name):
    """Each group of 16 lanes points into a row-major matrix of 16 columns, and lane i gets column i."""
    bits = int(name.split(".")[-2][2:])
    matrices = np.random.default_rng(0).integers(0, 2**bits, (4, 64 // bits, 16))

    def packed(elements):
        return [
            sum(value << bits * index for index, value in enumerate(row)) for row in elements.reshape(64, -1).tolist()
        ]

    body = f"""
        %place = getelementptr i64, ptr addrspace(3) @tile, i32 %thread
        store i64 %a, ptr addrspace(3) %place
        %r = call <2 x i32> @{name}.v2i32(ptr addrspace(3) %place)"""
    top = "@tile = addrspace(3) global [64 x i64] undef"
    found = per_lane(body, "<2 x i32>", np.uint64, ("i64", np.uint64(packed(matrices))), top=top)
    assert found.tolist() == packed(matrices.transpose(0, 2, 1))


GRID, BLOCK = (2, 3, 4), (5, 6, 7)


def query_in_every_thread(queries):
    """By workgroup z, y and x, thread z, y and x, and query. Each query makes an i32 named %q and its number."""
    lines, index = [], "0"
    for what, sizes in (("workgroup", GRID), ("workitem", BLOCK)):
        for axis, size in reversed(list(zip("xyz", sizes))):
            lines.append(f"%{what}.{axis} = call i32 @llvm.amdgcn.{what}.id.{axis}()")
            lines.append(f"%{what}.{axis}.start = mul i32 {index}, {size}")
            index = f"%{what}.{axis}.index"
            lines.append(f"{index} = add i32 %{what}.{axis}.start, %{what}.{axis}")
    for number, query in enumerate(queries):
        lines += [query.replace("%q", f"%q{number}")]
        lines.append(
            f"%place{number} = getelementptr [{len(queries)} x i32], ptr addrspace(1) %p0, i32 {index}, i32 {number}"
        )
        lines.append(f"store i32 %q{number}, ptr addrspace(1) %place{number}")
    out = np.full((*GRID[::-1], *BLOCK[::-1], len(queries)), -1, np.int32)
    assert run("\n".join(lines), out, grid=GRID, block=BLOCK) == ()
    return out


@proves(
    *amdgcn(
        *(f"{what}.id.{axis}" for what in ("workitem", "workgroup") for axis in "xyz"),
        "dispatch.ptr",
        "implicitarg.ptr",
    ),
    *(f"__ockl_get_{name}" for name in ("local_id", "group_id", "local_size", "num_groups")),
)
def test_coordinates_and_sizes():
    queries = []
    for name in ("group_id", "local_id", "local_size", "num_groups"):
        queries += [
            f"%q.wide = call i64 @__ockl_get_{name}(i32 {axis})\n%q = trunc i64 %q.wide to i32" for axis in range(3)
        ]
    for packet, offset in (("dispatch", 16), ("implicitarg", 8)):
        queries.append(
            f"%q.packet = call ptr addrspace(4) @llvm.amdgcn.{packet}.ptr()\n"
            f"%q.field = getelementptr i8, ptr addrspace(4) %q.packet, i64 {offset}\n%q = load i32, ptr addrspace(4) %q.field"
        )
    found = query_in_every_thread(queries)
    coordinates = np.indices(found.shape[:-1])[[2, 1, 0, 5, 4, 3]]
    np.testing.assert_array_equal(np.moveaxis(found[..., :6], -1, 0), coordinates)
    assert (found[..., 6:] == [*BLOCK, *GRID, GRID[1] * BLOCK[1], GRID[2]]).all()


HINTS = {
    **dict.fromkeys(amdgcn("sched.barrier", "iglp.opt", "s.sleep"), "i32 1"),
    **dict.fromkeys(amdgcn("s.setprio", "s.nop"), "i16 1"),
    "llvm.amdgcn.sched.group.barrier": "i32 8, i32 1, i32 0",
    "llvm.amdgcn.wave.barrier": "",
    "llvm.assume": "i1 true",
    "llvm.experimental.noalias.scope.decl": "metadata !3",
}


@proves_each(HINTS)
def test_a_hint_changes_nothing(name):
    body = f"call void @{name}({HINTS[name]})\n%r = add i32 %a, 1"
    assert per_lane(body, "i32", np.int32, ("i32", LANE)).tolist() == (LANE + 1).tolist()
