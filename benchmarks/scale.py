"""Time and peak anonymous memory at the usual size and at ten times that, with and without the cache.

Each case prepares its data, trains a few steps, and then draws a whole epoch's batches.
"""

import csv
import io
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import typer
from PIL import Image

import pipelines
from benchmarks.racing import measured, scratch_home
from benchmarks.word2vec_scale import generate
from pipelines.config.construction import new_data

app = typer.Typer()


def write_rows(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    with path.open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for words in random.zipf(1.2, (count, 20)) % 200_000:
            writer.writerow([" ".join(map("w{}".format, words.tolist())), words[0] % 3])


def write_images(path: Path, count: int) -> None:
    """32 pixel JPEG files, 2,000 of which are repeated."""
    files = []
    for coarse in np.random.default_rng(0).integers(256, size=(2000, 8, 8, 3), dtype=np.uint8):
        Image.fromarray(coarse).resize((32, 32)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    pq.write_table(pa.table({"image": files * (count // 2000)}), path, row_group_size=1000, use_dictionary=False)


def write_steps(path: Path, count: int) -> None:
    """Sequences of 200 steps and eight inputs, with their rows in no order."""
    random = np.random.default_rng(0)
    rows = random.permutation(count)
    inputs = {f"x{number}": random.normal(size=count).round(3) for number in range(8)}
    columns = {"unit": rows // 200, "time": rows % 200, "label": inputs["x0"] + inputs["x1"]}
    pq.write_table(pa.table(columns | inputs), path, row_group_size=100_000)


class Case(NamedTuple):
    write: Callable[[Path, int], object]
    usual: int  # examples, or words
    layers: list[str]
    caches: tuple[str, ...] = ("true", "false")


CASES = {
    "rows.csv": Case(write_rows, 100_000, ["bilstm/classify"]),
    "images.parquet": Case(write_images, 50_000, ["gan/dcgan", "model.width=16"]),
    "words.txt": Case(generate, 17_000_000, ["word2vec/skipgram"]),
    "steps.parquet": Case(write_steps, 1_000_000, ["sequences/steps", "data.id_column=unit"], caches=("true",)),
}


@app.command(hidden=True)
def case(layers: list[str]) -> None:
    began = time.perf_counter()
    pipelines.prepare(*layers)
    prepared = time.perf_counter()
    pipelines.train(*layers, "trainer.max_steps=2", "trainer.devices=1")
    data, trained = new_data(pipelines.load_config(*layers)), time.perf_counter()
    deque(islice(data.batches(0, slice(0, data.settings.batch_size), torch.device("cpu")), data.steps_in(1)), 0)
    print(f"prepare {prepared - began:.1f} s, an epoch's batches {time.perf_counter() - trained:.1f} s", end="")


@app.command()
def run(only: str = "") -> None:
    with scratch_home() as home:
        chosen = [name for name in CASES if name.startswith(only)]
        for name in chosen:
            write, usual, layers, caches = CASES[name]
            for count in (usual, 10 * usual):
                write(home / name, count)
                for cache in caches:
                    command = [sys.executable, "-m", "benchmarks.scale", "case", *layers, f"data.train={home / name}"]
                    printed, _, gigabytes = measured([*command, f"data.cache={cache}"])
                    print(f"{name}, {count:,}, cache={cache}: {printed}, {gigabytes:.2f} GB", flush=True)
                    shutil.rmtree(home / "cache")


if __name__ == "__main__":
    app()
