import csv
import gc
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import pytest

import pipelines
from lit_modules.base import Model
from pipelines import UsageError
from pipelines.sweeps.plan import read_plan
from pipelines.tracking import catalog, provenance
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from tests.helpers.data import write_reviews, write_topics
from tests.helpers.processes import started, tercet
from tests.helpers.runs import at_step, contents, training_run
from tests.helpers.servers import free_port
from tests.helpers.training import tiny, write_pipeline


@pytest.fixture
def file(tmp_path):
    return write_pipeline(tmp_path)


def cached(*arguments):
    result = pipelines.run_pipeline(*arguments)
    assert result.status == "FINISHED"
    return [each.cached for each in result.runs]


def test_a_pipeline_is_a_parent_run_that_holds_the_comparison(file, home):
    result, client = pipelines.run_pipeline(file), Store.current().client
    words, first, _ = result.runs
    assert [(each.stage, each.name) for each in result.runs] == [
        ("words", "words"),
        ("labels", "labels-seed=0"),
        ("labels", "labels-seed=1"),
    ]
    assert {client.get_parent_run(each.run_id).info.run_id for each in result.runs} == {result.run_id}
    assert client.get_run(result.run_id).info.status == "FINISHED"
    assert {"comparison.csv", "curves.png"} <= {each.path for each in client.list_artifacts(result.run_id)}
    assert Run(home / first.run_id).record.config["model"]["vectors"] == words.run_id
    with pytest.raises(UsageError, match="is a pipeline"):
        pipelines.resume("mine")


@pytest.mark.slow
def test_a_change_reruns_only_what_depends_on_it(file, tmp_path, monkeypatch):
    one = [file, "labels.seed=0"]
    assert cached(*one) == [False, False]
    assert (cached(*one), len(Run.all())) == ([True, True], 3)
    assert cached(file) == [True, True, False]
    assert cached(*one, "model.hidden=4") == [True, False]
    assert cached(*one, f"words.data.train={shutil.copy(tmp_path / 'corpus.txt', tmp_path / 'moved.txt')}") == [
        True,
        True,
    ]
    write_topics(tmp_path / "corpus.txt", 2000)
    assert cached(*one) == [False, False]

    pipelines.resume("words", "trainer.max_steps=21")
    assert cached(*one) == [True, True]
    Store.current().client.delete_run(pipelines.run_pipeline(*one).runs[1].run_id)
    assert cached(*one) == [True, False]
    monkeypatch.setattr(provenance, "code_hash", lambda _: "edited")
    assert cached(*one) == [False, False]


@pytest.mark.slow
def test_a_finished_pipeline_keeps_its_table_when_a_member_is_trained_again(file):
    first = pipelines.run_pipeline(file)
    before = contents(catalog.on_disk(first.run_id).artifacts)
    Store.current().client.delete_run(first.runs[1].run_id)
    second = pipelines.run_pipeline(file)
    assert (second.run_id != first.run_id, contents(catalog.on_disk(first.run_id).artifacts)) == (True, before)
    assert pipelines.run_pipeline(file).run_id == second.run_id


@pytest.mark.slow
def test_a_refused_resume_leaves_a_run_to_its_pipeline_and_an_altered_one_does_not(file, monkeypatch):
    with monkeypatch.context() as patch:
        at_step(patch, 9, lambda _: signal.raise_signal(signal.SIGTERM))
        (stopped,) = pipelines.run_pipeline(file).runs
    with pytest.raises(UsageError, match="at step 10 already"):
        pipelines.resume("words", "trainer.max_steps=5")
    with monkeypatch.context() as patch:
        at_step(patch, 11, lambda _: signal.raise_signal(signal.SIGTERM))
        assert [(each.run_id, each.steps) for each in pipelines.run_pipeline(file).runs] == [(stopped.run_id, 12)]
    pipelines.resume("words", "trainer.max_steps=15")
    assert pipelines.run_pipeline(file).runs[0].steps == 20


