"""Several BiLSTM runs as one model."""

from functools import partial

from data_modules.labelled.classes import class_key
from lit_modules.bilstm.ensemble import Ensemble
from pipelines.config.merging import recorded_config
from pipelines.errors import UsageError
from pipelines.models import loading
from pipelines.tracking.run import Run


def load(runs: list[Run]) -> Ensemble:
    for key in ("task", "tokenizer", "max_length", "pair_column"):
        if len({run.record.config["data"].get(key) for run in runs}) > 1:
            raise UsageError(f"These runs differ in data.{key}, so they can't be averaged.")
    models = [loading.on_the_best_device([run]).trained for run in runs]
    merged = all(recorded_config(run.record.config).data.merges_labels for run in runs)
    ensemble = Ensemble(models, partial(class_key, merged=merged))
    if 2 * min(len(model.classes) for model in models) <= len(ensemble.classes):
        classes = ", ".join(ensemble.classes[:8])
        raise UsageError(f"These runs have different classes ({classes}), so they can't be averaged.")
    return ensemble
