"""Using a BiLSTM run."""

import gc
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from data_modules.labelled.records import Record
from data_modules.text.output import Row
from pipelines.cluster import gpus
from pipelines.config.merging import Layer
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.models import loading
from pipelines.models.bilstm.classifier import Classifier
from pipelines.models.bilstm.explanations import Explanation, page
from pipelines.models.bilstm.inputs import Input
from pipelines.models.given import Given
from pipelines.models.output_files import writing
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run


def classifier_of(run: str | Path, device: str) -> Classifier:
    runs = loading.members(run)
    configs = list(map(_config, runs))
    loading.require_same_columns(configs)
    return Classifier(_model(runs, device), configs[0].data)


def explain(found: Run, text: str, out: str | Path | None, sequence: str | None) -> Explanation:
    if sequence is not None:
        raise UsageError("--sequence is for runs on sequences: leave it out.")
    if not text.strip():
        raise UsageError("The text is empty.")
    settings = _config(found).data
    model = _model([found])
    classifier = Classifier(model, settings)
    if model.scorer.network.attention is None:
        raise UsageError(f"Run {found.id} has no attention: train with a recurrent encoder and model.attention.")
    (explanation,) = classifier.explain([classifier.tokens(Record("The text", text, None, {}))])
    classifier.report_truncation()
    if out:
        with writing(out) as file:
            file.write(page("Attention", [explanation]).encode(errors="replace"))
    return explanation


def answers(runs: list[Run], texts: Given, overrides: Iterable[Layer]) -> Iterator[list[Row]]:
    configs = [_config(run, overrides) for run in runs]
    loading.require_same_columns(configs)
    settings = configs[0].data
    recorded = _config(runs[0]).data
    overridden = [name for name in settings.given if getattr(settings, name) != getattr(recorded, name)]
    given = Input(texts, settings, overridden)
    classifier = Classifier(_model(runs), settings)

    def each_group() -> Iterator[list[Row]]:
        groups = map(classifier.answer, given.groups(classifier.model.classes))
        yield from iter(partial(_without_collection, groups), None)
        classifier.report_truncation()

    return each_group()


def _without_collection(answers: Iterator[list[Row]]) -> list[Row] | None:
    """The next group. Its many small objects would have the garbage collector walk all of PyTorch's again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        return next(answers, None)
    finally:
        if enabled:
            gc.enable()


def _model(runs: list[Run], device: str | None = None) -> Any:
    if len(runs) > 1:
        return loading.on_the_best_device(runs)
    from lit_modules.bilstm.trained import Trained

    return Trained.of(checkpoints.read(checkpoints.weights_file(runs[0])), device or gpus.best_device())


def _config(found: Run, overrides: Iterable[Layer] = ()) -> Config:
    if found.record.config["kind"] != "bilstm":
        raise UsageError(f"Run {found.id} is no BiLSTM run, so it can't label texts.")
    return loading.for_reading(found, overrides)
