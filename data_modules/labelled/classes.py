"""From labels as they are written to classes."""

import re
import unicodedata
from collections import Counter

from data_modules.errors import DataError

MOST_CLASSES = 10_000
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))


def class_key(label: str, merged: bool = True) -> str:
    """Where labels are `merged`, Positive and POSITIVE are one class, and so are 1 and 1.0."""
    if not merged:
        return label
    plain = " ".join(unicodedata.normalize("NFKC", label).translate(_INVISIBLE).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", plain).removesuffix(".")


def totals(spellings: Counter[str], merged: bool) -> dict[str, int]:
    """Each class's count, under its commonest spelling."""
    return {group[0]: sum(spellings[each] for each in group) for group in _groups(spellings, merged)}


def merges(spellings: Counter[str]) -> list[list[str]]:
    """The spellings of each class that has several, from the commonest."""
    return [group for group in _groups(spellings, merged=True) if len(group) > 1]


def _groups(spellings: Counter[str], merged: bool) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for spelling in sorted(spellings, key=lambda each: (-spellings[each], each)):
        groups.setdefault(class_key(spelling, merged), []).append(spelling)
    return [groups[key] for key in sorted(groups)]


def refuse_lists(places: dict[str, str]) -> None:
    """Of a label such as `a|b`, where a and b are labels too, alone or in other lists. `places` is by label."""
    lists = {label: {class_key(part) for part in re.split("[,;|]", label)} - {""} for label in places}
    occurrences = Counter(part for parts in set(map(frozenset, lists.values())) for part in parts)
    for label, parts in lists.items():
        if len(parts) > 1 and "(" not in label and all(occurrences[part] > 1 for part in parts):
            raise several(places[label], label)


def several(place: str, labels: object) -> DataError:
    return DataError(
        f"{place} has several labels ({str(labels)[:40]}): use the preset bilstm/multilabel or, for a tag on each "
        "token, bilstm/tag. If together they name one class, join them with a slash or a decimal point."
    )
