"""The GPU of this process, through torch: one code path for ROCm and CUDA."""

from __future__ import annotations

import functools
import os


def may_exist() -> bool:
    """False where no GPU driver is loaded. It spares importing torch to find that out."""
    return any(map(os.path.exists, ("/dev/kfd", "/dev/nvidiactl", "/dev/dxg")))


def architecture() -> str:
    """FlyDSL's own override comes first, so that a guard sees what the kernel is compiled for."""
    return os.environ.get("FLYDSL_GPU_ARCH") or (of_device() if may_exist() else "")


@functools.cache
def of_device() -> str:
    import torch

    if not torch.cuda.is_available():
        return ""
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return properties.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{properties.major}{properties.minor}"


# torch.compile calls it once while it traces, as it would after `torch.compiler.assume_constant_result`.
vars(architecture)["_dynamo_marked_constant"] = True
