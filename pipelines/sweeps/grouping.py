"""Runs side by side: the settings in which they differ, and their scores over seeds and folds."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from statistics import fmean, stdev
from typing import Any

from data_modules.cache import digest
from data_modules.console import printable, say
from data_modules.errors import suggest
from data_modules.text.output import write_csv
from pipelines.config import roles
from pipelines.config.kinds import final_scores
from pipelines.config.merging import flatten
from pipelines.errors import UsageError
from pipelines.sweeps import validation
from pipelines.tables import table
from pipelines.tracking import catalog, evaluations
from pipelines.tracking.evaluations import Evaluation
from pipelines.tracking.run import Record, Run

_JUDGED_BY = ("task", "label_column", "target", "holdout", "folds")
_IN_ITS_NAME = re.compile(r"-(seed|fold)=\d+")


@dataclass
class Spread:
    mean: float
    std: float | None  # the sample's; None for one run


@dataclass
class Group:
    name: str
    kind: str
    run_ids: list[str]
    settings: dict[str, Any]  # those in which the groups of its kind differ
    metrics: dict[str, Spread]  # those that all of its runs have
    evaluated_on: dict[str, str]  # the address behind each label of `tercet evaluate`
    data: str | None = None  # equal where the scores are of the same examples and answers
    is_best: bool = False


@dataclass
class Comparison:
    groups: list[Group]
    link: str | None = None
    verdicts: dict[str, str] = field(default_factory=dict)  # by kind, once they are ranked

    def as_table(self, metrics: Sequence[str] = ()) -> str:
        """One for each kind of model. By default it has the main scores, or else the losses."""
        tables = []
        for kind in dict.fromkeys(group.kind for group in self.groups):
            groups = [group for group in self.groups if group.kind == kind]
            known = sorted({name for group in groups for name in group.metrics})
            scores = final_scores(kind, known) or [name for name in known if name.endswith("loss")]
            shown = [name for name in metrics if name in known] if metrics else [*scores, "train_seconds"]
            rows = [[kind, "runs", *groups[0].settings, *shown]]
            for group in groups:
                settings = ("-" if value is None else str(value) for value in group.settings.values())
                cells = (_cell(group.metrics.get(name)) for name in shown)
                rows.append([group.name + " *" * group.is_best, str(len(group.run_ids)), *settings, *cells])
            evaluated = {label: address for group in groups for label, address in group.evaluated_on.items()}
            notes = [f"Evaluated on {label}: {printable(address)}" for label, address in evaluated.items()]
            tables.append("\n".join(filter(None, [table(rows), self.verdicts.get(kind), *notes])))
        return "\n\n".join(tables)

    def as_csv(self, metrics: Sequence[str] = ()) -> str:
        def rows() -> Iterator[dict[str, Any]]:
            for group in self.groups:
                shown = metrics or [name for name in group.metrics if "/class/" not in name]
                scores = {name: vars(group.metrics[name]) for name in shown if name in group.metrics}
                yield {
                    "name": group.name,
                    "runs": len(group.run_ids),
                    **group.settings,
                    **scores,
                    "run_ids": group.run_ids,
                }

        text = io.StringIO()
        write_csv(text, [rows()])
        return text.getvalue()

    def check(self, metrics: Sequence[str]) -> None:
        known = {name for group in self.groups for name in group.metrics}
        for name in metrics:
            if name not in known:
                raise UsageError(f"These runs have no metric {name}.{suggest(name, known)}")


def group(runs: Sequence[Run]) -> list[Group]:
    """In the order of their first runs."""
    repeats: dict[str, list[Record]] = {}
    for record in (run.record for run in runs):
        repeats.setdefault(_identity(record), []).append(record)
    settings = {key: _settings(records[0]) for key, records in repeats.items()}
    evaluated = {run.id: evaluations.of(run) for run in runs}
    scores = _scores(runs, evaluated)
    groups = []
    for key, records in repeats.items():
        own = settings[key]
        kind = records[0].config["kind"]
        alike = [other for other in settings.values() if other["kind"] == kind]
        names = dict.fromkeys(name for other in alike for name in other)
        differing = {name: own.get(name) for name in names if any(other.get(name) != own.get(name) for other in alike)}
        differing |= {key: _name(record) for key, record in _input_runs(records[0]).items() if key in differing}
        if differing.keys() & roles.keys_with(records[0].config, "input"):
            differing.pop("data", None)  # which says nothing more
        values = [scores[record.id] for record in records]
        series = {name: [each[name] for each in values] for name in values[0] if all(name in each for each in values)}
        metrics = {name: _spread(each) for name, each in series.items()}
        ids = [record.id for record in records]
        evaluated_on = {each.label: each.data for identity in ids for each in evaluated[identity]}
        if len({frozenset(each.key for each in evaluated[identity]) for identity in ids}) > 1:
            say(f"Leaving out the evaluations that only some of the {len(ids)} runs of {_name(records[0])} have.")
        judged_by = [records[0].config["data"].get(name) for name in _JUDGED_BY]
        data = digest((records[0].provenance or {})["data"]["fingerprint"], judged_by)
        groups.append(Group(_name(records[0]), kind, ids, differing, metrics, evaluated_on, data))
    return groups


def _scores(runs: Sequence[Run], evaluated: dict[str, list[Evaluation]]) -> dict[str, dict[str, float]]:
    """Each run's own, and its later ones. Those have the data's label in their names, where it tells any apart."""
    results = [run.result() for run in runs]
    scores = {each.run_id: each.metrics | {"train_seconds": each.train_seconds} for each in results}
    for run, metrics in zip(runs, scores.values(), strict=True):
        deciding = validation.deciding_metric(run.record.config["kind"], metrics)
        if deciding and "best_val/step" in metrics and (score := validation.of_its_weights(run, deciding)) is not None:
            metrics[f"best_{deciding}"] = score
    own_names = {name for metrics in scores.values() for name in metrics}
    keys = defaultdict(set)  # of the evaluations that give each name
    labels: dict[str, str] = {}  # one for each key, since the same data may have had several names
    for evaluation in chain.from_iterable(evaluated.values()):
        labels.setdefault(evaluation.key, evaluation.label)
        for name in evaluation.metrics:
            keys[name].add(evaluation.key)
    for identity, its_evaluations in evaluated.items():
        for evaluation in its_evaluations:
            for name, value in evaluation.metrics.items():
                is_ambiguous = name in own_names or len(keys[name]) > 1
                scores[identity][evaluations.qualified(name, labels[evaluation.key]) if is_ambiguous else name] = value
    return scores


def _settings(record: Record) -> dict[str, Any]:
    """With the data's and the code's hashes, since runs that differ in those aren't repeats."""
    idle = roles.keys_with(record.config, "incidental", "repeat")
    found = {key: value for key, value in flatten(record.config).items() if key not in idle}
    found |= {key: _identity(other) for key, other in _input_runs(record).items()}
    origin = record.provenance or {}
    return found | {"data": str(record.inputs)[:8], "code": origin["code"]["sha256"][:8]}


def _identity(record: Record) -> str:
    return digest(_settings(record))


def _input_runs(record: Record) -> dict[str, Record]:
    """The runs that it started from, if they are still here, by the settings that name them."""
    settings = flatten(record.config)
    runs = {key: catalog.on_disk(str(settings.get(key))) for key in roles.keys_with(record.config, "input")}
    return {key: run.record for key, run in runs.items() if run}


def _name(record: Record) -> str:
    return _IN_ITS_NAME.sub("", record.config["name"])


def _spread(values: list[float]) -> Spread:
    has_a_deviation = len(values) > 1 and all(map(math.isfinite, values))
    return Spread(fmean(values), stdev(values) if has_a_deviation else None)


def _cell(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    digits = 0 if abs(spread.mean) >= 100 else 1 if abs(spread.mean) >= 5 else 3
    return f"{spread.mean:.{digits}f}" + ("" if spread.std is None else f" ± {spread.std:.{digits}f}")
