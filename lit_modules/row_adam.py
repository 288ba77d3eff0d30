"""An optimizer for tables of which a batch uses a few rows."""

from collections.abc import Iterable

import torch
from torch import Tensor


class RowAdam(torch.optim.Optimizer):
    """Adam without momentum. A row without a gradient then stays where it is, so a sparse gradient's step can skip it.

    The decay that such a row's second moment has missed is made up when it next has a gradient.
    """

    def __init__(self, tables: Iterable[Tensor], lr: float, beta2: float = 0.999, eps: float = 1e-8) -> None:
        super().__init__(tables, {"lr": lr, "beta2": beta2, "eps": eps})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None:
                    self._move(table, group["lr"], group["beta2"], group["eps"])

    def _move(self, table: Tensor, lr: float, beta2: float, eps: float) -> None:
        state = self.state[table]
        if not state:
            state.update(step=table.new_zeros(()), seen=table.new_zeros(len(table), 1), square=torch.zeros_like(table))
        step = state["step"].add_(1)

        gradient = table.grad
        assert gradient is not None
        rows = None
        seen, square = state["seen"], state["square"]
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            rows, gradient = gradient.indices()[0], gradient.values()
            seen, square = seen.index_select(0, rows), square.index_select(0, rows)

        square.mul_(beta2 ** (step - seen)).addcmul_(gradient, gradient, value=1 - beta2)
        spread = square.div(1 - beta2**step).sqrt_().add_(eps)
        if rows is None:
            seen.copy_(step)
            table.addcdiv_(gradient, spread, value=-lr)
        else:
            state["seen"].index_fill_(0, rows, step)
            state["square"].index_copy_(0, rows, square)
            table.index_add_(0, rows, gradient.div_(spread), alpha=-lr)
