"""Attention over states H, B texts x T tokens x S. Each kind returns what it reads, and its weights, B x rows x T."""

import torch
from torch import Tensor, nn


def _weights(scores: Tensor, real: Tensor) -> Tensor:
    return scores.masked_fill(~real[:, None], -torch.inf).softmax(-1)


def _tanh(x: Tensor) -> Tensor:
    """For predicting on a CPU, whose sigmoid is four times as fast."""
    return x.tanh() if x.requires_grad or not x.is_cpu else (2 * x).sigmoid_().mul_(2).sub_(1)


class ZhouAttention(nn.Module):
    """Zhou et al. 2016: a = softmax(w^T tanh H), and the text is tanh(H a^T)."""

    def __init__(self, states: int) -> None:
        super().__init__()
        self.w = nn.Linear(states, 1, bias=False)
        self.width = states

    def forward(self, h: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        a = _weights(self.w(_tanh(h)).mT, real)
        return (a @ h).tanh().flatten(1), a


class StructuredAttention(nn.Module):
    """Lin et al. 2017: A = softmax(Ws2 tanh(Ws1 H^T)), and the text is A H."""

    def __init__(self, states: int, dim: int, hops: int) -> None:
        super().__init__()
        self.ws1 = nn.Linear(states, dim, bias=False)
        self.ws2 = nn.Linear(dim, hops, bias=False)
        self.width = hops * states

    def forward(self, h: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        a = _weights(self.ws2(self.ws1(h).tanh()).mT, real)
        return (a @ h).flatten(1), a


def overlap(a: Tensor) -> Tensor:
    """Lin et al.'s penalty for each text: the squared Frobenius norm of A A^T - I."""
    return (a @ a.mT - torch.eye(a.shape[1], device=a.device)).square().sum((1, 2))


class PositionAttention(nn.Module):
    """A = softmax(H Wq (H Wk)^T / sqrt d), and each position reads its row of A H: if `causal`, of no later one."""

    def __init__(self, states: int, dim: int, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal
        self.wq = nn.Linear(states, dim, bias=False)
        self.wk = nn.Linear(states, dim, bias=False)
        self.width = states

    def forward(self, h: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.wq(h) @ self.wk(h).mT / self.wq.out_features**0.5
        if self.causal:
            scores = scores + scores.new_full(scores.shape[1:], -torch.inf).triu(1)
        a = _weights(scores, real)
        return a @ h, a
