"""Looking after runs, and what MLflow's pages are given of them."""

import io

import mlflow
import pytest
from rich.console import Console

import pipelines
from pipelines import UsageError
from pipelines.tracking import catalog
from pipelines.tracking.store import Store
from pipelines.training import callbacks
from tests.helpers.processes import started, tercet
from tests.helpers.runs import training_run
from tests.helpers.training import tiny, write_pipeline


def test_a_live_run_shows_its_progress_and_stops_with_a_checkpoint(tmp_path):
    layers = tiny("sequences", tmp_path, "trainer.max_steps=1000000", "trainer.log_every=5")
    with started("train", *layers) as process:
        run = training_run(past_step=20)
        (entry,) = pipelines.runs()
        assert (20 < entry["step"] < entry["steps"], entry["seconds_left"] > 60) == (True, True)
        assert entry["rate"].endswith("sequences/s")
        with pytest.raises(UsageError, match="still alive"):
            pipelines.delete(run.id)
        assert (pipelines.stop(run.id), process.wait(60)) == ("KILLED", 75)
    steps = run.result().steps
    assert pipelines.resume(run.id, f"trainer.max_steps={steps + 50}").status == "FINISHED"
    log = tercet("logs", run.id, "--follow").stdout
    assert (
        log.index("Holding out") < log.index(f"KILLED at step {steps}") < log.index("Resuming") < log.index("FINISHED")
    )


def test_deleting_asks_frees_the_disk_and_spares_what_is_needed(tmp_path, home):
    result = pipelines.run_pipeline(write_pipeline(tmp_path))
    words, first, second = (run.run_id for run in result.runs)
    with pytest.raises(UsageError, match=r"needs run .* as model\.vectors"):
        pipelines.delete(words)
    client = Store.current().client
    client.create_registered_model("kept")
    client.create_model_version("kept", f"runs:/{first}/model", first)
    with pytest.raises(UsageError, match="version 1 of the registered model kept"):
        pipelines.delete(result.run_id)
    assert tercet("delete", second, input="n\n").stdout.strip() == "Kept."
    assert "--yes" in tercet("delete", second, input="").stderr

    assert pipelines.delete(second) == [second]
    assert {each for group in pipelines.compare(result.run_id).groups for each in group.run_ids} == {words, first}
    client.delete_registered_model("kept")
    assert len(pipelines.delete(result.run_id)) == 3
    assert pipelines.runs() == client.search_logged_models(["1"]) == []
    assert not [
        path for path in home.rglob("*") if path.suffix in (".ckpt", ".png", ".jsonl") and "cache" not in path.parts
    ]


def test_mlflows_pages_get_the_pictures_the_model_and_the_data_with_no_second_copy(tmp_path, home, monkeypatch):
    run = catalog.find(pipelines.train(*tiny("gan", tmp_path, "trainer.eval_every=10")).run_id)
    store = Store.current()
    tracked = store.client.get_run(run.id)
    names = [each.path for each in store.client.list_artifacts(run.id, "images")]
    assert sorted(name.split("+")[2] for name in names if name.startswith("images/samples+step+")) == [
        "10",
        "10",
        "20",
        "20",
    ]
    assert (tracked.data.tags["mlflow.loggedImages"], tracked.data.tags["mlflow.source.name"]) == ("true", "tercet gan")
    assert tracked.inputs.dataset_inputs[0].dataset.name == "images.npy"

    (model,) = store.client.search_logged_models([tracked.info.experiment_id])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    assert mlflow.pyfunc.load_model(model.model_uri).predict({"seed": [0]}).shape == (1, 32, 32, 3)
    copies = list(home.rglob("weights.ckpt"))
    assert (len(copies), len({path.stat().st_ino for path in copies})) == (3, 1)


def test_the_bar_is_whole_at_80_columns(tmp_path, monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, width=80, color_system=None)
    monkeypatch.setattr(callbacks, "console", terminal)
    pipelines.train(*tiny("gan", tmp_path))
    last = terminal.file.getvalue().rpartition("\x1b[2K")[2].splitlines()[0]
    assert last.startswith("━" * 14 + " Step 20/20  d_loss")
    assert len(last) <= 80
    assert last.rstrip()[-4] == "."  # it ends in a whole figure
