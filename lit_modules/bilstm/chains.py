"""Inference on a chain of tags. A table of moves has a last row and column for a sentence's start and end."""

import numpy as np

SMALLEST = 1e-30  # probability, so that some path is always left


def marginals(logits: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Each token's probabilities under a linear-chain CRF, B x T x tags, by the forward-backward algorithm."""
    logits = logits.astype(np.float64)
    emitted = np.exp(logits - logits.max(-1, keepdims=True)).clip(SMALLEST)
    moves = np.exp(transitions - transitions.max(), dtype=np.float64)
    start, end, moves = moves[-1, :-1], moves[:-1, -1], moves[:-1, :-1]
    steps = logits.shape[1]

    forward = np.empty_like(emitted)
    for at in range(steps):
        arriving = forward[:, at - 1] @ moves if at else start
        forward[:, at] = _normalised(arriving * emitted[:, at])

    backward = np.empty_like(emitted)
    backward[:, -1] = end
    for at in reversed(range(steps - 1)):
        leaving = _normalised((backward[:, at + 1] * emitted[:, at + 1]) @ moves.T)
        backward[:, at] = np.where((at + 1 < lengths)[:, None], leaving, end)
    return _normalised(forward * backward)


def best_path(weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Of the paths of `allowed` moves, the one with the largest product of `weights`, T x tags (Viterbi)."""
    path = weights.argmax(1)
    if not len(path) or (allowed[-1, path[0]] and allowed[path[-1], -1] and allowed[path[:-1], path[1:]].all()):
        return path
    scores = np.log(weights.clip(SMALLEST))
    costs = np.where(allowed, 0, -np.inf)
    best = costs[-1, :-1] + scores[0]
    came_from = []
    for score in scores[1:]:
        ways = best[:, None] + costs[:-1, :-1]
        came_from.append(ways.argmax(0))
        best = ways.max(0) + score
    path[-1] = (best + costs[:-1, -1]).argmax()
    for at in reversed(range(len(came_from))):
        path[at] = came_from[at][path[at + 1]]
    return path


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(-1, keepdims=True)
