"""Every command, whole, and its Python call after the imports, on small and large inputs."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import typer

import pipelines
from benchmarks.bilstm import write_texts
from benchmarks.racing import measured, scratch_home
from benchmarks.word2vec_scale import generate
from data_modules.console import console
from pipelines.models.prediction import write_predictions
from pipelines.tracking import catalog
from pipelines.tracking.store import Store

TERCET = [sys.executable, "-m", "pipelines"]


def row(title: str, arguments: list[Any], call: Callable[[], object]) -> None:
    _, whole, _ = measured([*TERCET, *map(str, arguments)], stderr=subprocess.DEVNULL)
    began = time.perf_counter()
    call()
    print(f"{title:<48}{whole:6.1f} s{time.perf_counter() - began:8.2f} s", flush=True)


def first_step(name: str, layers: list[str]) -> None:
    """With a cold cache, then a warm one."""
    times = []
    for _ in range(2):
        began, command = time.time(), [*TERCET, "train", *layers, f"name={name}", "trainer.max_steps=1", "--json"]
        printed, whole, _ = measured(command, stderr=subprocess.DEVNULL)
        events = (event for event, _ in catalog.find(json.loads(printed)["run_id"]).events())
        first = next(event for event in events if any("loss" in name for name in event.get("metrics", ())))
        times.append(f"first step {first['time'] / 1000 - began:.1f} s of {whole:.1f} s")
    print(f"train {name:<12} cold: {times[0]}; warm: {times[1]}", flush=True)


@contextmanager
def timed(owner: type, method: str, clock: Callable[[], float]) -> Iterator[list[float]]:
    original, spans = getattr(owner, method), []

    @wraps(original)
    def timing(*arguments: Any) -> None:
        began = clock()
        original(*arguments)
        spans.append(clock() - began)

    with patch.object(owner, method, timing):
        yield spans


def overhead(*layers: str) -> None:
    """Timed within one run, since two runs differ by more than this."""
    from lit_modules.base import Model
    from pipelines.training.callbacks import Clock, PicturesAndSnapshots, Progress
    from pipelines.training.checkpointing import Checkpointer

    hooks: list[tuple[type, str]] = [
        (callback, "on_train_batch_end") for callback in (Clock, PicturesAndSnapshots, Progress)
    ]
    hooks += [(Checkpointer, "between_steps"), (Model, "_report")]
    with ExitStack() as stack:
        spans = [stack.enter_context(timed(*hook, time.perf_counter)) for hook in hooks]
        spans.append(stack.enter_context(timed(Store, "deliver", time.thread_time)))
        seconds = pipelines.train(*layers).train_seconds
    print(f"{layers[0]}, {seconds:.0f} s: tracking takes {sum(map(sum, spans)) / seconds:.1%}", flush=True)


def inputs(folder: Path) -> dict[str, list[str]]:
    random = np.random.default_rng(0)
    np.save(folder / "images.npy", random.integers(0, 256, (2000, 100, 100, 3), np.uint8))
    generate(folder / "words.txt", 10_000_000)
    lines = Path(write_texts(folder / "long.csv", 300)).read_text().splitlines()[1:]
    labelled = (f"{line.partition(',')[0]},c{number % 500}\n" for number, line in enumerate(lines))
    (folder / "long.csv").write_text("text,label\n" + "".join(labelled))
    return {
        "gan-small": ["gan/quick"],
        "gan-large": [
            "gan/modern",
            f"data.train={folder / 'images.npy'}",
            "data.image_size=100",
            "model.width=12",
            "model.outer_blocks=0",
        ],
        "text-small": ["bilstm/quick"],
        "text-large": ["bilstm/classify", f"data.train={folder / 'long.csv'}", "model.hidden=77"],
        "steps-small": ["sequences/quick"],
        "words-small": ["word2vec/quick"],
        "words-large": ["word2vec/skipgram", f"data.train={folder / 'words.txt'}", "model.dim=77"],
    }


def commands(folder: Path) -> None:
    for name, layers in (cases := inputs(folder)).items():
        first_step(name, layers)
    pipelines.load("gan-small")
    print(f"{'':<48}{'command':>8}{'call':>10}")
    row("presets", ["presets"], pipelines.presets)
    row("runs", ["runs"], pipelines.runs)
    row("compare, seven runs", ["compare", *cases], partial(pipelines.compare, *cases))
    row("game", ["game", "games/pennies"], partial(pipelines.game, "games/pennies"))
    row("prepare, warm", ["prepare", "gan/quick"], partial(pipelines.prepare, "gan/quick"))
    for run, word in {"words-small": "array", "words-large": "baaaa"}.items():
        row(f"nearest {run}", ["nearest", run, word], partial(pipelines.nearest, run, word))
        row(f"export {run}", ["export", run, "--out", out := folder / "x.txt"], partial(pipelines.export, run, out))
    for run in ("gan-small", "gan-large"):
        sampling = ["sample", run, "--count", 1000, "--out", out := folder / "x.npy"]
        row(f"sample {run}, 1,000", sampling, partial(pipelines.sample, run, 1000, out=out))
        row(f"evaluate {run}", ["evaluate", run], partial(pipelines.evaluate, run))
        row(f"equilibrium {run}", ["equilibrium", run], partial(pipelines.equilibrium, run))
    row("explain text-small", ["explain", "text-small", "A plot."], partial(pipelines.explain, "text-small", "A plot."))
    texts, out = folder / "long.csv", folder / "x.jsonl"
    predicting = partial(write_predictions, "text-large", texts, out=str(out), form=None)
    row("predict text-large, 8,000", ["predict", "text-large", texts, "--out", out], predicting)
    test = f"data.test={texts}"
    row("evaluate text-large, 8,000", ["evaluate", "text-large", test], partial(pipelines.evaluate, "text-large", test))
    row("reproduce gan-small", ["reproduce", "gan-small"], partial(pipelines.reproduce, "gan-small"))
    further = partial(pipelines.resume, "gan-small", "trainer.max_steps=3")
    row("resume gan-small, a step", ["resume", "gan-small", "trainer.max_steps=2"], further)


def main(only: str = "commands,overhead") -> None:
    """The large inputs are 2,000 images of 100 pixels, 8,000 texts of 300 words in 500 classes, and 692,000 words."""
    console.quiet = True
    with scratch_home() as folder:
        if "commands" in only:
            commands(folder)
        if "overhead" in only:
            overhead("gan/quick", "model.features=none")
            overhead("bilstm/quick", "data.holdout=0")
            overhead("word2vec/quick", "trainer.max_epochs=50")


if __name__ == "__main__":
    typer.run(main)
