"""Which of PyTorch's GPU kernels the models use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds the fp32 inputs of convolutions and LSTMs to 10 bits."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def use_stock_kernels() -> None:
    """PyTorch sends some products to Triton, which needs a C compiler that many cluster nodes lack."""
    overrides = getattr(torch.backends, "python_native", None)
    if overrides and overrides.triton.enabled:
        overrides.triton.disable()
