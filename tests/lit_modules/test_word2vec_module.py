import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from lightning.pytorch.callbacks import LambdaCallback

from data_modules.text import benchmarks
from data_modules.text.corpus import CorpusDataModule
from lit_modules.word2vec.module import Word2Vec
from lit_modules.word2vec.vectors import WordVectors
from tests.helpers.data import write_topics
from tests.helpers.training import stock_trainer

every_kernel = pytest.mark.parametrize(
    ("objective", "device"),
    [
        ("negative", "cpu"),
        ("hierarchical", "cpu"),
        ("softmax", "cpu"),
        pytest.param("negative", "cuda", marks=pytest.mark.real_gpu),
    ],
)


@pytest.fixture(autouse=True)
def colliding_threads():
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)


def fit(path, device="cpu", epochs=3, subsample=0, **settings):
    data = CorpusDataModule(path, subsample=subsample, min_count=1)
    model = Word2Vec(**data.shape, **{"dim": 8} | settings)
    trainer = stock_trainer(accelerator=device, max_epochs=epochs, log_every_n_steps=1)
    trainer.fit(model, datamodule=data)
    return model, trainer.callback_metrics["train/loss"].item()


@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
@every_kernel
def test_words_of_one_topic_become_neighbours(architecture, objective, device, tmp_path):
    model, _ = fit(write_topics(tmp_path / "x.txt"), device, architecture=architecture, objective=objective, dim=5)
    vectors = model.vectors
    assert all(
        near[0] == word[0] for row, word in enumerate(vectors.words) for near, _ in vectors.nearest([row], count=3)
    )
    assert not model.inputs[:, 5:].any()


@every_kernel
@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.02, 0.009, 0.001]])
@pytest.mark.parametrize(("window", "negatives"), [(5, 5), (40, 50)])
def test_tiny_and_skewed_vocabularies_reach_the_known_optimum(
    objective, device, architecture, shares, window, negatives, tmp_path
):
    """The words are independent, so no model can beat their frequencies."""
    words = np.random.default_rng(0).choice(list("abcd"[: len(shares)]), 100_000, p=shares)
    (tmp_path / "x.txt").write_text(" ".join(words))
    settings = {"objective": objective, "architecture": architecture, "window": window, "negatives": negatives}
    model, loss = fit(tmp_path / "x.txt", device, **settings)
    p = np.array(shares)
    kq = negatives * p**0.75 / sum(p**0.75)
    best = sum(p * np.log(1 + kq / p) + kq * np.log(1 + p / kq)) if objective == "negative" else -sum(p * np.log(p))
    assert loss == pytest.approx(best, abs=0.03, rel=0.03)
    assert max(model.inputs.abs().max(), model.outputs.abs().max()) < 20


def test_the_rate_falls_in_a_line_to_the_runs_end(tmp_path):
    data, rates = CorpusDataModule(write_topics(tmp_path / "x.txt")), []
    model = Word2Vec(**data.shape, lr=0.04)

    def watch(*_):
        model._learn = model._learn_outputs = lambda *arguments: rates.extend(arguments[3]) or torch.ones(2)

    stock_trainer(max_steps=4, callbacks=LambdaCallback(on_train_epoch_start=watch)).fit(model, datamodule=data)
    assert rates == pytest.approx([0.04, 0.03, 0.03, 0.02, 0.02, 0.01, 0.01, 0.04e-4])


def test_neighbours_and_scores_are_gensims(tmp_path):
    random, words = np.random.default_rng(0), [f"w{number}" for number in range(30)]
    ours, gensim = WordVectors(words, random.normal(size=(30, 3)).astype(np.float32)), KeyedVectors(3)
    gensim.add_vectors(words, ours.vectors)
    theirs = gensim.most_similar(["w1", "w2"], ["w3"], topn=5)
    assert ours.nearest([1, 2], [3], 5) == [(word, pytest.approx(cosine, abs=1e-6)) for word, cosine in theirs]

    def some(count):
        return " ".join(f"W{number}" for number in random.choice(33, count, replace=False))

    (tmp_path / "analogies.txt").write_text(": all\n" + "".join(f"{some(4)}\n" for _ in range(900)))
    (tmp_path / "pairs.txt").write_text("".join(f"{some(2)} {random.integers(5)}\n" for _ in range(90)))
    tests = benchmarks.read(str(tmp_path))
    assert (
        ours.score(tests["analogies"])["accuracy"] == gensim.evaluate_word_analogies(tmp_path / "analogies.txt")[0] > 0
    )
    _, spearman, unknown = gensim.evaluate_word_pairs(tmp_path / "pairs.txt", " ")
    assert ours.score(tests["pairs"]) == pytest.approx(
        {"spearman": spearman[0], "coverage": 1 - unknown / 100}, abs=1e-4
    )
    assert ours.score([("no", "such", 1.0)]) == {"coverage": 0}