def test_a_file_that_is_replaced_between_runs_leaves_no_result_under_the_old_content(file, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        at_step(patch, 5, lambda model: model.unit == "words" and write_reviews(tmp_path / "reviews.csv", 100))
        assert pipelines.run_pipeline(file, "labels.seed=0").runs[1].data["train"] == 90
    write_reviews(tmp_path / "reviews.csv")
    again = pipelines.run_pipeline(file, "labels.seed=0").runs
    assert ([each.cached for each in again], again[1].data["train"]) == ([True, False], 360)


@pytest.mark.slow
def test_a_failed_point_stops_only_what_needs_it(file):
    done = tercet("run", file, "words.sweep.model.lr=1e30,0.05", "labels.seed=0", "trainer.log_every=1", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (1, "FAILED")
    assert [each["status"] for each in result["runs"]] == ["FAILED", "FINISHED", "FAILED", "FINISHED"]
    assert "no longer finite" in result["runs"][0]["error"]
    assert [len(group.run_ids) for group in pipelines.compare("mine").groups] == [1, 1]


@pytest.mark.slow
def test_a_stopped_pipeline_goes_on_where_it_was_under_ddp(file):
    layers = [
        file,
        "labels.trainer.max_steps=800",
        "labels.trainer.log_every=1",
        "labels.trainer.devices=2",
        "labels.seed=0",
    ]
    with started("run", *layers, "--json") as process:
        run = training_run(past_step=20)
        process.send_signal(signal.SIGTERM)
        stopped = json.loads(process.communicate(timeout=120)[0])
    assert (process.returncode, stopped["status"]) == (75, "KILLED")
    result = pipelines.run_pipeline(*layers)
    assert (result.run_id, result.status) == (stopped["run_id"], "FINISHED")
    assert [(each.cached, each.steps) for each in result.runs] == [(True, 20), (False, 800)]
    assert result.runs[1].run_id == run.id


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("labels.model.hiden=3", "In stage labels: There is no setting model.hiden. Did you mean model.hidden"),
        ("model.hiden=3", "No stage has a setting model.hiden. Did you mean model.hidden"),
        ("labels.sweep.model.encoder=lstm,gru", "In stage labels: model.encoder=gru"),
        ("labels.sweep.seed=1,1", "list of different values"),
        ("labels.model.vectors=stage:word", "earlier word2vec stage. Did you mean words"),
        ("labels.data.train=missing.csv", "there is no missing.csv"),
        ("data.label_column=stars", "Name one in data.label_column"),
        ("model.attention=positions", "model.attention must be one of"),
        ("words.sweep.seed=0,5", "sweeps seeds too, but not 1"),
    ],
)
def test_the_whole_file_is_checked_before_anything_trains(override, message, file):
    with pytest.raises(UsageError, match=message):
        pipelines.run_pipeline(file, override)
    assert not Run.all()


def test_a_signal_that_comes_as_a_run_ends_still_stops_the_pipeline(file, monkeypatch):
    monkeypatch.setattr("pipelines.training.mlflow_model.log_model", lambda *_: signal.raise_signal(signal.SIGTERM))
    result = pipelines.run_pipeline(file)
    assert (result.status, [each.status for each in result.runs]) == ("KILLED", ["FINISHED"])


def test_overrides_are_one_layer_and_paths_are_told_apart(file):
    limits = ["trainer.max_steps=5", "trainer.max_epochs=2"]
    points = read_plan(file, [*limits, "words.sweep.data.train=a/x/t.txt,a/y/t.txt"]).points[:2]
    assert [point.config.name for point in points] == ["words-train=x/t.txt", "words-train=y/t.txt"]
    assert (points[0].config.trainer.max_steps, points[0].config.trainer.max_epochs) == (5, 2)


def test_sweeps_fan_out_over_their_inputs_and_pair_up_seeds(file):
    points = read_plan(file, ["words.sweep.model.dim=4,8", "words.sweep.seed=0,1"]).points[4:]
    assert {point.config.name: point.needs.config.name for point in points} == {
        f"labels-dim={dim}-seed={seed}": f"words-dim={dim}-seed={seed}" for dim in (4, 8) for seed in (0, 1)
    }


@pytest.mark.parametrize(("name", "runs"), [("quick", 3), ("ladder", 21), ("losses", 6), ("folds", 5)])
def test_the_shipped_pipelines(name, runs):
    assert len({point.config.name for point in read_plan(f"pipelines/{name}", []).points}) == runs


