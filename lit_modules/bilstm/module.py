import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_modules.base import load_weights
from lit_modules.bilstm import calibration_fitting, inheritance
from lit_modules.bilstm.calibration import Calibration
from lit_modules.bilstm.design import Design
from lit_modules.bilstm.learning import Learner
from lit_modules.bilstm.lexicon import MARKS
from lit_modules.bilstm.linear import LinearPath, mixed
from lit_modules.bilstm.networks import Network
from lit_modules.bilstm.prediction import Prediction, Text
from lit_modules.bilstm.scores import Examples, Report, examine, final_metrics, flags
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.bilstm.spelling import Spelling, centre_of, scaled, spelt
from lit_modules.bilstm.tags import allowed_moves, as_bioes
from lit_modules.bilstm.terms import hashes_of
from lit_modules.bilstm.trained import Scorer, Trained
from lit_modules.seeds import seeded_globally
from lit_modules.subwords import Grams

DEFAULTS = BiLSTMSettings()
SCHEME_SAMPLE = 20_000, 1_000_000  # the most sentences and tokens from which a scheme of spans is told


class BiLSTM(Learner):
    """A classifier or tagger of texts. `BiLSTMSettings` explains the options, and the rest is the data's `shape`.

    A batch is word numbers, B x T, which count `words` from 1 and pad with 0, and answers as `LabelledDataModule`
    gives them. `pretrained` is words and their vectors. Training holds three copies of the network: the one that is
    trained, its running average, and the average that scored best on validation data, which makes all predictions.
    """

    unit = "sentences"
    copies_in_final_state = ("network", "averaged", "kept")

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
        grams: Grams | None = None,  # the pretrained vectors' subwords
        pretrained_words: Sequence[str] | str = (),  # where the vectors themselves are to come from a checkpoint
        one_dot: bool = False,  # see `Lexicon`
        paired: bool = False,
        value_scale: Sequence[float] = (0, 1),
        inherited_words: str = "[]",  # these four come from a checkpoint: see `Design`
        inherited_classes: Sequence[str] = (),
        terms: int = 1,
        gram_sizes: Sequence[int] = (),
        *,
        encoder: Literal["softmax", "mlp", "rnn", "lstm", "bilstm"] = DEFAULTS.encoder,
        hidden: int = DEFAULTS.hidden,
        layers: int = DEFAULTS.layers,
        peepholes: bool = DEFAULTS.peepholes,
        merge: Literal["concat", "sum"] = DEFAULTS.merge,
        attention: Literal["zhou", "structured", "positions", "none"] = DEFAULTS.attention,
        hops: int = DEFAULTS.hops,
        attention_dim: int = DEFAULTS.attention_dim,
        penalty: float = DEFAULTS.penalty,
        max_pool: bool = DEFAULTS.max_pool,
        entity_states: bool = DEFAULTS.entity_states,
        position_dim: int = DEFAULTS.position_dim,
        crf: bool | Literal["spans"] = DEFAULTS.crf,
        linear: bool = DEFAULTS.linear,
        calibrate: bool = DEFAULTS.calibrate,
        vectors: str | None = DEFAULTS.vectors,
        freeze: bool = DEFAULTS.freeze,
        dim: int = DEFAULTS.dim,
        character_dim: int | None = DEFAULTS.character_dim,
        characters: Literal["affixes", "convolution", "auto"] = DEFAULTS.characters,
        excerpt: int | None = DEFAULTS.excerpt,
        word_dropout: float = DEFAULTS.word_dropout,
        input_dropout: float = DEFAULTS.input_dropout,
        state_dropout: float = DEFAULTS.state_dropout,
        output_dropout: float = DEFAULTS.output_dropout,
        adversarial: float | None = DEFAULTS.adversarial,
        label_smoothing: float = DEFAULTS.label_smoothing,
        class_weights: Literal["none", "sqrt", "balanced"] = DEFAULTS.class_weights,
        optimizer: Literal["adam", "row_adam", "adadelta"] = DEFAULTS.optimizer,
        lr: float | None = DEFAULTS.lr,
        weight_decay: float = DEFAULTS.weight_decay,
        average_decay: float = DEFAULTS.average_decay,
        patience: int = DEFAULTS.patience,
    ) -> None:
        super().__init__()
        self.words = json.loads(words) if isinstance(words, str) else words
        if pretrained:
            centre = centre_of(pretrained[1])
            if grams:
                pretrained = _with_spelt_words(*pretrained, grams, self.words)
                gram_sizes = Spelling.sizes_of(grams)
            pretrained_words = pretrained[0]
            dim = pretrained[1].shape[1]
        self._given = BiLSTMSettings.among(locals())
        self.seed = seed
        self.task = task
        if reason := self._given.refuses({"task": task, "paired": paired}):
            raise ValueError(reason)
        data = {
            "words": json.dumps(self.words),
            "counts": torch.as_tensor(counts),
            "pretrained_words": pretrained_words if isinstance(pretrained_words, str) else json.dumps(pretrained_words),
            "classes": classes,
            "class_counts": class_counts,
            "examples": examples,
            "task": task,
            "min_count": min_count,
            "max_vocabulary": max_vocabulary,
            "round_steps": round_steps,
            "one_dot": one_dot,
            "paired": paired,
            "value_scale": list(value_scale),
            "inherited_words": inherited_words,
            "inherited_classes": list(inherited_classes),
            "terms": terms,
            "gram_sizes": list(gram_sizes),
            "seed": int(seed),
        }
        settled = self._given.settled(pretrained is not None).model_dump()
        if characters == "auto":  # affixes memorise the names that training has, and most names are new
            reads_names = task == "tag" and as_bioes(classes) and settled["character_dim"]
            settled["characters"] = "convolution" if reads_names else "affixes"
        self.save_hyperparameters(data | settled, logger=False)
        self._build()
        if pretrained:
            self._take_vectors(scaled(pretrained[1], centre))
        if self.spelling and grams:
            self.spelling.take(grams, centre)
        self._earlier: Trained | None = None  # the model that this one updates, until the linear path is fitted
        self.reports: dict[str, Report] = {}  # of the latest `score`, by split

    def _build(self) -> None:
        """From the hyperparameters, which another model's weights or a checkpoint may add to."""
        self.design = design = Design.of(self.hparams)
        self.settings = design.settings
        self.classes = design.all_classes
        self.lexicon = design.lexicon
        with seeded_globally(self.seed, "weights"):
            self.network = design.network()
        self.register_buffer("pretrained", torch.empty(len(self.lexicon.pretrained), self.settings.dim))
        self.hold_averages(deepcopy(self.network), no_score=[-1, 0])
        self.linear = design.linear()
        self.spelling = design.spelling()
        self.calibration = design.calibration()
        self.baseline = design.baseline()
        vars(self).pop("word_features", None)

    def _take_vectors(self, vectors: Tensor) -> None:
        self.pretrained = vectors
        rows, places = self.lexicon.sources()
        for network in (self.network, self.averaged, self.kept):
            network.words.data[rows] = vectors[places]

    def forward(self, words: Tensor) -> Tensor:
        """Word numbers, B x T, to the chosen network's logits: B x 1 x classes or, in tagging, B x T x classes."""
        return Scorer(self.chosen, self.pretrained)(self.word_features.to(words.device)[words])

    def start_from(self, checkpoint: Mapping[str, Any]) -> None:
        """From the weights that the other model predicts with. It keeps that one's words, vectors and classes."""
        earlier = Trained.of(checkpoint, "cpu")
        source = self if len(self.pretrained) else earlier.scorer
        vectors, spelling = source.pretrained.clone(), source.spelling
        self.hparams.update(inheritance.hyperparameters(self.design, self._given, earlier.design))
        self._build()
        if len(vectors):
            self._take_vectors(vectors)
            self.spelling = spelling
        state = inheritance.weights(self.design, self.network, earlier)
        for network in (self.network, self.averaged, self.kept):
            load_weights(network, state)
        if inheritance.is_update(self.design, earlier.design):
            self._earlier = earlier

    # Checkpoints

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        saved = checkpoint["hyper_parameters"]
        found = {name: saved[name] for name in inheritance.FOUND_LATE if name in saved}
        if any(value != self.hparams[name] for name, value in found.items()):
            self.hparams.update(found)
            self._build()

    def last_weights(self) -> dict[str, Tensor]:
        state = super().last_weights()
        return {name: tensor for name, tensor in state.items() if not name.startswith(("calibration.", "baseline."))}

    def constant_state(self) -> list[str]:
        return [name for name in self.state_dict() if name == "pretrained" or name.startswith(("linear.", "spelling."))]

    # What is fitted in one go, before the first step

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.linear and not self.linear.texts:
            self.linear = self._fitted_linear_path().to(self.device)
            self.hparams["terms"] = len(self.linear.keys)
        if self.network.crf and self.design.marks_spans and not self.global_step:
            sentences = (tags for _, tags in self._sample(*SCHEME_SAMPLE))
            allowed = torch.from_numpy(allowed_moves(as_bioes(self.classes), sentences))
            for network in (self.network, self.averaged, self.kept):
                network.crf.allowed.copy_(allowed)  # type: ignore[union-attr]
        self._earlier = None

    def _sample(self, most_texts: int, most_tokens: int) -> list[tuple[np.ndarray, np.ndarray]]:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not hasattr(data, "sample"):
            raise ValueError("linear and crf read the training texts first: give the Trainer a LabelledDataModule")
        return data.sample(most_texts, most_tokens)

    def _fitted_linear_path(self) -> LinearPath:
        from lit_modules.bilstm import linear_fitting

        texts, answers = zip(*self._sample(*linear_fitting.sample_size(len(self.classes))), strict=True)
        if self.task != "regress":
            answers = tuple([self.classes[number] for number in each] for each in answers)
        targets, importance = self._targets(answers)
        exclusive = self.task in ("classify", "relations")
        path = linear_fitting.fit(texts, hashes_of(self.words), targets, importance, exclusive)
        if not self._earlier or not self._earlier.scorer.linear:
            return path
        columns = [self.classes.index(name) for name in self._earlier.classes]
        return mixed(path, self._earlier.scorer.linear, columns, len(self.design.classes))

    def _targets(self, answers: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """From each text's list of labels: texts x classes of flags or standardised values, and the texts' weights."""
        importance = np.ones(len(answers))
        if self.task == "regress":
            mean, spread = self.design.value_scale
            return (np.array(answers, float) - mean) / spread, importance
        targets = flags(answers, self.classes)
        if self.task != "multilabel" and self.settings.class_weights != "none":
            importance = targets[:, : len(self.design.classes)] @ self.new_objective().weights.numpy()
        return targets, importance

    # Scores and answers

    def as_split(self, batches: list[Any]) -> Examples:
        return [example for batch in batches for example in getattr(batch, "examples", None) or self._spelt(*batch)]

    def _spelt(self, words: Tensor, answers: Tensor) -> Examples:
        """A batch's numbers as tokens and labels."""
        for numbers, answer in zip(words.tolist(), answers.reshape(len(words), -1).tolist(), strict=True):
            tokens = [self.words[number - 1] for number in numbers if number]
            if self.task == "regress":
                yield tokens, str(answer[0])
            elif self.task == "multilabel":
                yield tokens, [name for name, flag in zip(self.classes, answer, strict=False) if flag]
            else:
                yield tokens, [self.classes[number] for number in answer if number >= 0]

    def validate(self, validation: Mapping[str, Examples]) -> dict[str, float]:
        examples = validation["val"]
        calibration, baseline = self.design.calibration(), self.design.baseline()
        known = []
        if calibration:
            plain = self._predictor(self.averaged, None, self.ranks_share_scoring)
            known = calibration_fitting.fit(calibration, baseline, plain, examples, self._targets)
        predictor = self._predictor(
            self.averaged, calibration and calibration.to(self.device), self.ranks_share_scoring
        )

        def predict(texts: Iterable[Text]) -> Iterator[Prediction]:
            """Calibrating has answered the first texts already."""
            texts = iter(texts)
            yield from (prediction for prediction, _ in zip(known, texts, strict=False))
            yield from predictor.predict(texts)

        report = examine(examples, predict, predictor.decision)
        if self.keep_if_best(report.merit):
            for own, fitted in ((self.calibration, calibration), (self.baseline, baseline)):
                if own and fitted:
                    own.load_state_dict(fitted.state_dict())
        self.waited = self.global_step - self.best_step
        return report.metrics("val", each_class=False)

    def score(self, benchmarks: Mapping[str, Examples]) -> dict[str, float]:
        self.reports = {split: self._examine(each, self.chosen, self.calibration) for split, each in benchmarks.items()}
        simple = {
            split: self._examine(each, None, self.baseline) for split, each in benchmarks.items() if self.baseline
        }
        return self.best_step_metric() | final_metrics(self.reports, "tfidf", simple)

    @property
    def trained(self) -> Trained:
        """What predicts, with the chosen weights."""
        return self._predictor(self.chosen, self.calibration)

    def predict(self, texts: Iterable[Text], with_attention: bool = False) -> Iterator[Prediction]:
        """For each list of tokens, in order."""
        return self.trained.predict(texts, with_attention)

    def require_finite_answers(self) -> None:
        list(self.predict([self.words[start : start + 20] for start in range(0, 1000, 20)]))

    def _predictor(self, network: Network | None, calibration: Calibration | None, shared: bool = False) -> Trained:
        return Trained(self.design, Scorer(network, self.pretrained, self.linear, calibration, self.spelling), shared)

    def _examine(self, examples: Examples, network: Network | None, calibration: Calibration | None) -> Report:
        predictor = self._predictor(network, calibration, self.ranks_share_scoring)
        return examine(examples, predictor.predict, predictor.decision)


def _with_spelt_words(
    known: list[str], vectors: np.ndarray, grams: Grams, words: Sequence[str]
) -> tuple[list[str], np.ndarray]:
    """The pretrained words and vectors, then those of the training data's other `words`."""
    others = sorted({word.lower() for word in set(words).difference(known, MARKS)}.difference(known))
    places, more = spelt(grams, others)
    return [*known, *(others[place] for place in places)], np.concatenate([vectors, more])
