"""The base of every DataModule's settings. Settings import no PyTorch, so that mistakes are reported at once.

The words in a field's `Annotated` are its roles, which `pipelines/config/roles.py` explains.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from data_modules import stored
from data_modules.errors import DataError
from data_modules.paths import HUB, SPLITS, check

HUB_DEFAULTS = {"config": None, "split": "train", "revision": None, "val_split": None, "test_split": None}


def idle_hub_settings(values: Mapping[str, Any]) -> dict[str, str]:
    """Of the data's settings by name, those for the Hub that nothing would read, each with the source it is for."""
    train = values.get("train")
    sources = {split: split if values.get(split) is not None else "train" for split in SPLITS}
    on_hub = {split for split, name in sources.items() if _is_on_hub(values.get(name))}
    applies = {
        "config": bool(on_hub),
        "revision": bool(on_hub),
        "split": _is_on_hub(train),
        "val_split": "val" in on_hub,
        "test_split": "test" in on_hub,
    }
    given = [name for name, default in HUB_DEFAULTS.items() if values.get(name, default) != default]
    idle = [name for name in given if not applies[name]]
    return {name: sources.get(name.removesuffix("_split"), "train") for name in idle}


def hub_defaults(names: Iterable[str], values: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of these settings for the Hub. The column of images goes with the configuration."""
    defaults = {name: HUB_DEFAULTS[name] for name in names}
    if "config" in defaults and "image_column" in values:
        defaults["image_column"] = None
    return defaults


def _is_on_hub(address: object) -> bool:
    return isinstance(address, str) and address.startswith(HUB)


class DataSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)

    unit: ClassVar[str] = "examples"
    shape_names: ClassVar[tuple[str, ...]] = ()  # the keys that its DataModule's `shape` may have
    smallest_share: ClassVar[int] = 1  # of a batch, for one device
    reads_splits: ClassVar[bool] = False  # whether it has validation and test data

    kind: str | None = None
    """images, labelled, corpus, sequences, or your own LightningDataModule, as module:Class."""
    train: Annotated[str | None, "input", "resumable", "scoring"] = Field(None, min_length=1)
    """A file, folder, glob, archive, http(s) URL or hf://datasets/OWNER/NAME; from Python, also the data itself."""
    config: Annotated[str | None, "reading"] = None
    """The Hub data set's configuration; by default its own default."""
    split: str = "train"
    """The Hub data set's split."""
    revision: str | None = None
    """The Hub data set's branch, tag or commit; a run records the commit."""
    batch_size: int = Field(128, ge=1, le=2**20)
    """Examples in a step, over all devices together."""
    cache: bool = True
    """Decode once and keep the result on disk; false reads straight from the source, in another order."""
    workers: Annotated[int | None, "incidental", "resumable"] = Field(None, ge=0, le=1024)
    """Threads that decode; by default one a core. Never changes a result."""

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**self.with_objects_stored(values))

    @classmethod
    def with_objects_stored(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The settings by name, with the address of a stored copy in place of a DataFrame or the like."""
        found = dict(values)
        kind = cls.model_fields["kind"].default
        for split in SPLITS:
            if split in cls.model_fields and stored.is_data_itself(values.get(split)):
                found[split] = stored.store(values[split], split, kind)
        return found

    @classmethod
    def of_record(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """A run's settings as they would be typed today. Tercet 0.1 let through some that had no effect."""
        return dict(values) | hub_defaults(idle_hub_settings(values), values)

    @field_validator("*", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @property
    def busy_share(self) -> int:
        """The share of a batch below which a GPU's step takes no less time."""
        return 64

    @property
    def addresses(self) -> dict[str, str]:
        """Each split's that is set, by its key."""
        return {f"data.{split}": address for split in SPLITS if (address := getattr(self, split, None))}

    def hub_split(self, split: str) -> str | None:
        """The Hub's name for a split, if it is set."""
        return self.split if split == "train" else getattr(self, f"{split}_split")

    def refuse_idle(self) -> None:
        """Refuses a setting that would have no effect."""
        for name, source in idle_hub_settings(vars(self)).items():
            raise DataError(
                f"data.{name}={getattr(self, name)} is for a data set on the Hub, and data.{source} is "
                f"{getattr(self, source)}: leave it out."
            )

    def located(self) -> Self:
        """The same, with paths that exist and hold in any working folder."""
        found = {}
        for key, address in ({"data.train": self.train} | self.addresses).items():
            if address and stored.is_stored(address):
                stored.path_of(key, address)
            else:
                found[key.removeprefix("data.")] = check(key, address)
        return self.model_copy(update=found)


class SplitSettings(DataSettings):
    """Of data with answers, which has validation and test splits, and folds."""

    reads_splits = True

    val: Annotated[str | None, "input", "resumable"] = Field(None, min_length=1)
    """Data that decides when to stop and which weights to keep; by default data.train's own split, or a hold-out."""
    test: Annotated[str | None, "input", "resumable", "scoring"] = Field(None, min_length=1)
    """Data that is scored once, at the end; by default data.train's own split, if it has one."""
    val_split: Annotated[str | None, "resumable"] = None
    """The Hub's name for the validation split; by default the usual one."""
    test_split: Annotated[str | None, "reading", "resumable"] = None
    """The Hub's name for the test split; by default the usual one."""
    holdout: float = Field(0.1, ge=0, le=0.5)
    """Without validation data, the share of each class that is held out, up to 10,000 texts or 100,000 steps."""
    folds: int | None = Field(None, ge=2, le=100)
    """Cross-validate in this many stratified folds; a pipeline then runs each."""
    fold: Annotated[int | None, "repeat"] = Field(None, ge=0)
    """The fold, from 0, that this run leaves out, and is scored on at its end."""

    @property
    def test_address(self) -> str | None:
        return self.test or self.train

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if (self.fold is None) != (self.folds is None) or (self.fold or 0) >= (self.folds or 1):
            raise ValueError(
                "set data.folds with a data.fold below it, or run all folds by `tercet run pipelines/folds`"
            )
        return self
