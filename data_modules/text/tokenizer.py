"""Text to words, in any script. A token never spans white space, which the corpus's encoder relies on."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, Literal

import regex

from data_modules.text import lists
from data_modules.text.settings import CorpusSettings, Splitting

# Scripts that put no spaces between words give one token a character; data.phrases can join them again.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_RUNS = {
    "words": rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d]--{_UNSPACED}]*",
    "segmented": r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\u200c\u200d\u0f0b]*",  # U+0F0B stands between Tibetan syllables
}
# As in don't, new_york and 3.14.
_WORDS = {mode: rf"{run}(?:(?:['_]|(?<=\d)[.,](?=\d)){run})*" for mode, run in _RUNS.items()}
_CHARACTER = r"(?=[\p{L}\p{N}\p{Extended_Pictographic}\p{Regional_Indicator}])\X"  # or emoji, with its marks
FASTTEXT_LABEL = regex.compile(r"(?<!\S)__label__(\S+)")
MARKERS = ("<e1>", "</e1>", "<e2>", "</e2>")  # around the two entities of a relation
_MARKER = regex.compile("(</?e[12]>)")
# As in the Penn Treebank, and so in GloVe and in most tagged English: do n't, it 's.
CLITIC = regex.compile(r"(?i)(?<=\w)(?=(?:n't|'s|'m|'d|'re|'ve|'ll)\b)")
TYPOGRAPHY = str.maketrans({"\u2019": "'", "\u00ad": None, "\ufeff": None})  # apostrophe, soft hyphen, byte-order mark


_UNSPACED_LETTER = rf"[{_UNSPACED}\p{{Katakana}}\p{{Tibetan}}\u30fc]"
SAMPLE_CHARACTERS = 50_000  # that `detect_splitting` needs
LONGEST_MEAN_WORD = 5  # letters; in raw text, what stands between two spaces is far longer


def detect_splitting(sample: str) -> Splitting:
    """Whether its author has put spaces between the words of a script that has none."""
    runs = regex.findall(f"{_UNSPACED_LETTER}+", sample, regex.VERSION1)
    letters = sum(letter.isalpha() for run in runs for letter in run)
    gaps = len(regex.findall(rf"(?<={_UNSPACED_LETTER})[ \u3000\u200b]+(?={_UNSPACED_LETTER})", sample, regex.VERSION1))
    is_spaced = gaps * LONGEST_MEAN_WORD >= letters
    is_common = letters > len(sample) / 100  # and not a name in English text
    has_words = letters > 1.1 * len(runs)  # and not one character after another
    return "segmented" if is_common and is_spaced and has_words else "words"


@cache
def _word_pattern(mode: str) -> regex.Pattern[str]:
    return regex.compile(f"{_WORDS[mode]}|{_CHARACTER}", regex.VERSION1)


@cache
def sentence_pattern(mode: str) -> regex.Pattern[str]:
    return regex.compile(rf"(?i:^'(?:s|m|d|re|ve|ll)\b)|{_WORDS[mode]}|\.{{2,}}|-{{2,}}|\X", regex.VERSION1)


@dataclass(frozen=True)
class Tokenizer:
    mode: Splitting | Literal["lists"] = "words"
    lowercase: bool = True
    legacy: bool = False

    @classmethod
    def of(cls, mode: Any, settings: CorpusSettings) -> "Tokenizer":
        """`mode` is the one that the corpus turned out to need."""
        is_raw = mode in ("words", "segmented")
        return cls(mode, is_raw if settings.lowercase is None else settings.lowercase, settings.legacy)

    def __call__(self, text: str) -> list[str]:
        if self.lowercase:
            text = text.lower()
        if self.mode == "lists":
            return lists.ids_in(text)
        if not text.isascii():
            text = _normalised(text, self.mode)
            if self.lowercase and not self.legacy:
                text = text.replace("i\u0307", "i")  # the lower case of the dotted capital I gets a second dot
        elif text.isalnum():  # most calls, since the encoder asks for one word at a time
            return [text]
        return text.split() if self.mode == "spaces" else _word_pattern(self.mode).findall(text)


def _normalised(text: str, mode: str) -> str:
    return unicodedata.normalize("NFC", text if mode == "spaces" else text.translate(TYPOGRAPHY))


def sentence_tokens(text: str, mode: Splitting = "words") -> list[str]:
    """Words in their own case, with punctuation and entity markers, for a model that reads whole sentences."""
    return list(chain.from_iterable(map(_PIECES[mode].__getitem__, text.split())))


def _split(piece: str, mode: str) -> tuple[str, ...]:
    tokens: list[str] = []
    for part in _MARKER.split(_normalised(piece, mode)):
        if part in MARKERS or mode == "spaces":
            tokens.append(part)
        else:
            tokens += [token for word in CLITIC.split(part) for token in sentence_pattern(mode).findall(word)]
    if mode == "segmented":  # Khmer and Thai writers put a space of no width between words
        tokens = [token for token in tokens if token != "\u200b"]
    return tuple(filter(None, tokens))


class _Pieces(dict[str, tuple[str, ...]]):
    """Remembers the tokens of what stands between spaces."""

    def __init__(self, mode: str) -> None:
        self.mode = mode

    def __missing__(self, piece: str) -> tuple[str, ...]:
        tokens = (piece,) if piece.isascii() and piece.isalnum() else _split(piece, self.mode)
        if len(self) >= 2**18:
            self.clear()
        if len(piece) <= 40:  # longer ones don't come again
            self[piece] = tokens
        return tokens


_PIECES = {mode: _Pieces(mode) for mode in ("words", "segmented", "spaces")}
