"""Preparing photographs and a corpus from nothing, beside `datasets` and gensim on the same cores."""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import typer
from gensim import utils
from gensim.models import Word2Vec
from PIL import Image, ImageOps

from benchmarks.racing import race, scratch_home
from data_modules.images.module import ImageDataModule
from data_modules.machine import usable_cores
from data_modules.text.corpus import CorpusDataModule

SIZE = 64
PHOTOS = {"As they are": (6000, None), "1024 x 768": (2000, (1024, 768)), "4000 x 3000": (100, (4000, 3000))}


def resized(row: dict[str, Any]) -> dict[str, bytes]:
    return {"pixels": ImageOps.fit(row["image"].convert("RGB"), (SIZE, SIZE), Image.Resampling.LANCZOS).tobytes()}


def datasets_loop(folder: Path) -> float:
    datasets.disable_progress_bars()
    began, files = time.perf_counter(), sorted(map(str, folder.iterdir()))
    photos = datasets.Dataset.from_dict({"image": files}).cast_column("image", datasets.Image())
    return len(photos.map(resized, remove_columns="image", num_proc=usable_cores())) / (time.perf_counter() - began)


def gensim_loop(folder: Path) -> float:
    began, model = time.perf_counter(), Word2Vec()
    lines = (line for path in sorted(folder.iterdir()) for line in utils.open(path, encoding="utf-8"))
    words, _ = model.scan_vocab(list(utils.tokenize(line, lower=True)) for line in lines)
    return words / (time.perf_counter() - began)


def tercet(module: type, folder: Path, **settings: Any) -> float:
    with tempfile.TemporaryDirectory() as os.environ["TERCET_CACHE"]:
        began = time.perf_counter()
        return module(folder, **settings).summary().examples["train"] / (time.perf_counter() - began)


def main(photos: Path | None = None, corpus: Path | None = None, rounds: int = 3) -> None:
    """The JPEG files under --photos are repeated as they are, and also enlarged."""
    with scratch_home() as scratch:
        originals = sorted(photos.rglob("*.jpg")) if photos else []
        for title, (count, size) in PHOTOS.items() if originals else ():
            (folder := scratch / title).mkdir()
            for number in range(count):
                copy = folder / f"{number}.jpg"
                if number >= len(originals):
                    shutil.copy(folder / f"{number % len(originals)}.jpg", copy)
                elif size:
                    Image.open(originals[number]).resize(size, Image.Resampling.BILINEAR).save(copy, quality=92)
                else:
                    shutil.copy(originals[number], copy)
            ours = partial(tercet, ImageDataModule, folder, image_size=SIZE)
            print(race(title, "images", {"datasets loop": partial(datasets_loop, folder), "Tercet": ours}, rounds))
        if corpus:
            ours = partial(tercet, CorpusDataModule, corpus)
            print(race("Corpus", "words", {"gensim loop": partial(gensim_loop, corpus), "Tercet": ours}, rounds))


if __name__ == "__main__":
    typer.run(main)
