"""Words a second and quality, beside gensim's `corpus_file` mode on the same tokens, settings and cores."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import typer
from gensim.models import KeyedVectors, Word2Vec

import pipelines
from benchmarks.racing import scratch_home
from benchmarks.word2vec_peer import SETTINGS
from data_modules.console import console
from data_modules.machine import usable_cores
from data_modules.text import benchmarks, vector_files
from data_modules.text.corpus import CorpusDataModule
from data_modules.text.readers import read_text
from lit_modules.word2vec.vectors import WordVectors
from pipelines.tables import table

VARIANTS: dict[str, tuple[list[str], dict[str, Any]]] = {  # Tercet's overrides, and gensim's
    "skip-gram": ([], {}),
    "CBOW": (["model.architecture=cbow"], {"sg": 0}),
    "hierarchical": (["model.objective=hierarchical"], {"hs": 1, "negative": 0}),
}
Tests = dict[str, list[tuple[Any, ...]]]


def quality(vectors: WordVectors | KeyedVectors, tests: Tests) -> list[str]:
    """One scorer judges both sides."""
    known = vectors if isinstance(vectors, WordVectors) else WordVectors(vectors.index_to_key, vectors.vectors)
    scores = (known.score(questions) for questions in tests.values())
    return [f"{score['accuracy']:.1%}" if "accuracy" in score else f"{score['spearman']:.3f}" for score in scores]


def write_tokens(data: str, path: Path) -> None:
    corpus = CorpusDataModule(data)
    lines = "".join(read_text(corpus.source, corpus.settings)).split("\n")
    path.write_text("".join(" ".join(corpus.tokenizer(line)) + "\n" for line in lines), "utf-8")


def time_gensim(tokens: Path, dim: int, epochs: int, settings: dict[str, Any]) -> tuple[float, KeyedVectors]:
    model = Word2Vec(vector_size=dim, **SETTINGS | settings)
    model.build_vocab(corpus_file=str(tokens))
    start = time.perf_counter()
    model.train(corpus_file=str(tokens), total_words=model.corpus_total_words, epochs=epochs)
    return epochs * model.corpus_total_words / (time.perf_counter() - start), model.wv


def time_tercet(data: str, dim: int, epochs: int, overrides: list[str]) -> tuple[float, WordVectors]:
    """The Trainer's whole time counts, with the last checkpoint. A short run first fills the kernel's cache."""
    layers = ["word2vec/skipgram", f"data.train={data}", f"model.dim={dim}", "trainer.devices=1", *overrides]
    pipelines.train(*layers, "trainer.max_steps=1")
    result = pipelines.train(*layers, f"trainer.max_epochs={epochs}")
    return epochs * result.data["train"] / result.train_seconds, pipelines.vectors(result.run_id)


def compare_training(data: str, tests: Tests, tokens: Path, dim: int, epochs: int, variant: str) -> str:
    overrides, settings = VARIANTS[variant]
    ours = {
        "Tercet": ["trainer.accelerator=cpu"],
        "Tercet, lock-free": ["trainer.accelerator=cpu", "deterministic=false"],
    }
    if torch.cuda.is_available() and variant != "hierarchical":
        ours["Tercet, GPU"] = ["trainer.accelerator=cuda"]
    results: dict[str, tuple[float, Any]] = {"gensim": time_gensim(tokens, dim, epochs, settings)}
    results |= {name: time_tercet(data, dim, epochs, overrides + more) for name, more in ours.items()}
    return side_by_side(f"{variant}, {dim} dimensions", results, tests)


def side_by_side(title: str, results: dict[str, tuple[float, Any]], tests: Tests) -> str:
    """The first is the peer."""
    peer, (peers_speed, _) = next(iter(results.items()))
    rows = [
        [name, f"{speed / 1e6:.2f}", f"{speed / peers_speed:.1f}x", *quality(vectors, tests)]
        for name, (speed, vectors) in results.items()
    ]
    return table([[title, "M words/s", f"vs {peer}", *tests], *rows])


def compare_subwords(data: str, tests: Tests, tokens: Path, dim: int, epochs: int) -> str:
    """Beside the fasttext program, whose defaults are Tercet's, at the speed that it reports for its training."""
    stem, threads = tokens.with_name("fasttext"), usable_cores()
    options = {"input": tokens, "output": stem, "dim": dim, "epoch": epochs, "thread": threads}
    command = ["fasttext", "skipgram", *(part for name, value in options.items() for part in (f"-{name}", str(value)))]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    speed = threads * float(re.findall(r"words/sec/thread:\s*(\d+)", printed)[-1])
    results = {"fastText": (speed, WordVectors(*vector_files.read(f"{stem}.vec")))}
    results["Tercet"] = time_tercet(data, dim, epochs, ["model.subwords=true", "trainer.accelerator=cpu"])
    return side_by_side(f"subwords, {dim} dimensions", results, tests)