def test_compare_groups_seeds_and_shows_what_differs(file):
    result = pipelines.run_pipeline(file, "labels.sweep.model.encoder=softmax,rnn", "name==1+1")
    comparison = pipelines.compare(result.run_id)
    _, softmax, rnn = comparison.groups
    assert (softmax.settings, rnn.settings) == ({"model.encoder": "softmax"}, {"model.encoder": "rnn"})
    losses = [each.metrics["val/loss"] for each in result.runs if "rnn" in each.name]
    assert vars(rnn.metrics["val/loss"]) == pytest.approx({"mean": mean(losses), "std": stdev(losses)})
    assert f"{mean(losses):.3f} ± {stdev(losses):.3f}" in comparison.as_table(["val/loss"])
    row = list(csv.DictReader(comparison.as_csv().splitlines()))[2]
    assert (row["runs"], row["model.encoder"], float(row["val/loss.mean"])) == ("2", "rnn", pytest.approx(mean(losses)))
    assert all(each.run_id in comparison.link for each in result.runs)


@pytest.mark.parametrize("changed", ["reviews.csv", "test.csv"])
def test_runs_on_changed_data_are_no_repeats(changed, tmp_path):
    layers = tiny("bilstm", tmp_path, "trainer.max_steps=1")
    layers.append(f"data.test={write_reviews(tmp_path / 'test.csv', 9)}")
    first = pipelines.train(*layers)
    write_reviews(tmp_path / changed, seed=1)
    groups = pipelines.compare(first.run_id, pipelines.train(*layers, "seed=1").run_id).groups
    assert [list(group.settings) for group in groups] == [["data"], ["data"]]


def test_folds_make_an_ensemble(tmp_path):
    test = write_reviews(tmp_path / "test.csv", 30, seed=1)
    result = pipelines.run_pipeline(
        "pipelines/folds", *tiny("bilstm", tmp_path)[1:], "data.folds=2", f"data.test={test}"
    )
    (group,) = pipelines.compare("pipelines/folds").groups
    assert group.metrics["fold/f1"].mean == pytest.approx(mean(each.metrics["fold/f1"] for each in result.runs))

    ids = [each.run_id for each in result.runs]
    a, b, both = (
        [row["probabilities"]["good"] for row in pipelines.predict(run, test)] for run in [*ids, ",".join(ids)]
    )
    np.testing.assert_allclose(both, np.mean([a, b], 0), atol=2e-6)
    right = [row["label"] == row["input_label"] for row in pipelines.predict("pipelines/folds", test)]
    assert pipelines.evaluate("pipelines/folds")["test/accuracy"] == pytest.approx(np.mean(right))


@pytest.mark.slow
def test_the_printed_link_opens_the_comparison(file, tmp_path):
    if not shutil.which("chromium") and not os.environ.get("TERCET_REQUIRE_CHROMIUM"):
        pytest.skip("needs chromium")
    result, port = pipelines.run_pipeline(file), free_port()
    options = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = ["chromium", *options.split(), only_loopback, f"--user-data-dir={Path(tmp_path, 'browser')}"]
    with started("ui", "--port", port) as ui:
        try:
            assert ui.stdout.readline().startswith("http://127.0.0.1")
            link = tercet("compare", file, "--port", port).stdout.split()[-1]
            for budget in (20_000, 60_000, 120_000):  # of the page's own clock, which a busy machine may use up
                command = [*browser, f"--virtual-time-budget={budget}", link]
                page = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
                if "best_val/f1" in page:
                    break
        finally:
            ui.terminate()
            ui.wait(60)
    for expected in ("Comparing 3 Runs", "best_val/f1", "train/loss", *(each.name for each in result.runs)):
        assert expected in page


def test_a_finished_runs_model_is_freed(file):
    def models():
        return sum(issubclass(type(each), Model) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = models()
        pipelines.run_pipeline(file)
        assert models() == before
    finally:
        gc.enable()


def test_a_stage_locates_its_models_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stage = {"preset": "gan/dcgan", "data.train": tiny("gan", tmp_path)[1].split("=")[1], "trainer.max_steps": 1}
    stage |= {"data.batch_size": 8, "model": {"width": 4, "features": "none", "features_folder": "weights"}}
    Path("one.yaml").write_text(json.dumps({"stages": {"gan": stage}}))
    pipelines.run_pipeline("one.yaml")
    (trained,) = (run.record.config for run in Run.all() if run.record.config["kind"] == "gan")
    assert trained["model"]["features_folder"] == str(tmp_path / "weights")
