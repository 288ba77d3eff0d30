from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import batched, islice
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from lit_modules.averaging import EMA, AveragedModel
from lit_modules.base import load_weights
from lit_modules.bilstm.calibration import Calibration
from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.inheritance import matched_outputs
from lit_modules.bilstm.networks import Dropout
from lit_modules.bilstm.prediction import Prediction
from lit_modules.bilstm.scores import Examples, Report, examine, final_metrics, flags
from lit_modules.capture import Metrics, Segments
from lit_modules.kernels import without_tf32
from lit_modules.seeds import seed_for, seeded_globally
from lit_modules.sequences.baseline import Baseline
from lit_modules.sequences.network import Network
from lit_modules.sequences.settings import SequenceModelSettings
from lit_modules.settings import DivergedError, MismatchError

DEFAULTS = SequenceModelSettings()
ROUND_STEPS = 100  # the unit of `patience`
BASELINE_EXAMPLES = 20_000
BLENDED_EXAMPLES = 5000  # sequences, or a twentieth as many windows
PREDICTED_TOGETHER = 64

Window = tuple[np.ndarray, np.ndarray]  # steps x features, and the places among the outputs that are wanted


class SequenceModel(AveragedModel):
    """A class or a number for each sequence, or at each step. `SequenceModelSettings` explains the options.

    The other arguments are the data's `shape`, and a batch is as `SequenceDataModule` gives it. An answer at a step
    uses no later step, unless there is `lookahead`.
    """

    unit = "sequences"
    copies_in_final_state = ("network", "averaged", "kept")
    settings: SequenceModelSettings

    def __init__(
        self,
        features: Sequence[str],
        classes: Sequence[str] = (),  # none, if the answers are numbers
        value_scale: Sequence[float] = (0, 1),
        task: Literal["whole", "steps"] = "whole",
        lookahead: bool = False,
        encoding: str = "",  # how a table becomes features, which a model only remembers
        seed: int = 0,
        *,
        hidden: int = DEFAULTS.hidden,
        layers: int = DEFAULTS.layers,
        attention_dim: int = DEFAULTS.attention_dim,
        linear: bool = DEFAULTS.linear,
        noise: float = DEFAULTS.noise,
        shift: float = DEFAULTS.shift,
        dropout: float = DEFAULTS.dropout,
        label_smoothing: float = DEFAULTS.label_smoothing,
        lr: float = DEFAULTS.lr,
        weight_decay: float = DEFAULTS.weight_decay,
        average_decay: float = DEFAULTS.average_decay,
        patience: int = DEFAULTS.patience,
    ) -> None:
        super().__init__()
        self.settings = SequenceModelSettings.among(locals())
        self.save_hyperparameters(logger=False)
        self.seed = seed
        self.encoding = encoding
        self.has_classes = bool(classes)
        self.classes = list(classes) or ["value"]
        mean, spread = value_scale
        kind = "classify" if classes else "regress"
        self.decision = Decision(kind, self.classes, np.full(len(self.classes), 0.5), value_scale=(mean, spread))

        whole = task == "whole"
        with seeded_globally(seed, "weights"):
            self.network = Network(self.settings, len(features), len(self.classes), whole, not (whole or lookahead))
        self.hold_averages(deepcopy(self.network), no_score=[-1, 0])
        self.baseline = Baseline(len(features), len(self.classes), whole)
        self.blend = self._first_blend()
        self.reports: dict[str, Report] = {}  # of the latest `score`, by split

    def _first_blend(self) -> Calibration:
        """The weights of the network and of the baseline that hold until a validation."""
        weights = [0.5, 0.5] if self.has_classes else [0.9, 0.1]
        return Calibration(weights if self.settings.linear else [1], len(self.classes))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """The chosen network's logits, or its standardised values."""
        return self.chosen(x, lengths, Dropout())[0]

    def start_from(self, checkpoint: Mapping[str, Any]) -> None:
        """From the weights that the other model predicts with. Inputs and classes are matched by name."""
        other = SequenceModel(**checkpoint["hyper_parameters"])
        other.load_state_dict(checkpoint["state_dict"])
        ours, theirs = self.hparams["features"], other.hparams["features"]
        if set(ours).isdisjoint(theirs):
            raise MismatchError("the two have no input in common")
        state = other.chosen.state_dict()
        order = [theirs.index(name) if name in theirs else -1 for name in ours]  # a new input starts at 0
        for name in state:
            if name.startswith("layers.0.") and "weight_ih" in name:
                state[name] = functional.pad(state[name], (0, 1))[:, order]
        state |= matched_outputs(self.network.state_dict(), self.classes, state, other.classes)
        for network in (self.network, self.averaged, self.kept):
            load_weights(network, state)

    def last_weights(self) -> dict[str, Tensor]:
        state = super().last_weights()
        return {name: tensor for name, tensor in state.items() if not name.startswith(("baseline.", "blend."))}

    # Training

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.settings
        options: dict[str, Any] = {"weight_decay": settings.weight_decay, "capturable": self.device.type == "cuda"}
        return torch.optim.AdamW(self.network.parameters(), settings.lr, fused=True, **options)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if hasattr(data, "sample") and not self.baseline.weight.any():
            self.baseline.fit(data.sample(BASELINE_EXAMPLES), None if self.has_classes else self.decision.value_scale)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._noise = torch.Generator(self.device)
        self._learn = self.runner(self.learn, self._noise)
        self._ema = EMA(self.averaged, self.network, self.settings.average_decay)

    def on_train_end(self) -> None:
        del self._learn, self._noise  # frees the graphs' memory

    def train_on(self, batch: Sequence[Tensor]) -> Metrics:
        self._noise.manual_seed(seed_for(self.seed, "noise", self.global_step, self.global_rank))
        metrics = self._learn(*batch)
        self._ema.update(self.global_step)
        return metrics

    def learn(self, x: Tensor, lengths: Tensor, answers: Tensor) -> Segments:
        """One step of descent."""
        draw = partial(torch.randn, generator=self._noise, device=x.device)
        x = x + self.settings.noise * draw(x.shape) + self.settings.shift * draw(len(x), 1, x.shape[2])
        outputs, _ = self.network(x, lengths, Dropout(self._noise))
        loss = self._loss(outputs.float(), answers)
        loss.backward()
        yield from self.descend(self.trainer.optimizers[0], len(x))
        return {"train/loss": loss.detach()}

    def _loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """The mean over the answers that are known."""
        if self.has_classes:
            known = answers >= 0
            smoothing = self.settings.label_smoothing
            targets = functional.one_hot(answers.clamp(min=0), len(self.classes)) * (1 - smoothing)
            losses = -((targets + smoothing / len(self.classes)) * outputs.log_softmax(-1)).sum(-1)
        else:
            known = ~answers.isnan()
            mean, spread = self.decision.value_scale
            losses = (outputs[..., 0] - ((answers - mean) / spread).nan_to_num()).square()
        return (losses * known).sum() / known.sum().clamp(min=1)

    @property
    def converged(self) -> bool:
        return 0 < self.settings.patience * ROUND_STEPS <= self.waited

    # Scores and answers

    def as_split(self, batches: list[Any]) -> Examples:
        examples = []
        for x, length, answers in (each for batch in batches for each in zip(*batch, strict=True)):
            known = (answers >= 0 if self.has_classes else ~answers.isnan()).nonzero()[:, 0]
            labels = [self.classes[each] if self.has_classes else str(each) for each in answers[known].tolist()]
            examples.append(((x[:length].cpu().numpy(), known.cpu().numpy()), labels))
        return examples

    def validate(self, validation: Mapping[str, Examples]) -> dict[str, float]:
        blend = self._fitted_blend(validation["val"])
        report = examine(validation["val"], partial(self._answers, self.averaged, blend), self.decision)
        if self.keep_if_best(report.merit):
            self.blend.load_state_dict(blend.state_dict())
        self.waited = self.global_step - self.best_step
        return report.metrics("val", each_class=False)

    def _fitted_blend(self, examples: Examples) -> Calibration:
        """It also calibrates probabilities, and undoes the shrinking of values that noisy inputs teach."""
        most = BLENDED_EXAMPLES // (1 if self.network.whole else 20)
        windows, labels = zip(*islice(examples, most), strict=True)
        members = np.concatenate([each for each, _ in self._members(self.averaged, windows)])
        answers = [[label] for own in labels for label in own]
        mean, spread = self.decision.value_scale
        targets = flags(answers, self.classes) if self.has_classes else (np.array(answers, float) - mean) / spread
        blend = self._first_blend()
        blend.fit(self.decision.task, members, targets, np.ones(len(targets)))
        return blend

    def score(self, benchmarks: Mapping[str, Examples]) -> dict[str, float]:
        self.reports = {split: examine(each, self.predict, self.decision) for split, each in benchmarks.items()}
        is_fitted = bool(self.baseline.weight.any())
        simple = {
            split: examine(each, self._simple_answers, self.decision) for split, each in benchmarks.items() if is_fitted
        }
        return self.best_step_metric() | final_metrics(self.reports, "linear", simple)

    def predict(self, windows: Iterable[Window]) -> Iterator[Prediction]:
        """For each, its wanted rows of probabilities or values, and those rows' attention."""
        return self._answers(self.chosen, self.blend, windows)

    def require_finite_answers(self) -> None:
        list(self.predict([(np.ones((3, len(self.hparams["features"])), np.float32), np.zeros(1, int))]))

    def _answers(self, network: Network, blend: Calibration, windows: Iterable[Window]) -> Iterator[Prediction]:
        weights = blend.weights.cpu().numpy()
        for members, attention in self._members(network, windows):
            yield Prediction(self._decided(weights @ members), attention)

    def _simple_answers(self, windows: Iterable[Window]) -> Iterator[Prediction]:
        return (Prediction(self._decided(self.baseline.outputs(x)[wanted]), None) for x, wanted in windows)

    def _decided(self, outputs: np.ndarray) -> np.ndarray:
        return self.decision.probabilities(outputs[None], np.array([len(outputs)]))[0]

    def _members(self, network: Network, windows: Iterable[Window]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each window: its wanted rows x members x outputs, and those rows' attention."""
        for batch in batched(windows, PREDICTED_TOGETHER):
            x = pad_sequence([torch.from_numpy(features) for features, _ in batch], batch_first=True)
            lengths = torch.tensor([len(features) for features, _ in batch])
            with torch.no_grad(), without_tf32(), torch.autocast(self.device.type, enabled=False):
                found = network(x.to(self.device), lengths.to(self.device), Dropout())
            outputs, attention = (each.cpu().numpy() for each in found)
            if not np.isfinite(outputs).all():
                raise DivergedError("the model's answers are no longer finite")
            for at, (features, wanted) in enumerate(batch):
                members = [outputs[at, wanted]]
                if len(self.blend.weights) > 1:
                    members.append(self.baseline.outputs(features)[wanted])
                yield np.stack(members, 1), attention[at, wanted, : len(features)]
