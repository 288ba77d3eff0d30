"""How several learners' moves from one starting point become one move.

Each takes a common word all the way, so a plain sum overshoots; a plain mean would slow the rare words down. A row
therefore moves by the sum, cut back the more the moves are alike.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

STEP_LIMIT = 1.25  # the most that a row moves, in means of the moves, when they agree; 2 would never settle


def cut_back(apart: Any, together: Any) -> Any:
    """The sum's divisor, if it is over 1. `apart` sums the moves' squared lengths, and `together` is the sum's."""
    return together / (STEP_LIMIT * apart + 1e-30)


def merged(move: Tensor, apart: Tensor) -> Tensor:
    """Of rows of summed moves, in place."""
    return move.div_(cut_back(apart, squared_lengths(move)).clamp(min=1)[:, None])


def squared_lengths(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1).square()


def merge_ranks(table: Tensor, before: Tensor) -> None:
    """Sets both to `before` plus the ranks' merged moves."""
    move = table.sub_(before)
    apart = squared_lengths(move)
    dist.all_reduce(apart)
    dist.all_reduce(move)
    table.copy_(before.add_(merged(move, apart)))
