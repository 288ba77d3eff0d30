"""The base of every model's settings. Settings import no PyTorch, so that mistakes are reported at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from lit_modules.base import Model


class UnavailableError(ValueError):
    """Something that the settings ask for can't be had here. The message says how to get it."""


class ModelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @staticmethod
    def module() -> "Callable[..., Model]":
        """The class of the LightningModule that these settings describe."""
        raise NotImplementedError

    def needs_cpu(self, deterministic: bool) -> str | None:
        """The setting that rules a GPU out, if any."""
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

    def build(self, seed: int, **data_shape: Any) -> "Model":
        return self.module()(seed=seed, **data_shape, **self.model_dump())
