"""gan/auto: what it chooses, and that a run keeps to its choices."""

import json
import os

import numpy as np
import pytest
import torch

import pipelines
from lit_modules.gan import resnet
from pipelines.cli import display
from pipelines.cluster.devices import for_this_machine
from pipelines.config.merging import flatten
from pipelines.tracking import catalog
from pipelines.training import lifecycle
from tests.helpers.data import pictures, write_resnet
from tests.helpers.processes import tercet
from tests.helpers.runs import at_step, stopped_run, tags
from tests.helpers.servers import web_server

SMALL = ["model.width=4", "data.batch_size=8", "model.score_samples=8", "trainer.max_steps=6", "trainer.threads=1"]


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """The files that the Hub has."""
    files = [write_resnet(tmp_path / "resnet") / "model.safetensors"]

    def download(*_, **__):
        if not files:
            raise ConnectionError("no network")
        return files[0]

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    resnet.stored_weights.cache_clear()
    yield files
    resnet.stored_weights.cache_clear()


def auto(folder, *overrides, count=40, size=32):
    np.save(path := folder / f"{count}-{size}.npy", pictures(count, size))
    return ["gan/auto", f"data.train={path}", "trainer.accelerator=cpu", *overrides]


def chosen(*layers):
    return lifecycle.prepare(for_this_machine(pipelines.load_config(*layers)))[0]


def settings(result):
    return flatten(catalog.find(result.run_id).record.config)


def test_the_length_follows_the_data_and_the_device(tmp_path, capsys):
    def steps(*overrides, count=3000, size=32):
        layers = auto(tmp_path, "trainer.threads=1", "trainer.precision=32", *overrides, count=count, size=size)
        return chosen(*layers).trainer.max_steps

    usual = steps()
    assert f"{usual:,} steps should take about 15 min" in capsys.readouterr().err
    assert steps("trainer.threads=2") > usual > steps(size=64) > steps("data.image_size=128", count=200)
    assert steps("data.batch_size=32") == pytest.approx(usual / 2, abs=100)
    assert steps(count=10) < usual
    assert steps("trainer.max_steps=77") == 77
    assert chosen(*auto(tmp_path, "trainer.devices=2")).data.batch_size == 32


def test_what_the_user_sets_stays_and_the_rest_suits_it(tmp_path):
    config = chosen(*auto(tmp_path, "model.loss=hinge", "model.width=6", "trainer.max_epochs=2"))
    assert (config.model.loss, config.model.width, config.model.augment) == ("hinge", 6, True)
    assert (config.trainer.max_steps, config.trainer.max_epochs, config.open_keys) == (None, 2, set())
    with pytest.raises(pipelines.UsageError, match=r"model\.gamma has no effect with model\.loss=moments"):
        chosen(*auto(tmp_path, "model.gamma=1"))


def test_printed_settings_stay_open(tmp_path):
    config = pipelines.load_config("gan/auto", "model.width=8")
    (tmp_path / "all.yaml").write_text(display.annotated(config))
    assert pipelines.load_config(tmp_path / "all.yaml").open_keys == config.open_keys
    assert config.open_keys & {"model.width", "model.loss"} == {"model.loss"}


def test_it_records_its_choices_and_resumes_extends_and_reproduces_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_modules.gan.players.FIRST_MEASURED", 2)
    monkeypatch.setattr("lit_modules.gan.players.MEASURE_EVERY", 4)
    layers = auto(tmp_path, *SMALL, "model.flip=true")
    whole = pipelines.train(*layers)
    assert "model.loss=moments" in tags(whole.run_id)["tercet.chosen"]
    assert "auto" not in settings(whole).values()
    assert pipelines.resume(stopped_run(monkeypatch, layers, 3).id).weights_sha256 == whole.weights_sha256
    half = pipelines.train(*layers, "trainer.max_steps=1")
    assert pipelines.resume(half.run_id, "trainer.max_steps=6").weights_sha256 == whole.weights_sha256
    assert pipelines.reproduce(whole.run_id).identical
    assert np.isfinite(pipelines.equilibrium(whole.run_id, count=8).payoffs).all()


