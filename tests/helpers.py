"""Data, processes and servers that the tests share."""

import io
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from lightning import Trainer
from PIL import Image
from safetensors.torch import save_file

import pipelines
from lit_modules.base import Model
from pipelines.tracking import catalog
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store

ROOT = Path(__file__).parents[1]
TERCET = [sys.executable, "-m", "pipelines"]
CPU = torch.device("cpu")


def pictures(count, size=32, seed=0):
    """Random colour images whose first pixel spells their number."""
    images = np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), np.uint8)
    images[:, 0, 0, 0], images[:, 0, 0, 1] = np.divmod(np.arange(count), 256)
    return images


def numbers(batch):
    return (batch[:, 0, 0, 0].long() * 256 + batch[:, 1, 0, 0]).tolist()


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_folder(folder, images, name=lambda number: f"{number}.png"):
    for number, image in enumerate(images):
        path = folder / name(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(image))
    return folder


def write_parquet(path, images, labels=None, column="img"):
    columns = {column: [{"bytes": png(image), "path": None} for image in images]}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns if labels is None else columns | {"label": labels}), path)
    return path


def write_dinov2(folder):
    """A tiny network of DINOv2's design, stored as the Hub stores it."""
    library = pytest.importorskip("transformers")

    torch.manual_seed(0)
    network = library.Dinov2Model(
        library.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, patch_size=56)
    )
    network.save_pretrained(folder)
    return network.eval()


def write_resnet(folder):
    """Random weights under the names of timm's ResNet-18, stored as the Hub stores them."""
    random, stored = torch.Generator().manual_seed(0), {}

    def add(conv, norm, inputs, outputs, side):
        stored[f"{conv}.weight"] = torch.randn(outputs, inputs, side, side, generator=random) / (side * inputs**0.5)
        for name, least in {"weight": 0.5, "bias": -0.5, "running_mean": -0.5, "running_var": 0.5}.items():
            stored[f"{norm}.{name}"] = least + torch.rand(outputs, generator=random)

    add("conv1", "bn1", 3, 64, 7)
    for stage, (before, width) in enumerate(itertools.pairwise([64, 64, 128, 256, 512]), 1):
        for name, inputs in ((f"layer{stage}.0", before), (f"layer{stage}.1", width)):
            add(f"{name}.conv1", f"{name}.bn1", inputs, width, 3)
            add(f"{name}.conv2", f"{name}.bn2", width, width, 3)
            if inputs != width:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, width, 1)
    folder.mkdir(exist_ok=True)
    save_file(stored, folder / "model.safetensors")
    return folder


def take(data, steps, start=0, share=slice(None)):
    """The batches of `steps` steps."""
    share = slice(*share.indices(data.settings.batch_size)[:2])
    return [batch for _, batch in zip(range(steps), data.batches(start, share, CPU), strict=False)]


def stock_trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**{"accelerator": "cpu", "devices": 1} | quiet | options)


def tiny_gan(folder):
    np.save(folder / "images.npy", pictures(100))
    data = [f"data.train={folder / 'images.npy'}", "data.batch_size=8"]
    return ["gan/dcgan", *data, "model.width=4", "model.score_samples=70"]


def write_topics(path, lines=3000):
    """Each line has ten words of one of four topics: a0 to a9, or b0 to b9, and so on."""
    random = np.random.default_rng(0)
    text = zip(random.choice(list("abcd"), lines), random.integers(10, size=(lines, 10)), strict=True)
    path.write_text("".join(" ".join(f"{topic}{word}" for word in words) + "\n" for topic, words in text))
    return path


def tiny_word2vec(folder):
    data = [f"data.train={write_topics(folder / 'corpus.txt')}", "data.subsample=0.02"]
    return ["word2vec/skipgram", *data, "model.dim=8"]


def reviews(count, seed=0):
    """Texts of several lengths, each with one word that gives its label away."""
    random = np.random.default_rng(seed)
    for number in range(count):
        label = ("bad", "good")[number % 2]
        words = [f"w{word}" for word in random.integers(50, size=random.integers(3, 12))]
        words.insert(random.integers(len(words)), {"bad": "awful", "good": "superb"}[label])
        yield " ".join(words), label


def write_reviews(path, count=400, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in reviews(count, seed)))
    return path


