"""What a finished BiLSTM run shows of its test data or, with none, of its validation data."""

from dataclasses import replace
from typing import Any

import numpy as np

from data_modules.labelled.module import LabelledDataModule
from lit_modules.bilstm.module import BiLSTM
from lit_modules.bilstm.scores import Report
from pipelines.models.bilstm.classifier import Classifier
from pipelines.models.bilstm.explanations import page
from pipelines.models.reports import log_picture, log_table, right_and_wrong, title_of
from pipelines.tracking.run import Run

LONGEST_TEXT = 2000
HEAT_MAPS = 10  # of right answers, and as many of wrong ones
LONGEST_MATRIX = 30  # tokens of a tagged sentence whose attention is shown


def log_artifacts(run: Run, model: BiLSTM, data: LabelledDataModule) -> None:
    if not model.reports:
        return
    split, report = list(model.reports.items())[-1]
    title = title_of(split)
    log_picture(run, report, title)
    right, wrong = right_and_wrong(report)
    wanted = set(report.text_of(np.r_[wrong, right]).tolist())
    texts = {at: list(tokens) for at, (tokens, _) in enumerate(data.benchmarks[split]) if at in wanted}
    log_table(run, "mistakes.csv", (_mistake(report, answer, texts) for answer in wrong.tolist()))

    if model.network.attention:
        shown: dict[int, str] = {}
        for answers in (right, wrong):
            fitting = [
                answer
                for answer in answers.tolist()
                if len(texts[report.text_of(answer)]) <= (LONGEST_MATRIX if model.task == "tag" else LONGEST_TEXT)
            ]
            shown |= {int(report.text_of(answer)): _verdict(report, answer, texts) for answer in fitting[:HEAT_MAPS]}
        explanations = Classifier(model.trained, data.settings).explain([texts[at] for at in shown])
        noted = (replace(each, note=note) for each, note in zip(explanations, shown.values(), strict=True))
        run.log_artifact("attention.html", page(f"Attention on {title}", noted))


def _mistake(report: Report, answer: int, texts: dict[int, list[str]]) -> dict[str, Any]:
    tokens = texts[at := report.text_of(answer)]
    token = {"token": tokens[answer - report.ends[at]]} if report.task == "tag" else {}
    return token | report.described(answer) | {"text": tokens}


def _verdict(report: Report, answer: int, texts: dict[int, list[str]]) -> str:
    facts = _mistake(report, answer, texts)
    verdict = f"should be {facts['true'] if facts['true'] != '' else 'none'}" if report.errors[answer] else "is right"
    return f"{facts['token']}: {facts['predicted']} {verdict}" if report.task == "tag" else verdict
