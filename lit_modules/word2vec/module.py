from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn.functional import pad

from lit_modules.base import Model, Splits
from lit_modules.capture import Metrics
from lit_modules.seeds import seeded
from lit_modules.settings import MismatchError
from lit_modules.subwords import Grams, Hashing
from lit_modules.word2vec import tables, views
from lit_modules.word2vec.composition import Composition
from lit_modules.word2vec.frequencies import Frequencies
from lit_modules.word2vec.inheritance import Earlier
from lit_modules.word2vec.merging import merge_ranks
from lit_modules.word2vec.settings import Word2VecSettings
from lit_modules.word2vec.vectors import WordVectors

DEFAULTS = Word2VecSettings()
INHERITED = ("inherited_words", "earlier_counts", "has_fresh_outputs")
OUTPUTS_FIRST = 0.1  # the share of a run in which fresh outputs learn to suit inherited inputs, which stay put


class Word2Vec(Model):
    """Skip-gram or CBOW. `Word2VecSettings` explains the options, and the rest is the data's `shape`.

    A batch is rows of word numbers, with -1 between documents. The kernels do the gradient descent themselves, without
    locks unless PyTorch's deterministic algorithms are on, and so there is no optimizer.
    """

    unit = "words"
    settings: Word2VecSettings

    def __init__(
        self,
        words: Sequence[str] | str,
        counts: Sequence[int] | Tensor,
        subsample: float = 1e-4,
        seed: int = 0,
        splitting: str | None = None,  # how the text was cut into words, which a model only remembers
        inherited_words: str = "",  # these three come from a checkpoint: the words that only an earlier model had,
        earlier_counts: Tensor | None = None,  # how often it had met each of all the words,
        has_fresh_outputs: bool = False,  # and whether it came without output vectors
        *,
        architecture: Literal["skipgram", "cbow"] = DEFAULTS.architecture,
        objective: Literal["negative", "hierarchical", "softmax"] = DEFAULTS.objective,
        dim: int = DEFAULTS.dim,
        window: int | Literal["all"] = DEFAULTS.window,
        shrink_window: bool = DEFAULTS.shrink_window,
        negatives: int = DEFAULTS.negatives,
        noise_power: float = DEFAULTS.noise_power,
        subwords: bool = DEFAULTS.subwords,
        shortest_gram: int = DEFAULTS.shortest_gram,
        longest_gram: int = DEFAULTS.longest_gram,
        buckets: int = DEFAULTS.buckets,
        lr: float = DEFAULTS.lr,
        decay_power: float | None = DEFAULTS.decay_power,
    ) -> None:
        super().__init__()
        self.settings = Word2VecSettings.among(locals())
        self.seed = seed
        self.subsample = subsample
        self.counts = torch.as_tensor(counts)
        self._own_words = words.split("\n") if isinstance(words, str) else list(words)
        if reason := self.settings.refuses({"words": self._own_words}):
            raise ValueError(reason)
        # One string and one tensor load far faster than two long lists.
        vocabulary = {"words": "\n".join(self._own_words), "counts": self.counts, "subsample": float(subsample)}
        vocabulary |= dict(zip(INHERITED, (inherited_words, earlier_counts, has_fresh_outputs), strict=True))
        vocabulary["splitting"] = splitting
        self.save_hyperparameters(vocabulary | {"seed": int(seed)} | self.settings.model_dump(), logger=False)
        self._build()

    def _build(self) -> None:
        """From the hyperparameters, which an earlier model or a checkpoint may add words to."""
        settings = self.settings
        self.words = [*self._own_words, *filter(None, self.hparams["inherited_words"].split("\n"))]
        # Outputs of zero, as in the original, leave the inputs with no gradient until they have grown. That holds
        # negative sampling back; the upper nodes of a tree grow at once.
        bound = 1.2 / settings.dim**0.5 if settings.objective == "negative" else 0
        random = seeded(self.seed, "weights")
        self.inputs = nn.Parameter(tables.uniform(len(self.words), settings.dim, 1 / settings.dim, random))
        self.outputs = nn.Parameter(tables.uniform(len(self.words), settings.dim, bound, random))
        self.composition = None
        if settings.subwords:
            hashing = Hashing(settings.shortest_gram, settings.longest_gram, settings.buckets)
            self.composition = Composition(self.words, hashing, settings.dim, random)
            self.inputs.data.copy_(self.composition.words())

    @classmethod
    def restored(cls, checkpoint: Mapping[str, Any]) -> "Word2Vec":
        model = cls(**checkpoint["hyper_parameters"])
        model.load_state_dict(checkpoint["state_dict"])
        return model

    def forward(self, words: Tensor) -> Tensor:
        """Word numbers to their vectors; -1 gives zeros."""
        return self.inputs[words, : self.settings.dim] * (words >= 0)[..., None]

    @property
    def vectors(self) -> WordVectors:
        """From the commonest word down."""
        dim = self.settings.dim
        words, vectors = self.words, self.inputs.data[:, :dim].cpu().numpy()
        if self.hparams["earlier_counts"] is not None:
            order = np.argsort(-self.total_counts.numpy(), kind="stable")
            words, vectors = [words[row] for row in order], vectors[order]
        if not self.composition:
            return WordVectors(words, vectors)
        grams = Grams(self.composition.subwords, self.composition.grams[:, :dim].cpu().numpy())
        return WordVectors(words, vectors, grams)

    @property
    def total_counts(self) -> Tensor:
        """In this model's text, and in that of the models before it."""
        counts = pad(self.counts, (0, len(self.words) - len(self.counts)))
        earlier = self.hparams["earlier_counts"]
        return counts if earlier is None else counts + earlier

    # Going on from other vectors

    def start_from(self, checkpoint: Mapping[str, Any]) -> None:
        """Takes another model's words and vectors, or those in `checkpoint["vectors"]`. New words join them."""
        if "vectors" in checkpoint:
            words, vectors = checkpoint["vectors"]
            self._inherit(Earlier(words, torch.tensor(vectors)))
            return
        other = Word2Vec.restored(checkpoint)
        objectives = {other.settings.objective, self.settings.objective}
        is_same_tree = len(objectives) == 1 and other.words == self.words and torch.equal(other.counts, self.counts)
        outputs = other.outputs.data if "hierarchical" not in objectives or is_same_tree else None
        inputs = other.inputs.data[:, : other.settings.dim]
        self._inherit(Earlier(other.words, inputs, other.total_counts, outputs, other.composition))

    def _inherit(self, earlier: Earlier) -> None:
        dim = earlier.inputs.shape[1]
        if dim != self.settings.dim:
            raise MismatchError(f"a word has {dim} numbers there and {self.settings.dim} here, so set model.dim={dim}")
        own = set(self._own_words)
        if own.isdisjoint(earlier.words):
            raise MismatchError("the two have no word in common")
        self.hparams["inherited_words"] = "\n".join(word for word in dict.fromkeys(earlier.words) if word not in own)
        self._build()

        here, there = earlier.rows_of(self.words)
        counts = torch.zeros(len(self.words), dtype=torch.int64)
        # A file's words are taken to have been met as often as in this text, and at least once.
        met = pad(self.counts, (0, len(self.words)), value=1)[here] if earlier.counts is None else earlier.counts[there]
        counts[here] = met
        self.hparams.update(earlier_counts=counts, has_fresh_outputs=earlier.outputs is None)
        self.inputs.data[here, :dim] = earlier.inputs[there]
        if earlier.outputs is not None:
            self.outputs.data[here] = earlier.outputs[there]
        if self.composition:
            earlier.pass_grams_to(self.composition)
            self.composition.give(here, self.inputs.data[here])
            self.inputs.data.copy_(self.composition.words())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint["hyper_parameters"]
        if saved.get("earlier_counts") is not None and self.hparams["earlier_counts"] is None:
            self.hparams.update({name: saved[name] for name in INHERITED})
            self._build()

    def _plasticity(self, only_outputs: bool) -> Tensor | None:
        """A word that was often met before moves less, which holds the space in place for the words that are absent."""
        if self.hparams["earlier_counts"] is None:
            return None
        new_share = self.counts / self.total_counts[: len(self.counts)]
        inputs = (new_share == 1).float() if only_outputs else new_share
        outputs = torch.ones_like(inputs) if self.hparams["has_fresh_outputs"] else inputs
        return torch.stack([inputs, outputs]).to(self.device)

    # Training

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return []

    def _learner(self, only_outputs: bool = False) -> Callable[..., Tensor]:
        counts = self.counts.to(self.device)
        frequencies = Frequencies(counts, self.subsample, self.settings.noise_power, self._plasticity(only_outputs))
        if self.device.type == "cpu":
            from lit_modules.word2vec.cpu import CPULearner

            return CPULearner(self.settings, frequencies)
        if reason := self.settings.needs_cpu():
            raise ValueError(f"{reason} trains on the CPU only")
        from lit_modules.word2vec.gpu import GPULearner

        return GPULearner(self.settings, frequencies)

    @property
    def _trained_tables(self) -> list[Tensor]:
        """The rows of the words that this text has."""
        return [table.data[: len(self.counts)] for table in (self.inputs, self.outputs)]

    def on_train_start(self) -> None:
        self._steps = self.trainer.estimated_stepping_batches
        if not 0 < self._steps < float("inf"):
            raise ValueError("the rate decays to the run's end, so the Trainer needs max_steps or max_epochs")
        self._learn = self._learner()
        self._learn_outputs = self._learner(only_outputs=True) if self.hparams["has_fresh_outputs"] else self._learn
        self._merged = [table.clone() for table in self._trained_tables] if self.trainer.world_size > 1 else []

    def on_train_end(self) -> None:
        del self._learn, self._learn_outputs, self._merged

    def train_on(self, batch: Tensor) -> Metrics:
        step = self.global_step
        rates = tuple(self.settings.rate(done / self._steps) for done in (step, step + 1))
        random = seeded(self.seed, "windows", step, self.global_rank, device=self.device)
        before = self.inputs.data.clone() if self.composition else None
        learn = self._learn_outputs if step < OUTPUTS_FIRST * self._steps else self._learn
        totals = learn(*self._trained_tables, batch, rates, random)
        if self._merged:
            dist.all_reduce(totals)
            for table, merged in zip(self._trained_tables, self._merged, strict=True):
                merge_ranks(table, merged)
        if self.composition and before is not None:
            self.composition.follow(before.neg_().add_(self.inputs.data))
            self.inputs.data.copy_(self.composition.words())
            if self._merged:
                self._merged[0].copy_(self._trained_tables[0])
        return {"train/loss": (totals[0] / totals[1].clamp(min=1)).float()}

    # Scores

    def as_split(self, batches: list[Tensor]) -> Tensor:
        return torch.cat(batches)

    def score(self, benchmarks: Splits) -> dict[str, float]:
        """A split is held-out rows of text, or a test's questions."""
        vectors = self.vectors
        metrics = {}
        for name, split in benchmarks.items():
            if isinstance(split, Tensor):
                metrics[f"{name}/loss"] = self._loss_on(split.to(self.device))
            else:
                metrics |= {f"test/{name}/{measure}": value for measure, value in vectors.score(split).items()}
        return metrics

    def _loss_on(self, rows: Tensor) -> float:
        """At a rate of 0 the kernels move nothing."""
        random = seeded("held out", device=self.device)
        loss, predictions = self._learner()(*self._trained_tables, rows, (0.0, 0.0), random).tolist()
        return loss / max(predictions, 1)

    def pictures(self, final: bool) -> dict[str, Image]:
        return {"map": views.word_map(self.vectors)} if final else {}
