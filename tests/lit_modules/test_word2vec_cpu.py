from collections import Counter

import numpy as np
import pytest
import torch
from gensim.models import Word2Vec as Gensim
from hypothesis import given
from hypothesis import strategies as st

from lit_modules.word2vec import cpu, cpu_kernel
from lit_modules.word2vec.frequencies import Frequencies
from lit_modules.word2vec.windows import alias_table, draw_windows, huffman_tree
from tests.word2vec_reference import descend, random_tables

COUNTS = np.array([900, 400, 170, 90, 50, 31, 20, 13, 9, 6, 5])


def windows(text, keep=None, window=3, shrink=True, negatives=4, noise=COUNTS):
    keep = np.ones(len(COUNTS), np.float32) if keep is None else keep
    aliases = alias_table(noise / noise.sum())
    return draw_windows(np.atleast_2d(np.int32(text)), keep, *aliases, window, shrink, negatives, 7)


def path(parents, node):
    while node < len(parents) - 1:
        node, branch = divmod(int(parents[node]), 2)
        yield node - (len(parents) + 1) // 2, 1 - 2 * branch, 1.0


@pytest.mark.parametrize("cbow", [False, True])
@pytest.mark.parametrize("objective", cpu.OBJECTIVES)
@pytest.mark.parametrize(("dim", "window", "negatives"), [(5, 1, 1), (8, 12, 140), (123, 5, 5)])
def test_the_kernel_is_gradient_descent_on_each_window(cbow, objective, dim, window, negatives):
    text = np.random.default_rng(0).integers(0, len(COUNTS), 40)
    text[[10, 12]] = -1
    words, spans, noise = windows(text, window=window, negatives=negatives)
    parents, rate = huffman_tree(COUNTS), 0.05 / negatives
    damping = torch.linspace(0.3, 1, 2 * len(COUNTS)).view(2, -1)

    expected, loss, count = random_tables(len(COUNTS), dim), 0, 0
    for at, word in enumerate(words.tolist()):
        near = [int(words[other]) for other in range(*spans[at]) if other != at]
        terms = {
            "negative": [(word, 1, 1.0), *((int(row), -1, 1.0) for row in noise[at])],
            "hierarchical": list(path(parents, word)),
            "softmax": word,
        }[objective]
        predictions = [(near, terms)] * bool(near) if cbow else [([other], terms) for other in near]
        for first in range(0, len(predictions), cpu_kernel.GROUP):
            loss += descend(*expected, predictions[first : first + cpu_kernel.GROUP], rate, damping[..., None])
        count += len(predictions)

    tables = random_tables(len(COUNTS), dim)
    learn = cpu_kernel.learner(tables[0].shape[1])
    totals = learn(
        *(table.numpy() for table in tables),
        cpu.IN_PLACE,
        damping.numpy(),
        words,
        spans,
        noise,
        parents,
        cpu.OBJECTIVES[objective],
        cbow,
        rate,
    )
    assert totals == (pytest.approx(loss, rel=1e-4), count)
    torch.testing.assert_close(tables, expected, atol=2e-5, rtol=1e-4)


@given(st.lists(st.integers(-1, 10), min_size=2, max_size=60), st.integers(1, 8), st.booleans())
def test_windows_stay_within_their_document_and_row(text, window, shrink):
    rows = np.array(text[: len(text) // 2 * 2]).reshape(2, -1)
    words, spans, _ = windows(rows, window=window, shrink=shrink)
    documents = (np.cumsum(rows < 0).reshape(2, -1) + np.array([[0], [100]]))[rows >= 0]
    assert words.tolist() == rows[rows >= 0].tolist()
    for at, span in enumerate(spans):
        allowed = [
            other for other in range(len(words)) if documents[other] == documents[at] and abs(other - at) <= window
        ]
        assert set(range(*span)) <= set(allowed) if shrink else list(range(*span)) == allowed


def test_subsampling_windows_and_noise_have_their_distributions():
    keep = np.linspace(0.1, 1, len(COUNTS), dtype=np.float32)
    words, spans, noise = windows(np.tile(np.arange(len(COUNTS)), 20000), keep, window=4, noise=COUNTS**0.75)
    assert np.bincount(words) / 20000 == pytest.approx(keep, abs=0.01)
    assert np.bincount(spans[:-4, 1] - np.arange(len(words) - 4) - 1)[1:] / len(words) == pytest.approx(0.25, abs=0.01)
    assert np.bincount(noise.ravel()) / noise.size == pytest.approx(COUNTS**0.75 / sum(COUNTS**0.75), abs=0.005)


def test_the_tree_and_the_subsampling_are_gensims():
    gensim = Gensim(hs=1, negative=0, sample=0.01, min_count=1)
    gensim.build_vocab_from_freq({str(word): int(count) for word, count in enumerate(COUNTS)})
    parents, words = huffman_tree(COUNTS), range(len(COUNTS))
    assert [len(list(path(parents, word))) for word in words] == [
        len(gensim.wv.get_vecattr(str(w), "code")) for w in words
    ]
    expected = [gensim.wv.get_vecattr(str(word), "sample_int") / 2**32 for word in words]
    assert Frequencies(torch.tensor(COUNTS), 0.01, 1).keep.tolist() == pytest.approx(expected)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=40))
def test_the_hierarchical_softmax_sums_to_one(counts):
    parents, scores = huffman_tree(np.array(counts)), np.random.default_rng(0).normal(size=len(counts))
    chances = [
        np.prod([1 / (1 + np.exp(-sign * scores[row])) for row, sign, _ in path(parents, word)])
        for word in range(len(counts))
    ]
    assert sum(chances) == pytest.approx(1)
    assert set(Counter(parents[:-1] // 2).values()) == {2}
