"""From labels as they are written to classes."""

import re
import unicodedata
from collections import Counter

from data_modules.errors import DataError

MOST_CLASSES = 10_000
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))


def class_key(label: str, task: str) -> str:
    """Positive and POSITIVE are one class, and so are 1 and 1.0; but tags stay as they are."""
    if task == "tag":
        return label
    plain = " ".join(unicodedata.normalize("NFKC", label).translate(_INVISIBLE).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", plain).removesuffix(".")


def totals(spellings: Counter[str], task: str) -> dict[str, int]:
    """Each class's count, under its commonest spelling."""
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    for spelling, number in sorted(spellings.items(), key=lambda pair: (-pair[1], pair[0])):
        counts[names.setdefault(class_key(spelling, task), spelling)] += number
    return {names[key]: counts[names[key]] for key in sorted(names)}


def refuse_lists(places: dict[str, str]) -> None:
    """Of a label such as `a|b`, where a and b are labels too, alone or in other lists. `places` is by label."""
    lists = {label: {class_key(part, "") for part in re.split("[,;|]", label)} - {""} for label in places}
    occurrences = Counter(part for parts in set(map(frozenset, lists.values())) for part in parts)
    for label, parts in lists.items():
        if len(parts) > 1 and "(" not in label and all(occurrences[part] > 1 for part in parts):
            raise several(places[label], label)


def several(place: str, labels: object) -> DataError:
    return DataError(
        f"{place} has several labels ({str(labels)[:40]}). Tercet learns one a text, or with bilstm/tag one a token: "
        "keep one or, if together they name one class, join them with a slash or a decimal point."
    )
