import numpy as np
import pytest
import torch

from lit_modules.bilstm.letters import SPREAD, LetterConvolution
from lit_modules.bilstm.lexicon import LETTERS, Lexicon
from lit_modules.bilstm.module import BiLSTM
from tests.lit_modules.test_bilstm_module import data_for


def letters_of(*words):
    lexicon = Lexicon({}, 1, 10, [], frozen=False, with_letters=True)
    return torch.from_numpy(lexicon.describe(words)[1:, LETTERS])


def test_a_word_keeps_its_case_and_both_of_its_ends():
    words = ["international-ly", "internXXXXXXXnal-ly", "International-ly", "international-lo", "東京", "京東", ""]
    long, same_ends, *others = map(tuple, letters_of(*words).tolist())
    assert long == same_ends
    assert len({long, *others}) == len(words) - 1


def test_each_filter_gives_its_strongest_answer_to_three_letters():
    torch.manual_seed(0)
    layer = LetterConvolution(5)
    letters = letters_of("a", "Paris", "unputdownable")
    padded = torch.nn.functional.pad(layer.letters.weight[letters], (0, 0, 1, 1))
    windows = padded.unfold(1, 3, 1)  # word, place, dimension, offset
    answers = torch.einsum("wpdo,fdo->wpf", windows, layer.filters.weight) + layer.filters.bias
    torch.testing.assert_close(layer(letters[None])[0], SPREAD * answers.amax(1).tanh())


def test_a_convolution_that_is_asked_for_applies_or_is_refused(tmp_path):
    shape = data_for("tag", tmp_path).shape | {"attention": "none"}
    vectors = ["so", "too"], np.eye(2, dtype=np.float32)
    assert BiLSTM(**shape, pretrained=vectors, characters="convolution").network.letters is not None
    with pytest.raises(ValueError, match="character_dim over 0"):
        BiLSTM(**shape, characters="convolution", character_dim=0)
    without = BiLSTM(**shape, characters="auto", character_dim=0)
    assert BiLSTM(**without.hparams).network.letters is None
