"""`torch.profiler` under emulation."""

import sys

PROGRAM = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def double(x):
        offsets = tl.arange(0, 64)
        tl.store(x + offsets, tl.load(x + offsets) * 2)

    x = torch.ones(64, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        double[(1,)](x.view(8, 8))
        x.add_(1)
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    print([event.name for event in events], all(event.self_device_time_total > 0 for event in events), x[0].item())
    assert "double" in profile.key_averages().table()
"""


def test_launches_and_torchs_operations_are_device_events(project):
    done = project.kpatch("run", "--emulate", "--", sys.executable, project.write("program.py", PROGRAM))
    assert (done.returncode, done.stdout) == (0, "['double', 'torch_kernel_add_'] True 3.0\n"), done.stderr
