"""The base of every model's settings. Settings import no PyTorch, so that mistakes are reported at once.

The words in a field's `Annotated` are its roles, which `pipelines/config/roles.py` explains.
"""

from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict


class UnavailableError(ValueError):
    """Something that the settings ask for can't be had here. The message says how to get it."""


class MismatchError(ValueError):
    """A network, a loss or stored weights don't fit the model that they are given to."""


class DivergedError(FloatingPointError):
    """A loss, a weight or an answer is no longer finite."""


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    # Patterns for the last part of a metric's name.
    headline_metrics: ClassVar[tuple[str, ...]] = ("*",)  # the scores that progress, `runs` and `compare` show
    plotted_metrics: ClassVar[tuple[str, ...]] = ("*loss*", "*acc*")  # the curves that a pipeline draws
    deciding_metrics: ClassVar[tuple[str, ...]] = ("*acc*", "*f1*", "*loss*")  # the first that it has ranks a run
    suits_bf16: ClassVar[bool] = True  # or the default precision is fp32 on any device

    @staticmethod
    def module() -> Callable[..., Any]:
        """The LightningModule's class, where its `Kind` doesn't name it."""
        raise NotImplementedError

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The settings among a constructor's arguments."""
        return cls(**{name: arguments[name] for name in cls.model_fields if name in arguments})

    @classmethod
    def is_headline(cls, metric: str) -> bool:
        return not metric.startswith("train") and _matches(metric, cls.headline_metrics)

    @classmethod
    def is_plotted(cls, metric: str) -> bool:
        return _matches(metric, cls.plotted_metrics)

    @property
    def has_schedule(self) -> bool:
        """Whether a step depends on how many the run has in all."""
        return False

    @property
    def passes_a_step(self) -> int:
        """Into how many parts a device's share of the batch is cut."""
        return 1

    def needs_cpu(self) -> str | None:
        """The setting that rules a GPU out, if any."""
        return None

    def needs_compiler(self, on_gpu: bool) -> str | None:
        """What is compiled as the run starts, if anything."""
        return None

    def gains_from_bf16_on_cpu(self) -> bool:
        """Whether bf16-mixed is the default on a CPU that has instructions for it."""
        return False

    def refuses(self, data_shape: dict[str, Any]) -> str | None:
        """Why this model can't train on such data, if it can't."""
        return None

    def located(self) -> Self:
        """The same, with paths that hold in any working folder."""
        return self

    def fetch(self) -> None:
        """Gets what a run will need from elsewhere, before it starts."""


def _matches(metric: str, patterns: tuple[str, ...]) -> bool:
    return "/class/" not in metric and any(fnmatch(metric.rpartition("/")[2], pattern) for pattern in patterns)
