"""Sentences a second in steady training: a whole Tercet run, with data feeding and MLflow, beside bare loops."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import typer

from benchmarks import bilstm_peers
from benchmarks.racing import DEVICE, race, scratch_home, steady_speed
from data_modules.labelled.module import LabelledDataModule
from lit_modules.bilstm.module import BiLSTM


class Case(NamedTuple):
    words: int  # in a text, on average
    batch: int
    hidden: int  # and the length of a word's vector
    peepholes: bool
    cpu_steps: int

    def __str__(self) -> str:
        return f"{self.words} words, batch {self.batch}, hidden {self.hidden}{', peepholes' * self.peepholes}"

    @property
    def steps(self) -> tuple[int, int]:
        """To warm up, which on a GPU captures most lengths, and to time."""
        return (400, 1000) if DEVICE.type == "cuda" else (self.cpu_steps // 5, self.cpu_steps)

    @property
    def model(self) -> dict[str, Any]:
        """The peers' network. Tercet still averages its weights, which they don't."""
        same = {"hidden": self.hidden, "dim": self.hidden, "peepholes": self.peepholes}
        return same | {"character_dim": 0, "word_dropout": 0, "linear": False, "excerpt": None}


CASES = [Case(20, 10, 100, False, 250), Case(20, 64, 300, False, 50), Case(20, 10, 100, True, 250)]
CASES += [Case(200, 32, 100, False, 25)] * (DEVICE.type == "cuda")


def write_texts(path: Path, words: int) -> str:
    """With the spread of lengths and the Zipfian words of real sentences, and 10,000 distinct ones."""
    random, ranks = np.random.default_rng(0), np.arange(1, 10_001)
    lengths = random.gamma(5, words / 5, 8000).round().clip(2, 500).astype(int)
    texts = np.split(random.choice(ranks, lengths.sum(), p=1 / ranks / (1 / ranks).sum()), lengths.cumsum()[:-1])
    path.write_text("text,label\n" + "".join(f"{' '.join(map(str, text))},{text[0] % 19}\n" for text in texts))
    return str(path)


def tercet(path: str, case: Case, steps: tuple[int, int]) -> float:
    data = {"train": path, "holdout": 0, "batch_size": case.batch}
    return steady_speed(*steps, "bilstm/classify", {"data": data, "model": case.model, "model.patience": 0})


def peer(path: str, case: Case, bucketed: bool, steps: tuple[int, int]) -> float:
    data = LabelledDataModule(path, holdout=0, batch_size=1)
    ours = BiLSTM(**data.shape, **case.model)
    rows = torch.from_numpy(ours.lexicon.describe(ours.words)[:, 0])
    examples = list(zip(range(data.count), data.batches(0, slice(0, 1), torch.device("cpu")), strict=False))
    texts, labels = [rows[words[0]] for _, (words, _) in examples], torch.cat([label[0] for _, (_, label) in examples])
    network = bilstm_peers.AttentiveBiLSTM(ours.lexicon.learnt, case.hidden, len(ours.classes), case.peepholes)
    assert len({sum(weight.numel() for weight in each.parameters()) for each in (network, ours.network)}) == 1
    return bilstm_peers.loop(network, texts, labels, case.batch, bucketed, *steps)


def main(rounds: int = 3) -> None:
    with scratch_home() as scratch:
        for case in CASES:
            path = write_texts(scratch / f"{case.words}.csv", case.words)
            contestants = {
                "per-step loop" if case.peepholes else "packed loop": partial(peer, path, case, False, case.steps),
                "bucketed loop": partial(peer, path, case, True, case.steps),
                "Tercet": partial(tercet, path, case, case.steps),
            }
            print(f"\n{race(str(case), 'sentences', contestants, rounds)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
