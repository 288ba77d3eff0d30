"""What a finished run on sequences shows of its test data or, with none, of its validation data."""

import numpy as np

from data_modules.sequences.module import SequenceDataModule
from data_modules.sequences.table import LABEL
from lit_modules.sequences.module import SequenceModel
from pipelines.models.reports import log_picture, log_table, right_and_wrong, title_of
from pipelines.models.sequences import explanations
from pipelines.models.sequences.answering import Member
from pipelines.tracking.run import Run


def log_artifacts(run: Run, model: SequenceModel, data: SequenceDataModule) -> None:
    if not model.reports:
        return
    split, report = list(model.reports.items())[-1]
    log_picture(run, report, title_of(split))
    part = data.benchmarks[split].part
    ids = [part.table.ids[at] for at in part.sequences]
    _, wrong = right_and_wrong(report)
    if data.settings.task == "whole":
        places = [{"sequence": ids[answer]} for answer in wrong]
    else:
        owners, rows = part.rows_at(np.arange(part.steps))
        answered = np.flatnonzero(~np.isnan(part.table.rows[rows, LABEL]))[wrong]
        steps = rows[answered] - part.table.starts[part.sequences[owners[answered]]] + 1
        places = [
            {"sequence": ids[owner], "step": int(step)} for owner, step in zip(owners[answered], steps, strict=True)
        ]
    log_table(run, "mistakes.csv", (place | report.described(at) for place, at in zip(places, wrong, strict=True)))
    with run.artifact("attention.png") as file:
        explanations.write(file, explanations.of(part[:1], Member(model), data.settings), as_page=False)
