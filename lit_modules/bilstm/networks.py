"""From words to the logits of classes. B is texts, T tokens, and `rows` the B x T rows of the lexicon."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_modules.bilstm.attention import PositionAttention, StructuredAttention, ZhouAttention
from lit_modules.bilstm.crf import CRF
from lit_modules.bilstm.letters import LetterConvolution
from lit_modules.bilstm.lexicon import (
    AFFIX_ROWS,
    AFFIXES,
    E1,
    E1_END,
    E2,
    E2_END,
    LETTERS,
    PADDING,
    RESERVED,
    STEM,
    UNKNOWN,
)
from lit_modules.bilstm.recurrence import Recurrence
from lit_modules.bilstm.settings import BiLSTMSettings

FARTHEST = 20  # distance from an entity that has a vector of its own


@dataclass(frozen=True)
class Dropout:
    """Draws from its own generator, and with none it drops nothing."""

    generator: torch.Generator | None = None

    def kept(self, like: Tensor, share: float) -> Tensor:
        return torch.rand(like.shape, generator=self.generator, device=like.device) >= share

    def __call__(self, x: Tensor, share: float) -> Tensor:
        if not (self.generator and share):
            return x
        if x.is_cpu and torch.is_autocast_enabled("cpu"):  # drawing floats would take a tenth of such a step
            draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None, generator=self.generator)
            kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= round((share - 0.5) * 2**16)
            return x * kept.view(torch.uint8).to(x.dtype).div_(1 - share)
        return x * (self.kept(x, share) / (1 - share))


class Network(nn.Module):
    def __init__(
        self, settings: BiLSTMSettings, learnt: int, classes: int, task: str, paired: bool, has_crf: bool
    ) -> None:
        super().__init__()
        self.settings = settings
        self.tagging = task == "tag"
        self.paired = paired
        hidden = settings.hidden
        self.words = _table(learnt, settings.dim, 0.1)
        self.affixes = None
        self.letters = None
        if settings.character_dim and settings.characters == "convolution":
            self.letters = LetterConvolution(settings.character_dim)
        elif settings.character_dim:
            self.affixes = _table(AFFIX_ROWS, settings.character_dim, 0.03)
        self.distances = _table(2 * (2 * FARTHEST + 1), settings.position_dim, 0.3) if settings.position_dim else None
        inputs = settings.dim + (settings.character_dim or 0) + 2 * settings.position_dim + 2 * paired

        states = 2 * hidden if settings.encoder == "bilstm" and settings.merge == "concat" else hidden
        widths = [inputs] + [states] * (0 if settings.encoder == "softmax" else settings.layers)
        self.layers = nn.ModuleList(
            Recurrence(settings.encoder, width, hidden, settings.peepholes)
            if settings.recurrent
            else nn.Linear(width, hidden)
            for width, _ in pairwise(widths)
        )
        self.attention = _attention(settings, states) if settings.recurrent else None
        width = widths[-1]
        if settings.recurrent:
            width = self.attention.width + self.tagging * states if self.attention else states
            width += settings.max_pool * states
            width += settings.entity_states * 2 * (states + inputs)
        self.output = nn.Linear(4 * width if paired else width, classes)
        self.crf = CRF(classes) if has_crf else None

    def embed(self, features: Tensor, pretrained: Tensor, drop: Dropout, sparse: bool = False) -> Tensor:
        """B x T x inputs, from the lexicon's descriptions and the rows beyond the learnt ones.

        The words' gradient may be `sparse`.
        """
        rows = features[..., 0]
        learnt = len(self.words)
        if drop.generator and self.settings.word_dropout:
            rows = rows.where(drop.kept(rows, self.settings.word_dropout) | (rows < RESERVED), UNKNOWN)
        x = functional.embedding(rows.where(rows < learnt, PADDING), self.words, sparse=sparse)
        if len(pretrained):
            x = x.where(rows[..., None] < learnt, functional.embedding((rows - learnt).clamp(min=0), pretrained))
        parts = [x]
        if self.affixes is not None:
            parts.append(_summed_rows(self.affixes, features[..., AFFIXES]))
        if self.letters is not None:
            parts.append(self.letters(features[..., LETTERS]))
        if self.distances is not None:
            near = _distances(rows).clamp(-FARTHEST, FARTHEST) + FARTHEST
            parts += [functional.embedding(near[:, k] + k * (2 * FARTHEST + 1), self.distances) for k in (0, 1)]
        if self.paired:
            parts.append(_pair_marks(features).to(x.dtype))
        return torch.cat(parts, -1) if len(parts) > 1 else x

    def forward(
        self, x: Tensor, rows: Tensor, drop: Dropout, first: list[Tensor] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Logits, B x 1 x classes or B x T x classes, and the attention's weights.

        `first` is the first layer's states, if they are known.
        """
        settings = self.settings
        real = rows != PADDING
        h = x = drop(x, settings.input_dropout)
        if not settings.recurrent:
            h = h if self.tagging else _mean(h, real[:, None])
            for layer in self.layers:
                h = drop(layer(h).relu(), settings.state_dropout)
            return self.output(h), None

        lengths = real.sum(1)
        for depth, layer in enumerate(self.layers):
            directions = first if first and depth == 0 else layer(h, lengths)
            h = drop(self._merged(directions), settings.state_dropout)
        if self.paired:
            return self._compare(h, rows, drop)
        read, weights = self.attention(h, real) if self.attention else (None, None)
        if self.tagging:
            return self.output(h if read is None else torch.cat([h, read], -1)), weights

        if read is None:  # where each direction ends
            last = torch.arange(rows.shape[1], device=rows.device) == lengths[:, None] - 1
            read = self._merged([_mean(directions[0], last[:, None])[:, 0], *(back[:, 0] for back in directions[1:])])
        parts = [read]
        if settings.max_pool:
            parts.append(maximum(h, real))
        if settings.entity_states:
            inside = _distances(rows) == 0
            parts += [_mean(h, inside).flatten(1), _mean(x, inside & (rows >= RESERVED)[:, None]).flatten(1)]
        return self.output(drop(torch.cat(parts, -1), settings.output_dropout))[:, None], weights

    def _compare(self, h: Tensor, rows: Tensor, drop: Dropout) -> tuple[Tensor, Tensor]:
        """Conneau et al. 2017: both texts, their difference and their product. The marker belongs to both."""
        assert self.attention is not None
        second = _in_second_text(rows)
        texts, weights = [], []
        is_alone = ~second[:, -1:]  # a text with no marker is compared with itself
        for side in (~second | (rows == E2), second | is_alone):
            own = side & (rows != PADDING)
            read, attention = self.attention(h, own)
            texts.append(torch.cat([read, maximum(h, own)], -1) if self.settings.max_pool else read)
            weights.append(attention)
        u, v = texts
        compared = drop(torch.cat([u, v, (u - v).abs(), u * v], -1), self.settings.output_dropout)
        return self.output(compared)[:, None], (weights[0] + weights[1]) / 2

    def _merged(self, directions: list[Tensor]) -> Tensor:
        return torch.cat(directions, -1) if self.settings.merge == "concat" else sum(directions[1:], directions[0])


