"""Planted faults, each of which the pretend GPU must catch."""

import pytest
import torch
from torch.nn import functional

from lit_modules.kernels import without_tf32
from tests.helpers.training import pretend_gpu_state

pytestmark = [pytest.mark.gpu, pytest.mark.pretend]


def captured(step):
    default = torch.cuda.default_generators[0]
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            step()
    finally:
        default.graphsafe_set_state(default.clone_state())


def deterministically(step):
    torch.use_deterministic_algorithms(True)
    try:
        step()
    finally:
        torch.use_deterministic_algorithms(False)


def penalty_by_autograd(x):
    kernel = torch.ones(2, 3, 3, 3, device="cuda", requires_grad=True)
    with without_tf32():
        (slope,) = torch.autograd.grad(functional.conv2d(x, kernel).square().sum(), x, create_graph=True)
        slope.square().sum().backward()


def outer_product(x):
    torch.backends.python_native.triton.enable()
    x[0, :, :, :1] @ x[0, :, :1]


def unregistered(x):
    generator = torch.Generator("cuda")
    captured(lambda: torch.rand(2, device="cuda", generator=generator))


FAULTS = {
    "same device": lambda x: x + torch.ones(12),
    "cuda:1": lambda x: torch.ones(1, device="cuda:1"),
    "numpy": lambda x: x.detach().numpy(),
    "generator of another device": lambda x: torch.rand(2, device="cuda", generator=torch.Generator()),
    "no deterministic": lambda x: deterministically(lambda: functional.adaptive_avg_pool2d(x, 5).sum().backward()),
    "no CUDA kernel": lambda x: torch.ops.mkldnn._linear_pointwise(x[0, 0], x[0, 0], None, "none", [], ""),
    "_local_scalar_dense is not permitted": lambda x: captured(lambda: x.sum().item()),
    "mask is not permitted": lambda x: captured(lambda: x[x > 0]),
    "copy between the host": lambda x: captured(lambda: torch.tensor([1.0], device="cuda")),
    "isn't registered": unregistered,
    "TF32": lambda x: functional.conv2d(x, x[:, :, :3, :3]),
    "kernel is": penalty_by_autograd,
    "depthwise": lambda x: functional.conv_transpose2d(x.bfloat16(), x[0, :, None, :2, :2].bfloat16(), groups=3),
    "C compiler": outer_product,
    "no pickles": lambda x: torch.distributed.all_gather_object([], "text"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_it_catches(message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        FAULTS[message](torch.ones(2, 3, 12, 12, device="cuda", requires_grad=True))


def test_a_replay_runs_no_python_and_a_recording_changes_nothing():
    x, calls, graph = torch.zeros(2, device="cuda"), [], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls.append(1)
        doubled = 2 * x.add_(len(calls))
    assert (x.tolist(), doubled.isnan().all()) == ([0, 0], True)
    replays = pretend_gpu_state().events["replay"]
    graph.replay()
    graph.replay()
    assert (doubled.tolist(), calls, pretend_gpu_state().events["replay"]) == ([4, 4], [1], replays + 2)


def test_cudas_autocast_applies():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        assert [(x @ x).dtype, (x @ x).softmax(0).dtype] == [torch.bfloat16, torch.float32]
