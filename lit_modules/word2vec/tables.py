"""Tables of vectors, laid out for rows that are read in no order."""

import math

import numpy as np
import torch
from torch import Tensor

ALIGNMENT = 8  # rows are padded with zeros, which stay zero, to whole vector registers
CACHE_LINE = 16  # floats


def empty(*shape: int) -> np.ndarray:
    """NumPy asks Linux for huge pages, which PyTorch doesn't, and each row of small ones would miss the TLB."""
    size = math.prod(shape)
    memory = np.empty(size + CACHE_LINE, np.float32)
    start = -(memory.ctypes.data // memory.itemsize) % CACHE_LINE
    return memory[start : start + size].reshape(shape)


def uniform(rows: int, dim: int, bound: float, random: torch.Generator) -> Tensor:
    table = torch.from_numpy(empty(rows, dim + -dim % ALIGNMENT)).uniform_(-bound, bound, generator=random)
    table[:, dim:] = 0
    return table
