import torch
from torch import nn


class Average:
    """Keeps one network's weights a running average of another's."""

    def __init__(self, averaged: nn.Module, trained: nn.Module, decay: float) -> None:
        self._averaged, self._trained, self._decay = list(averaged.parameters()), list(trained.parameters()), decay

    @torch.no_grad()
    def follow(self, step: int) -> None:
        """It spans about a tenth of the steps so far, until `decay` limits it, so the first weights soon fade."""
        torch._foreach_lerp_(self._averaged, self._trained, 1 - min(self._decay, step / (step + 10)))  # type: ignore[arg-type]