def test_without_the_weights_it_takes_another_recipe_and_keeps_to_it(tmp_path, monkeypatch, capsys, hub):
    weights, layers = hub.pop(), auto(tmp_path, *SMALL)
    stopped = stopped_run(monkeypatch, layers, 3)
    assert "needs no pretrained weights" in capsys.readouterr().err
    hub.append(weights)
    resumed = pipelines.resume(stopped.id)
    assert (settings(resumed)["model.loss"], settings(resumed)["model.features"]) == ("non_saturating", "random")
    assert pipelines.reproduce(resumed.run_id).identical

    pretrained = pipelines.train(*layers)
    hub.clear()
    resnet.stored_weights.cache_clear()
    with pytest.raises(ValueError, match=r"Set model\.resnet_folder"):
        pipelines.reproduce(pretrained.run_id)
    assert pipelines.sample(pretrained.run_id, 1).shape == (1, 32, 32, 3)
    assert pipelines.reproduce(pretrained.run_id, f"model.resnet_folder={weights.parent}").identical


def test_a_pipelines_stopped_stage_keeps_its_recipe(tmp_path, monkeypatch, hub):
    preset, *given = auto(tmp_path, *SMALL)
    stage = {"preset": preset} | dict(setting.split("=") for setting in given)
    stages = {"first": stage, "second": stage | {"init": "stage:first"}}
    (file := tmp_path / "mine.yaml").write_text(json.dumps({"stages": stages}))
    weights = hub.pop()
    with monkeypatch.context() as patch:
        at_step(patch, 2, lambda _: os.kill(os.getpid(), 15))
        assert pipelines.run_pipeline(file).status == "KILLED"
    hub.append(weights)
    first, second = pipelines.run_pipeline(file).runs
    assert [settings(run)["model.loss"] for run in (first, second)] == ["non_saturating", "moments"]
    assert all(run.cached for run in pipelines.run_pipeline(file).runs)


@pytest.mark.parametrize("first", ["gan/auto", "gan/dcgan"])
def test_fine_tuning_takes_the_earlier_runs_size_and_its_best_generator(first, tmp_path):
    layers = auto(tmp_path, *SMALL, "trainer.eval_every=1", "model.lr=0.3", "model.average_decay=0")
    earlier = pipelines.train(first, *layers[1:])
    still = ["model.lr=1e-12", "trainer.max_steps=1", "model.score_samples=8"]
    tuned = pipelines.train(*auto(tmp_path, f"init={earlier.run_id}", *still, size=80))
    old, new = pipelines.load(earlier.run_id), pipelines.load(tuned.run_id)
    assert (new.image_shape, new.settings.loss) == ((32, 32, 3), "moments")
    torch.testing.assert_close(dict(new.generator.named_parameters()), dict(old.chosen.named_parameters()))


@pytest.mark.slow
def test_two_ranks_resume_exactly(tmp_path):
    layers = auto(tmp_path, *SMALL, "trainer.devices=2", "data.batch_size=9", f"model.resnet_folder={tmp_path}/resnet")
    half = pipelines.train(*layers, "trainer.max_steps=3")
    assert (
        pipelines.resume(half.run_id, "trainer.max_steps=6").weights_sha256 == pipelines.train(*layers).weights_sha256
    )


@pytest.mark.slow
def test_prepare_fetches_the_weights_for_a_node_that_is_offline(tmp_path, hub):
    headers = {"X-Repo-Commit": resnet.REVISION, "ETag": '"weights"'}
    layers, content = auto(tmp_path, *SMALL), hub[0].read_bytes()
    with web_server(lambda path: (content, headers) if path.endswith(resnet.FILE) else None) as server:
        assert tercet("prepare", *layers, env=os.environ | {"HF_ENDPOINT": server}).returncode == 0
    done = tercet("train", *layers, env=os.environ | {"HF_ENDPOINT": server})
    assert (done.returncode, "model.loss=moments" in done.stderr) == (0, True)
