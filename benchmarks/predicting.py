"""Labelling 100,000 sentences from a file, beside a packed `nn.LSTM` loop that takes them in the file's order."""

import json
import re
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import typer
from torch.nn.utils.rnn import pad_sequence

from benchmarks.bilstm_peers import AttentiveBiLSTM

SENTENCES, BATCH = 100_000, 64

app = typer.Typer()


@app.command(hidden=True)
def packed(texts: Path, hidden: int) -> float:
    """The script that one would write. Untrained weights take as long as trained ones."""
    began, numbers = time.perf_counter(), {str(word): word for word in range(1, 10_001)}
    network = AttentiveBiLSTM(len(numbers) + 1, hidden, 19, peepholes=False).eval()
    with texts.open() as lines, texts.with_suffix(".jsonl").open("w") as out, torch.inference_mode():
        while batch := list(islice(lines, BATCH)):
            words = [torch.tensor([numbers.get(word, 1) for word in re.findall(r"\w+|\S", line)]) for line in batch]
            found = network(pad_sequence(words, True), torch.tensor(list(map(len, words)))).softmax(1).tolist()
            for line, shares in zip(batch, found, strict=True):
                answer = {"label": shares.index(max(shares)), "probabilities": dict(enumerate(shares))}
                out.write(json.dumps({"text": line} | answer) + "\n")
    return SENTENCES / (time.perf_counter() - began)


def in_python(run: str, texts: Path) -> float:
    import lit_modules.bilstm.prediction  # noqa: F401  # the peer's imports aren't timed either
    from pipelines.models.prediction import write_predictions

    began = time.perf_counter()
    write_predictions(run, texts, out=str(texts.with_suffix(".jsonl")), form=None)
    return SENTENCES / (time.perf_counter() - began)


def command(*arguments: object) -> float:
    from benchmarks.racing import measured

    return SENTENCES / measured([sys.executable, "-m", *map(str, arguments)])[1]


@app.command()
def run(hidden: int = 100, rounds: int = 3) -> None:
    import pipelines
    from benchmarks.bilstm import Case, write_texts
    from benchmarks.racing import race, scratch_home

    with scratch_home() as scratch:
        train, texts = write_texts(scratch / "train.csv", 20), scratch / "texts.txt"
        settings = {"data.train": train, "model": Case(20, 0, hidden, False, 0).model, "trainer.max_steps": 20}
        trained = pipelines.train("bilstm/classify", settings).run_id
        lines = [line.partition(",")[0] + "\n" for line in Path(train).read_text().splitlines()[1:]]
        texts.write_text("".join(np.random.default_rng(0).choice(lines, SENTENCES)))
        calls = {"packed loop": partial(packed, texts, hidden), "Tercet": partial(in_python, trained, texts)}
        print(race("After the imports", "sentences", calls, rounds))
        commands = {
            "packed loop": partial(command, "benchmarks.predicting", "packed", texts, hidden),
            "Tercet": partial(command, "pipelines", "predict", trained, texts, "--out", scratch / "out.jsonl"),
        }
        print(race("The whole command", "sentences", commands, rounds))


if __name__ == "__main__":
    app()
