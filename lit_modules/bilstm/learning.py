"""How a BiLSTM trains."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lit_modules.averaging import EMA, AveragedModel
from lit_modules.bilstm.attention import StructuredAttention, overlap
from lit_modules.bilstm.design import Design
from lit_modules.bilstm.lexicon import PADDING
from lit_modules.bilstm.networks import Dropout, Network
from lit_modules.bilstm.objective import Objective
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.capture import Metrics, Segments
from lit_modules.row_adam import RowAdam
from lit_modules.seeds import seed_for


class Learner(AveragedModel):
    """The training half of `BiLSTM`, which builds what is named here."""

    settings: BiLSTMSettings
    seed: int
    design: Design
    words: Sequence[str]
    network: Network
    pretrained: Tensor

    @cached_property
    def word_features(self) -> Tensor:
        return torch.from_numpy(self.design.lexicon.describe(self.words))

    def new_objective(self) -> Objective:
        return Objective(self.design, self.hparams["class_counts"], self.hparams["examples"])

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        settings = self.settings
        weights = list(self.network.parameters())
        options: dict[str, Any] = {"weight_decay": settings.weight_decay, "capturable": self.device.type == "cuda"}
        if settings.optimizer == "adadelta":
            return [torch.optim.Adadelta(weights, settings.lr or 1, foreach=True, **options)]
        rate = settings.lr or 2e-3
        if settings.optimizer == "adam":
            return [torch.optim.AdamW(weights, rate, fused=True, **options)]
        others = [weight for weight in weights if weight is not self.network.words]
        return [torch.optim.AdamW(others, rate, fused=True, **options), RowAdam([self.network.words], rate)]

    def on_train_start(self) -> None:
        super().on_train_start()
        by_rows = self.settings.optimizer == "row_adam"
        # A GPU needs fixed shapes, and ranks sum whole gradients.
        self._sparse = by_rows and self.device.type == "cpu" and self.trainer.world_size == 1
        self._features = self.word_features.to(self.device)
        self._losses = self.new_objective().to(self.device).forward
        self._noise = torch.Generator(self.device)
        self._learn = self.runner(self.learn, self._noise)
        self._ema = EMA(self.averaged, self.network, self.settings.average_decay, thinned=by_rows)

    def on_train_end(self) -> None:
        del self._learn, self._noise  # frees the graphs' memory

    def train_on(self, batch: Sequence[Tensor]) -> Metrics:
        self._noise.manual_seed(seed_for(self.seed, "dropout", self.global_step, self.global_rank))
        words, answers = batch
        metrics = self._learn(self._excerpts(words), answers)
        self._ema.update(self.global_step)
        return metrics

    def _excerpts(self, words: Tensor) -> Tensor:
        """They may overhang either end before they are moved inside, so that first and last words are seen as often."""
        length = self.settings.excerpt
        if not length or words.shape[1] <= length or self.design.paired:
            return words
        lengths = (words > 0).sum(1, keepdim=True)
        chance = torch.rand(lengths.shape, generator=self._noise, device=words.device)
        starts = (chance * (lengths + length)).long() - length
        starts = starts.minimum(lengths - length).clamp(min=0)
        return words.gather(1, starts + torch.arange(length, device=words.device))

    def learn(self, words: Tensor, answers: Tensor) -> Segments:
        """One step of descent."""
        features = self._features[words]
        drop = Dropout(self._noise)
        rows = features[..., 0]
        embedded = self.network.embed(features, self.pretrained, drop, self._sparse)
        if share := self.settings.adversarial:
            x = embedded.detach().requires_grad_()
            loss = self._loss(x, rows, answers, drop)
            loss.backward()
            self._loss(x + share * self._worst_shift(x, rows), rows, answers, drop).backward()
            embedded.backward(x.grad)
        else:
            loss = self._loss(embedded, rows, answers, drop)
            loss.backward()
        for optimizer in self.trainer.optimizers:
            yield from self.descend(optimizer, len(words))
        return {"train/loss": loss.detach()}

    @torch.no_grad()
    def _worst_shift(self, x: Tensor, rows: Tensor) -> Tensor:
        """Miyato, Dai and Goodfellow 2017: along the gradient, as long as each text's vectors."""
        assert x.grad is not None
        length, steepness = (each.norm(dim=(1, 2), keepdim=True) for each in (x * (rows != PADDING)[..., None], x.grad))
        return length * x.grad / steepness.clamp(min=1e-20)

    def _loss(self, x: Tensor, rows: Tensor, answers: Tensor, drop: Dropout) -> Tensor:
        logits, attention = self.network(x, rows, drop)
        losses = self._losses(logits, answers, self.network.crf)
        if isinstance(self.network.attention, StructuredAttention):
            losses = losses + self.settings.penalty * overlap(attention)
        return losses.mean()

    @property
    def converged(self) -> bool:
        return 0 < self.settings.patience * self.hparams["round_steps"] <= self.waited
