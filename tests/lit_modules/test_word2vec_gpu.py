"""Without a GPU these run in Triton's interpreter, which checks the arithmetic but not the concurrency."""

import math

import pytest
import torch

from lit_modules.word2vec.frequencies import Frequencies
from lit_modules.word2vec.settings import Word2VecSettings
from tests.word2vec_reference import descend, random_tables

pytest.importorskip("triton")
from lit_modules.word2vec.gpu import GPULearner

TILE = 32
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def learner(counts, **settings):
    return GPULearner(Word2VecSettings(**settings), Frequencies(torch.as_tensor(counts, device=DEVICE), 0, 0.75))


def tile_predictions(tile, size, words, documents, reach, noise, cbow, negatives):
    for at in range(tile * size, min(len(words), (tile + 1) * size)):
        others = range(max(0, at - reach[at]), min(len(words), at + reach[at] + 1))
        near = [words[other] for other in others if other != at and documents[other] == documents[at]]
        against = [(row, -1, negatives / len(noise[tile])) for row in noise[tile]]
        if cbow and near:
            yield near, [(words[at], 1, 1.0), *against]
        elif not cbow:
            yield from (([words[at]], [(other, 1, 1.0), *against]) for other in near)


@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
@pytest.mark.parametrize(("dim", "window", "negatives"), [(5, 1, 1), (100, 5, 5), (20, 30, 17), (8, 60, 2)])
def test_the_kernel_is_damped_gradient_descent_on_each_tile(architecture, dim, window, negatives):
    torch.manual_seed(0)
    learn = learner(range(50, 0, -1), architecture=architecture, window=window, negatives=negatives)
    size = (2 * learn.tile + 11,)
    text = torch.randint(50, size), (torch.rand(size) < 0.1).cumsum(0), torch.randint(1, window + 1, size)
    text = [part.int() for part in (*text, torch.randint(50, (3, learn.noise_words)))]

    expected, loss, count = random_tables(50, dim), 0, 0
    for tile, rate in enumerate([0.03, 0.02, 0.01]):
        predictions = list(
            tile_predictions(tile, learn.tile, *(part.tolist() for part in text), architecture == "cbow", negatives)
        )
        start, end = tile * learn.tile, (tile + 1) * learn.tile
        own, near = text[0][start:end], text[0][max(0, start - window) : end + window]
        sources, targets = (near, own) if architecture == "cbow" else (own, near)
        repeats = (rows.bincount(minlength=50) for rows in (sources, torch.cat([targets, text[3][tile]])))
        damping = [usual.cpu().minimum(1 / count)[:, None] for usual, count in zip(learn.damping, repeats, strict=True)]
        loss += descend(*expected, predictions, rate, damping)
        count += len(predictions)

    tables = [table.to(DEVICE) for table in random_tables(50, dim)]
    totals = learn.learn(*tables, *(part.to(DEVICE) for part in text), (0.03, 0.0))
    tolerance = 5e-3 if DEVICE == "cuda" else 2e-5  # TF32
    assert totals.tolist() == [pytest.approx(loss, rel=tolerance), count]
    torch.testing.assert_close([table.cpu() for table in tables], expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
def test_a_rare_word_that_fills_tiles_stays_bounded(architecture):
    learn = learner([100] * 1000, architecture=architecture)
    tables = [table.to(DEVICE) for table in random_tables(1000, 16)]
    rows = (torch.arange(1024, device=DEVICE) % 2).int()[None]
    loss, predictions = learn(*tables, rows, (0.05, 0.05), torch.Generator(DEVICE)).tolist()
    assert loss / predictions < 6 * math.log(2)  # that of knowing nothing
    assert tables[0].norm(dim=1).max() < 10


def test_drawn_windows_never_cross_a_document_or_a_row():
    learn = learner([1] * 5, window=2, shrink_window=False)
    tables, random = [table.to(DEVICE) for table in random_tables(5, 8)], torch.Generator(DEVICE)
    rows = torch.tensor([[0, 1, 2, -1, 3, 4], [0, -1, 1, 2, -1, -1]], dtype=torch.int32, device=DEVICE)
    assert learn(*tables, rows, (0.01, 0.01), random)[1] == 6 + 2 + 2
    assert learn(*tables, rows[:0], (0.01, 0.01), random).tolist() == [0, 0]


@pytest.mark.parametrize("counts", [[1, 1, 1], [10000, 100, 10, 1, 1]])
def test_damping_keeps_a_full_gpus_collisions_finite(counts):
    """The worst case, in plain tensors: 264 programs all read the tables before any of them writes."""
    torch.manual_seed(0)
    words, programs = torch.tensor(counts) / sum(counts), 264
    noise = words**0.75 / (words**0.75).sum()
    pairs = programs * TILE * 6 * words[:, None]  # expected predictions in flight, by input word

    def final_loss(factors):
        inputs, outputs = (torch.rand(len(counts), 16) - 0.5) / 8, torch.zeros(len(counts), 16)
        for _ in range(2000):
            scores = inputs @ outputs.T
            steps = 0.05 * pairs * (words * (-scores).sigmoid() - 5 * noise * scores.sigmoid())
            inputs, outputs = inputs + factors[0] * steps @ outputs, outputs + factors[1] * steps.T @ inputs
        softplus = torch.nn.functional.softplus
        return (words[:, None] * (words * softplus(-scores) + 5 * noise * softplus(scores))).sum().item()

    damping = Frequencies(torch.tensor(counts), 0, 0.75).damping(programs * TILE, programs * 22)
    best = (words * (1 + 5 * noise / words).log() + 5 * noise * (1 + words / (5 * noise)).log()).sum().item()
    assert final_loss([factors[:, None] for factors in damping]) == pytest.approx(best, rel=0.02)
    assert not final_loss([1, 1]) < 10 * best


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
def test_integer_moves_give_one_result_in_any_order_of_the_programs(architecture, deterministic, monkeypatch):
    torch.manual_seed(0)
    rows = torch.randint(-1, 20, (1, 7 * TILE), dtype=torch.int32).to(DEVICE)
    launch = GPULearner._launch

    def learnt(order=None, programs=4):
        def one_by_one(self, tables, moves, given, tiles, rates):
            for at in filter(lambda at: at < len(tiles), order):
                launch(self, tables, moves, given, tiles[at : at + 1], rates)

        monkeypatch.setattr(GPULearner, "_launch", one_by_one if order else launch)
        learn = learner([1] * 20, architecture=architecture)
        learn.programs = programs
        tables = [table.to(DEVICE) for table in random_tables(20, 8)]
        learn(*tables, rows, (0.05, 0.02), torch.Generator(DEVICE).manual_seed(1))
        assert not any(moves.any() for moves in learn._moves)
        return tables

    together, in_turn = learnt(), learnt(programs=1)
    for order in ([3, 2, 1, 0], [2, 0, 3, 1]):
        torch.testing.assert_close(learnt(order), together, atol=0, rtol=0)
    torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(learnt(programs=1), in_turn, atol=1e-3 if DEVICE == "cuda" else 1e-5, rtol=0)
