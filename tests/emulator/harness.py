"""Runs hand-written LLVM IR in the emulator, and notes which operations the tests prove."""

import functools
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from kpatch.emulator.device import Device
from kpatch.emulator.ir.module import Module
from kpatch.emulator.kernel import Kernel, KernelLaunch
from kpatch.emulator.machine_code import MachineCode
from kpatch.emulator.memory import Pointer, Tensor
from kpatch.emulator.translate import function
from kpatch.emulator.translate.operations.inline_assembly import Assembly

DTYPES = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": np.float64}
LANE = np.arange(64, dtype=np.int32)
PROVED = set()


def proves(*names):
    """Marks a test as the statement of what some operations or assembly instructions mean. It must run them."""
    PROVED.update(names)

    def decorate(test):
        @functools.wraps(test)
        def checked(*args, **kwargs):
            with (
                mock.patch.object(function, "run_handler", wraps=function.run_handler) as handled,
                mock.patch.object(Assembly, "read", autospec=True, side_effect=Assembly.read) as read,
            ):
                test(*args, **kwargs)
            seen = {call.args[1].name for call in handled.call_args_list}
            seen |= {call.args[1].split()[0] for call in read.call_args_list}
            assert seen >= ({kwargs["name"]} if "name" in kwargs else set(names))

        return checked

    return decorate


def proves_each(names):
    """The same for a test that takes one `name` at a time."""
    return lambda test: pytest.mark.parametrize("name", list(names))(proves(*names)(test))


def amdgcn(*names):
    return [f"llvm.amdgcn.{name}" for name in names]


def kernel_of(body, pointers, top="", arch="gfx950", assembly="", settings=None, metadata="", repeats_loads=False):
    """The body finds its pointers in %p0, %p1 and so on, and its thread in %thread."""
    parameters = ", ".join(f"ptr addrspace(1) %p{index}" for index in range(pointers))
    text = f"{top}\ndefine void @kernel({parameters}) {{\nentry:\n%thread = call i32 @llvm.amdgcn.workitem.id.x()\n"
    text += f"{body}\nret void\n}}\n"
    return Kernel(Module(text), MachineCode("kernel", assembly, settings or {}, metadata, ""), arch, repeats_loads)


def launch_of(kernel, arrays, block=64, grid=1, lds=0, others=()):
    pointers = [Pointer(Tensor.of(f"p{index}", each)) for index, each in enumerate(arrays)]
    grid, block = ((each, 1, 1) if isinstance(each, int) else each for each in (grid, block))
    return KernelLaunch(kernel, grid, block, lds, pointers, lambda: [Tensor.of("other", each) for each in others])


def run(body, *arrays, block=64, grid=1, lds=0, threads=None, others=(), **options):
    """Returns the findings."""
    launch = launch_of(kernel_of(body, len(arrays), **options), arrays, block, grid, lds, others)
    return Device(threads=threads).run(launch).findings


def per_lane(body, result, dtype, *inputs, is_fused=False, **options):
    """Each thread gets a row of each input, a type and an array, in %a, %b and so on. It leaves its result in %r."""
    count = len(inputs[0][1]) if inputs else 64
    lines = []
    for index, (kind, _) in enumerate(inputs):
        lines.append(f"%in{index} = getelementptr {kind}, ptr addrspace(1) %p{index}, i32 %thread")
        lines.append(f"%{'abcdef'[index]} = load {kind}, ptr addrspace(1) %in{index}")
    lines += [body, f"%out = getelementptr {result}, ptr addrspace(1) %p{len(inputs)}, i32 %thread"]
    lines.append(f"store {result} %r, ptr addrspace(1) %out")
    kernel = kernel_of("\n".join(lines), len(inputs) + 1, **options)
    if is_fused:
        kernel.program.speed_up(10**9)
    size = Module(f"@x = addrspace(3) global {result} undef").variable("x").size
    out = np.zeros((count, size), np.uint8)
    arrays = [*(np.ascontiguousarray(array) for _, array in inputs), out]
    assert Device().run(launch_of(kernel, arrays, block=count)).findings == ()
    rows = out.view(dtype)
    return rows[:, 0] if rows.shape[1] == 1 else rows


def call(name, result, dtype, *inputs, extra="", **options):
    """An intrinsic on the inputs, followed by constant operands."""
    operands = [f"{kind} %{letter}" for letter, (kind, _) in zip("abcdef", inputs)]
    operands = ", ".join(filter(None, [*operands, extra]))
    return per_lane(f"%r = call {result} @{name}({operands})", result, dtype, *inputs, **options)


def assert_same_floats(found, expected):
    """Bit for bit, but for which NaN."""
    found, expected = np.float64(found), np.float64(expected)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found) & (found == found), np.signbit(expected) & (found == found))
