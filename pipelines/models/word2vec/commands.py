"""Using a word2vec run."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_modules.console import say_once
from data_modules.paths import is_stream
from data_modules.text import vector_files
from data_modules.text.settings import CorpusSettings
from lit_modules.word2vec.vectors import WordVectors
from pipelines.config.merging import recorded_config
from pipelines.errors import UsageError
from pipelines.models import loading
from pipelines.models.output_files import writing
from pipelines.models.word2vec import fasttext_files
from pipelines.models.word2vec.lookup import Lookup
from pipelines.tracking import catalog
from pipelines.tracking.run import Run

if TYPE_CHECKING:
    from lit_modules.word2vec.module import Word2Vec

VECTORS = "model/vectors.bin"
SPLITTING = "model/splitting.txt"


def log_artifacts(run: Run, model: "Word2Vec", _: object) -> None:
    from lit_modules.word2vec.views import neighbours_table

    found = model.vectors
    with run.artifact(VECTORS) as file:
        vector_files.write(file, found.words, found.vectors, binary=True)
    run.log_artifact(SPLITTING, model.hparams["splitting"])
    run.log_artifact("neighbours.txt", neighbours_table(found))


def vectors(run: str | Path) -> Lookup:
    """The run's words and their vectors."""
    found = catalog.find(run)
    if found.record.config["kind"] != "word2vec":
        raise UsageError(f"Run {found.id} is no word2vec run, so it has no word vectors.")
    config = recorded_config(found.record.config)
    if found.record.status == "FINISHED" and (found.artifacts / SPLITTING).exists() and not config.model.subwords:
        splitting = (found.artifacts / SPLITTING).read_text()
        if splitting != "lists":  # then the file has it all, and there is no need to wait for PyTorch
            return Lookup(WordVectors(*vector_files.read(str(found.artifacts / VECTORS))), config.data, splitting)
    model = loading.model_of(found)
    return Lookup(model.vectors, config.data, model.hparams["splitting"])


def read_for_init(path: Path, settings: CorpusSettings) -> dict[str, Any]:
    """A file of vectors, as `Word2Vec.start_from` takes it."""
    return {"vectors": vector_files.read(str(path), settings.encoding, say_once)}


def nearest(run: str | Path, *words: str, minus: Sequence[str] = (), count: int = 10) -> list[tuple[str, float]]:
    """The words nearest to the sum of `words` less that of `minus`, with their cosines."""
    if not words or count < 1:
        raise UsageError("Name at least one word, and a count of 1 or more.")
    known = vectors(run)

    def row_or_vector(word: str) -> Any:
        if (row := known.row(word)) is not None:
            return row
        vector = known.vector(word)
        if vector is None or not vector.any():
            close = ", ".join(get_close_matches(str(word).lower(), known.words, 5))
            raise UsageError(f"The run has no vector for {word}.{close and f' Close spellings: {close}.'}")
        return vector

    return known.nearest(list(map(row_or_vector, words)), list(map(row_or_vector, minus)), count)


def export(run: Run, path: Path) -> None:
    if path.suffix.lower() not in (".bin", ".txt", ".vec") and not is_stream(path):
        raise UsageError(f"Can't tell which format {path} should have: name a .bin file, or .txt or .vec for text.")
    config = recorded_config(run.record.config)
    binary = path.suffix.lower() == ".bin"
    with writing(path) as file:
        if binary and config.model.subwords:
            fasttext_files.write(file, loading.model_of(run), config.data.min_count)
        else:
            known = vectors(run.reference)
            vector_files.write(file, known.words, known.vectors, binary)