def write_relations(path, count=300, seed=0):
    """In SemEval's format. The verb between the entities gives the relation; one outside them is a decoy."""
    random = np.random.default_rng(seed)
    relations = {"causes": "Cause-Effect(e1,e2)", "follows": "Cause-Effect(e2,e1)", "meets": "Other"}
    with path.open("w") as file:
        for number in range(count):
            (verb, decoy), (a, b, c) = random.choice(list(relations), 2), random.integers(30, size=3)
            file.write(f'{number}\t"A <e1>n{a}</e1> {verb} <e2>n{b}</e2>, which {decoy} n{c}."\n')
            file.write(f"{relations[verb]}\nComment:\n\n")
    return path


def write_tags(path, count=300, seed=0):
    """In CoNLL columns. Names are never seen twice, so only their capitals and their places tell their tags."""
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        for _ in range(count):
            first, last, verb = ("".join(random.choice(list("abcdefgh"), 6)) for _ in range(3))
            rows = [["so", "O"]] * random.integers(3) + [[first.title(), "B-PER"], [last.title(), "I-PER"], [verb, "O"]]
            file.write("".join(f"{token}\t{tag}\n" for token, tag in rows) + "\n")
    return path


def write_several(path, count=400, seed=0):
    """Each of a text's labels, of which it may have none, is given away by a word."""
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        file.write("text,labels\n")
        for text, _ in reviews(count, seed):
            labels = [name for name in ("cheap", "late", "warm food") if random.random() < 0.4]
            file.write(f"{text} {' '.join(name[:4] for name in labels)},{'|'.join(labels)}\n")
    return path


def write_values(path, count=400, seed=0):
    """Prices near 1,000 for good reviews, and near 800 for bad ones."""
    rows = (f"{text},{(1000 if label == 'good' else 800) + len(text) % 5}\n" for text, label in reviews(count, seed))
    path.write_text("text,price\n" + "".join(rows))
    return path


def write_pairs(path, count=400, seed=0):
    """Whether the answer's word is in the question. No word comes twice, so none can be learnt."""
    random = np.random.default_rng(seed)
    with path.open("w") as file:
        file.write("question,answer,label\n")
        for number in range(count):
            asked, other = ("".join(random.choice(list("abcdefgh"), 8)) for _ in range(2))
            file.write(f"is it {asked},it is {(other, asked)[number % 2]},{('no', 'yes')[number % 2]}\n")
    return path


def tiny_bilstm(folder):
    data = [f"data.train={write_reviews(folder / 'reviews.csv')}", "data.batch_size=8"]
    return ["bilstm/classify", *data, "model.hidden=8", "model.dim=8", "model.character_dim=2", "model.patience=0"]


def readings(count=60, seed=0):
    """A row for each step. A sequence's `trend` is its level's, and `total` sums its last three pushes."""
    random, parts = np.random.default_rng(seed), []
    for number in range(count):
        steps = np.arange(random.integers(5, 20))
        push = random.normal(size=len(steps)).round(3)
        level = (1000 + (-1) ** number * steps + random.normal(size=len(steps))).round(2)
        columns = {"unit": f"u{seed}-{number}", "step": steps, "level": level, "push": push}
        columns |= {"mode": random.choice(["on", "off"], len(steps)), "trend": ("up", "down")[number % 2]}
        parts.append(pd.DataFrame(columns | {"total": np.convolve(push, [1, 1, 1])[: len(steps)].round(3)}))
    return pd.concat(parts, ignore_index=True)


def tiny_sequences(folder):
    readings().to_csv(folder / "readings.csv", index=False)
    data = [f"data.train={folder / 'readings.csv'}", "data.id_column=unit", "data.label_column=trend"]
    return ["sequences/whole", *data, "data.batch_size=8", "model.hidden=8", "model.patience=0"]


TEXT_WRITERS = {
    "classify": write_reviews,
    "multilabel": write_several,
    "regress": write_values,
    "pairs": write_pairs,
    "relations": write_relations,
    "tag": write_tags,
}


def write_for(task, folder):
    return TEXT_WRITERS[task](folder / ("own.txt" if task in ("relations", "tag") else "own.csv"))


# Every promise about a run's life is tested on each of these. A new model adds a line.
MODELS = {"gan": tiny_gan, "bilstm": tiny_bilstm, "word2vec": tiny_word2vec, "sequences": tiny_sequences}


STREAMING = ["gan", "bilstm", "word2vec"]  # those that take data.cache=false
WITH_AND_WITHOUT_CACHE = [*((kind, True) for kind in MODELS), *((kind, False) for kind in STREAMING)]


def tiny(kind, folder, *overrides):
    """The arguments of `train` for a run of some milliseconds a step."""
    return [*MODELS[kind](folder), "trainer.accelerator=cpu", "trainer.threads=1", "trainer.max_steps=20", *overrides]


