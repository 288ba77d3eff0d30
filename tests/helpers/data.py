"""Small data sets and pretrained weights, made up for the tests."""

import io
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file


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


def write_topics(path, lines=3000):
    """Each line has ten words of one of four topics: a0 to a9, or b0 to b9, and so on."""
    random = np.random.default_rng(0)
    text = zip(random.choice(list("abcd"), lines), random.integers(10, size=(lines, 10)), strict=True)
    path.write_text("".join(" ".join(f"{topic}{word}" for word in words) + "\n" for topic, words in text))
    return path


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


CPU = torch.device("cpu")


def take(data, steps, start=0, share=slice(None)):
    """The batches of `steps` steps."""
    share = slice(*share.indices(data.settings.batch_size)[:2])
    return [batch for _, batch in zip(range(steps), data.batches(start, share, CPU), strict=False)]
