"""The CRF, the linear path, the calibration and the optimizer, against enumeration and other libraries."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from lit_modules.bilstm import chains, linear_fitting, terms
from lit_modules.bilstm.calibration import Calibration, label_thresholds
from lit_modules.bilstm.crf import CRF
from lit_modules.bilstm.decision import softmax
from lit_modules.bilstm.scores import calibration_error
from lit_modules.bilstm.tags import allowed_moves
from lit_modules.row_adam import RowAdam
from tests.helpers.data import reviews

seeds = st.integers(0, 2**16)


def path_scores(logits, transitions):
    """Of every path through one sentence."""
    scores = {}
    for path in product(range(logits.shape[1]), repeat=len(logits)):
        moves = transitions[[-1, *path], [*path, -1]]
        scores[path] = logits[range(len(path)), path].sum() + moves.sum()
    return scores


@given(seeds)
def test_the_crfs_loss_and_marginals_are_those_of_all_paths(seed):
    random = np.random.default_rng(seed)
    logits, transitions, lengths = 3 * random.normal(size=(3, 4, 3)), random.normal(size=(4, 4)), np.array([4, 1, 2])
    tags = np.where(np.arange(4) < lengths[:, None], random.integers(3, size=(3, 4)), -1)
    crf = CRF(3).double()
    crf.transitions.data = torch.tensor(transitions)
    losses = crf(torch.tensor(logits), torch.tensor(tags))
    marginals = chains.marginals(logits, lengths, transitions)
    for at, length in enumerate(lengths):
        scores = path_scores(logits[at, :length], transitions)
        chances = dict(zip(scores, softmax(np.array(list(scores.values()))), strict=True))
        assert losses[at].item() == pytest.approx(-np.log(chances[tuple(tags[at, :length])]))
        expected = sum(chance * np.eye(3)[list(path)] for path, chance in chances.items())
        assert marginals[at, :length] == pytest.approx(expected)


@given(seeds, st.integers(1, 4))
def test_the_best_path_is_the_likeliest_valid_one(seed, length):
    tags = ["O", "B-x", "I-x", "B-y", "I-y"]
    allowed = allowed_moves(tags, [np.array([1, 2, 0, 3, 4])])
    weights = np.random.default_rng(seed).random((length, 5))

    def is_valid(path):
        names = ["O", *(tags[tag] for tag in path)]
        return all(name[0] != "I" or names[at][2:] == name[2:] for at, name in enumerate(names[1:]))

    scores = path_scores(np.log(weights), np.zeros((6, 6)))
    assert tuple(chains.best_path(weights, allowed)) == max(filter(is_valid, scores), key=scores.get)


def test_data_in_iob1_may_open_a_span_with_an_i():
    assert allowed_moves(["O", "B-x", "I-x"], [np.array([0, 2, 2, 1, 0, 2])])[0, 2]


def test_the_baseline_is_scikit_learns_svm_on_tf_idf():
    texts, labels = zip(*reviews(200), strict=True)
    words = sorted({word for text in texts for word in text.split()})
    numbered = [np.array([1 + words.index(word) for word in text.split()]) for text in texts]
    flags = np.array([[label == "bad", label == "good"] for label in labels])
    path = linear_fitting.fit(numbered, terms.hashes_of(words), flags, np.ones(200), exclusive=True)

    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit_transform(texts)
    expected = LinearSVC().fit(features, labels).decision_function(features)
    bags = (terms.known_terms(terms.hashes_of(words)[text[None]], path.keys.numpy()) for text in numbered)
    found = [path(*map(torch.from_numpy, bag))[0, 0, 1].item() for bag in bags]
    assert found == pytest.approx(expected, abs=0.03)


def test_calibration_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(size=(5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    calibration = Calibration([1], 4)
    calibration.fit("classify", 5 * logits[:, None], np.eye(4)[labels], np.ones(5000))
    assert calibration.weights.item() == pytest.approx(1 / 5, rel=0.05)

    def error(weight):
        return calibration_error(softmax(weight * 5 * logits).max(1), logits.argmax(1) == labels)

    assert error(calibration.weights.item()) < 0.03 < 0.25 < error(1)


def test_a_rare_label_gets_a_lower_threshold():
    random = np.random.default_rng(0)
    probabilities = random.beta([2, 0.2], [2, 5], (4000, 2))
    common, rare = label_thresholds(probabilities, random.random((4000, 2)) < probabilities)
    assert 0.1 < rare < common < 0.5


@pytest.mark.parametrize("sparse", [False, True])
def test_row_adam_is_adam_without_momentum(sparse):
    torch.manual_seed(0)
    ours = torch.randn(9, 3, dtype=torch.float64, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizers = RowAdam([ours], 0.1), torch.optim.Adam([theirs], 0.1, betas=(0.0, 0.999))
    for rows in torch.randint(9, (30, 3)):
        for table, optimizer in zip((ours, theirs), optimizers, strict=True):
            torch.nn.functional.embedding(rows, table, sparse=sparse and table is ours).pow(3).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(ours, theirs)
