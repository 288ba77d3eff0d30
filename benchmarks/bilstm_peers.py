"""Zhou et al.'s network and its training loop, as a careful user would write them in plain PyTorch."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class PackedLSTM(nn.LSTM):
    def states(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self(packed)[0], batch_first=True)[0]


class PeepholeLSTM(nn.LSTM):
    """A step at a time, with the inputs' products taken beforehand."""

    def __init__(self, inputs: int, hidden: int, **options: bool) -> None:
        super().__init__(inputs, hidden, **options)
        self.peepholes = nn.Parameter(torch.zeros(2, 3, hidden))

    def states(self, x: Tensor, lengths: Tensor) -> Tensor:
        real = (torch.arange(x.shape[1]) < lengths[:, None]).to(x.device)[..., None].unbind(1)
        directions = []
        for order, weights, (w_ci, w_cf, w_co) in zip((1, -1), self.all_weights, self.peepholes, strict=True):
            w_x, w_h, b_x, b_h = weights
            h = c = x.new_zeros(len(x), self.hidden_size)
            states = []
            for given, kept in list(zip(functional.linear(x, w_x, b_x).unbind(1), real, strict=True))[::order]:
                i, f, g, o = (given + functional.linear(h, w_h, b_h)).chunk(4, 1)
                c = ((f + w_cf * c).sigmoid() * c + (i + w_ci * c).sigmoid() * g.tanh()) * kept
                states.append(h := (o + w_co * c).sigmoid() * c.tanh())
            directions.append(torch.stack(states[::order], 1))
        return torch.cat(directions, -1)


class AttentiveBiLSTM(nn.Module):
    def __init__(self, words: int, hidden: int, classes: int, peepholes: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(words, hidden)
        self.lstm = (PeepholeLSTM if peepholes else PackedLSTM)(hidden, hidden, batch_first=True, bidirectional=True)
        self.w, self.output = nn.Linear(2 * hidden, 1, bias=False), nn.Linear(2 * hidden, classes)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        x = functional.dropout(self.words(words), 0.3, self.training)
        h = functional.dropout(self.lstm.states(x, lengths), 0.3, self.training)
        a = self.w(h.tanh()).masked_fill(words[..., None] == 0, -torch.inf).softmax(1)
        return self.output(functional.dropout((a.mT @ h)[:, 0].tanh(), 0.5, self.training))


def loop(
    network: nn.Module, texts: list[Tensor], labels: Tensor, batch: int, bucketed: bool, warm_up: int, steps: int
) -> float:
    """Sentences a second."""
    optimizer = torch.optim.Adam(network.to(DEVICE).parameters(), fused=True)
    lengths = torch.tensor([len(text) for text in texts])
    for step, rows in zip(range(warm_up + steps), _batches(lengths.numpy(), batch, bucketed), strict=False):
        if step == warm_up:
            began = _now()
        words = pad_sequence([texts[row] for row in rows], batch_first=True).to(DEVICE)
        functional.cross_entropy(network(words, lengths[rows]), labels[rows].to(DEVICE)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return steps * batch / (_now() - began)


def _batches(lengths: np.ndarray, batch: int, bucketed: bool) -> Iterator[list[int]]:
    random = np.random.default_rng(0)
    while True:
        order = random.permutation(len(lengths))[: len(lengths) // batch * batch]
        order = order[np.argsort(lengths[order], kind="stable")] if bucketed else order
        yield from random.permutation(order.reshape(-1, batch)).tolist()


def _now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
