"""`model.vectors`: the word vectors that a BiLSTM starts from."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from data_modules import sources
from data_modules.cache import digest
from data_modules.console import say, say_once
from data_modules.labelled.settings import LabelledSettings
from data_modules.text import vector_files
from data_modules.text.log import ReadLog, details
from lit_modules.subwords import Grams
from pipelines.tracking import checkpoints

CACHE_FORMAT = 4


def read(path: Path, settings: LabelledSettings | None = None) -> dict[str, Any]:
    """The constructor's argument, from the cache's copy of the file. A run's own file needs no `settings`."""
    encoding = None
    if settings and not settings.legacy:
        encoding = settings.vectors_encoding or settings.encoding

    def write(folder: Path) -> None:
        say(f"Reading the vectors in {path}")
        log = ReadLog()
        words, vectors = vector_files.read(str(path), encoding, log.note)
        if encoding:
            log.add_words(encoding, "\n".join(words))
        (folder / "words.json").write_text(json.dumps(words))
        (folder / "log.json").write_text(json.dumps(asdict(log)))
        np.save(folder / "vectors.npy", vectors)

    files = {"vectors": str(path)}
    source = sources.Source(str(path), sources.fingerprint(files), files)
    folder = source.cached("vectors", digest(CACHE_FORMAT, source.fingerprint, path.name, encoding), write)
    words = json.loads((folder / "words.json").read_bytes())
    vectors = np.load(folder / "vectors.npy", "r")
    log = ReadLog(**json.loads((folder / "log.json").read_bytes()))
    for line in details([log], setting="data.vectors_encoding"):
        say_once(f"Vectors in {path.name}: {line}")
    return {"pretrained": (words, vectors), "grams": None if settings else _grams_beside(path)}


def _grams_beside(path: Path) -> Grams | None:
    """Of the word2vec run that wrote this file, if it has subwords."""
    if not json.loads(path.with_name("settings.json").read_bytes())["model"].get("subwords"):
        return None
    from lit_modules.word2vec.module import Word2Vec

    return Word2Vec.restored(checkpoints.read(path.with_name("weights.ckpt"))).vectors.grams
