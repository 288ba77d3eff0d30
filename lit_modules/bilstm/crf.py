"""A linear-chain conditional random field (Lafferty, McCallum and Pereira 2001), for training."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

LOWEST = -40  # a logit, below its token's highest, so that no sum underflows


class CRF(nn.Module):
    """Its tables have a last row and column for a sentence's start and end."""

    allowed: Tensor  # the moves that an answer may make

    def __init__(self, tags: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(tags + 1, tags + 1))
        self.register_buffer("allowed", torch.ones(tags + 1, tags + 1, dtype=torch.bool))

    def forward(self, logits: Tensor, tags: Tensor) -> Tensor:
        """The negative log-likelihood of each sentence's `tags`, B x T, which are padded with -1."""
        edge = logits.shape[-1]
        real = tags >= 0
        logits = (logits - logits.detach().amax(-1, keepdim=True)).clamp(min=LOWEST)
        with torch.autocast(logits.device.type, enabled=False):
            # One-hot rows, since the gradient of a gather is slow to make deterministic.
            path = one_hot(nn.functional.pad(tags.where(real, edge), (1, 1), value=edge), edge + 1).to(logits.dtype)
            moved = ((path[:, :-1] @ self.transitions) * path[:, 1:]).sum(-1)
            score = (logits * path[:, 1:-1, :-1]).sum((1, 2)) + moved[:, 0] + (moved[:, 1:] * real).sum(1)
            return self._log_partition(logits, real) - score

    def _log_partition(self, logits: Tensor, real: Tensor) -> Tensor:
        """The forward algorithm, on probabilities that are scaled to sum to 1 at each token."""
        table = self.transitions.exp()
        start, end, moves = table[-1, :-1], table[:-1, -1], table[:-1, :-1]
        alphas: list[Tensor] = []
        totals = []
        for emitted in logits.exp().unbind(1):
            alpha = (alphas[-1] @ moves if alphas else start) * emitted
            totals.append(alpha.sum(1, keepdim=True))
            alphas.append(alpha / totals[-1])
        is_last = real & ~nn.functional.pad(real[:, 1:], (0, 1))
        endings = torch.stack(alphas, 1) @ end
        return (torch.cat(totals, 1).log() * real + endings.log() * is_last).sum(1)
