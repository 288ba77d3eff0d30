"""Text to words, in any script. A token never spans white space, which the corpus's encoder relies on."""

import unicodedata
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import regex

# Scripts that put no spaces between words give one token a character; data.phrases can join them again.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_RUN = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}\u200c\u200d]--{_UNSPACED}]*"
_WORD = rf"{_RUN}(?:(?:['_]|(?<=\d)[.,](?=\d)){_RUN})*"  # don't, new_york, 3.14
_CHARACTER = r"(?=[\p{L}\p{N}\p{Extended_Pictographic}\p{Regional_Indicator}])\X"  # or emoji, with its marks
_TOKEN = regex.compile(f"{_WORD}|{_CHARACTER}", regex.VERSION1)
MARKERS = ("<e1>", "</e1>", "<e2>", "</e2>")  # around the two entities of a relation
_MARKER = regex.compile("(</?e[12]>)")
# As in the Penn Treebank, and so in GloVe and in most tagged English: do n't, it 's.
_CLITIC = regex.compile(r"(?i)(?<=\w)(?=(?:n't|'s|'m|'d|'re|'ve|'ll)\b)")
_ANY_TOKEN = regex.compile(rf"(?i:^'(?:s|m|d|re|ve|ll)\b)|{_WORD}|\.{{2,}}|-{{2,}}|\X", regex.VERSION1)
_TYPOGRAPHY = str.maketrans({"\u2019": "'", "\u00ad": None, "\ufeff": None})  # apostrophe, soft hyphen, byte-order mark


@dataclass(frozen=True)
class Tokenizer:
    mode: Literal["words", "spaces"] = "words"
    lowercase: bool = True

    def __call__(self, text: str) -> list[str]:
        if self.lowercase:
            text = text.lower()
        if not text.isascii():
            text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY) if self.mode == "words" else text)
        elif text.isalnum():  # most calls, since the encoder asks for one word at a time
            return [text]
        return _TOKEN.findall(text) if self.mode == "words" else text.split()


def sentence_tokens(text: str, mode: Literal["words", "spaces"] = "words") -> list[str]:
    """Words in their own case, with punctuation and entity markers, for a model that reads whole sentences."""
    return list(chain.from_iterable(map(_PIECES[mode].__getitem__, text.split())))


def _split(piece: str, mode: str) -> tuple[str, ...]:
    tokens: list[str] = []
    for part in _MARKER.split(unicodedata.normalize("NFC", piece.translate(_TYPOGRAPHY) if mode == "words" else piece)):
        if part in MARKERS or mode == "spaces":
            tokens.append(part)
        else:
            tokens += [token for word in _CLITIC.split(part) for token in _ANY_TOKEN.findall(word)]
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


_PIECES = {mode: _Pieces(mode) for mode in ("words", "spaces")}
