"""Splits raw text as a corpus was split, of which only the tokens and their counts are known."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import pairwise

from data_modules.text.settings import Splitting
from data_modules.text.tokenizer import CLITIC, TYPOGRAPHY, sentence_pattern

Span = tuple[int, int]

MOST_UNITS = 12  # words and marks, in a token that is looked up
FEWEST_USES = 3  # of a mark within tokens, for that to be a habit
_ADDRESS = re.compile(r"(\w+://|www\.|[\w.+-]+@\w+\.)\S*[\w/]")
_NEVER_BETWEEN_WORDS = ".:&@"  # as tokens of their own, unless there is a space too


class Splitter:
    """A token of the corpus stays whole, as EE.UU. does. Otherwise a mark joins its neighbours if it does so there."""

    def __init__(self, counts: Mapping[str, int], mode: Splitting) -> None:
        self._mode = mode
        self._pattern = sentence_pattern("words" if mode == "spaces" else mode)
        self._counts: Counter[str] = Counter()
        self._attached: Counter[tuple[str, bool, bool]] = Counter()  # a mark, with a word on its left, on its right
        self._attached_clitics: Counter[str] = Counter()
        for token, count in counts.items():
            token = token.translate(TYPOGRAPHY).lower()
            self._counts[token] += count
            if not token.isalnum() and not _ADDRESS.match(token):
                self._learn(token, count)
        self._remembered = lru_cache(2**16)(self._cuts)

    def __call__(self, text: str) -> tuple[list[str], list[Span]]:
        """The tokens, and where each starts and ends in the text as it is given."""
        tokens, spans = [], []
        for piece in re.finditer(r"\S+", text):
            for token, start, end in self._tokens(piece[0]):
                tokens.append(token)
                spans.append((piece.start() + start, piece.start() + end))
        return tokens, spans

    def _tokens(self, piece: str) -> Iterator[tuple[str, int, int]]:
        if self._mode == "spaces" or (piece.isascii() and piece.isalnum()):
            yield unicodedata.normalize("NFC", piece), 0, len(piece)
            return
        plain = piece.translate(TYPOGRAPHY)
        places = [at for at, letter in enumerate(piece) if TYPOGRAPHY.get(ord(letter), letter)]
        for start, end in pairwise(self._remembered(plain) if len(plain) <= 40 else self._cuts(plain)):
            if plain[start:end] != "\u200b":
                yield unicodedata.normalize("NFC", plain[start:end]), places[start], places[end - 1] + 1

    def _learn(self, token: str, count: int) -> None:
        units = self._pattern.findall(token)
        for at, unit in enumerate(units):
            if not _is_word(unit):
                self._attached[unit, *_words_beside(units, at)] += count
        if len(parts := CLITIC.split(token)) > 1:
            self._attached_clitics[parts[-1]] += count

    def _cuts(self, piece: str) -> list[int]:
        """Where its tokens start, and its end."""
        units = self._pattern.findall(piece)
        bounds = [0]
        for unit in units:
            bounds.append(bounds[-1] + len(unit))
        cuts = set(bounds)
        for at, unit in enumerate(units):
            if _is_word(unit):
                cuts.update(bounds[at] + cut for cut in self._at_apostrophes(unit))
                continue
            left, right = _words_beside(units, at)
            ends_a_known_word = left and not right and self._count(units[at - 1]) and self._count(unit)
            if self._joins(unit, left, right) and not ends_a_known_word:
                cuts -= {bounds[at]} if left else set()
                cuts -= {bounds[at + 1]} if right else set()
        if address := _ADDRESS.search(piece[:2000]):
            cuts = {cut for cut in cuts if not address.start() < cut < address.end()}
        return self._keeping_known_tokens(piece, sorted(cuts))

    def _joins(self, mark: str, left: bool, right: bool) -> bool:
        uses = self._attached[mark, left, right]
        if uses < FEWEST_USES:
            return False
        if left and right:  # many of those that stand alone had spaces round them
            return mark in _NEVER_BETWEEN_WORDS or uses >= self._counts[mark] / 5
        return uses >= self._counts[mark]

    def _at_apostrophes(self, word: str) -> Iterator[int]:
        """As in do n't, or in l' homme."""
        if "'" not in word:
            return
        key = word.lower()
        elided = key[: key.index("'") + 1]
        if self._counts[elided] > self._counts[key] + FEWEST_USES and not CLITIC.search(key):
            yield len(elided)
        for match in CLITIC.finditer(word):
            clitic = key[match.start() :]
            if self._counts[clitic] >= self._attached_clitics[clitic]:
                yield match.start()

    def _keeping_known_tokens(self, piece: str, cuts: list[int]) -> list[int]:
        kept = [0]
        at = 0
        while at < len(cuts) - 1:
            ends = range(min(at + MOST_UNITS, len(cuts) - 1), at + 1, -1)
            at = next((end for end in ends if self._is_token(piece, cuts[at : end + 1])), at + 1)
            kept.append(cuts[at])
        return kept

    def _is_token(self, piece: str, cuts: list[int]) -> bool:
        """And no slip of the corpus, such as a common word with a full stop on it."""
        count = self._count(piece[cuts[0] : cuts[-1]])
        parts = [piece[start:end] for start, end in pairwise(cuts)]
        words = list(filter(_is_word, parts))
        if len(words) == 1 or (len(parts) == 2 and words):
            return 10 * count > min(map(self._count, words))
        return count > 0

    def _count(self, token: str) -> int:
        return self._counts[unicodedata.normalize("NFC", token).lower()]


def _is_word(unit: str) -> bool:
    return unit[0].isalnum()


def _words_beside(units: list[str], at: int) -> tuple[bool, bool]:
    return at > 0 and _is_word(units[at - 1]), at + 1 < len(units) and _is_word(units[at + 1])