def compare_updates(tests: Tests, tokens: Path, dim: int, epochs: int) -> str:
    """Skip-gram on the first half of the documents and then on the second, beside skip-gram on all at once."""
    lines = tokens.read_text("utf-8").splitlines(keepends=True)
    halves = tokens.with_name("first.txt"), tokens.with_name("second.txt")
    for half, own in zip(halves, (lines[: len(lines) // 2], lines[len(lines) // 2 :]), strict=True):
        half.write_text("".join(own), "utf-8")

    def train(path: Path, init: str | None = None) -> str:
        settings = {"data.train": path, "model.dim": dim, "trainer.max_epochs": epochs, "init": init}
        return pipelines.train("word2vec/skipgram", settings).run_id

    first = train(halves[0])
    runs = {"all at once": train(tokens), "the first half": first, "then the second": train(halves[1], first)}
    rows = [[f"Tercet, {name}", *quality(pipelines.vectors(run), tests)] for name, run in runs.items()]
    model = Word2Vec(corpus_file=str(halves[0]), vector_size=dim, epochs=epochs, **SETTINGS)
    model.build_vocab(corpus_file=str(halves[1]), update=True)
    model.train(corpus_file=str(halves[1]), total_words=model.corpus_total_words, epochs=epochs)
    return table([[f"updates, {dim} dimensions", *tests], *rows, ["gensim, both in turn", *quality(model.wv, tests)]])


def compare_commands(data: str, tests: Tests, scratch: Path, dim: int, epochs: int) -> str:
    """From raw text to exported vectors, on the CPU, with a cold data cache and a new store."""
    out, python = str(scratch / "vectors.bin"), [sys.executable, "-m"]
    train = [
        "train",
        "word2vec/skipgram",
        f"data.train={data}",
        f"model.dim={dim}",
        "trainer.accelerator=cpu",
        f"trainer.max_epochs={epochs}",
        "name=x",
    ]
    scripts = {
        "gensim": [[*python, "benchmarks.word2vec_peer", data, out, str(dim), str(epochs)]],
        "Tercet": [[*python, "pipelines", *train], [*python, "pipelines", "export", "x", "--out", out]],
    }
    rows, times = [[f"whole command, {dim} dimensions", "seconds", "vs gensim", *tests]], []
    for name, commands in scripts.items():
        start = time.perf_counter()
        for command in commands:
            subprocess.run(
                command, check=True, capture_output=True, env=os.environ | {"TERCET_HOME": f"{scratch}/{dim}"}
            )
        times.append(time.perf_counter() - start)
        scores = quality(KeyedVectors.load_word2vec_format(out, binary=True), tests)
        rows.append([name, f"{times[-1]:.1f}", f"{times[0] / times[-1]:.1f}x", *scores])
    return table(rows)


def main(corpus: str = "", word_tests: str = "", epochs: int = 2, dims: str = "100,300", only: str = "") -> None:
    """--corpus is a folder of texts. --only takes some of skip-gram,CBOW,hierarchical,whole,subwords,updates."""
    console.quiet = True
    tests, chosen = benchmarks.read(word_tests) if word_tests else {}, only.split(",") if only else [*VARIANTS, "whole"]
    with scratch_home() as scratch:
        if not corpus:
            (scratch / "corpus").mkdir()
            write_tokens("embedded://docstrings", scratch / "corpus" / "docstrings.txt")
            corpus = str(scratch / "corpus")
        write_tokens(corpus, tokens := scratch / "tokens.txt")
        for dim in map(int, dims.split(",")):
            for variant in chosen:
                if variant == "whole":
                    print(f"\n{compare_commands(corpus, tests, scratch, dim, epochs)}", flush=True)
                elif variant == "subwords":
                    print(f"\n{compare_subwords(corpus, tests, tokens, dim, epochs)}", flush=True)
                elif variant == "updates":
                    print(f"\n{compare_updates(tests, tokens, dim, epochs)}", flush=True)
                else:
                    print(f"\n{compare_training(corpus, tests, tokens, dim, epochs, variant)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
