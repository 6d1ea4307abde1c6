"""What a program sees of the GPU under emulation, apart from its kernels."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kpatch.emulator.host.torch_cuda import disguise_cpu


@pytest.fixture(autouse=True)
def gpu():
    with disguise_cpu("gfx950"):
        yield


TO_THE_GPU = {
    "cuda": lambda host: host.cuda(),
    "to a name": lambda host: host.to("cuda:0"),
    "to a number": lambda host: host.to(0),
    "to by keyword": lambda host: host.to(device=torch.device("cuda"), dtype=host.dtype, non_blocking=True),
    "to a tensor": lambda host: host.to(torch.ones(1, device="cuda")),
    "type_as": lambda host: host.type_as(torch.ones(1, device="cuda")),
    "as_tensor": lambda host: torch.as_tensor(host, device="cuda"),
    "an array": lambda host: torch.as_tensor(host.numpy(), device="cuda"),
    "from_numpy": lambda host: torch.from_numpy(host.numpy()).cuda(),
    "a view": lambda host: host[1:].cuda(),
}


@pytest.mark.parametrize("move", TO_THE_GPU.values(), ids=TO_THE_GPU)
def test_a_tensor_moved_to_the_gpu_is_a_copy(move):
    host = torch.zeros(4)
    moved = move(host).add_(1)
    assert (moved.is_cuda, str(moved.device), moved.get_device()) == (True, "cuda:0", 0)
    assert (host.is_cuda, str(host.device), host.sum().item()) == (False, "cpu", 0)


@pytest.mark.parametrize("move", [lambda x: x.cpu(), lambda x: x.to("cpu"), lambda x: x.to(torch.ones(1))])
def test_a_tensor_moved_to_the_host_is_a_copy(move):
    device = torch.zeros(4, device="cuda")
    moved = move(device).add_(1)
    assert (moved.is_cuda, device.sum().item()) == (False, 0)


def test_a_tensor_that_is_in_place_stays_itself():
    host, device = torch.zeros(4), torch.zeros(4, device="cuda") + 1
    assert host.cpu() is host
    assert device.cuda() is device
    assert device.to(device.device) is device


def test_results_are_where_their_operands_are():
    host, device = torch.zeros(4), torch.ones(4, device="cuda")
    on_gpu = [device[1:], device * 2, device.new_ones(1), device.max(0).indices, torch.cat([device, device])]
    assert all(each.is_cuda for each in [*on_gpu, copy.deepcopy(device), torch.empty_like(device)])
    assert not any(each.is_cuda for each in [host.copy_(device), host * 2, torch.empty_like(device, device="cpu")])


def test_the_default_device():
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert (torch.randn(1).is_cuda, torch.get_default_device().type) == (True, "cuda")
    finally:
        torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


def test_a_module_moves_and_trains():
    layer = torch.nn.Linear(2, 2).to("cuda")
    layer(torch.ones(2, device="cuda")).sum().backward()
    assert layer.weight.is_cuda
    assert layer.weight.grad.is_cuda
    assert layer.bias.grad.tolist() == [1, 1]


def test_a_backward_pass_sees_the_gpu():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, gradient):
            assert gradient.is_cuda
            return gradient * torch.full((1,), 2.0, device="cuda")

    x = torch.ones(2, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_threads_see_the_gpu():
    seen = []
    thread = threading.Thread(target=lambda: seen.append(torch.ones(1, device="cuda").is_cuda))
    thread.start()
    thread.join()
    with ThreadPoolExecutor(1) as pool:
        seen.append(pool.submit(lambda: torch.ones(1).cuda().is_cuda).result())
    assert seen == [True, True]


def test_a_custom_op_runs_the_implementation_for_its_device():
    @torch.library.custom_op("kpatch_test::shift", mutates_args=(), device_types="cuda")
    def shift(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x + torch.ones(1, device="cuda")

    shift.register_kernel("cpu", lambda x: x - 1)
    assert shift(torch.zeros(1, device="cuda")).item() == 1
    assert shift(torch.zeros(1)).item() == -1


def test_a_custom_op_for_any_device_sees_the_gpu():
    @torch.library.custom_op("kpatch_test::ones", mutates_args=())
    def ones(x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, float(x.is_cuda), device="cuda")

    assert ones(torch.zeros(1, device="cuda")).item() == 1


def test_fp4_can_be_allocated_and_moved():
    torch.use_deterministic_algorithms(True)
    try:
        packed = torch.empty(2, 3, dtype=torch.float4_e2m1fn_x2, device="cuda")
        assert torch.empty_like(packed).dtype == packed.dtype
    finally:
        torch.use_deterministic_algorithms(False)
    packed.view(torch.uint8).copy_(torch.arange(6).view(2, 3))
    rows = torch.tensor([1, 0], device="cuda")
    packed[rows] = packed.clone()
    assert torch.cat([packed, packed[rows]], dim=1).view(torch.uint8).tolist() == [
        [3, 4, 5, 0, 1, 2],
        [0, 1, 2, 3, 4, 5],
    ]


def test_integers_can_be_counted():
    counts = torch.histc(torch.tensor([0, 2, 2, 3], dtype=torch.int32, device="cuda"), bins=4, min=0, max=3)
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 2, 1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_products_are_summed_in_float32(dtype):
    a, b = torch.randn(8, 512, device="cuda").to(dtype), torch.randn(512, 8, device="cuda").to(dtype)
    exact = np.matmul(a.cpu().double().numpy(), b.cpu().double().numpy())
    product = a @ b
    assert product.dtype == dtype
    assert np.allclose(product.cpu().double().numpy(), exact, rtol=torch.finfo(dtype).eps, atol=1e-4)


def test_seeding_the_gpu_repeats_its_numbers():
    draws = []
    for _ in range(2):
        torch.cuda.manual_seed(3)
        draws.append(torch.rand(2, device="cuda").tolist())
    assert draws[0] == draws[1]


def test_a_compiled_function_runs_as_it_is_written():
    @torch.compile(fullgraph=True)
    def shifted(x):
        return x + torch.ones(1, device="cuda")

    assert shifted(torch.zeros(1, device="cuda")).is_cuda


def test_autocast_streams_and_files_work_as_on_a_gpu(tmp_path):
    x = torch.ones(4, 4, device="cuda")
    with torch.autocast("cuda", dtype=torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
    x.record_stream(torch.cuda.Stream())
    torch.save([x, x.cpu()], tmp_path / "both.pt")
    for location, expected in ((None, [True, False]), ("cuda", [True, True]), ("cpu", [False, False])):
        assert [each.is_cuda for each in torch.load(tmp_path / "both.pt", map_location=location)] == expected


def test_a_custom_op_that_is_declared_in_a_nested_emulation_runs():
    with disguise_cpu("gfx950"):
        library = torch.library.Library("kpatch_nested", "FRAGMENT")
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", lambda x: x * 2, "CUDA")
        assert torch.ops.kpatch_nested.double(torch.ones(1, device="cuda")).item() == 2


def test_assigning_fp8_with_the_gpu_as_the_default_device():
    with torch.device("cuda"):
        cache = torch.zeros(4).to(torch.float8_e4m3fn)
        cache[torch.tensor([1])] = 2.0
    assert cache.float().tolist() == [0, 2, 0, 0]
