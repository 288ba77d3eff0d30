"""Using a word2vec run."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from data_modules.paths import is_stream
from data_modules.text import vector_files
from lit_modules.word2vec.vectors import WordVectors
from pipelines.errors import UsageError
from pipelines.models import loading
from pipelines.models.output_files import writing
from pipelines.tracking import catalog
from pipelines.tracking.run import Run

if TYPE_CHECKING:
    from lit_modules.word2vec.module import Word2Vec

VECTORS = "model/vectors.bin"


def log_artifacts(run: Run, model: "Word2Vec", _: object) -> None:
    from lit_modules.word2vec.views import neighbours_table

    found = model.vectors
    with run.artifact(VECTORS) as file:
        vector_files.write(file, found.words, found.vectors, binary=True)
    run.log_artifact("neighbours.txt", neighbours_table(found))


def vectors(run: str | Path) -> WordVectors:
    """The run's words and their vectors."""
    found = catalog.find(run)
    if found.record.config["kind"] != "word2vec":
        raise UsageError(f"Run {found.id} is no word2vec run, so it has no word vectors.")
    if found.record.status == "FINISHED" and (found.artifacts / VECTORS).exists():
        return WordVectors(*vector_files.read(str(found.artifacts / VECTORS)))  # no need to wait for PyTorch
    return loading.model_of(found).vectors


def nearest(run: str | Path, *words: str, minus: Sequence[str] = (), count: int = 10) -> list[tuple[str, float]]:
    """The words nearest to the sum of `words` less that of `minus`, with their cosines."""
    if not words or count < 1:
        raise UsageError("Name at least one word, and a count of 1 or more.")
    known = vectors(run)

    def row(word: str) -> int:
        number = known.find(word)
        if number is None:
            close = ", ".join(get_close_matches(word.lower(), known.words, 5))
            raise UsageError(f"The run has no vector for {word}.{close and f' Close spellings: {close}.'}")
        return number

    return known.nearest([row(word) for word in words], [row(word) for word in minus], count)


def export(run: Run, path: Path) -> None:
    if path.suffix.lower() not in (".bin", ".txt", ".vec") and not is_stream(path):
        raise UsageError(f"Can't tell which format {path} should have: name a .bin file, or .txt or .vec for text.")
    known = vectors(run.reference)
    with writing(path) as file:
        vector_files.write(file, known.words, known.vectors, binary=path.suffix.lower() == ".bin")
