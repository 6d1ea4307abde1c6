"""What the emulator does not understand it refuses by name, and what it does understand has a test."""

import importlib
from pathlib import Path

import harness
import numpy as np
import pytest
from harness import proves, run

from kpatch import UnsupportedError
from kpatch.emulator.ir.module import Module
from kpatch.emulator.kernel import LaunchError
from kpatch.emulator.launcher import Launcher
from kpatch.emulator.memory import Pointer, Tensor
from kpatch.emulator.translate.operations.inline_assembly import INSTRUCTIONS
from kpatch.emulator.translate.table import HANDLERS, handles


def test_every_handler_has_a_test_that_states_its_meaning():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(path.stem)
    assert {*HANDLERS, *INSTRUCTIONS} == harness.PROVED


def test_two_handlers_for_one_operation_are_an_error():
    with pytest.raises(ValueError, match="resize and <lambda> both handle trunc"):
        handles("trunc")(lambda: None)


def assembly(text, constraints="=v,v,v"):
    return f'%r = call i32 asm "{text}", "{constraints}"(i32 %thread, i32 %thread)'


def load_through(stride="0", flags="159744", policy=0):
    return f"""%short = trunc i32 %thread to i16
        %resource = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %p0, i16 {stride}, i64 4, i32 {flags})
        %r = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %resource, i32 0, i32 0, i32 {policy})"""


REFUSED = {
    "%r = call i32 @llvm.amdgcn.wmma.f32(i32 1)": r"cannot run llvm\.amdgcn\.wmma\.f32 in kernel",
    "%r = call float @llvm.exp2.fast.f32(float 1.0)": r"llvm\.exp2\.fast",
    "%r = call i32 @llvm.ctpop.i32(i32 1, i32 2)": "2 operands",
    "%r = call float @llvm.sqrt.f32(float 1.0, float 2.0)": "2 operands",
    "%r = add sideways i32 1, 2": "flag `sideways`",
    "%r = call i32 @llvm.ctpop.i32(i32 byval(i32) 1)": "byval",
    '%r = call i32 @llvm.ctpop.i32(i32 1) ["bundle"(i32 1)]': r"`\[` is not understood",
    "%r = va_arg ptr null, i32": "va_arg",
    "%r = fadd fp128 0.0, 0.0": "fp128",
    "%r = mul i128 1, 2": "128 bits",
    '%r = atomicrmw fmaximum ptr addrspace(1) %p0, float 1.0 monotonic': "fmaximum",
    'fence syncscope("cluster") acquire': "cluster",
    "call void @llvm.amdgcn.s.setreg(i32 6145, i32 3)": "hardware register of 6145",
    "%r = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32(float 0.0, float 0.0, <4 x float> undef, i32 0, i32 0, i32 1)": "blgp",
    "%r = call i32 @llvm.amdgcn.cvt.scalef32.pk.fp4.f32(i32 0, float 0.0, float 0.0, float 0.0, i32 4)": "selector of 4",
    "%at = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()\n%far = getelementptr i8, ptr addrspace(4) %at, i32 80\n%r = load i32, ptr addrspace(4) %far": "byte 80 of the implicit",
    load_through(stride="4"): "a stride",
    load_through(stride="%short"): "a stride",
    load_through(flags=str(159744 | 1 << 23)): "flags beyond its format",
    load_through(flags="0"): "no format",
    load_through(policy=8): "cache policy 0x8",
    assembly("v_dot8_i32_i4 $0, $1"): r"`v_dot8_i32_i4 \$0, \$1` is not implemented",
    assembly("v_mov_b32 $0, $1 quad_perm:[1,0,3,2]"): "modifier `quad_perm`",
    assembly("v_mov_b32 $0, $1 row_mirror"): "operand `row_mirror`",
    assembly("v_cvt_pk_bf16_f32 $0, -$1, $2"): r"operand `-\$1`",
    assembly("v_cvt_pk_bf16_f32 $0, $1, $2 clamp"): "modifier `clamp`",
    assembly("v_cvt_off_f32_i4_sdwa $0, $1 dst_sel:WORD_1"): "dst_sel:WORD_1",
    assembly("ds_read_b32 $0, $1 offset:$2"): r"`\$2` that is not a constant",
    assembly("s_waitcnt vmcnt($1)"): r"`\$1` that is not a constant",
    assembly(r"s_cmp_eq_u32 $1, 0\0As_cbranch_scc0 2f\0A1:\0Av_mov_b32 $0, 1\0A2:"): "a branch over anything but",
    assembly("s_nop 0"): "no instruction writes",
    assembly("v_mov_b32 $0, $1", "=v,*m,v"): r"constraint `\*m`",
}  # fmt: skip


@pytest.mark.parametrize("body", REFUSED, ids=REFUSED.values())
def test_what_is_missing_is_named(body):
    with pytest.raises(UnsupportedError, match=REFUSED[body]):
        run(body, np.zeros(1, np.int32))


def test_a_mode_that_is_not_implemented():
    with pytest.raises(UnsupportedError, match="float_round_mode_32 = 3"):
        run("", settings={"float_round_mode_32": "3"})


def test_launches_that_the_hardware_refuses():
    with pytest.raises(LaunchError, match="needs 70000 bytes of LDS, and gfx942 has 65536"):
        run("", arch="gfx942", lds=70000)
    with pytest.raises(LaunchError, match="2048 threads"):
        run("", block=2048)
    with pytest.raises(LaunchError, match="512 threads in a workgroup, and takes 1 to 256"):
        run("", block=512, metadata=".max_flat_workgroup_size: 256")


@proves("kpatch.launch", "mgpuStreamCreate", "mgpuStreamSynchronize", "mgpuStreamDestroy")
def test_a_launcher_computes_its_launches():
    text = """define void @host(ptr %data, i32 %count) {
        %stream = call ptr @mgpuStreamCreate()
        %blocks = udiv i32 %count, 64
        %later = getelementptr i8, ptr %data, i32 8
        call void @kpatch.launch.i0(i32 0, i32 %blocks, i64 2, i64 1, i64 64, i64 1, i64 1, i32 512, ptr %later)
        call void @mgpuStreamSynchronize(ptr %stream)
        call void @mgpuStreamDestroy(ptr %stream)
        ret void\n}"""
    tensor, kernel = Tensor("data", 4096, 64), harness.kernel_of("", 1)
    (launch,) = Launcher(Module(text), "host", lambda number: kernel).launches([Pointer(tensor), 200])
    assert (launch.grid, launch.block, launch.dynamic_lds) == ((3, 2, 1), (64, 1, 1), 512)
    assert launch.arguments == [Pointer(tensor, 8)]
