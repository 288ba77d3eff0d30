"""What the network is told of a word: the row of its vector, the rows of its affixes and shape, and its letters."""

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
AFFIXES, LETTERS = slice(1, 10), slice(10, None)  # the parts of a description, after the word's own row
LETTER_ROWS = 2**10
LETTERS_AN_END = 6  # of a long word, whose middle is left out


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
        with_letters: bool = False,
    ) -> None:
        self._with_letters = with_letters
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
        """A row for padding, then one for each word."""
        described = [self._description(word) for word in words]
        return np.array([[PADDING] * len(self._description("")), *described])

    def _description(self, word: str) -> list[int]:
        return [self.row(word), *_affixes(word), *(_letters(word) if self._with_letters else ())]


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


@lru_cache(2**17)
def _letters(word: str) -> list[int]:
    """Their rows between a mark for the start and one for the end, then padding. Every word gets as many."""
    start, end, first_letter = 1, 2, 3
    if len(word) > 2 * LETTERS_AN_END:
        word = word[:LETTERS_AN_END] + word[-LETTERS_AN_END:]
    rows = [first_letter + ord(letter) % (LETTER_ROWS - first_letter) for letter in word]
    return [start, *rows, end] + [PADDING] * (2 * LETTERS_AN_END - len(word))
