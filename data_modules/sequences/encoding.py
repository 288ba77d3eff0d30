"""From a table's rows to what a network reads. It is fitted on training rows alone, and travels with the model."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from data_modules.sequences.layout import Layout
from data_modules.sequences.table import INPUTS, TIME

MOST_CATEGORIES = 64  # of a column; the rarer ones look as an unknown one does
USUAL_SPREADS = 4  # beyond so many standard deviations, a value counts by its logarithm


@dataclass(frozen=True)
class Encoding:
    layout: Layout
    window: int
    means: list[float]  # of each input
    scales: list[float]  # 0 for a category, or for an input that never varied
    categories: list[list[float]]  # each input's codes
    has_gaps: list[bool]  # whether each input was ever empty
    usual_pause: float | None  # between two steps; None if it hardly varied
    summarises: bool  # whether training met a whole sequence that was longer than the window

    @classmethod
    def fit(cls, layout: Layout, window: int, rows: np.ndarray, pauses: np.ndarray, summarises: bool) -> "Encoding":
        """To a sample of the training rows, and of the times between steps."""
        means, scales, categories = [], [], []
        for kind, column in zip(layout.inputs.values(), rows[:, INPUTS].T, strict=True):
            known = column[~np.isnan(column)]
            varies = kind == "number" and len(known) > 0 and known.min() < known.max()
            means.append(float(known.mean()) if varies else 0)
            scales.append(float(1 / known.std()) if varies else 0)
            categories.append(_commonest(known) if kind == "category" else [])
        usual = float(np.median(pauses[pauses > 0])) if (pauses > 0).any() else 0
        is_uneven = layout.time and usual and np.mean(np.abs(pauses - usual) > usual / 5) > 0.001
        has_gaps = np.isnan(rows[:, INPUTS]).any(0).tolist()
        return cls(layout, window, means, scales, categories, has_gaps, usual if is_uneven else None, summarises)

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        values = json.loads(text)
        return cls(**values | {"layout": Layout(**values["layout"])})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def features(self) -> list[str]:
        """Their names, in the order of `encode`."""
        inputs = list(self.layout.inputs)
        names = [name for name, scale in zip(inputs, self.scales, strict=True) if scale]
        names += [f"{name}={code:.0f}" for name, codes in zip(inputs, self.categories, strict=True) for code in codes]
        names += [f"{name} is empty" for name, has_gaps in zip(inputs, self.has_gaps, strict=True) if has_gaps]
        names += ["pause"] * bool(self.usual_pause)
        return [*names, *(f"spread of {name}" for name in names if self.summarises)]

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """Consecutive steps to features. No step's features depend on a later step, unless they are too many."""
        is_empty = np.isnan(rows[:, INPUTS])
        values = _carried_forward(rows[:, INPUTS], is_empty)
        scales = np.array(self.scales)
        parts = [_tamed(np.nan_to_num((values - self.means) * scales)[:, scales > 0])]
        parts += [values[:, [at]] == codes for at, codes in enumerate(self.categories) if codes]
        parts.append(is_empty[:, self.has_gaps])
        if self.usual_pause:
            pauses = np.diff(rows[:, TIME], prepend=rows[0, TIME] - self.usual_pause) / self.usual_pause
            parts.append(np.log2(1 + pauses[:, None]) - 1)
        return self._within_window(np.concatenate(parts, 1, dtype=np.float32))

    def stretches(self, steps: int) -> np.ndarray:
        """Where each of the rows that `encode` gives begins, among so many steps."""
        count = min(steps, self.window)
        return np.arange(count) * steps // count

    def _within_window(self, features: np.ndarray) -> np.ndarray:
        """Each stretch's mean and, so that a fast vibration isn't averaged away, its standard deviation."""
        if len(features) <= self.window and not self.summarises:
            return features
        starts = self.stretches(len(features))
        sizes = np.diff(starts, append=len(features))[:, None].astype(np.float32)
        means = np.add.reduceat(features, starts) / sizes
        if not self.summarises:
            return means
        variances = np.add.reduceat(np.square(features), starts) / sizes - np.square(means)
        return np.concatenate([means, np.sqrt(variances.clip(0))], 1)


def _commonest(codes: np.ndarray) -> list[float]:
    distinct, counts = np.unique(codes, return_counts=True)
    order = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, (counts > 1).sum())]
    return np.sort(distinct[order]).tolist()


def _carried_forward(values: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """An empty cell takes the last value before it."""
    if not is_empty.any():
        return values
    last = np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(values))[:, None]))
    return np.take_along_axis(values, last, 0)


def _tamed(scores: np.ndarray) -> np.ndarray:
    excess = np.abs(scores) - USUAL_SPREADS
    if not (far := excess > 0).any():
        return scores
    scores[far] = np.sign(scores[far]) * (USUAL_SPREADS + np.log1p(excess[far]))
    return scores
