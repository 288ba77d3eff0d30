"""Every GPU figure, the most wanted first, within a time limit. Each is saved as it comes, and none stops the rest."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
import typer

import pipelines
from benchmarks import bilstm, gan, gan_peers
from benchmarks.racing import be_quiet, scratch_home, steady_speed
from benchmarks.word2vec_scale import generate

LONGEST_TURN = 100  # seconds; compiling takes about a third of that
SLOW_IMPORTS = ["torch", "torch._dynamo", "lightning", "datasets", "mlflow.pyfunc", "matplotlib.figure"]
HEADER = "| Measurement | A second, or the loss | Tercet against it | Target |\n| --- | --- | --- | --- |"


@dataclass(frozen=True)
class Turn:
    case: str
    contestant: str
    measure: Callable[[], float]
    target: str = ""


def turns(images: str, scratch: Path, trial: bool) -> Iterator[Turn]:
    """In each case Tercet comes first. A `trial` takes only a few steps of each, to show that all of them run."""

    def steps(warm_up: int, timed: int) -> tuple[int, int]:
        return (1, 1) if trial else (warm_up, timed)

    def dcgan(size: int, contestant: str, measure: gan.Contestant, target: str = "") -> Turn:
        return Turn(f"DCGAN, {size} px, images", contestant, partial(measure, images, size, *steps(100, 1000)), target)

    compiled = partial(gan.peer, partial(gan_peers.plain_loop, compiled=True))
    for size, target in ((32, "2x"), (64, "1.1x")):
        yield dcgan(size, "Tercet", gan.tercet)
        yield dcgan(size, "compiled bf16 loop", compiled, target)

    texts = bilstm.write_texts(scratch / "texts.csv", 20)
    for case in bilstm.CASES[:3]:
        name, length = f"BiLSTM, {case}, sentences", steps(300, 100 if case.peepholes else 500)
        yield Turn(name, "Tercet", partial(bilstm.tercet, texts, case, steps(300, 1000)))
        yield Turn(name, "bucketed loop", partial(bilstm.peer, texts, case, True, length), "3x")

    generate(scratch / "words.txt", *((3000, 50) if trial else (17_000_000, 50_000)))
    for preset, target in (("word2vec/skipgram", "500 million"), ("word2vec/cbow", "")):
        corpus = preset, f"data.train={scratch / 'words.txt'}", "model.dim=128"
        speed = partial(steady_speed, *steps(50, 300), *corpus)
        yield Turn(f"{preset}, words", "Tercet", speed)
        yield Turn(f"{preset}, words", "Tercet, deterministic=false", partial(speed, "deterministic=false"), target)

    short = ["trainer.max_steps=1", f"data.train={scratch / 'words.txt'}"] if trial else []
    yield Turn(
        "word2vec/quick, last loss", "Tercet", partial(_last_loss, "word2vec/quick", *short), "1.83, as on a CPU"
    )

    modern = "gan/modern, 32 px, images"
    yield Turn(modern, "Tercet", partial(gan.tercet, images, 32, *steps(50, 300), preset="gan/modern"))
    yield Turn(modern, "plain fp32 loop", partial(gan.peer, gan_peers.modern_loop, images, 32, *steps(50, 300)), "2x")
    yield Turn(
        f"BiLSTM, {bilstm.CASES[0]}, predictions", "Tercet", partial(_predictions, texts, 100 if trial else 100_000)
    )

    # What decides the defaults: the share that keeps a GPU busy, the gain from more GPUs, and whether to compile.
    count = torch.cuda.device_count()
    for size in (32, 64):
        yield dcgan(size, "plain fp32 loop", partial(gan.peer, gan_peers.plain_loop))
        yield dcgan(size, "Tercet, batch 64", partial(gan.tercet, layers=["data.batch_size=64"]))
        if count > 1:
            layers = f"data.batch_size={gan_peers.BATCH * count}", f"trainer.devices={count}"
            yield dcgan(size, f"Tercet, {count} GPUs of 128", partial(gan.tercet, layers=layers))
    for size in (32, 64):
        yield dcgan(size, "Tercet, model.compile", partial(gan.tercet, layers=["model.compile=true"]))
        yield dcgan(size, "Tercet, no capture", partial(gan.tercet, layers=["trainer.capture=false"]))


def _last_loss(*layers: str) -> float:
    return pipelines.train(*layers).metrics["train/loss"]


def _predictions(texts: str, count: int) -> float:
    result = pipelines.train("bilstm/classify", f"data.train={texts}", "data.holdout=0", "trainer.max_steps=1")
    lines = [line.partition(",")[0] for line in Path(texts).read_text().splitlines()[1:]]
    began = time.perf_counter()
    answered = sum(1 for _ in pipelines.predict(result.run_id, (lines[at % len(lines)] for at in range(count))))
    return answered / (time.perf_counter() - began)


def _send(measure: Callable[[], float], pipe: Connection) -> None:
    be_quiet()
    try:
        pipe.send(measure())
    except Exception as error:
        pipe.send(f"failed: {str(error).strip().splitlines()[-1][:150]}")


def take(turn: Turn, seconds: float) -> float | str:
    """In a fresh process, so that none inherits a setting. Text says why there is no figure."""
    context = get_context("forkserver")
    context.set_forkserver_preload(SLOW_IMPORTS)
    ours, theirs = context.Pipe()
    process = context.Process(target=_send, args=(turn.measure, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds) else "out of time"
    except EOFError:
        return "crashed"
    finally:
        process.kill()
        process.join()


def main(
    data: str = "", out: Path = Path("gpu-figures.md"), seconds: float = 510, only: str = "", trial: bool = False
) -> None:
    """--data is images for the GANs, in place of noise. --only takes the rows that hold this text."""
    deadline = time.monotonic() + seconds
    if not torch.cuda.is_available():
        raise typer.BadParameter("There is no GPU here; `make bench` measures the CPU.")

    def save(line: str) -> None:
        print(line, flush=True)
        with out.open("a") as file:
            print(line, file=file)

    with scratch_home() as scratch:
        if not data:
            data = str(scratch / "noise.npy")
            np.save(data, np.random.default_rng(0).integers(0, 256, (4096, 64, 64, 3), np.uint8))
        save(f"\n{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n\n{HEADER}")
        tercets: dict[str, float] = {}
        for turn in turns(data, scratch, trial):
            name, left = f"{turn.case}: {turn.contestant}", deadline - time.monotonic()
            if only not in name:
                continue
            speed = take(turn, min(left, LONGEST_TURN)) if left > 10 else "out of time"
            if isinstance(speed, str):
                save(f"| {name} | {speed} | | {turn.target} |")
                continue
            if turn.contestant == "Tercet":
                tercets[turn.case] = speed
            compared = turn.case in tercets and turn.contestant != "Tercet"
            ratio = f"{tercets[turn.case] / speed:.2f}x" if compared else ""
            figure = f"{speed:,.0f}" if speed >= 100 else f"{speed:.2f}"
            save(f"| {name} | {figure} | {ratio} | {turn.target} |")


if __name__ == "__main__":
    typer.run(main)
