"""Writes a model with subwords in fastText's binary format, version 12."""

import struct
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from data_modules.text.vector_files import as_one_word

if TYPE_CHECKING:
    from lit_modules.word2vec.module import Word2Vec

MAGIC, VERSION = 793712314, 12
LOSSES = {"hierarchical": 1, "negative": 2, "softmax": 3}
MODELS = {"cbow": 1, "skipgram": 2}
BUCKETS_A_WRITE = 2**16


def write(file: BinaryIO, model: "Word2Vec", min_count: int) -> None:
    settings = model.settings
    composition = model.composition
    assert composition is not None
    dim = settings.dim
    counts = model.total_counts.numpy()
    order = np.argsort(-counts, kind="stable")

    file.write(struct.pack("<2i", MAGIC, VERSION))
    epochs, word_grams, rate_interval = 5, 1, 100  # fastText's defaults, which only further training reads
    file.write(struct.pack("<6i", dim, settings.reach, epochs, min_count, settings.negatives, word_grams))
    file.write(struct.pack("<2i", LOSSES[settings.objective], MODELS[settings.architecture]))
    file.write(struct.pack("<4i", settings.buckets, settings.shortest_gram, settings.longest_gram, rate_interval))
    file.write(struct.pack("<d", model.subsample))

    labels, unpruned = 0, -1
    file.write(struct.pack("<3i2q", len(order), len(order), labels, counts.sum(), unpruned))
    for row in order:
        file.write(as_one_word(model.words[row]).encode() + struct.pack("<xqx", counts[row]))

    file.write(struct.pack("<x2q", len(order) + settings.buckets, dim))
    file.write(composition.own.numpy()[order, :dim].tobytes())
    used = composition.subwords.used
    for start in range(0, settings.buckets, BUCKETS_A_WRITE):
        block = np.zeros((min(BUCKETS_A_WRITE, settings.buckets - start), dim), np.float32)
        rows = slice(*used.searchsorted([start, start + BUCKETS_A_WRITE]))
        block[used[rows] - start] = composition.grams.numpy()[rows, :dim]
        file.write(block.data)

    file.write(struct.pack("<x2q", len(order), dim))
    file.write(model.outputs.data.numpy()[order, :dim].tobytes())
