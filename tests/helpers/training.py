"""Runs that take a moment."""

import json
import sys

import numpy as np
from lightning import Trainer

import pipelines
from tests.helpers.data import TEXT_WRITERS, pictures, readings, write_for, write_resnet, write_reviews, write_topics


def stock_trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**{"accelerator": "cpu", "devices": 1} | quiet | options)


def tiny_gan(folder):
    np.save(folder / "images.npy", pictures(100))
    data = [f"data.train={folder / 'images.npy'}", "data.batch_size=8"]
    return ["gan/dcgan", *data, "model.width=4", "model.score_samples=70"]


def tiny_word2vec(folder):
    data = [f"data.train={write_topics(folder / 'corpus.txt')}", "data.subsample=0.02"]
    return ["word2vec/skipgram", *data, "model.dim=8"]


def tiny_bilstm(folder):
    data = [f"data.train={write_reviews(folder / 'reviews.csv')}", "data.batch_size=8"]
    return ["bilstm/classify", *data, "model.hidden=8", "model.dim=8", "model.character_dim=2", "model.patience=0"]


def tiny_sequences(folder):
    readings().to_csv(folder / "readings.csv", index=False)
    data = [f"data.train={folder / 'readings.csv'}", "data.id_column=unit", "data.label_column=trend"]
    return ["sequences/whole", *data, "data.batch_size=8", "model.hidden=8", "model.patience=0"]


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


def write_pipeline(folder):
    """word2vec's vectors into a classifier, with two seeds."""
    stages = {}
    for name, kind in (("words", "word2vec"), ("labels", "bilstm")):
        preset, *settings = tiny(kind, folder)
        stages[name] = {"preset": preset} | dict(setting.split("=", 1) for setting in settings)
    stages["labels"] |= {"model.vectors": "stage:words", "sweep": {"seed": [0, 1]}}
    (folder / "mine.yaml").write_text(json.dumps({"stages": stages}))
    return str(folder / "mine.yaml")


def pretend_gpu_state():
    return sys.modules["pretend_gpu.state"]
