"""The classes of images, from their folders or their labels."""

import os
import re
from collections import Counter
from collections.abc import Iterable

from data_modules.errors import DataError
from data_modules.images.decode import Row

MOST_CLASSES = 100_000


def label_of(row: Row) -> str:
    if row.label is None or row.label in ("", -1) or row.label != row.label:
        raise DataError(
            f"{row.name} has no class: put each image in its class's folder, name the labels in data.label_column, "
            "or set data.conditional=false."
        )
    if not isinstance(row.label, str | int | float):
        raise DataError(f"{row.name} has several labels, and a GAN takes one: name another data.label_column.")
    return str(int(row.label) if isinstance(row.label, float) and row.label.is_integer() else row.label)


def count(labels: Iterable[str]) -> dict[str, int]:
    """Each label's images, in the order of the class numbers."""
    counts = Counter(labels)
    if not 2 <= len(counts) <= MOST_CLASSES:
        raise DataError(
            f"data.conditional needs 2 to {MOST_CLASSES:,} classes, and the images have {len(counts):,} "
            f"({', '.join(list(counts)[:3])})."
        )
    order = sorted(counts, key=lambda label: re.sub(r"\d+", lambda digits: digits[0].zfill(20), label))  # 2 before 10
    return {label: counts[label] for label in order}


def named(counts: dict[str, int]) -> dict[str, int]:
    """Without the folders that all classes lie in."""
    shared = os.path.commonprefix(list(counts)).rfind("/") + 1  # noqa: RUF071
    return {label[shared:]: number for label, number in counts.items()}