MODEL_PRESETS = [name for name in pipelines.presets() if name.partition("/")[0] in MODELS]


def small_data_for(preset, folder):
    """The settings that give a preset a little data of its kind."""
    task = getattr(pipelines.load_config(preset).data, "task", None)
    if task in TEXT_WRITERS and task != "classify":
        return [f"data.train={write_for(task, folder)}"]
    layers = [layer for layer in MODELS[preset.partition("/")[0]](folder) if layer.startswith("data.")]
    if preset == "gan/auto":
        layers.append(f"model.resnet_folder={write_resnet(folder / 'resnet')}")
    return [*layers, "data.channels=3"] if preset.startswith("gan/") else layers


def pretend_gpu_state():
    return sys.modules["pretend_gpu.state"]


def write_pipeline(folder):
    """word2vec's vectors into a classifier, with two seeds."""
    stages = {}
    for name, kind in (("words", "word2vec"), ("labels", "bilstm")):
        preset, *settings = tiny(kind, folder)
        stages[name] = {"preset": preset} | dict(setting.split("=", 1) for setting in settings)
    stages["labels"] |= {"model.vectors": "stage:words", "sweep": {"seed": [0, 1]}}
    (folder / "mine.yaml").write_text(json.dumps({"stages": stages}))
    return str(folder / "mine.yaml")


def tercet(*arguments, **options):
    return subprocess.run([*TERCET, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def tercet_json(*arguments, **options):
    done = tercet(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def started(*arguments, command=TERCET):
    """A command in the background, in a process group of its own that is gone afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *map(str, arguments)], text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            try:
                os.killpg(process.pid, 9)
            except ProcessLookupError:
                process.wait()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def logged_step(run):
    steps = [e["step"] for e, _ in run.events() if any(name.startswith("train/") for name in e.get("metrics", ()))]
    return max(steps, default=0)


def training_run(past_step=0, unless=()):
    """The run that is training in the background, once it is past a step."""
    return wait_for(lambda: next((r for r in Run.all() if r.id not in unless and logged_step(r) > past_step), None))


def curves(run_id):
    """MLflow's (step, value) pairs of each metric that doesn't depend on the clock."""
    client = Store.current().client
    names = [name for name in client.get_run(run_id).data.metrics if not name.startswith("system/")]
    histories = {name: client.get_metric_history(run_id, name) for name in names if "per_second" not in name}
    return {name: sorted((point.step, point.value) for point in history) for name, history in histories.items()}


def tags(run_id):
    return Store.current().client.get_run(run_id).data.tags


def at_step(monkeypatch, step, action):
    """Calls `action` with the model, once it has taken `step` steps."""
    original = Model.training_step

    def training_step(self, batch):
        if self.global_step == step:
            action(self)
        original(self, batch)

    monkeypatch.setattr(Model, "training_step", training_step)


def stopped_run(monkeypatch, layers, step):
    """A run that a signal has stopped after `step` steps."""
    with monkeypatch.context() as patch:
        at_step(patch, step - 1, lambda _: signal.raise_signal(signal.SIGTERM))
        result = pipelines.train(*layers)
    assert (result.status, result.steps) == ("KILLED", step)
    return catalog.find(result.run_id)


def die_at_write(environment, number, command, arguments):
    """Runs a function of `pipelines`, and is killed as it makes its `number`th file lasting."""
    os.environ.update(environment)
    torch.set_num_threads(1)
    writes = itertools.count(1)
    os.fsync = lambda _: next(writes) == number and signal.raise_signal(signal.SIGKILL)
    getattr(pipelines, command)(*arguments)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def web_server(answer, ranges=False, breaks=lambda: False):
    """Serves `answer(path)`, which is bytes, or None for 404, or (bytes, headers), on loopback. Yields its address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            found = answer(unquote(urlsplit(self.path).path))
            body, headers = found if isinstance(found, tuple) else (found, {})
            status = 404 if body is None else headers.get("Status", 200)
            if body and ranges:
                headers = headers | {"Accept-Ranges": "bytes"}
                if wanted := self.headers.get("Range"):
                    first, _, last = wanted.removeprefix("bytes=").partition("-")
                    end = min(int(last or len(body)) + 1, len(body))
                    headers["Content-Range"] = f"bytes {first}-{end - 1}/{len(body)}"
                    status, body = 206, body[int(first) : end]
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body or b"")}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if breaks() else body or b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client may hang up once it has the headers
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
