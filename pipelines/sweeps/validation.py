"""The validation scores by which runs are ranked. No test score ever chooses between them."""

import re
from collections.abc import Iterable
from fnmatch import fnmatch

from pipelines.config.kinds import model_settings
from pipelines.tracking.run import Run

_LOWER_IS_BETTER = re.compile(r"loss|err|mse|mae|perplexity|seconds|(?<![a-z])(fd|fid|kid|nll|ppl|wer)(?![a-z])")


def lower_is_better(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(metric.rpartition("/")[2].lower()))


def deciding_metric(kind: str, metrics: Iterable[str]) -> str | None:
    on_validation = sorted(name for name in metrics if name.startswith("val"))
    for pattern in model_settings(kind).deciding_metrics:
        for name in on_validation:
            if fnmatch(name.rpartition("/")[2], pattern):
                return name
    return None


def curve(run: Run, metric: str) -> dict[int, float]:
    """By step."""
    return {event["step"]: event["metrics"][metric] for event, _ in run.events() if metric in event.get("metrics", ())}


def of_its_weights(run: Run, metric: str) -> float | None:
    """The score of the weights that the run returns: its best, or else its last."""
    metrics = run.result().metrics
    if "best_val/step" not in metrics:
        return metrics.get(metric)
    return metrics.get(f"best_{metric}", curve(run, metric).get(int(metrics["best_val/step"])))
