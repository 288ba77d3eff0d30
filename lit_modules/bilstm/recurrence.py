"""Recurrent layers on padded batches, B texts x T tokens x features.

Nothing is packed. Padding follows a text, so it can't reach the text's states; the backward direction reads each text
reversed within its own length. Shapes then depend on the batch's alone, and the fused kernels apply.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Recurrence(nn.Module):
    def __init__(self, kind: str, inputs: int, hidden: int, peepholes: bool) -> None:
        super().__init__()
        cell = nn.RNN if kind == "rnn" else nn.LSTM
        directions = 2 if kind == "bilstm" else 1
        self.cells = nn.ModuleList(cell(inputs, hidden, batch_first=True) for _ in range(directions))
        self.peepholes = nn.Parameter(torch.zeros(3, directions, 1, hidden)) if peepholes else None
        self._is_plain_lstm = kind != "rnn" and not peepholes

    def forward(self, x: Tensor, lengths: Tensor) -> list[Tensor]:
        """Each direction's states, B x T x H, in the text's order."""
        # Rounding would add up along the text, except in oneDNN's LSTM, which keeps its sums in fp32.
        in_bf16 = x.is_cpu and torch.is_autocast_enabled("cpu") and self._is_plain_lstm
        with torch.autocast(x.device.type, enabled=in_bf16):
            x = x.to(torch.bfloat16 if in_bf16 else self.cells[0].weight_ih_l0.dtype)  # type: ignore[arg-type]
            order = reversal(lengths, x.shape[1])
            inputs = [x, Reorder.apply(x, order)] if len(self.cells) == 2 else [x]
            if self.peepholes is None:
                states = [cell(each)[0] for cell, each in zip(self.cells, inputs, strict=True)]
            else:
                states = list(self._with_peepholes(torch.stack(inputs), self.peepholes))
            return [states[0], *(Reorder.apply(backward, order) for backward in states[1:])]

    def stacked(self) -> tuple[Tensor, Tensor, Tensor]:
        """All directions' weights on the input and on the state, and their biases."""
        names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        w_x, w_h, b_x, b_h = (torch.stack([getattr(cell, name) for cell in self.cells]) for name in names)
        return w_x, w_h, b_x + b_h

    def _with_peepholes(self, x: Tensor, peepholes: Tensor) -> Tensor:
        """Graves, Jaitly and Mohamed 2013, with all D directions in each product. D x B x T x I to D x B x T x H."""
        w_x, w_h, bias = self.stacked()
        w_ci, w_cf, w_co = peepholes
        given = torch.baddbmm(bias[:, None], x.flatten(1, 2), w_x.mT).unflatten(1, x.shape[1:3])
        w_h = w_h.mT.contiguous()
        h = c = x.new_zeros(*x.shape[:2], w_h.shape[1])
        states = []
        for step in given.unbind(2):
            i, f, g, o = torch.baddbmm(step, h, w_h).chunk(4, -1)
            c = torch.addcmul(f.addcmul(w_cf, c).sigmoid() * c, i.addcmul(w_ci, c).sigmoid(), g.tanh())
            h = o.addcmul(w_co, c).sigmoid() * c.tanh()
            states.append(h)
        return torch.stack(states, 2)


def reversal(lengths: Tensor, steps: int) -> Tensor:
    """Indices into the B * T tokens that turn each text round, and leave its padding in place."""
    at = torch.arange(steps, device=lengths.device)
    within = torch.where(at < lengths[:, None], lengths[:, None] - 1 - at, at)
    return (within + steps * torch.arange(lengths.shape[0], device=lengths.device)[:, None]).flatten()


class Reorder(torch.autograd.Function):
    """A reversal undoes itself, so its gradient needs no scatter, which is slow to make deterministic."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor) -> Tensor:
        ctx.order = order
        return x.flatten(0, 1).index_select(0, order).view(x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.flatten(0, 1).index_select(0, ctx.order).view(gradient.shape), None
