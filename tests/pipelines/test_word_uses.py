"""word2vec beyond one pass over prose: threads that repeat, subwords, updates, lists and texts' vectors."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import ft_ngram_hashes, load_facebook_vectors
from hypothesis import given
from hypothesis import strategies as st

import pipelines
from data_modules.errors import DataError
from data_modules.text.corpus import CorpusDataModule
from data_modules.text.lists import as_list
from lit_modules.subwords import Hashing
from pipelines import UsageError
from pipelines.tracking import catalog
from tests.helpers.data import write_topics
from tests.helpers.runs import stopped_run
from tests.helpers.training import tiny

SUBWORDS = ["model.subwords=true", "model.buckets=5000", "model.shortest_gram=2", "trainer.max_steps=60"]


def served(run_id, **columns):
    return mlflow.pyfunc.load_model(catalog.find(run_id).artifacts / "model").predict(pd.DataFrame(columns))


@pytest.mark.parametrize("setting", ["model.architecture=cbow", "model.objective=hierarchical", "model.subwords=true"])
def test_threads_repeat_and_resume(setting, tmp_path, monkeypatch):
    layers = tiny("word2vec", tmp_path, setting, "trainer.threads=2")
    write_topics(tmp_path / "corpus.txt", 60_000)
    first = pipelines.train(*layers)
    assert pipelines.resume(stopped_run(monkeypatch, layers, 7).id).weights_sha256 == first.weights_sha256
    assert pipelines.train(*layers, "trainer.threads=1").weights_sha256 != first.weights_sha256
    assert all(word[0] == "c" for word, _ in pipelines.nearest(first.run_id, "c0", count=9))


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=9), max_size=4), st.integers(2, 4))
def test_n_grams_are_hashed_as_fasttext_does(words, shortest):
    owners, buckets = Hashing(shortest, 5, 1000).grams(words)
    for at, word in enumerate(words):
        assert sorted(buckets[owners == at]) == sorted(ft_ngram_hashes(word, shortest, 5, 1000))


def test_subwords_give_any_word_a_vector_everywhere(tmp_path):
    run_id = pipelines.train(*tiny("word2vec", tmp_path, *SUBWORDS)).run_id
    assert all(word[0] == "b" for word, _ in pipelines.nearest(run_id, "B77", count=5))
    words = ["a1", "b77", "naïve"]
    ours = np.array([pipelines.vectors(run_id).vector(word) for word in words])
    pipelines.export(run_id, tmp_path / "x.bin")
    assert load_facebook_vectors(tmp_path / "x.bin")[words] == pytest.approx(ours, abs=1e-6)
    assert served(run_id, word=words) == pytest.approx(ours)

    rows = [(f"{topic}{number} {topic}1{number}", topic) for topic in "ab" for number in range(10, 90)]
    layers = ["bilstm/classify", {"data.train": rows}, f"model.vectors={run_id}", "model.linear=false"]
    classifier = pipelines.train(*layers, "model.hidden=8", "trainer.max_steps=60").run_id
    for copies in (1, 40):  # many texts take another path
        answers = pipelines.predictor(classifier).predict(["a777", "B888"] * copies)
        assert [row["label"] for row in answers] == ["a", "b"] * copies
    with pytest.raises(UsageError, match="spells unknown words"):
        pipelines.export(classifier, tmp_path / "x.onnx")


@pytest.mark.parametrize("source", ["run", "file"])
def test_an_update_adds_words_and_keeps_the_absent_ones_comparable(source, tmp_path, monkeypatch):
    layers = tiny("word2vec", tmp_path, "trainer.max_steps=60")
    init = first = pipelines.train(*layers).run_id
    if source == "file":
        pipelines.export(first, init := tmp_path / "first.vec")
    later = write_topics(tmp_path / "later.txt")
    later.write_text(later.read_text().replace("a0", "anew"))
    layers += [f"data.train={later}", f"init={init}"]
    update = pipelines.train(*layers)
    assert np.array_equal(pipelines.vectors(update.run_id).vector("a0"), pipelines.vectors(first).vector("a0"))
    neighbours = [word for word, _ in pipelines.nearest(update.run_id, "a0")]
    assert sorted(neighbours) == [*(f"a{number}" for number in range(1, 10)), "anew"]
    assert pipelines.resume(stopped_run(monkeypatch, layers, 3).id).weights_sha256 == update.weights_sha256
    with pytest.raises(UsageError, match=r"set model\.dim=8"):
        pipelines.train(*layers, "model.dim=9")


BASKETS = [["Whole Milk", "SKU-1/b", "007"], ["sku-1/B", "it's, 50%", "e\u0301\\n", "007"]]


@pytest.mark.parametrize("form", ["python", "jsonl", "parquet", "csv", "numpy", "separated"])
def test_ids_in_lists_stay_as_they_are(form, tmp_path):
    table, settings = pd.DataFrame({"customer": ["Ann", "Bo"], "basket": BASKETS}), {}
    source = tmp_path / f"x.{form}"
    if form == "python":
        source = BASKETS
    elif form == "jsonl":
        table.to_json(source, orient="records", lines=True)
    elif form == "parquet":
        table.to_parquet(source)
    elif form == "separated":
        (source := tmp_path / "x.txt").write_text("".join(" | ".join(each) + "\n" for each in BASKETS), "utf-8")
        settings = {"separator": "|"}
    else:
        table.assign(basket=list(map(np.array if form == "numpy" else list, BASKETS))).to_csv(
            source := tmp_path / "x.csv"
        )
    shape = CorpusDataModule(source, min_count=1, **settings).shape
    assert shape["words"] == list(dict.fromkeys(["007", *BASKETS[0], *BASKETS[1]]))


@pytest.mark.parametrize("written", ["[10, 20, 3]", "[10,20,3]", "[10 20  3]"])
def test_numbers_in_a_written_list_are_its_ids(written):
    assert as_list(written) == ["10", "20", "3"]


def test_a_list_among_texts_is_text_and_a_text_among_lists_is_named(tmp_path):
    (tmp_path / "x.csv").write_text("text\n[1]\n[deleted]\nSee this\n")
    assert CorpusDataModule(tmp_path / "x.csv", min_count=1).shape["words"] == ["1", "deleted", "see", "this"]
    (tmp_path / "y.csv").write_text("items\n" + '"[1, 2]"\n' * 300 + "oops\n")
    with pytest.raises(DataError, match="line 302: 'oops' is no list"):
        CorpusDataModule(tmp_path / "y.csv").prepare_data()


def test_baskets_train_with_the_whole_list_as_the_window(tmp_path):
    random = np.random.default_rng(0)
    baskets = [(10 * random.integers(4) + random.permutation(10)[:4]).tolist() for _ in range(5000)]
    baskets[:5] = [["whole milk", 1, 2]] * 5
    run_id = pipelines.train("word2vec/skipgram", {"data.train": baskets}, "model.window=all", "model.dim=8").run_id
    assert {word for word, _ in pipelines.nearest(run_id, "20", count=9)} == set(map(str, range(21, 30)))
    vectors = pipelines.vectors(run_id)
    assert (vectors.vector("whole milk") is None, vectors.vector("Whole Milk") is None) == (False, True)
    assert served(run_id, words=[["whole milk", "3"]])[0] == pytest.approx(vectors.text_vector(["whole milk", 3]))
    pipelines.export(run_id, tmp_path / "x.txt")
    assert "whole_milk" in KeyedVectors.load_word2vec_format(tmp_path / "x.txt")


def test_a_texts_vector_is_gensims_mean_of_its_words(tmp_path):
    run_id = pipelines.train(*tiny("word2vec", tmp_path)).run_id
    pipelines.export(run_id, tmp_path / "x.txt")
    expected = KeyedVectors.load_word2vec_format(tmp_path / "x.txt").get_mean_vector(["a1", "b2"])
    assert pipelines.vectors(run_id).text_vector("A1, unheard b2!") == pytest.approx(expected, abs=1e-6)
    assert served(run_id, text=["A1, unheard b2!", ""]) == pytest.approx(np.array([expected, 0 * expected]), abs=1e-6)
