"""The artifacts that show a split's answers."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from data_modules.text.output import write_csv
from lit_modules.bilstm.scores import ClassReport, Report, ValueReport
from lit_modules.bilstm.views import confusion_picture, values_picture
from pipelines.tracking.run import Run

MISTAKES = 100


def title_of(split: str) -> str:
    return {"test": "test data", "fold": "the left-out fold"}.get(split, "validation data")


def log_picture(run: Run, report: Report, title: str) -> None:
    if isinstance(report, ClassReport):
        with run.artifact("confusion.png") as file:
            confusion_picture(report, title).save(file, "PNG")
    if isinstance(report, ValueReport):
        with run.artifact("values.png") as file:
            values_picture(report, title).save(file, "PNG")


def right_and_wrong(report: Report) -> tuple[np.ndarray, np.ndarray]:
    """Some of the best answers, in no order, and the worst, from the very worst."""
    errors = report.errors
    shuffled = np.random.default_rng(0).permutation(len(errors))
    good = shuffled[errors[shuffled] <= (np.median(errors) if isinstance(report, ValueReport) else 0)]
    worst = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
    return good[:MISTAKES], worst[:MISTAKES]


def log_table(run: Run, name: str, rows: Iterable[dict[str, Any]]) -> None:
    write_csv(text := io.StringIO(), [rows])
    run.log_artifact(name, text.getvalue())