def _table(rows: int, dim: int, spread: float) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, dim) * spread)


def _attention(settings: BiLSTMSettings, states: int) -> ZhouAttention | StructuredAttention | PositionAttention | None:
    match settings.attention:
        case "zhou":
            return ZhouAttention(states)
        case "structured":
            return StructuredAttention(states, settings.attention_dim, settings.hops)
        case "positions":
            return PositionAttention(states, settings.attention_dim)
    return None


def _mean(h: Tensor, chosen: Tensor) -> Tensor:
    """B x sets x S: the mean of h over each set of tokens in `chosen`, B x sets x T."""
    return (chosen / chosen.sum(-1, keepdim=True).clamp(min=1)).to(h.dtype) @ h


def _summed_rows(table: Tensor, rows: Tensor) -> Tensor:
    return functional.embedding(rows, table).sum(-2)


def maximum(h: Tensor, chosen: Tensor) -> Tensor:
    return h.masked_fill(~chosen[..., None], -torch.inf).amax(1)


def _in_second_text(rows: Tensor) -> Tensor:
    return (rows == E2).long().cumsum(1) > 0


def _pair_marks(features: Tensor) -> Tensor:
    """B x T x 2: which text each token is in, and whether the other text has a word that starts as it does."""
    rows, stems = features[..., 0], features[..., STEM]
    second = _in_second_text(rows)
    is_other = (second[:, :, None] ^ second[:, None]) & (rows != PADDING)[:, None]
    matched = ((stems[:, :, None] == stems[:, None]) & is_other).any(-1)
    return 2 * torch.stack([second, matched], -1).long() - 1


def _distances(rows: Tensor) -> Tensor:
    """B x 2 x T: how far each token lies before or after each entity, whose markers count as inside it."""
    at = torch.arange(rows.shape[1], device=rows.device)
    marks = torch.stack([((rows == marker) * at).sum(1) for marker in (E1, E2, E1_END, E2_END)], 1)[..., None]
    return (at - marks[:, :2]).clamp(max=0) + (at - marks[:, 2:]).clamp(min=0)
