"""Labelling one sentence with a loaded model, and 100,000 from a file beside ONNX Runtime."""

import json
import re
import sys
import time
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median

import numpy as np
import typer

SENTENCES, BATCH = 100_000, 64

app = typer.Typer()


@app.command(hidden=True)
def peer(model: Path, texts: Path) -> None:
    """The script that one would write around an exported network: batches in the file's order, and no PyTorch."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    numbers = {str(word): word for word in range(1, 10_001)}
    with texts.open() as lines, texts.with_suffix(".jsonl").open("w") as out:
        for batch in batched(lines, BATCH):
            words = [[numbers.get(word, 1) for word in re.findall(r"\w+|\S", line)] for line in batch]
            features = np.zeros((len(batch), max(map(len, words)), 10), np.int64)
            for row, own in zip(features, words, strict=True):
                row[: len(own), 0] = own
            weights = np.exp(session.run(None, {"features": features})[0][:, 0])
            for line, shares in zip(batch, (weights / weights.sum(1, keepdims=True)).tolist(), strict=True):
                answer = {"label": shares.index(max(shares)), "probabilities": dict(enumerate(shares))}
                out.write(json.dumps({"text": line} | answer) + "\n")


def command(*arguments: object) -> float:
    from benchmarks.racing import measured

    return SENTENCES / measured([sys.executable, "-m", *map(str, arguments)])[1]


def milliseconds_a_text(model: str | Path, texts: list[str]) -> float:
    import pipelines

    answer = pipelines.predictor(model)
    times = []
    for text in texts:
        began = time.perf_counter()
        answer(" ".join(text.split()[:10]))
        times.append(time.perf_counter() - began)
    return 1000 * median(times)


@app.command()
def run(hidden: int = 100, rounds: int = 3) -> None:
    import pipelines
    from benchmarks.bilstm import Case, write_texts
    from benchmarks.racing import race, scratch_home

    with scratch_home() as scratch:
        train, texts, exported = write_texts(scratch / "train.csv", 20), scratch / "texts.txt", scratch / "x.onnx"
        lines = [line.partition(",")[0] + "\n" for line in Path(train).read_text().splitlines()[1:]]
        texts.write_text("".join(np.random.default_rng(0).choice(lines, SENTENCES)))
        settings = {"data.train": train, "trainer.max_steps": 20}

        default = pipelines.train("bilstm/classify", settings).run_id
        pipelines.export(default, exported)
        for name, model in (("a run", default), ("an .onnx file", exported)):
            print(f"One text of ten words, with {name} loaded: {milliseconds_a_text(model, lines[:500]):.2f} ms")

        bare = pipelines.train("bilstm/classify", settings, {"model": Case(20, 0, hidden, False, 0).model}).run_id
        pipelines.export(bare, exported)
        commands = {
            "ONNX Runtime loop": partial(command, "benchmarks.predicting", "peer", exported, texts),
            "Tercet": partial(command, "pipelines", "predict", bare, texts, "--out", scratch / "out.jsonl"),
        }
        print(race("The whole command", "sentences", commands, rounds))


if __name__ == "__main__":
    app()
