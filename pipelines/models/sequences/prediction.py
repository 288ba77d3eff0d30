"""Using a run on sequences."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from data_modules.labelled.classes import class_key
from data_modules.sequences import reading
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.layout import Chunk
from data_modules.sequences.parts import Examples, Part
from data_modules.sequences.settings import SequenceSettings
from data_modules.text.log import ReadLog
from data_modules.text.opening import open_text
from data_modules.text.output import Row
from data_modules.text.sheets import open_rows
from lit_modules.bilstm.ensemble import Ensemble
from pipelines.config.merging import Layer
from pipelines.errors import UsageError
from pipelines.models import loading
from pipelines.models.given import Given, name_of, open_pipe, path_of, source_at
from pipelines.models.output_files import writing
from pipelines.models.sequences import explanations
from pipelines.models.sequences.answering import Member, answered, sorted_table
from pipelines.tracking.run import Run


class Members(Ensemble):
    def __init__(self, models: list[Member]) -> None:
        super().__init__(models, class_key)
        self.encoding = models[0].encoding
        self.has_classes = self.decision.task == "classify"

    def score(self, benchmarks: Mapping[str, Examples]) -> dict[str, float]:  # type: ignore[override]
        return super().score({"test": benchmarks["test"].raw()})


def ensemble_of(runs: list[Run]) -> Members:
    for key in ("task", "window", "lookahead"):
        if len({run.record.config["data"][key] for run in runs}) > 1:
            raise UsageError(f"These runs differ in data.{key}, so they can't be averaged.")
    models = [Member(loading.on_the_best_device([run])) for run in runs]
    layouts = [Encoding.from_json(model.encoding).layout for model in models]
    if (
        len(
            {
                str((layout.inputs, layout.label, model.decision.task))
                for layout, model in zip(layouts, models, strict=True)
            }
        )
        > 1
    ):
        raise UsageError("These runs differ in their inputs or their answers, so they can't be averaged.")
    return Members(models)


def answers(runs: list[Run], given: Given, overrides: Iterable[Layer]) -> Iterator[list[Row]]:
    settings = loading.for_reading(runs[0], overrides).data
    chunks = _chunks(given, settings)
    model = loading.on_the_best_device(runs)
    return answered(chunks, model if len(runs) > 1 else Member(model), settings)


def explain(run: Run, given: Given, out: str | Path | None, sequence: str | None) -> explanations.Explanation:
    settings = loading.for_reading(run).data
    chunks = _chunks(given, settings)
    model = Member(loading.on_the_best_device([run]))
    with sorted_table(chunks, model, settings) as (table, _):
        if not table.ids or (sequence is not None and str(sequence) not in table.ids):
            others = f", only such as {', '.join(table.ids[:3])}" if table.ids else ""
            raise UsageError(f"The table has no sequence {sequence or 'at all'}{others}.")
        first = table.ends.searchsorted(table.places[0], "right")
        part = Part.all_of(table)[[first if sequence is None else table.ids.index(str(sequence))]]
        found = explanations.of(part, model, settings)
    if out:
        with writing(out) as file:
            explanations.write(file, found, as_page=Path(out).suffix.lower() != ".png")
    return found


def _chunks(given: Given, settings: SequenceSettings) -> Iterator[Chunk]:
    """A wrong name is reported at once, before the model is loaded."""
    log = ReadLog()
    path = path_of(given)
    if not path:
        from data_modules.objects import Records

        return reading.chunks_of(open_rows("The table", enumerate(Records(given, "The table", "sequences"), 1)), log)
    pipe: Any = open_pipe(path)
    if not pipe:
        return reading.read(source_at(str(given), settings), settings, log)

    def piped() -> Iterator[Chunk]:
        with pipe, open_text(name_of(path), pipe, settings, log) as text:
            yield from reading.chunks_of(reading.sheet_in(name_of(path), text, settings), log)

    return piped()
