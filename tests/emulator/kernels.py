"""Builds small kernels straight in the emulator's IR, and runs them on one value for each lane."""

import numpy as np

from kpatch.emulator import ir
from kpatch.emulator.buffers import Tensor
from kpatch.emulator.device import Device, Pointer


class Builder:
    def __init__(self, *argument_types):
        self.blocks = [ir.Block([ir.Value(ir.parse_type(each)) for each in argument_types])]
        self.block, self.arguments = self.blocks[0], self.blocks[0].arguments

    def op(self, name, result=None, *operands, to=(), **attributes):
        results = [ir.Value(ir.parse_type(result))] if result else []
        operands = [self.constant(each) if isinstance(each, int) else each for each in operands]
        self.block.ops.append(
            ir.Op(
                name,
                operands,
                results,
                {key: str(value) for key, value in attributes.items()},
                list(to),
                lambda: "test",
            )
        )
        return results[0] if results else None

    def constant(self, value, kind="i32"):
        return self.op("llvm.mlir.constant", kind, value=f"{value} : {kind}")

    def new_block(self, *types):
        self.blocks.append(ir.Block([ir.Value(ir.parse_type(each)) for each in types]))
        return self.blocks[-1]

    def element(self, pointer, index, kind):
        return self.op(
            "llvm.getelementptr",
            pointer.type.name.replace("ptr", "ptr<") + ">",
            pointer,
            index,
            elem_type=kind,
            rawConstantIndices=-(2**31),
        )

    def thread(self):
        return self.op("rocdl.workitem.id.x", "i32")


def launch(kernel, arrays, threads=64, grid=1, arch="gfx950", lds=None, device=None):
    """Returns the device, for its findings."""
    host = Builder(*["ptr<1>"] * len(arrays))
    segments = [0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, len(arrays), 0]
    host.op(
        "gpu.launch_func",
        None,
        grid,
        1,
        1,
        threads,
        1,
        1,
        *host.arguments,
        kernel="@m::@kernel",
        operandSegmentSizes=segments,
    )
    for each in (host, kernel):
        if not each.block.ops or each.block.ops[-1].name != "llvm.return":
            each.op("llvm.return")
    module = ir.Module(
        {"host": ir.Function("host", host.blocks), "kernel": ir.Function("kernel", kernel.blocks)}, lds or {}, arch
    )
    device = device or Device()
    device.call(
        module,
        "host",
        [Pointer(Tensor(f"array{index}", each.ctypes.data, each.nbytes)) for index, each in enumerate(arrays)],
    )
    return device


def per_lane(compute, result, dtype, inputs=(), threads=None, **options):
    """`compute` gets a builder and each input's value in one thread. `inputs` are pairs of a type and an array."""
    kernel = Builder(*["ptr<1>"] * (len(inputs) + 1))
    thread, threads = kernel.thread(), threads or (len(inputs[0][1]) if inputs else 64)
    values = [
        kernel.op("llvm.load", kind, kernel.element(pointer, thread, kind))
        for (kind, _), pointer in zip(inputs, kernel.arguments)
    ]
    value = compute(kernel, *values)
    kernel.op("llvm.store", None, value, kernel.element(kernel.arguments[-1], thread, result))
    out = np.zeros((threads, ir.parse_type(result).size), np.uint8)
    device = launch(kernel, [*(np.ascontiguousarray(array) for _, array in inputs), out], threads, **options)
    assert device.findings == []
    return out.view(dtype).squeeze(axis=1) if out.shape[1] == np.dtype(dtype).itemsize else out.view(dtype)


def apply(name, result, dtype, *inputs, extra=(), arch="gfx950", **attributes):
    return per_lane(
        lambda k, *values: k.op(name, result, *values, *extra, **attributes), result, dtype, inputs, arch=arch
    )
