"""Fits the linear path in one go, with scikit-learn."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC, LinearSVR

from lit_modules.bilstm import terms
from lit_modules.bilstm.linear import LinearPath
from lit_modules.bilstm.prediction import Padded

MOST_TEXTS = 200_000
MOST_TOKENS = 10_000_000
MOST_WORK = 150_000_000  # tokens x classes
MOST_TARGETS = 20_000_000  # texts x classes
MOST_WEIGHTS = 2**22  # terms x classes
MOST_TERMS = 500_000


def sample_size(classes: int) -> tuple[int, int]:
    """The most texts and tokens to fit on."""
    return min(MOST_TEXTS, MOST_TARGETS // classes), min(MOST_TOKENS, MOST_WORK // classes)


def fit(
    texts: Sequence[np.ndarray], hashes: np.ndarray, targets: np.ndarray, weights: np.ndarray, exclusive: bool
) -> LinearPath:
    """`texts` are word numbers, and `targets` texts x classes of flags, or texts x 1 of standardised values.

    Each text has one of the `weights`. `exclusive` classes are those of which a text has just one.
    """
    classes = targets.shape[1]
    keys, counts = _counted(texts, hashes, min(MOST_TERMS, MOST_WEIGHTS // classes))
    transformer = TfidfTransformer(sublinear_tf=True).fit(counts)
    tf_idf = transformer.transform(counts)
    present = counts.sign()
    evenly = normalize(present)
    holders = present.sum(0)

    path = LinearPath(len(keys), classes)
    path.keys = torch.from_numpy(keys)
    path.idf = torch.from_numpy(transformer.idf_).float()
    path.texts.fill_(len(texts))
    mirrored = exclusive and classes == 2
    for column in range(mirrored, classes):
        target = targets[:, column]
        scale = _leaning(present[target > 0].sum(0), holders)
        scaled = evenly.copy()
        scaled.data *= scale[scaled.indices]
        for model, (features, factor) in enumerate([(tf_idf, 1), (scaled, scale)]):
            coefficients, intercept = _svm(features, target, weights)
            path.weights[:, model, column] = torch.from_numpy(coefficients * factor)
            path.bias[model, column] = intercept
    if mirrored:
        path.weights[..., 0] = -path.weights[..., 1]
        path.bias[:, 0] = -path.bias[:, 1]
    return path


def _counted(texts: Sequence[np.ndarray], hashes: np.ndarray, most: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The keys of the commonest terms that two texts have, after padding's, and texts x terms of their counts."""
    padded = Padded(np.concatenate(texts), np.array([len(text) for text in texts]))
    parts = []
    for batch in padded.batches():
        keys, counts = terms.bags(hashes[padded.words(batch)])
        rows, places = counts.nonzero()
        parts.append((batch[rows].astype(np.int32), keys[rows, places], counts[rows, places]))
    rows, keys, counts = map(np.concatenate, zip(*parts, strict=True))

    distinct, holders = np.unique(keys, return_counts=True)
    commonest = np.argsort(-holders, kind="stable")[: min(most, (holders > 1).sum())]
    known = np.r_[0, np.sort(distinct[commonest])]
    columns = known.searchsorted(keys).clip(max=len(known) - 1).astype(np.int32)
    kept = known[columns] == keys
    return known, sparse.csr_array((counts[kept], (rows[kept], columns[kept])), (len(texts), len(known)), np.float64)


def _leaning(in_class: np.ndarray, in_all: np.ndarray) -> np.ndarray:
    """The size of each term's log-count ratio, from the numbers of texts that hold it."""
    inside = 1 + in_class
    outside = 1 + in_all - in_class
    return np.abs(np.log(inside / inside.sum()) - np.log(outside / outside.sum()))


def _svm(features: sparse.csr_array, target: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    if target.dtype != bool:
        model = LinearSVR(C=0.5, loss="squared_epsilon_insensitive", dual=True, tol=0.01, random_state=0)
    elif target.all() or not target.any():
        return np.zeros(features.shape[1]), 1 if target.any() else -1
    else:
        model = LinearSVC(dual=True, tol=0.1, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(features, target, weights)
    return model.coef_.ravel(), model.intercept_.item()
