import torch
from torch import Tensor, nn

from lit_modules.bilstm.attention import PositionAttention, ZhouAttention
from lit_modules.bilstm.networks import Dropout, maximum
from lit_modules.bilstm.recurrence import Recurrence
from lit_modules.sequences.settings import SequenceModelSettings


class Network(nn.Module):
    """From B x T x features to B x 1 x outputs for `whole` sequences, or else to B x T x outputs."""

    def __init__(self, settings: SequenceModelSettings, features: int, outputs: int, whole: bool, causal: bool) -> None:
        super().__init__()
        self.whole = whole
        self.dropout = settings.dropout
        states = settings.hidden if causal else 2 * settings.hidden
        widths = [features] + [states] * (settings.layers - 1)
        kind = "lstm" if causal else "bilstm"
        self.layers = nn.ModuleList(Recurrence(kind, width, settings.hidden, peepholes=False) for width in widths)
        self.attention = ZhouAttention(states) if whole else PositionAttention(states, settings.attention_dim, causal)
        self.output = nn.Linear(2 * states, outputs)

    def forward(self, x: Tensor, lengths: Tensor, drop: Dropout) -> tuple[Tensor, Tensor]:
        """The outputs, and the attention's weights."""
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        h = x
        for layer in self.layers:
            h = drop(torch.cat(layer(h, lengths), -1), self.dropout)
        read, weights = self.attention(h, real)
        if self.whole:
            return self.output(torch.cat([read, maximum(h, real)], -1))[:, None], weights
        return self.output(torch.cat([read, h], -1)), weights
