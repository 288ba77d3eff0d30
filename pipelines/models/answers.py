"""Predictions as the rows that `predict` gives."""

import numpy as np

from data_modules.text.output import Row
from lit_modules.bilstm.decision import Decision


def answers_of(table: np.ndarray, decision: Decision) -> list[Row]:
    """From a row of probabilities, or one value, for each."""
    if decision.task == "regress":
        return [{"value": float(f"{value:.9g}")} for value in table[:, 0].tolist()]
    classes = decision.classes
    chosen = decision.choose(table)
    probabilities = (dict(zip(classes, row, strict=True)) for row in table.round(6).tolist())
    if decision.task != "multilabel":
        labels = map(classes.__getitem__, chosen.tolist())
        return [{"label": label, "probabilities": row} for label, row in zip(labels, probabilities, strict=True)]
    answers = []
    for flags, row in zip(chosen, probabilities, strict=True):
        several = [classes[number] for number in np.flatnonzero(flags).tolist()]
        answers.append({"labels": sorted(several, key=row.__getitem__, reverse=True), "probabilities": row})
    return answers


def verdicts(table: np.ndarray, decision: Decision) -> tuple[list[str], list[float]]:
    """One input's answers in words, and their probabilities, which a number lacks."""
    if decision.task == "regress":
        return [f"{value:.4g}" for value in table[:, 0].tolist()], []
    chosen = decision.choose(table)
    rows, columns = chosen.nonzero() if decision.task == "multilabel" else (np.arange(len(table)), chosen)
    return [decision.classes[number] for number in columns.tolist()], table[rows, columns].tolist()


def beside(cells: Row, answer: Row) -> Row:
    """An input's column that has an answer's name is kept as input_NAME."""

    def renamed(column: str) -> str:
        name = f"input_{column}"
        return renamed(name) if name in cells else name

    if answer.keys().isdisjoint(cells):
        return cells | answer
    if cells.get("tokens") == answer.get("tokens", ...):
        cells = {column: value for column, value in cells.items() if column != "tokens"}
    return {renamed(column) if column in answer else column: value for column, value in cells.items()} | answer
