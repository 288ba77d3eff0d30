"""Files of word vectors: word2vec's, with a header of two numbers and rows as text or float32, and GloVe's, without."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from statistics import mode
from typing import IO, BinaryIO, TextIO

import numpy as np

from data_modules.console import say
from data_modules.errors import DataError
from data_modules.text import files
from data_modules.text.files import as_text, members

Vectors = tuple[list[str], np.ndarray]

_HEADER = re.compile(r"\s*(\d+) (\d+)\s*")
_ENDS_IN_A_NUMBER = re.compile(r".* -?\d+\.\d+(e[-+]?\d+)?")
_UNDECODED = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"[\0\s]", re.ASCII)
_PIECE = 2**22  # bytes


def write(file: BinaryIO, words: Sequence[str], vectors: np.ndarray, binary: bool) -> None:
    count, dim = vectors.shape
    file.write(f"{count} {dim}\n".encode())
    rows = (vector.astype("<f4").tobytes() for vector in vectors) if binary else _spelt(vectors)
    for word, numbers in zip(words, rows, strict=True):
        file.write(b"%s %s\n" % (as_one_word(word).encode(), numbers))


def as_one_word(word: str) -> str:
    """In these formats a space ends a word, and an id may hold one."""
    return _SPACE.sub("_", word)


def _spelt(vectors: np.ndarray) -> Iterator[bytes]:
    """Each row, with the fewest digits that give the same float32 back."""
    import pyarrow as pa
    from pyarrow import compute

    for start in range(0, len(vectors), 4096):
        block = vectors[start : start + 4096]
        numbers = pa.array(block.ravel(), pa.float32()).cast("string")
        rows = pa.ListArray.from_arrays(range(0, block.size + 1, block.shape[1]), numbers)
        yield from compute.binary_join(rows, " ").cast("binary").to_pylist()


def read(path: str, encoding: str | None = None, note: Callable[[str], None] = say) -> Vectors:
    """Of a file that may be compressed, and is binary if its name ends in .bin.

    The format's own encoding is UTF-8: a file of numbers has too few letters to detect another by.
    `note` is told of words that are left out.
    """
    if path.lower().endswith((".kv", ".model", ".wordvectors", ".pkl", ".pickle", ".pt", ".npy")):
        raise DataError(f"{path} is no list of words and vectors: write one with gensim's save_word2vec_format.")
    encoding = encoding or "utf-8"
    found: list[Vectors] = []
    for name, file, _ in members(path, path):
        if found:
            raise DataError(f"{path} holds several files: unpack it, and name the one with the vectors.")
        if name.lower().endswith(".bin"):
            found.append(_read_binary(name, file, encoding))
        else:
            with as_text(name, file, encoding, errors="surrogateescape") as text:
                found.append(_read_text(name, text))
    if not found or not found[0][0]:
        raise DataError(f"{path} holds no word vectors.")
    words, vectors = _without_broken_words(path, encoding, *found[0], note)
    for row in np.flatnonzero(~np.isfinite(vectors.sum(1)))[:1]:
        raise DataError(f"In {path}, the vector of {words[row]} isn't finite: remove its line.")
    return [unicodedata.normalize("NFC", word) for word in words], vectors


def _without_broken_words(
    path: str, encoding: str, words: list[str], vectors: np.ndarray, note: Callable[[str], None]
) -> Vectors:
    """word2vec cuts a long word after so many bytes, even within a character."""
    accented = [row for row, word in enumerate(words) if not word.isascii()]
    broken = [row for row in accented if _UNDECODED.search(words[row])]
    if not broken:
        return words, vectors
    shown = ", ".join(_UNDECODED.sub("\ufffd", words[row])[:100] for row in broken[:3])
    if len(broken) > max(2, len(accented) / 2):
        raise DataError(
            f"{path} isn't {encoding}, by words such as {shown}. Set data.encoding, as in cp1252, "
            "or data.vectors_encoding for this file alone."
        )
    note(f"Leaving out {len(broken):,} of the words, which aren't {encoding}: {shown}")
    kept = np.delete(np.arange(len(words)), broken)
    return [words[row] for row in kept], vectors[kept]


def _read_binary(name: str, file: IO[bytes], encoding: str) -> Vectors:
    header = _HEADER.fullmatch(file.readline(100).decode("latin-1"))
    if not header:
        raise DataError(f"{name} isn't in word2vec's binary format. For fastText, name its .vec file.")
    count = int(header[1])
    size = 4 * int(header[2])
    words: list[str] = []
    numbers = bytearray()
    pending = b""
    at = 0
    for _ in range(count):
        while not 0 <= (space := pending.find(b" ", at)) < len(pending) - size:
            if not (more := file.read(_PIECE)):
                raise DataError(f"{name} ends after {len(words)} of its {count} words: fetch it again.")
            pending = pending[at:] + more
            at = 0
        words.append(pending[at:space].lstrip(b"\n").decode(encoding, "surrogateescape"))
        at = space + 1 + size
        numbers += pending[space + 1 : at]
    if (pending[at:] + file.read(10)).strip():
        raise DataError(
            f"{name} holds more than the {count} binary vectors of its header. If it is text, call it .txt."
        )
    return words, np.frombuffer(numbers, "<f4").reshape(count, size // 4)


def _read_text(name: str, text: TextIO) -> Vectors:
    lines: Iterator[tuple[int, str]] = (
        (number, line.rstrip(" \t\n").replace("\t", " "))
        for number, line in enumerate(files.lines(name, text), 1)
        if line.strip(" \t\n")
    )
    first = list(islice(lines, 100))
    if not first:
        return [], np.empty((0, 0))
    # A word may hold spaces, so the numbers are counted from the line's end.
    header = _HEADER.fullmatch(first[0][1])
    dim = int(header[2]) if header else mode(line.count(" ") for _, line in first)
    words = []
    numbers = bytearray()
    for number, line in chain(first[bool(header) :], lines):
        word, *cells = line.rsplit(" ", dim)
        try:
            if len(cells) < max(dim, 1) or _ENDS_IN_A_NUMBER.fullmatch(word):
                raise ValueError
            numbers += np.array(cells, np.float32).data
        except ValueError:
            mend = " If the file is UTF-16, set data.vectors_encoding=utf-16." if "\0" in line else ""
            raise DataError(f"{name}, line {number}: expected a word and {dim or 'its'} numbers.{mend}") from None
        words.append(word.rstrip(" "))
    if header and len(words) != int(header[1]):
        raise DataError(f"{name} has {len(words)} words, where its first line says {header[1]}: mend or remove that.")
    return words, np.frombuffer(numbers, np.float32).reshape(len(words), dim)
