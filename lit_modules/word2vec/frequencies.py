"""What the kernels draw from, and how often their rows collide."""

import torch
from torch import Tensor


class Frequencies:
    def __init__(self, counts: Tensor, subsample: float, noise_power: float, plasticity: Tensor | None = None) -> None:
        """`plasticity`, 2 x words, scales the steps of each word's input and output rows."""
        self.counts = counts
        self._plasticity = counts.new_ones(2, 1) if plasticity is None else plasticity
        # The original code keeps a word that has the share f with the chance sqrt(t / f) + t / f.
        ratio = subsample * counts.sum() / counts.double()
        self.keep = (ratio.sqrt() + ratio).clamp(max=1) if subsample else torch.ones_like(ratio)
        self.kept = counts * self.keep
        noise = counts.double() ** noise_power
        self.noise = noise / noise.sum()

    def damping(self, words: int, noise_words: int) -> tuple[Tensor, Tensor]:
        """Factors for the input and output rows' steps, when so many words are updated from one reading of the tables.

        Each row's step is divided by its expected occurrences among them. Undamped, common words' rows go to NaN.
        """
        as_input = words * self.kept / self.kept.sum()
        as_output = as_input + noise_words * self.noise
        inputs, outputs = (self._plasticity / torch.stack([as_input, as_output]).clamp(min=1)).float()
        return inputs, outputs
