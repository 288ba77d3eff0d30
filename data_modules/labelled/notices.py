"""What the user should know of labelled data."""

from collections import Counter
from pathlib import Path

import numpy as np

from data_modules.errors import DataError
from data_modules.labelled.classes import class_key, merges
from data_modules.labelled.entries import Entries, labels, tally
from data_modules.labelled.examples import Tally
from data_modules.labelled.settings import LabelledSettings
from data_modules.text import overview
from data_modules.text.log import details

_PURPOSES = {"train": "training", "val": "validation", "test": "test"}


def overview_of(entries: Entries) -> list[str]:
    facts = entries.facts
    logs = entries.logs
    tallies = entries.tallies
    unit = "sentences" if entries.settings.task == "tag" else "texts"
    counts = {split: each.examples for split, each in tallies.items()}
    if entries.holds_out:
        counts["train"] += counts.pop("val")
    found = []
    for split, count in counts.items():
        if count:
            found.append(f"Read {count:,} {_PURPOSES[split]} {unit} from {logs[split].files}")
    found += details(list(logs.values()))
    found += overview.of_splitting(entries.settings.tokenizer)
    found += [_example(tokens, label, entries.settings.task) for tokens, label in facts["examples"]]
    commonest = overview.commonest(facts["words"], facts["counts"])
    return [*found, f"Vocabulary: {len(facts['words']):,} distinct tokens; the commonest are {commonest}"]


def _example(tokens: list[str], label: str | list[str], task: str) -> str:
    if task != "tag":
        named = label if isinstance(label, str) else " | ".join(label) or "no label"
        return f"Example of {named[:40]}: {overview.shortened(tokens)}"
    return f"Example: {overview.shortened([f'{token}/{tag}' for token, tag in zip(tokens, label, strict=False)])}"


def of_all(entries: Entries, settings: LabelledSettings) -> list[str]:
    classes = Counter(dict(zip(entries.facts["classes"], entries.facts["class_counts"], strict=True)))
    tallies = entries.tallies
    listed = [f"{name[:40]} ({count:,})" for name, count in classes.most_common()]
    shown = listed if len(listed) <= 10 else [*listed[:5], "...", *listed[-3:]]  # a misspelt label is rare
    found = [f"{len(classes)} classes: {', '.join(shown)}"]
    if settings.task == "regress":
        mean, spread = entries.facts["value_scale"]
        found = [f"The values have a mean of {mean:.4g} and a standard deviation of {spread:.4g}."]
    if settings.merges_labels:
        found += _merged(Counter(entries.facts["spelling_counts"]))
    for name in sorted(classes.keys() & {"NA", "#N/A", "NULL", "nan", "NaN"}):
        found.append(f"{name} is taken for a class. If it marks a missing label, empty those cells.")
    if not tallies["val"].examples:
        found.append("There is no validation data, so the run keeps its last weights.")
    elif entries.holds_out:
        found.append(f"Holding out {tallies['val'].examples:,} of the training examples for validation.")
    found += _losses("train", tallies["train"], settings)
    trained = np.load(entries.training / "training_identities.npy")
    for split, folder in {"val": entries.val, "test": entries.test}.items():
        found += of_scored(split, folder, list(classes), settings)
        if shared := np.isin(np.load(folder / "identities.npy"), trained).sum():
            found.append(f"{shared:,} of the {split} texts are also training texts, which flatters the scores.")
    return found


def of_scored(split: str, folder: Path, classes: list[str], settings: LabelledSettings) -> list[str]:
    known = {class_key(name, settings.merges_labels): name for name in classes}
    given = labels(folder)
    taken_for = {label: known.get(class_key(label, settings.merges_labels)) for label in given}
    unknown = sorted(label for label, name in taken_for.items() if name is None)
    shown = ", ".join(label[:40] for label in unknown[:5])
    if unknown and len(unknown) == len(given):
        raise DataError(f"None of the {split} labels ({shown}) is a training label ({', '.join(classes[:5])}).")
    unmet = [f"Training never meets the {split} labels {shown}; they count as mistakes."] if unknown else []
    respelt = [f"{label!r} as {name!r}" for label, name in taken_for.items() if name not in (None, label)]
    merged = [f"Taking the {split} labels {', '.join(respelt)}."] if respelt else []
    return _losses(split, tally(folder), settings) + merged + unmet


def _merged(spellings: Counter[str]) -> list[str]:
    groups = [" = ".join(f"{each!r} ({spellings[each]:,})" for each in group) for group in merges(spellings)]
    return [f"Merging the labels {'; '.join(groups)}. data.labels=exact keeps them apart."] if groups else []


def _losses(split: str, counted: Tally, settings: LabelledSettings) -> list[str]:
    found = []
    if counted.reasons:
        place, reason = next(iter(counted.reasons.items()))
        found.append(f"Skipping {counted.skipped:,} of the {split} rows, such as {place}: {reason}.")
    return [*found, counted.truncation(split, settings)] if counted.truncated else found
