"""`predict` and `explain`, for every kind of model that has them."""

import io
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from data_modules.paths import expanded, is_stream
from data_modules.text.output import Row, write_csv, write_json_lines
from pipelines.config.merging import Layer, recorded_config
from pipelines.errors import UsageError
from pipelines.isolation import import_object
from pipelines.models import loading
from pipelines.models.given import Given, path_of
from pipelines.models.output_files import check_output, writing
from pipelines.tracking import catalog
from pipelines.tracking.run import Run

WRITERS = {"jsonl": write_json_lines, "csv": write_csv}


def predict(run: str | Path, texts: Given, *overrides: Layer) -> Iterator[Row]:
    """A row for each text, sequence or step, in order, with the input's other columns.

    `texts` is an address as in data.train, or "-" for standard input. From Python it may also be a DataFrame, a
    `datasets` data set, or an iterable of dicts, of strings or of lists of tokens.
    `run` may be several, with commas between them, or a pipeline: their probabilities are then averaged.
    """
    return chain.from_iterable(_answers(loading.members(run), texts, overrides))


def write_predictions(run: str | Path, texts: Given, *overrides: Layer, out: str | None, form: str | None) -> None:
    """To standard output, or to a file that appears whole or not at all."""
    form = form or (Path(out).suffix.lower().lstrip(".") if out else "")
    if not form and (not out or is_stream(expanded(out))):
        form = "jsonl"
    if form not in WRITERS:
        raise UsageError("Predictions are written as jsonl or csv: end the file's name so, or set --format.")
    runs = loading.members(run)
    if out:
        check_output(out, runs, path_of(texts))
    groups = _answers(runs, texts, overrides)
    with writing(out) if out else open(sys.stdout.fileno(), "wb", closefd=False) as file:
        # Excel takes a CSV file for UTF-8 only by its mark.
        text = io.TextIOWrapper(file, "utf-8-sig" if out and form == "csv" else "utf-8", "replace", newline="")
        try:
            WRITERS[form](text, groups)
        finally:
            text.detach()


def explain(run: str | Path, text: Any, out: str | Path | None = None, sequence: str | None = None) -> Any:
    """Where the model looks in a text or, of a table, in the `sequence` with this id. `out` gets a page of it."""
    found = catalog.find(run)
    if out:
        check_output(out, [found])
    return _own_code(found, "explain")(found, text, out, sequence)


def _answers(runs: list[Run], given: Given, overrides: Iterable[Layer]) -> Iterator[list[Row]]:
    return _own_code(runs[0], "predict")(runs, given, overrides)


def _own_code(run: Run, command: str) -> Any:
    path = getattr(recorded_config(run.record.config).traits, command)
    if not path:
        raise UsageError(f"Run {run.id} is no BiLSTM run, and no run on sequences, so it can't {command}.")
    return import_object(path)
