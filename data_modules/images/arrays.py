"""Images in NumPy files, whatever their layout and range."""

from pathlib import Path

import numpy as np

from data_modules.errors import DataError, suggest
from data_modules.images.settings import ImageSettings

_USUAL_LABELS = ("y_train", "Y_train", "train_labels", "labels", "label", "y")
_TEST_NAMES = ("x_test", "X_test", "test_images")
_USUAL_NAMES = ("x_train", "X_train", "train_images", "images", "x")


class ImageArray:
    """uint8 images, H x W or H x W x C, by index. An .npy file is mapped, and an .npz file read whole."""

    def __init__(self, name: str, array: np.ndarray, labels: np.ndarray | None = None) -> None:
        if array.ndim == 4 and array.shape[3] > 4 and array.shape[1] <= 4:
            array = array.transpose(0, 2, 3, 1)
        if array.ndim == 4 and array.shape[3] == 1:
            array = array[..., 0]
        shaped = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (3, 4))
        if not shaped or min(array.shape[1:3]) <= 4 or not len(array) or array.dtype.kind not in "buif":
            raise DataError(
                f"{name} holds {array.dtype} of shape {array.shape}: "
                "images must be numbers, N x H x W, N x H x W x C or N x C x H x W."
            )
        if labels is not None and labels.shape not in [(len(array),), (len(array), 1)]:
            raise DataError(f"{name} has labels of shape {labels.shape} for {len(array)} images: give one for each.")
        self._array = array
        self.labels = (
            [None] * len(array)
            if labels is None
            else (labels.astype(str) if labels.dtype.kind == "S" else labels).ravel().tolist()
        )
        self._low, self._high = _value_range(name, array)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int) -> np.ndarray:
        image = self._array[index].astype(np.float32)
        return ((image - self._low) * (255 / (self._high - self._low))).round().astype(np.uint8)


def load(name: str, path: str, split: str, settings: ImageSettings) -> ImageArray:
    if name.endswith("mnist_5k.csv.gz"):  # 784 pixels and a label on each line
        table = np.loadtxt(Path(path), np.uint8, delimiter=",")
        return ImageArray(name, table[:, :-1].reshape(-1, 28, 28), table[:, -1])
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return ImageArray(name, stored)
        with stored:
            held_out = next((key for key in _TEST_NAMES if split == "test" and key in stored), None)
            images = stored[held_out or _choose(name, stored, settings.image_column)]
            key = settings.label_column or next((key for key in _USUAL_LABELS if key in stored), None)
            return ImageArray(
                name, images, stored[_choose(name, stored, key)] if key and settings.conditional else None
            )
    except DataError:
        raise
    except (ValueError, EOFError) as error:
        raise DataError(f"{name} is not a plain array of numbers ({str(error).partition('.')[0]}).") from None


def _choose(name: str, arrays: "np.lib.npyio.NpzFile", column: str | None) -> str:
    if column:
        if column not in arrays:
            raise DataError(f"{name} has no array {column}, only {', '.join(arrays)}.{suggest(column, list(arrays))}")
        return column
    found = [key for key in arrays if key in _USUAL_NAMES] or [key for key in arrays if arrays[key].ndim >= 3]
    if len(found) != 1:
        raise DataError(f"{name} has the arrays {', '.join(arrays)}: name one in data.image_column.")
    return found[0]


def _value_range(name: str, array: np.ndarray) -> tuple[int, int]:
    if array.dtype == np.uint16:
        return 0, 65535
    low, high = array.min(), array.max()
    for bounds in [(0, 1), (-1, 1), (0, 255)]:
        if bounds[0] <= low and high <= bounds[1]:
            return bounds
    raise DataError(f"{name} has values from {low:g} to {high:g}: scale them to [0, 1], [-1, 1] or [0, 255].")
