"""FlyDSL's real code generator has the last word, on each supported version."""

import pytest
from support import flydsl_path

PROGRAM = """
    import flydsl.compiler as flyc
    import flydsl.expr as fx
    import torch
    from flydsl._mlir import ir
    from flydsl._mlir.dialects import llvm, rocdl

    import kpatch
    from kpatch.demo import hardware as hw
    from kpatch.emulator.outcome import EVERYTHING
    from kpatch.libraries import launches

    def assembly(text, constraints="", *operands):
        kind = fx.Int32.ir_type if constraints else None
        return llvm.inline_asm(kind, [each.ir_value() for each in operands], text, constraints, has_side_effects=True)

    def exchange(x, thread, barrier):
        hw.store(thread, hw.lds_start() + thread * 4)
        barrier()
        return hw.load(fx.Int32, hw.lds_start() + (thread ^ 64) * 4)

    def fenced_barrier(x, thread):
        return exchange(x, thread, fx.gpu.barrier)

    def bare_barrier(x, thread):
        return exchange(x, thread, lambda: assembly("s_barrier"))

    def merged_loads(x, thread):
        \"""Four loads follow the transfer in the IR, and one in the assembly.\"""
        pointer = lambda address, space: llvm.inttoptr(ir.Type.parse(f"!llvm.ptr<{space}>"), address.ir_value())
        numbers = lambda *values: [fx.Int32(each).ir_value() for each in values]
        fields = pointer(hw.address_of(x), 1), fx.Int16(0).ir_value(), fx.Int64(2048).ir_value(), *numbers(0x27000)
        resource = rocdl.MakeBufferRsrcOp(ir.Type.parse("!llvm.ptr<8>"), *fields).result
        place = pointer(hw.lds_start() + thread // 64 * 256, 3)
        fx.rocdl.raw_ptr_buffer_load_lds(resource, place, *numbers(4, thread * 4, 0, 0, 0))
        name = "llvm.amdgcn.raw.ptr.buffer.load"
        loads = [llvm.call_intrinsic(fx.Int32.ir_type, name, [resource, *numbers(thread * 16 + 4 * each, 0, 0)], [], []) for each in range(4)]
        assembly("s_waitcnt vmcnt(4)\\ns_barrier")
        return sum(map(fx.Int32, loads), hw.load(fx.Int32, hw.lds_start() + (thread ^ 64) * 4))

    def narrowing(x, thread):
        return fx.Int32(fx.Int64(thread) + hw.load(fx.Int64, hw.address_of(x)) + 0x40001233)

    def device_maths(x, thread):
        from flydsl._mlir.dialects import math

        return fx.Int32(fx.Float32(math.erf(fx.Float32(thread).ir_value())) * 1000)

    def scaled_mfma(x, thread):
        codes, start = hw.load(fx.Int32, hw.address_of(x), 4), fx.Vector.filled(4, 0.0, fx.Float32)
        return fx.Int32(hw.scaled_mfma(codes, thread, codes, thread, start)[0])

    def new_instruction_by_hand(x, thread):
        return fx.Int32(assembly("v_cvt_pk_bf16_f32 $0, $1, $1", "=v,v", thread))

    def wait_out_of_range(x, thread):
        assembly("s_waitcnt vmcnt(99)")
        return thread

    class Watcher:
        def before(self, launch):
            self.instructions = launch.code.machine_code().counts["instructions"]
            return EVERYTHING

        def after(self, launch, outcome):
            pass

    def outcome(body, arch="gfx950"):
        @flyc.kernel
        def kernel(out: fx.Tensor, x: fx.Tensor):
            thread = fx.Int32(fx.thread_idx.x)
            hw.store(body(x, thread), hw.address_of(out) + fx.Int64(thread * 4))

        @flyc.jit
        def launcher(out: fx.Tensor, x: fx.Tensor, stream: fx.Stream):
            kernel(out, x).launch(grid=(1, 1, 1), block=(128, 1, 1), smem=512, stream=stream)

        with kpatch.emulate(arch, check=False) as emulation, launches.watched_by(watcher := Watcher()):
            out, x = torch.zeros(128, dtype=torch.int32, device="cuda"), torch.ones(512, dtype=torch.int32, device="cuda")
            try:
                launcher(out, x, torch.cuda.current_stream())
            except kpatch.KpatchError as error:
                return type(error).__name__
        assert watcher.instructions > 3
        return [each.kind for each in emulation.findings + emulation.unproven] or out[1].item()

    for body in (fenced_barrier, bare_barrier, merged_loads, narrowing, device_maths, wait_out_of_range):
        print(body.__name__, outcome(body))
    for body in (scaled_mfma, new_instruction_by_hand, narrowing):
        print(body.__name__, outcome(body, "gfx942"))
"""


@pytest.mark.parametrize("version", ["0.1.7", "0.2.4", "0.3.1", "installed"])
def test_the_assembly_decides(project, version):
    assert project.python(PROGRAM, path=flydsl_path(version)).splitlines() == [
        "fenced_barrier 65",
        "bare_barrier ['race']",
        "merged_loads ['race']",
        f"narrowing {0x40001235}",
        "device_maths 842",
        "wait_out_of_range CompileError",
        "scaled_mfma CompileError",
        "new_instruction_by_hand CompileError",
        f"narrowing {0x40001235}",
    ]
