"""What every model shares: steps that count batches, cheap logging, and gradients averaged over the ranks."""

import math
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from PIL.Image import Image
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from lit_modules.capture import CapturedStep, Metrics, Step, run_eagerly


class DivergedError(FloatingPointError):
    """A loss or a weight is no longer finite."""


class Model(LightningModule):
    """A manually optimized module. A subclass writes `train_on`, and may offer `pictures` and a `score`."""

    unit = "examples"  # names the speed metric

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.capture = True  # replay the step as CUDA graphs, on a GPU
        self.ranks_share_scoring = False  # whether all ranks call `validate` and `score` together
        # Metrics since the last report: on the device, so that no step waits, and in float64, so that no sum rounds.
        self._names: list[str] = []
        self._sums = torch.zeros(0, dtype=torch.float64)
        self._summed_steps = 0
        self._stale = 0  # how long validation has gone without a new best

    def train_on(self, batch: Any) -> Metrics:
        """Updates the weights from one batch, and returns scalars to log."""
        raise NotImplementedError

    def pictures(self, final: bool) -> dict[str, Image]:
        """Shows the model's present state, by name, without changing it. A slow picture waits for the `final` call."""
        return {}

    def score(self, benchmarks: Mapping[str, Any]) -> dict[str, float]:
        """Metrics on the DataModule's `benchmarks`."""
        return {}

    def score_as(self, settings: Any) -> None:
        """Takes from `settings` those that only say how to score."""

    def validate(self, validation: Mapping[str, Any]) -> dict[str, float]:
        """Metrics on the DataModule's `validation`, by which a model may choose its weights and when to stop."""
        return self.score(validation)

    @property
    def converged(self) -> bool:
        """Whether validation says that training should stop."""
        return False

    def last_weights(self) -> dict[str, Tensor]:
        """The state that the last step left, without what validation has set aside as `kept` and `best`."""
        return {name: tensor for name, tensor in self.state_dict().items() if not name.startswith(("kept.", "best"))}

    def snapshot(self) -> dict[str, Tensor]:
        """The part of the state, if any, that is worth keeping from several points of a run."""
        return {}

    def training_step(self, batch: Any) -> None:
        metrics = self.train_on(batch)
        values = torch.stack(list(metrics.values()))
        self._names, self._sums = list(metrics), self._sums + values if self._summed_steps else values.double()
        self._summed_steps += 1

        # Lightning would count each optimizer's step. Subclasses step the bare optimizers, and a batch counts once.
        progress = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()

        if self.reports_now():
            self._report()

    def reports_now(self) -> bool:
        """Whether the step just taken ends a point of the curves."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return (every > 0 and self.global_step % every == 0) or self.global_step == self.trainer.max_steps

    def runner(self, step: Step, *generators: torch.Generator) -> Callable[..., Metrics]:
        """The fastest way to call `step` under the present Trainer."""
        # The stock DDP wrapper ties autograd to another stream than the capturing one.
        wrapped = isinstance(self.trainer.model, DistributedDataParallel)
        if self.capture and self.device.type == "cuda" and not wrapped:
            return CapturedStep(step, *generators)
        return partial(run_eagerly, step)

    def descend(self, optimizer: torch.optim.Optimizer, examples: int) -> Generator[Tensor, None, None]:
        """Steps `optimizer` on the mean of the ranks' gradients, each weighted by its number of examples."""
        if self.trainer.world_size > 1:
            gradients = [weight.grad for group in optimizer.param_groups for weight in group["params"]]
            flat = torch.cat([*(gradient.flatten() for gradient in gradients), gradients[0].new_ones(1)])
            yield flat.mul_(examples)
            means = (flat[:-1] / flat[-1]).split([gradient.numel() for gradient in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view(gradient.shape))
        optimizer.step()
        optimizer.zero_grad()

    def on_fit_start(self) -> None:
        if self.trainer.precision == "16-mixed":
            raise ValueError("fp16 needs loss scaling, which this module doesn't do: use bf16-mixed or 32-true")
        self._sums = self._sums.to(self.device)

    def on_train_start(self) -> None:
        for optimizer in self.trainer.optimizers:  # a checkpoint from another kind of device has restored its own
            optimizer.param_groups[0]["capturable"] = self.device.type == "cuda"

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["unreported"] = {"sums": self._finite_sums(), "steps": self._summed_steps}
        checkpoint["stale_steps"] = self._stale
        if not all(weight.detach().sum().isfinite() for weight in self.parameters()):
            raise DivergedError(f"the weights are no longer finite at step {self.global_step}")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._stale = checkpoint.get("stale_steps", 0)
        if unreported := checkpoint.get("unreported"):
            self._names = list(unreported["sums"])
            self._sums = torch.tensor(list(unreported["sums"].values()), dtype=torch.float64)
            self._summed_steps = unreported["steps"]

    def _report(self) -> None:
        means = {name: total / self._summed_steps for name, total in self._finite_sums().items()}
        self._summed_steps = 0
        self.trainer.callback_metrics.update({name: torch.tensor(mean) for name, mean in means.items()})
        self.trainer.progress_bar_metrics.update(means)
        for logger in self.loggers:
            logger.log_metrics(means, self.global_step)

    def _finite_sums(self) -> dict[str, float]:
        """The sums as means over the ranks, which therefore all fail together."""
        if not self._summed_steps:
            return {}
        totals = self.trainer.strategy.reduce(self._sums.clone(), reduce_op="mean")
        sums = dict(zip(self._names, totals.tolist(), strict=True))
        for name, total in sums.items():
            if not math.isfinite(total):
                raise DivergedError(f"{name} is no longer finite by step {self.global_step}")
        return sums
