import numpy as np
import pytest
from gensim.models import KeyedVectors
from PIL import Image

import pipelines
from pipelines import UsageError
from pipelines.tracking.store import Store
from tests.helpers.data import write_topics
from tests.helpers.processes import tercet, tercet_json
from tests.helpers.runs import curves
from tests.helpers.training import tiny


def test_train_look_up_evaluate_and_export(tmp_path, home):
    (tmp_path / "pairs.txt").write_text("a1 a2 9\nB1 b2 9\na1 b1 1\nb2 c2 1\nno such 5\n")
    layers = tiny("word2vec", tmp_path, "name=w", "data.tokenizer=spaces", "trainer.max_steps=60")
    with (tmp_path / "corpus.txt").open("a", encoding="utf-8") as corpus:
        corpus.write("naïve $x$ =1+1 \\frac{ 花\n" * 5)
    result = pipelines.train(*layers, f"data.benchmarks={tmp_path / 'pairs.txt'}")
    assert result.metrics["test/pairs/coverage"] == 0.8
    assert result.metrics["test/pairs/spearman"] == pytest.approx(0.894, abs=0.001)  # the most that the ties allow
    assert result.metrics["train/words_per_second"] > 0
    client = Store.current().client
    assert {"map.png", "neighbours.txt"} <= {artifact.path for artifact in client.list_artifacts(result.run_id)}
    assert Image.open(home / result.run_id / "artifacts" / "map.png").size == (1200, 900)

    trained = pipelines.load("w").vectors
    for name in ("x.bin", "x.txt"):
        assert tercet("export", "w", "--out", tmp_path / name).returncode == 0
        loaded = KeyedVectors.load_word2vec_format(tmp_path / name, binary=name == "x.bin")
        assert (loaded.index_to_key, np.array_equal(loaded.vectors, trained.vectors)) == (trained.words, True)
    found = tercet_json("nearest", "w", "A1", "b1", "--minus", "a2", "--count", 3)["nearest"]
    assert [entry["word"] for entry in found] == [word for word, _ in loaded.most_similar(["a1", "b1"], ["a2"], 3)]
    unknown = tercet("nearest", "w", "naive")
    assert (unknown.returncode, "Close spellings: naïve" in unknown.stderr) == (2, True)

    (tmp_path / "more.txt").write_text("a1 a2 1\na1 b1 9\n")
    assert pipelines.evaluate("w", f"data.benchmarks={tmp_path / 'more.txt'}")["test/more/spearman"] == pytest.approx(
        -1
    )
    assert curves(result.run_id)["test/more/coverage"] == [(60, 1.0)]
    with pytest.raises(UsageError, match="is no GAN"):
        pipelines.sample("w")


def test_a_lock_free_run_is_marked_and_reproduced_by_its_scores(tmp_path):
    layers = tiny("word2vec", tmp_path, "deterministic=false", "trainer.threads=4", "trainer.max_steps=40")
    write_topics(tmp_path / "corpus.txt", 60_000)
    original = pipelines.train(*layers)
    assert Store.current().client.get_run(original.run_id).data.tags["tercet.repeatable"] == "false"
    assert pipelines.reproduce(original.run_id).reproduced
    (tmp_path / "corpus.txt").write_text("x y z " * 50_000)
    changed = pipelines.reproduce(original.run_id)
    assert (changed.reproduced, [line.split(":")[0] for line in changed.differences]) == (False, ["data", "scores"])


def test_two_ranks_learn_as_one_does(tmp_path):
    layers = tiny("word2vec", tmp_path, "trainer.max_steps=48", "trainer.log_every=16")
    write_topics(tmp_path / "corpus.txt", 9000)
    one, two = (pipelines.train(*layers, f"trainer.devices={devices}") for devices in (1, 2))
    assert two.metrics["train/loss"] == pytest.approx(one.metrics["train/loss"], rel=0.02)
    assert all(word[0] == "c" for word, _ in pipelines.nearest(two.run_id, "c0", count=9))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.buckets=9", "needs model.subwords=true"),
        ("model.objective=softmax", "set data.max_vocabulary"),
        ("data.encoding=utf9", "no such encoding"),
    ],
)
def test_mistakes(override, message, tmp_path):
    layers = tiny("word2vec", tmp_path, override, "data.min_count=1")
    (tmp_path / "corpus.txt").write_text(" ".join(map(str, range(10_001))))
    with pytest.raises(UsageError, match=message):
        pipelines.train(*layers)


@pytest.mark.slow
def test_the_quick_preset_finds_sensible_neighbours():
    run = pipelines.train("word2vec/quick").run_id
    assert {"blue", "green"} <= {word for word, _ in pipelines.nearest(run, "red")}
    assert "columns" in {word for word, _ in pipelines.nearest(run, "rows")}
