"""A word's vector from its letters, by a convolution and its maximum (Ma and Hovy 2016)."""

from torch import Tensor, nn

from lit_modules.bilstm.lexicon import LETTER_ROWS, PADDING

LETTER_DIM = 24
SPREAD = 0.4  # a little below that of a word's pretrained vector


class LetterConvolution(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.letters = nn.Embedding(LETTER_ROWS, LETTER_DIM, padding_idx=PADDING)
        self.filters = nn.Conv1d(LETTER_DIM, dim, 3, padding=1)

    def forward(self, letters: Tensor) -> Tensor:  # B, T, letters -> B, T, dim
        found = self.filters(self.letters(letters.flatten(0, 1)).mT)
        strongest = found.max(-1).values
        return SPREAD * strongest.tanh().unflatten(0, letters.shape[:2])
