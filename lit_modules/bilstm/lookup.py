"""A first LSTM layer for predicting on a CPU, where products with the inputs are half of `nn.LSTM`'s work.

They depend on the word alone, so each distinct word's are taken once, and looked up. Sigmoids are much faster than
tanh there, so tanh x is 2 sigmoid(2x) - 1.
"""

import torch
from torch import Tensor

from lit_modules.bilstm.recurrence import Recurrence, reversal


class LookupLSTM:
    """D is directions, V words, B texts, T tokens and H the hidden size."""

    def __init__(self, layer: Recurrence, vectors: Tensor) -> None:
        w_x, w_h, bias = layer.stacked()
        doubled = w_h.new_tensor([1, 1, 2, 1]).repeat_interleave(w_h.shape[2])  # of the gates i, f, g and o
        self._given = ((vectors @ w_x.mT).add_(bias[:, None]).mul_(doubled)).flatten(0, 1)  # D * V x 4H
        self._w_h, self._words = (w_h.mT * doubled * 2).contiguous(), len(vectors)

    def __call__(self, words: Tensor, lengths: Tensor) -> list[Tensor]:
        """Each direction's states, B x T x H, in the text's order."""
        (directions, hidden, _), (texts, steps) = self._w_h.shape, words.shape
        order = reversal(lengths, steps)
        rows = torch.stack([words, words.take(order).view_as(words) + self._words][:directions])
        states, gates = (self._w_h.new_empty(directions, texts, *size) for size in [(steps, hidden), (4 * hidden,)])
        (i, f, g, o), half_h, twice_c = gates.chunk(4, -1), *self._w_h.new_zeros(2, directions, texts, hidden)
        for step, chosen in enumerate(rows.flatten(0, 1).T.contiguous()):
            torch.index_select(self._given, 0, chosen, out=gates.flatten(0, 1))
            gates.baddbmm_(half_h, self._w_h).sigmoid_()
            twice_c.mul_(f).addcmul_(i, g, value=4).sub_(i, alpha=2)
            torch.sigmoid(twice_c, out=half_h).sub_(0.5).mul_(o)
            torch.mul(half_h, 2, out=states[:, :, step])
        return [states[0], *(back.flatten(0, 1).index_select(0, order).view_as(back) for back in states[1:])]
