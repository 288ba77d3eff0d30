from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from data_modules.paths import PICTURES, TARS
from data_modules.settings import DataSettings

if TYPE_CHECKING:
    from data_modules.images.module import ImageDataModule

KINDS = {
    "picture": PICTURES,
    "parquet": (".parquet",),
    "zip": (".zip",),
    "tar": TARS,
    "array": (".npy", ".npz"),
}

# The command line gives text, which a Literal of numbers wouldn't take.
Channels = Annotated[Literal[1, 3], BeforeValidator(lambda value: {"1": 1, "3": 3}.get(str(value), value))]


class ImageSettings(DataSettings):
    image_size: int | None = Field(None, ge=32, le=256)
    """Side of the square images, after scaling and a central crop; by default 64, or 32 if most are smaller."""
    channels: Channels | None = None
    """1 for grey, 3 for colour; by default what the images are."""
    image_column: str | None = None
    """The column, or the array in an .npz file, that holds the images; by default the only one that does."""
    conditional: bool = False
    """Train on the images' classes too: their folders, or a column or an array of labels."""
    label_column: str | None = None
    """The column, or the array in an .npz file, that holds the classes; by default `label` or the like."""
    test: str | None = Field(None, min_length=1)
    """Other images, against which the finished model is scored in place of the training images."""
    test_split: str | None = None
    """The Hub's split of data.test, or else of data.train, to score against."""

    @model_validator(mode="before")
    @classmethod
    def _tests_on_the_named_split(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"test": values.get("test") or values.get("train")} if values.get("test_split") else values

    def build(self, seed: int) -> "ImageDataModule":
        from data_modules.images.module import ImageDataModule

        return ImageDataModule(seed=seed, **self.model_dump())
