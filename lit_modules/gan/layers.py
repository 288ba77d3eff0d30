"""What the architectures share."""

import math

from torch import Tensor, nn


def widths(image_size: int, width: int) -> list[int]:
    """Channels at each resolution, from half the image's down to between 4 and 8 pixels."""
    return [width * min(2**level, 8) for level in range(int(math.log2(image_size / 4)))]


class Judge(nn.Linear):
    """D's last layer. Given class codes, it adds the projection on them (Miyato and Koyama 2018)."""

    def __init__(self, features: int, code_dim: int) -> None:
        super().__init__(features, 1 + code_dim)

    def forward(self, maps: Tensor, codes: Tensor | None = None) -> Tensor:  # N, C, H, W and N, K -> N
        out = super().forward(maps.permute(0, 2, 3, 1).flatten(1)).float()
        return out[:, 0] if codes is None else out[:, 0] + (out[:, 1:] * codes).sum(1) / codes.shape[1] ** 0.5
