import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from data_modules.errors import DataError
from data_modules.paths import EMBEDDED, PICTURES, SPLITS, TARS, walk
from data_modules.settings import DataSettings

KINDS = {
    "picture": PICTURES,
    "parquet": (".parquet",),
    "zip": (".zip",),
    "tar": TARS,
    "array": (".npy", ".npz"),
}
WITH_COLUMNS = (".parquet", ".npz")

# The command line gives text, which a Literal of numbers wouldn't take.
Channels = Annotated[Literal[1, 3, 4], BeforeValidator(lambda value: {"1": 1, "3": 3, "4": 4}.get(str(value), value))]
SHORTEST_SIDE = 32
LONGEST_SIDE = 1024


def height_and_width(size: int | str) -> tuple[int, int]:
    width, _, height = str(size).partition("x")
    return int(height or width), int(width)


def as_size(height: int, width: int) -> int | str:
    """As `image_size` spells it."""
    return width if height == width else f"{width}x{height}"


def _checked_size(value: Any) -> int | str:
    try:
        sides = height_and_width(str(value).lower())
    except ValueError:
        raise ValueError("give a side in pixels, as in 64, or a width and a height, as in 96x64") from None
    if min(sides) < SHORTEST_SIDE or max(sides) > LONGEST_SIDE:
        raise ValueError(f"a side must have {SHORTEST_SIDE} to {LONGEST_SIDE:,} pixels")
    return as_size(*sides)


def _as_range(value: Any) -> tuple[float, float]:
    ends = value.strip("[]() ").split(",") if isinstance(value, str) else value
    try:
        low, high = map(float, ends)
    except (ValueError, TypeError):
        raise ValueError("give the values of black and of white, as in 0,4095") from None
    if not -math.inf < low < high < math.inf:
        raise ValueError("black must be a number below white, as in 0,4095")
    return low, high


def _may_have_columns(address: str) -> bool:
    if Path(address).is_dir():
        return any(name.lower().endswith(WITH_COLUMNS) for name in walk(address))
    return address not in EMBEDDED and not address.lower().endswith((*PICTURES, *TARS, ".zip", ".npy"))


PixelRange = Annotated[tuple[float, float], BeforeValidator(_as_range)]


class ImageSettings(DataSettings):
    unit = "images"
    shape_names = ("image_size", "channels", "classes")
    smallest_share = 4  # below this, batch statistics are mostly noise

    kind: Literal["images"] = "images"
    """The kind of data."""
    image_size: Annotated[int | str, BeforeValidator(_checked_size)] | None = None
    """After scaling and a central crop: a side, or a width and a height as in 96x64; by default 64, or 32 if small."""
    channels: Channels | None = None
    """1 for grey, 3 for colour, 4 for colour with transparency; by default 1 or 3, as the images are."""
    pixel_range: PixelRange | None = None
    """The stored values that become black and white, as in 0,4095; by default measured, for images of over 8 bits."""
    measured_range: Annotated[PixelRange | None, "incidental"] = None
    """A run records its images' range here, so that it can scale test images alike once those are gone."""
    image_column: str | None = None
    """The column, or the array in an .npz file, of the images, by name or number; by default the only one."""
    conditional: bool = False
    """Train on the images' classes too: their folders, or a column or an array of labels."""
    label_column: Annotated[str | None, "scoring"] = None
    """The column, or the array in an .npz file, that holds the classes, by name or number; by default `label`."""
    class_folders: Literal["top", "last", "all"] | None = None
    """Which of an image's folders name its class: the top one (the default), the last one, or all of them."""
    val: Annotated[str | None, "input", "resumable"] = Field(None, min_length=1)
    """Other images, on which the model is validated."""
    val_split: str | None = None
    """The Hub's split of data.val, or else of data.train, to validate on."""
    holdout: float = Field(0, ge=0, le=0.5)
    """Without data.val, the share of the images, up to 10,000, that is held out. At 0 a GAN validates on its own."""
    test: Annotated[str | None, "input", "resumable", "scoring"] = Field(None, min_length=1)
    """Other images, against which the finished model is scored in place of the training images."""
    test_split: Annotated[str | None, "reading", "resumable"] = None
    """The Hub's split of data.test, or else of data.train, to score against."""

    @classmethod
    def of_record(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        found = super().of_record(values)
        if "class_folders" in found:
            return found
        if found.get("conditional"):
            found["class_folders"] = "all"  # Tercet 0.1 took every folder for a class
        else:
            found["label_column"] = None
        has_a_column = found.get("image_column") or found.get("label_column")
        if has_a_column and not any(_may_have_columns(found[split]) for split in SPLITS if found.get(split)):
            found |= {"image_column": None, "label_column": None}
        return found

    @model_validator(mode="before")
    @classmethod
    def _reads_the_named_splits(cls, values: dict[str, Any]) -> dict[str, Any]:
        named = [split for split in ("val", "test") if values.get(f"{split}_split")]
        return values | {split: values.get(split) or values.get("train") for split in named}

    @model_validator(mode="after")
    def _can_hold_out(self) -> Self:
        if self.holdout and not self.val and not self.cache:
            raise ValueError("a hold-out needs the cache: leave data.cache=true, or set data.val or data.holdout=0")
        return self

    @property
    def eight_bit_range(self) -> tuple[float, float]:
        """A range that reaches beyond 8 bits is meant for the deep images alone."""
        if self.pixel_range and self.pixel_range[0] >= 0 and self.pixel_range[1] <= 255:
            return self.pixel_range
        return 0.0, 255.0

    def refuse_idle(self) -> None:
        super().refuse_idle()
        for name in ("label_column", "class_folders"):
            if getattr(self, name) and not self.conditional:
                raise DataError(f"data.{name} has no effect without data.conditional=true: set that, or leave it out.")

    @property
    def busy_share(self) -> int:
        return 32 if max(height_and_width(self.image_size or 64)) > 64 else 64
