"""What the network is told of a word: the row of its vector, and the rows of its affixes and shape."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

PADDING, UNKNOWN, E1, E1_END, E2, E2_END = range(6)
MARKS = ("\0padding", "\0unknown", "<e1>", "</e1>", "<e2>", "</e2>")
RESERVED = len(MARKS)
AFFIX_ROWS = 2**13
STEM = 4  # the place, in a description, of the first five letters


class Lexicon:
    """Rows below `learnt` are trained. The others are the pretrained words that keep their vectors as they are.

    A word is looked up as it is written if the pretrained vectors have it so, and otherwise in lower case.
    """

    def __init__(
        self,
        counts: dict[str, int],
        min_count: int,
        most: int,
        pretrained: Sequence[str],
        frozen: bool,
        one_dot: bool = False,  # whether the dotted capital I is lowered to a plain i, which Tercet 0.1 didn't do
        inherited: Sequence[str] = (),  # words that have a row whatever their counts
    ) -> None:
        self._lower = _lower_with_one_dot if one_dot else str.lower
        self.pretrained = pretrained
        self._sources: dict[str, int] = {}  # each word's place among the pretrained
        for spell in (str, self._lower):
            for place, word in enumerate(pretrained):
                self._sources.setdefault(spell(word), place)
        totals: Counter[str] = Counter()
        for word, count in counts.items():
            totals[word if word in self._sources else self._lower(word)] += count
        common = [word for word, count in totals.most_common(most) if count >= min_count]
        common += inherited
        learnt = dict.fromkeys([*MARKS, *(word for word in common if not (frozen and word in self._sources))])
        self.learnt = len(learnt)
        self.rows = {word: row for row, word in enumerate(learnt)}

    def sources(self) -> tuple[list[int], list[int]]:
        """The trained rows that start from a pretrained vector, and those vectors' places."""
        found = [word for word in self.rows if word in self._sources]
        return [self.rows[word] for word in found], [self._sources[word] for word in found]

    def row(self, word: str) -> int:
        key = word if word in self._sources else self._lower(word)
        if key in self.rows:
            return self.rows[key]
        return self.learnt + self._sources[key] if key in self._sources else UNKNOWN

    def describe(self, words: Sequence[str]) -> np.ndarray:
        """(1 + words) x 10, of which the first stands for padding."""
        return np.array([[PADDING] * 10, *([self.row(word), *_affixes(word)] for word in words)])


def _lower_with_one_dot(word: str) -> str:
    return word.lower().replace("i\u0307", "i")


@lru_cache(2**17)
def _affixes(word: str) -> list[int]:
    """Hashed, so that any word has them: four prefixes, four suffixes, and a shape such as Xxx-dd."""
    lower = word.lower()
    kinds = (
        "X" if letter.isupper() else "x" if letter.isalpha() else "d" if letter.isdigit() else letter
        for letter in word[:20]
    )
    shape = re.sub(r"(.)\1{2,}", r"\1\1", "".join(kinds))
    parts = (word[:1], lower[:2], lower[:3], lower[:5], lower[-1:], lower[-2:], lower[-3:], lower[-4:], shape)
    return [crc32(f"{kind}{part}".encode()) % AFFIX_ROWS for kind, part in enumerate(parts)]
