"""Models that answer with a running average of their weights, and keep the average that validated best."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from lit_modules.base import Model

FEWEST_TAKEN = 4  # steps within the span of a thinned average
LONGEST_GAP = 16


class EMA:
    """Keeps one network's weights an exponential moving average of another's, and its running statistics a copy."""

    def __init__(
        self, averaged: nn.Module, trained: nn.Module, decay: float, copies_buffers: bool = False, thinned: bool = False
    ) -> None:
        """A `thinned` average takes fewer steps' weights once it spans many, which spares passes over large tables."""
        self._thinned = thinned
        self._averaged = list(averaged.parameters())
        self._trained = list(trained.parameters())
        self._buffers = list(zip(averaged.buffers(), trained.buffers(), strict=True)) if copies_buffers else []
        self._decay = decay

    @torch.no_grad()
    def update(self, step: int) -> None:
        """It spans about a tenth of the steps so far, until `decay` limits it, so the first weights soon fade."""
        decay = min(self._decay, step / (step + 10))
        gap = min(LONGEST_GAP, math.ceil(1 / (1 - decay) / FEWEST_TAKEN)) if self._thinned else 1
        if step % gap:
            return
        torch._foreach_lerp_(self._averaged, self._trained, 1 - decay**gap)  # type: ignore[arg-type]
        for copy, original in self._buffers:
            copy.copy_(original)


class AveragedModel(Model):
    """Holds `averaged`, and in `kept` the copy of it that scored best. Its settings have a `patience`."""

    lower_is_better = False
    copies_in_final_state: tuple[str, ...] = ()  # the networks for which the one that answers stands in
    averaged: Any
    kept: Any
    best: Tensor  # the kept weights' score, which may be several numbers, and then their step

    def hold_averages(self, averaged: nn.Module, no_score: Sequence[float]) -> None:
        self.averaged = averaged.requires_grad_(False).eval()
        self.kept = deepcopy(self.averaged)
        self.register_buffer("best", torch.tensor([*no_score, 0], dtype=torch.float64))
        self.waited = 0  # for a new best, in the unit of the model's patience

    @property
    def best_step(self) -> int:
        """0 until a validation."""
        return int(self.best[-1])

    @property
    def chosen(self) -> Any:
        """The network that answers."""
        return self.kept if self.best_step else self.averaged

    def keep_if_best(self, score: Sequence[float]) -> bool:
        """Scores compare by their first numbers, and then by the next."""
        best = self.best[:-1].tolist()
        improved = list(score) < best if self.lower_is_better else list(score) > best
        if improved or not self.best_step:
            self.kept.load_state_dict(self.averaged.state_dict())
            self.best.copy_(self.best.new_tensor([*score, self.global_step]))
            return True
        return False

    def best_step_metric(self) -> dict[str, float]:
        return {"best_val/step": float(self.best_step)} if self.best_step else {}

    def last_weights(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith(("kept.", "best"))}

    def final_state(self) -> dict[str, Tensor]:
        """A tensor that has several names is stored once."""
        state = self.state_dict()
        for name, tensor in self.chosen.state_dict().items():
            state.update({f"{copy}.{name}": tensor for copy in self.copies_in_final_state})
        return state

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.averaged.eval()
        self.kept.eval()
        return self

    def on_fit_start(self) -> None:
        super().on_fit_start()
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")  # the averages always are

    def on_train_start(self) -> None:
        super().on_train_start()
        self.train()
        trainer = self.trainer
        has_data = trainer.enable_validation and any(trainer.num_val_batches)
        waits_for_an_endless_epoch = trainer.val_check_batch == float("inf")
        if self.settings.patience and (not has_data or waits_for_an_endless_epoch):
            mend = "set the Trainer's val_check_interval" if has_data else "give it validation data"
            warnings.warn(f"patience has no effect, since nothing validates the model: {mend}.", stacklevel=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["stale_steps"] = self.waited

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.waited = checkpoint.get("stale_steps", 0)
