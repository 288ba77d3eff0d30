import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lit_modules.averaging import Average
from lit_modules.base import Model
from lit_modules.bilstm.attention import StructuredAttention, overlap
from lit_modules.bilstm.lexicon import PADDING, Lexicon
from lit_modules.bilstm.networks import Dropout, Network
from lit_modules.bilstm.prediction import Prediction, Predictor, Text
from lit_modules.bilstm.scores import Examples, Report, examine
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.capture import Metrics, Stretches
from lit_modules.seeds import seed_for

VECTOR_SPREAD = 0.6  # the root mean square of a pretrained vector's entries, once scaled: about GloVe's own


class BiLSTM(Model):
    """A classifier or tagger of texts. `settings` are the fields of `BiLSTMSettings`.

    A batch is word numbers, B x T, which count `words` from 1 and pad with 0; and classes, B x 1 or, padded with -1,
    B x T. `pretrained` is words and their vectors. Three copies of the network are held: the one that is trained, its
    running average, and the average that scored best on validation data, which makes all predictions.
    """

    unit = "sentences"
    pretrained: Tensor
    best: Tensor  # the kept weights' merit (two numbers) and their step, which is 0 until a validation

    def __init__(
        self,
        words: Sequence[str] | str,
        counts: Sequence[int] | Tensor,
        classes: list[str],
        class_counts: list[int],
        examples: int,
        round_steps: int = 1,  # the unit of `patience`
        task: str = "classify",
        min_count: int = 1,
        max_vocabulary: int = 50_000,
        seed: int = 0,
        pretrained: tuple[list[str], np.ndarray] | None = None,
        pretrained_words: Sequence[str] | str = (),  # where the vectors themselves are to come from a checkpoint
        **settings: Any,
    ) -> None:
        super().__init__()
        if pretrained:
            pretrained_words, settings = pretrained[0], settings | {"dim": pretrained[1].shape[1]}
        self.settings = BiLSTMSettings(**settings).settled(pretrained is not None)
        self.seed, self.task, self.classes = seed, task, classes
        if reason := self.settings.refuses({"task": task}):
            raise ValueError(reason)
        # JSON strings and a tensor load far faster than long lists.
        self.words, known = (json.loads(each) if isinstance(each, str) else each for each in (words, pretrained_words))
        counts = torch.as_tensor(counts)
        data: dict[str, Any] = {
            "words": json.dumps(self.words),
            "counts": counts,
            "pretrained_words": json.dumps(known),
        }
        data |= {"classes": classes, "class_counts": class_counts, "examples": examples, "task": task}
        data |= {
            "min_count": min_count,
            "max_vocabulary": max_vocabulary,
            "round_steps": round_steps,
            "seed": int(seed),
        }
        self.save_hyperparameters(data | self.settings.model_dump(), logger=False)

        counted = dict(zip(self.words, counts.tolist(), strict=True))
        self.lexicon = Lexicon(counted, min_count, max_vocabulary, known, self.settings.freeze)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed_for(seed, "weights"))
            self.network = Network(self.settings, self.lexicon.learnt, len(classes), task == "tag")
        self.register_buffer("pretrained", torch.empty(len(known), self.settings.dim))
        self.register_buffer("best", torch.tensor([-1, 0, 0], dtype=torch.float64))
        if pretrained:
            self._start_from(pretrained[1])
        self.averaged, self.kept = (deepcopy(self.network).requires_grad_(False) for _ in range(2))
        self.reports: dict[str, Report] = {}  # of the latest `score`, by split

    def _start_from(self, vectors: np.ndarray) -> None:
        """Centred and brought to one length, so that vectors from anywhere suit the same settings."""
        self.pretrained.numpy()[:] = vectors
        self.pretrained -= self.pretrained[:20_000].mean(0)
        self.pretrained *= (
            VECTOR_SPREAD * self.settings.dim**0.5 / self.pretrained.norm(dim=1, keepdim=True).clamp(min=1e-9)
        )
        rows, places = self.lexicon.sources()
        self.network.words.data[rows] = self.pretrained[places]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings, weights = self.settings, self.network.parameters()
        options: dict[str, Any] = {"weight_decay": settings.weight_decay, "capturable": self.device.type == "cuda"}
        if settings.optimizer == "adadelta":
            return torch.optim.Adadelta(weights, settings.lr or 1, foreach=True, **options)
        return torch.optim.AdamW(weights, settings.lr or 2e-3, fused=True, **options)

    def on_train_start(self) -> None:
        super().on_train_start()
        self.train()  # cuDNN's recurrent layers have no gradient otherwise
        self._features = torch.from_numpy(self.lexicon.describe(self.words)).to(self.device)
        self._targets = self._target_table().to(self.device)
        self._noise = torch.Generator(self.device)
        self._learn = self.runner(self.learn, self._noise)
        self._average = Average(self.averaged, self.network, self.settings.average_decay)

    def on_train_end(self) -> None:
        del self._learn, self._noise  # frees the graphs' memory

    def train_on(self, batch: Sequence[Tensor]) -> Metrics:
        self._noise.manual_seed(seed_for(self.seed, "dropout", self.global_step, self.global_rank))
        metrics = self._learn(*batch)
        self._average.follow(self.global_step)
        return metrics

    def learn(self, words: Tensor, labels: Tensor) -> Stretches:
        """One step of descent."""
        features, targets, drop = self._features[words], self._targets[labels], Dropout(self._noise)
        rows = features[..., 0]
        embedded = self.network.embed(features, self.pretrained, drop)
        x = embedded.detach().requires_grad_()
        loss = self._loss(x, rows, targets, drop)
        loss.backward()
        if share := self.settings.adversarial:
            self._loss(x + share * self._worst_shift(x, rows), rows, targets, drop).backward()
        embedded.backward(x.grad)
        yield from self.descend(self.trainer.optimizers[0], len(words))
        return {"train/loss": loss.detach()}

    @torch.no_grad()
    def _worst_shift(self, x: Tensor, rows: Tensor) -> Tensor:
        """Miyato, Dai and Goodfellow 2017: along the gradient, as long as each text's vectors."""
        assert x.grad is not None
        length, steepness = (each.norm(dim=(1, 2), keepdim=True) for each in (x * (rows != PADDING)[..., None], x.grad))
        return length * x.grad / steepness.clamp(min=1e-20)

    def _loss(self, x: Tensor, rows: Tensor, targets: Tensor, drop: Dropout) -> Tensor:
        logits, attention = self.network(x, rows, drop)
        losses = -(targets * logits.float().log_softmax(-1)).sum((1, 2))
        if isinstance(self.network.attention, StructuredAttention):
            losses = losses + self.settings.penalty * overlap(attention)
        return losses.mean()

    def _target_table(self) -> Tensor:
        """Each class's smoothed and weighted target, then padding's. A text's targets sum to 1 on average."""
        counts, smoothing = torch.tensor(self.hparams["class_counts"]).float(), self.settings.label_smoothing
        weights = counts ** -{"none": 0, "sqrt": 0.5, "balanced": 1}[self.settings.class_weights]
        # Batches hold texts of like length, so a mean over a batch's own tokens would favour those of short texts.
        weights *= self.hparams["examples"] / (weights * counts).sum()
        smoothed = (1 - smoothing) * torch.eye(len(counts)) + smoothing / len(counts)
        return functional.pad(weights[:, None] * smoothed, (0, 0, 0, 1))

    @property
    def converged(self) -> bool:
        return 0 < self.settings.patience * self.hparams["round_steps"] <= self._stale

    def validate(self, validation: Mapping[str, Examples]) -> dict[str, float]:
        report = self._examine(validation["val"], self.averaged)
        if report.merit > tuple(self.best[:2].tolist()):
            self.kept.load_state_dict(self.averaged.state_dict())
            self.best.copy_(torch.tensor([*report.merit, self.global_step], dtype=torch.float64))
        self._stale = self.global_step - int(self.best[2])
        return report.metrics("val", each_class=False)

    def score(self, benchmarks: Mapping[str, Examples]) -> dict[str, float]:
        self.reports = {split: self._examine(examples, self._chosen) for split, examples in benchmarks.items()}
        metrics = {"best_val/step": self.best[2].item()} if self.best[2] else {}
        for at, (split, report) in enumerate(reversed(self.reports.items())):
            metrics |= report.metrics(split, each_class=at == 0)
        return metrics

    def predict(self, texts: Iterable[Text], with_attention: bool = False) -> Iterator[Prediction]:
        """For each list of tokens, in order."""
        return self._predictor(self._chosen, with_attention).each(texts)

    @property
    def _chosen(self) -> Network:
        return self.kept if self.best[2] else self.averaged

    def _predictor(self, network: Network, with_attention: bool = False, shared: bool = False) -> Predictor:
        return Predictor(self.lexicon, network, self.pretrained, with_attention, shared)

    def _examine(self, examples: Examples, network: Network) -> Report:
        predictor = self._predictor(network, shared=self.ranks_share_scoring)
        return examine(examples, predictor.each, self.classes, self.task)
