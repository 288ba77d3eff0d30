"""What every model shares: steps that count batches, cheap logging, validation, and gradients averaged over ranks."""

import math
import warnings
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lit_modules.capture import CapturedStep, Metrics, Step, run_eagerly
from lit_modules.kernels import use_stock_kernels, without_tf32
from lit_modules.settings import DivergedError, MismatchError, ModelSettings

Splits = Mapping[str, Any]  # data to score, by the name that its metrics start with


class Model(LightningModule):
    """A manually optimized module. A subclass writes `train_on`, and may offer `pictures` and a `score`."""

    unit = "examples"  # names the speed metric
    scores_whole_splits = True  # so Tercet's DataModules give it their `Splits` as one batch
    settings: Any = ModelSettings()

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.capture = True  # replay the step as CUDA graphs, on a GPU
        self.ranks_share_scoring = False  # true while all ranks are in `validate` or `score` together
        # Metrics since the last report: on the device, so that no step waits, and in float64, so that no sum rounds.
        self._names: list[str] = []
        self._sums = torch.zeros(0, dtype=torch.float64)
        self._summed_steps = 0
        self._gathered: list[Any] = []

    # What a subclass writes

    def train_on(self, batch: Any) -> Metrics:
        """Updates the weights from one batch, and returns scalars to log."""
        raise NotImplementedError

    def score(self, benchmarks: Splits) -> dict[str, float]:
        """Metrics of the weights that the model answers with."""
        return {}

    def validate(self, validation: Splits) -> dict[str, float]:
        """Metrics during training, by which a model may choose its weights and when to stop."""
        return self.score(validation)

    def as_split(self, batches: list[Any]) -> Any:
        """An ordinary loader's batches, in the form that `score` takes."""
        return batches

    def score_as(self, settings: Any) -> None:
        """Takes from `settings` those that only say how to score."""

    @property
    def converged(self) -> bool:
        """Whether validation says that training should stop."""
        return False

    def pictures(self, final: bool) -> dict[str, Image]:
        """Shows the model's present state, by name, without changing it. A slow picture waits for the `final` call."""
        return {}

    def require_finite_answers(self) -> None:
        """Raises `DivergedError` for weights that are finite, and yet too large to compute with."""

    def last_weights(self) -> dict[str, Tensor]:
        """The state that the last step left, without what validation has set aside."""
        return self.state_dict()

    def final_state(self) -> dict[str, Tensor]:
        """The state that a finished run's model keeps."""
        return self.state_dict()

    def constant_state(self) -> list[str]:
        """The names in the state that training never changes. A run stores them once, and not in each checkpoint."""
        return []

    def snapshot(self) -> dict[str, Tensor]:
        """The part of the state, if any, that is worth keeping from several points of a run."""
        return {}

    def start_from(self, checkpoint: Mapping[str, Any]) -> None:
        """Takes its first weights from another model's checkpoint."""
        load_weights(self, checkpoint["state_dict"])

    # Training

    def runner(self, step: Step, *generators: torch.Generator) -> Callable[..., Metrics]:
        """The fastest way to call `step` under the present Trainer."""
        # The stock DDP wrapper ties autograd to another stream than the capturing one.
        wrapped = isinstance(self.trainer.model, DistributedDataParallel)
        if self.capture and self.device.type == "cuda" and not wrapped:
            return CapturedStep(step, generators, self.zero_grad)
        return partial(run_eagerly, step)

    def average_over_ranks(self, tensors: list[Tensor], examples: int) -> Generator[Tensor, None, None]:
        """In place, with each rank weighted by its number of examples."""
        if self.trainer.world_size > 1:
            flat = torch.cat([*(tensor.flatten() for tensor in tensors), tensors[0].new_ones(1)])
            yield flat.mul_(examples)
            means = (flat[:-1] / flat[-1]).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def descend(self, optimizer: torch.optim.Optimizer, examples: int) -> Generator[Tensor, None, None]:
        """Steps `optimizer` on the mean of the ranks' gradients."""
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        yield from self.average_over_ranks([weight.grad for weight in weights if weight.grad is not None], examples)
        optimizer.step()
        optimizer.zero_grad()

    def on_fit_start(self) -> None:
        if self.trainer.precision == "16-mixed":
            raise ValueError("fp16 needs loss scaling, which this module doesn't do: use bf16-mixed or 32-true")
        self._sums = self._sums.to(self.device)
        warnings.filterwarnings("ignore", "Total length of `HeldOutLoader`")  # a model needs no validation data
        for logger in self.loggers:  # and not all hyperparameters, which may hold a vocabulary
            logger.log_hyperparams(self.settings.model_dump())

    def on_train_start(self) -> None:
        on_gpu = self.device.type == "cuda"
        if on_gpu:
            use_stock_kernels()
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")  # in the warm-up
        # A checkpoint from another kind of device has restored that device's choices.
        for optimizer in self.trainer.optimizers:
            for group in optimizer.param_groups:
                group["capturable"] = on_gpu
            for state in optimizer.state.values():
                if "step" in state:
                    state["step"] = state["step"].to(self.device)
        if self.converged:  # a run may have died between its last step and its results
            self.trainer.should_stop = True

    def training_step(self, batch: Any) -> None:
        with without_tf32():
            metrics = self.train_on(batch)
        values = torch.stack(list(metrics.values()))
        self._names = list(metrics)
        self._sums = self._sums + values if self._summed_steps else values.double()
        self._summed_steps += 1

        # Lightning would count each optimizer's step. Subclasses step the bare optimizers, and a batch counts once.
        progress = self.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        progress.increment_ready()
        progress.increment_completed()

        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if (every > 0 and self.global_step % every == 0) or self.global_step == self.trainer.max_steps:
            self._report()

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

    # Validating and testing. An F1 or a Fréchet distance is of a whole split, so the steps gather and the end scores.

    def validation_step(self, batch: Any) -> None:
        self._gathered.append(batch)

    def test_step(self, batch: Any) -> None:
        self._gathered.append(batch)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            self._gathered.clear()
        elif self.trainer.state.fn == "fit":
            self._log_scores(self.validate, "val")
            if self.converged:
                self.trainer.should_stop = True
        else:
            self._log_scores(self.score, "val")

    def on_test_epoch_end(self) -> None:
        self._log_scores(self.score, "test")

    def _log_scores(self, score: Callable[[Splits], dict[str, float]], name: str) -> None:
        batches = self._gathered
        self._gathered = []
        is_whole = getattr(batches[0], "is_whole", False)
        splits = batches[0] if is_whole else {name: self.as_split(batches)}
        # A DistributedSampler gives each rank other batches, which it must then score alone.
        self.ranks_share_scoring = self.trainer.world_size > 1 and is_whole
        try:
            metrics = score(splits)
        finally:
            shared = self.ranks_share_scoring
            self.ranks_share_scoring = False
        for metric, value in metrics.items():
            # `rank_zero_only` spares ranks that hold one value its reduction.
            self.log(
                metric,
                torch.tensor(value, dtype=torch.float64),
                prog_bar=self.settings.is_headline(metric),
                sync_dist=True,
                rank_zero_only=shared,
            )

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["unreported"] = {"sums": self._finite_sums(), "steps": self._summed_steps}
        checkpoint["constant_state"] = self.constant_state()
        require_finite_weights(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if unreported := checkpoint.get("unreported"):
            self._names = list(unreported["sums"])
            self._sums = torch.tensor(list(unreported["sums"].values()), dtype=torch.float64)
            self._summed_steps = unreported["steps"]


def require_finite_weights(module: LightningModule) -> None:
    """By their norms, since weights whose squares overflow give no answers either. A buffer may be a mask of -inf."""
    weights_are_finite = all(weight.detach().norm().isfinite() for weight in module.parameters())
    if not weights_are_finite or any(buffer.isnan().any() for buffer in module.buffers()):
        raise DivergedError(f"the weights are no longer finite at step {module.global_step}")


def load_weights(module: nn.Module, state: Mapping[str, Tensor]) -> None:
    """`load_state_dict`, with an error of one line."""
    own = module.state_dict()
    for name in [*own, *state]:
        if name not in own or name not in state:
            raise MismatchError(f"only one of the two models has {name}")
        if own[name].shape != state[name].shape:
            raise MismatchError(f"{name} is {list(state[name].shape)} there and {list(own[name].shape)} here")
    module.load_state_dict(state)
