"""A user's own LightningModule, DataModule, networks, loss and callbacks."""

import json
import shutil
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch

import pipelines
from pipelines import UsageError
from pipelines.config import signatures
from pipelines.tracking import catalog, checkpoints
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from tests.helpers.data import pictures, write_reviews, write_topics
from tests.helpers.processes import tercet, tercet_json
from tests.helpers.runs import curves, tags
from tests.own_code import CLASSIFIER, CUSTOM_GAN, LAYERS, write_own_code

LINE = ["kind=mine:Line", "data.kind=mine:Points", "data.slope=3", "trainer.accelerator=cpu"]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    return [*write_own_code(tmp_path, monkeypatch), "trainer.accelerator=cpu"]


def stopping_at(step, folder):
    (folder / "stop").touch()
    return {
        "trainer.callbacks": [{"class_path": "mine:StopAt", "init_args": {"step": step, "flag": str(folder / "stop")}}]
    }


def test_a_plain_module_is_trained_validated_tested_tracked_and_opened(photos, tmp_path):
    layers = [*CLASSIFIER, *photos, "trainer.max_epochs=3", "trainer.log_every=4", "model.hidden=6"]
    result = pipelines.train(*layers, f"data.test={tmp_path / 'photos'}")
    assert (result.steps, result.data) == (12, {"train": 32, "val": 4, "test": 36})
    found = curves(result.run_id)
    assert found["train/lr"] == [(4, pytest.approx(0.01)), (8, pytest.approx(0.005)), (12, pytest.approx(0.0025))]
    assert [step for step, _ in found["val/acc_1"]] == [4, 8, 12]
    assert Store.current().client.get_run(result.run_id).data.params["model.hidden"] == "6"

    model = pipelines.load("Classifier")
    assert (type(model), model.head.in_features, model.training) == (sys.modules["mine"].Classifier, 6, False)
    assert checkpoints.weights_sha256(model.state_dict()) == result.weights_sha256
    images = pictures(36)
    images[::2] //= 2
    batch = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    by_hand = torch.nn.functional.cross_entropy(model(batch), torch.arange(36) % 2).item()
    assert result.metrics["test/loss"] == pytest.approx(by_hand, rel=1e-5)
    assert pipelines.evaluate(result.run_id)["test/loss"] == pytest.approx(by_hand, rel=1e-5)
    served = mlflow.pyfunc.load_model(catalog.find(result.run_id).artifacts / "model")
    np.testing.assert_allclose(served.predict(batch.numpy()), model(batch).detach(), rtol=1e-5)
    assert pipelines.reproduce(result.run_id).identical


@pytest.mark.parametrize(
    "options", [[], ["model.schedule=plateau"], ["model.schedule=plateau", "trainer.eval_every=3"]]
)
def test_a_plain_module_resumes_exactly_from_every_step(options, photos, tmp_path):
    layers = [*CLASSIFIER, *photos, *options, "trainer.max_steps=13", "trainer.log_every=2"]
    unbroken = pipelines.train(*layers)
    result = pipelines.train(*layers, stopping_at(1, tmp_path))
    for step in range(2, 13):  # the callback's arguments are settings, so each later stop is set in the record
        assert (result.status, result.steps) == ("KILLED", step - 1)
        run = catalog.find(result.run_id)
        config = run.record.config
        config["trainer"]["callbacks"] = stopping_at(step, tmp_path)["trainer.callbacks"]
        run.update(config=config)
        result = pipelines.resume(run.id)
    result = pipelines.resume(result.run_id)
    assert (result.weights_sha256, catalog.find(result.run_id).record.inexact) == (unbroken.weights_sha256, [])
    assert curves(result.run_id) == curves(unbroken.run_id)
    assert len({value for _, value in curves(result.run_id)["train/lr"]}) > 2


@pytest.mark.slow
@pytest.mark.parametrize("own", [CLASSIFIER, CUSTOM_GAN], ids=["module", "networks"])
def test_two_ranks_with_uneven_shares_resume_exactly_from_another_folder(own, photos, tmp_path, monkeypatch):
    layers = [*own, *photos, "trainer.max_steps=9", "trainer.devices=2", "data.batch_size=9"]
    unbroken = pipelines.train(*layers, "trainer.checkpoint_every=5")
    run = catalog.find(unbroken.run_id)
    shutil.copy(run.checkpoint.with_name("step-000000005.ckpt"), tmp_path / "earlier.ckpt")
    (tmp_path / "earlier.ckpt").replace(run.checkpoint)
    run.set_status("KILLED")
    (tmp_path / "elsewhere").mkdir()
    assert tercet_json("resume", run.id, cwd=tmp_path / "elsewhere")["weights_sha256"] == unbroken.weights_sha256
    assert run.record.inexact == []


def test_state_that_no_checkpoint_holds_is_named(photos, tmp_path):
    layers = [
        "kind=mine:Counting",
        "data.kind=images",
        *photos,
        "model.start=2",
        "model.hidden=3",
        "trainer.max_steps=4",
    ]
    run = pipelines.train(*layers, stopping_at(2, tmp_path)).run_id
    pipelines.resume(run)
    assert tags(run)["tercet.inexact"] == "state: no checkpoint holds Counting.seen"


def test_late_layers_unfreezing_and_accumulated_gradients_resume_exactly(photos, tmp_path):
    accumulate = {"class_path": "GradientAccumulationScheduler", "init_args": {"scheduling": {0: 3}}}
    layers = [
        "kind=mine:Thawing",
        "data.kind=images",
        *photos,
        "trainer.max_steps=12",
        f"data.test={tmp_path / 'photos'}",
    ]
    unbroken = pipelines.train(*layers, {"trainer.callbacks": [accumulate]})
    stopped = pipelines.train(
        *layers, {"trainer.callbacks": [accumulate, *stopping_at(5, tmp_path)["trainer.callbacks"]]}
    )
    assert (unbroken.steps, stopped.steps) == (12, 7)
    assert pipelines.resume(stopped.run_id).weights_sha256 == unbroken.weights_sha256
    last = checkpoints.read(catalog.find(unbroken.run_id).checkpoint)["state_dict"]
    assert checkpoints.weights_sha256(last) == unbroken.weights_sha256  # though testing has called `setup` again
    assert pipelines.evaluate(unbroken.run_id)["test/loss"] == unbroken.metrics["test/loss"]
    again = pipelines.train(*layers, f"init={unbroken.run_id}", "model.lr=0")
    assert torch.equal(pipelines.load(again.run_id).head.weight, last["head.weight"])


@pytest.mark.slow
def test_two_ranks_count_each_example_once_and_average_a_layer_that_is_unfrozen_late(photos):
    result = pipelines.train(
        "kind=mine:Thawing", "data.kind=images", *photos, "trainer.max_epochs=3", "trainer.devices=2"
    )
    assert (result.metrics["val/examples"], result.metrics["val/labels"]) == (4, 4)
    assert pipelines.evaluate(result.run_id)["val/loss"] == pytest.approx(result.metrics["val/loss"])


def test_weight_averaging_gets_its_epoch_and_an_ended_schedule_is_not_extended(photos):
    average = {"class_path": "StochasticWeightAveraging", "init_args": {"swa_lrs": 0.01, "swa_epoch_start": 2}}
    result = pipelines.train(*CLASSIFIER, *photos, "trainer.max_epochs=3", {"trainer.callbacks": [average]})
    assert (result.steps, pipelines.load(result.run_id).body[1].num_batches_tracked) == (16, 4)
    run = pipelines.train("kind=mine:Cosine", "data.kind=images", *photos, "trainer.max_epochs=2").run_id
    with pytest.raises(UsageError, match=f"start a new run with init={run}"):
        pipelines.resume(run, "trainer.max_epochs=4")
    assert catalog.find(run).record.status == "FINISHED"


def test_text_becomes_the_annotated_type_even_beside_a_type_that_is_never_imported():
    class Anything:
        def __init__(self, weight: "Absent | None" = None, tag: "str | None" = None, pair: "tuple[int, int]" = (), n=0):  # noqa: F821
            self.given = weight, tag, pair, n

    values = {"weight": "[1, 2.5]", "tag": "12", "pair": "[3, 4]", "n": "1e-3"}
    assert signatures.construct(Anything, values, {}).given == ([1, 2.5], "12", (3, 4), 0.001)


def test_labelled_texts_and_a_corpus(photos, tmp_path):
    common = ["kind=mine:Words", "trainer.max_epochs=3", "trainer.accelerator=cpu"]
    texts = pipelines.train(*common, "data.kind=labelled", f"data.train={write_reviews(tmp_path / 'a.csv')}")
    served = mlflow.pyfunc.load_model(catalog.find(texts.run_id).artifacts / "model")
    assert served.predict(pd.DataFrame({"text": ["w1 awful", "superb w2"]})).argmax(1).tolist() == [0, 1]
    corpus = pipelines.train(*common, "data.kind=corpus", f"data.train={write_topics(tmp_path / 'a.txt')}")
    assert corpus.data["train"] + corpus.data["val"] == 30_000 > 8 * corpus.data["val"] > 0
    for result in (texts, corpus):
        losses = [loss for _, loss in curves(result.run_id)["val_loss"]]
        assert (len(losses), losses[-1] < losses[0]) == (3, True)
        assert pipelines.reproduce(result.run_id).identical


@pytest.mark.slow
def test_an_own_datamodule_trains_on_two_ranks_and_says_that_it_resumes_inexactly(photos, tmp_path):
    done = tercet("train", *LINE, "trainer.max_epochs=10", "trainer.devices=2", "--json")
    result = json.loads(done.stdout)  # which the module's printing hasn't spoilt
    assert (result["steps"], result["data"]["train"], "not bit for bit" in done.stderr) == (20, 32, True)
    assert pipelines.load(result["run_id"]).line.weight.item() == pytest.approx(3, abs=0.01)
    assert pipelines.evaluate(result["run_id"])["val/loss"] < 1e-3

    stopped = pipelines.train(*LINE, "trainer.max_steps=9", stopping_at(6, tmp_path))
    assert pipelines.resume(stopped.run_id).steps == 9
    assert "your own DataModule" in tags(stopped.run_id)["tercet.inexact"]


def test_lightnings_callbacks_take_their_arguments(photos):
    callbacks = """[
        {class_path: EarlyStopping, init_args: {monitor: val/loss, patience: 2, min_delta: 10}},
        {class_path: lightning.pytorch.callbacks.ModelCheckpoint, init_args: {monitor: val/loss, filename: best}},
        LearningRateMonitor]"""
    result = pipelines.train(*CLASSIFIER, *photos, "trainer.max_epochs=9", f"trainer.callbacks={callbacks}")
    assert (result.status, result.steps, "lr-Adam" in result.metrics) == ("FINISHED", 12, True)
    run = catalog.find(result.run_id)
    assert checkpoints.read(run.checkpoint)["global_step"] == 12
    assert (run.checkpoint.parent / "callback" / "best.ckpt").exists()

    stop = {"class_path": "EarlyStopping", "init_args": {"monitor": "val/fd_random", "min_delta": 1e9, "patience": 1}}
    layers = [
        "gan/dcgan",
        *photos,
        "model.width=4",
        "model.score_samples=8",
        "trainer.eval_every=2",
        "trainer.max_steps=9",
    ]
    assert pipelines.train(*layers, {"trainer.callbacks": [stop]}).steps == 4


def test_a_gans_own_networks_and_loss(photos):
    result = pipelines.train(*CUSTOM_GAN, *photos, "trainer.max_steps=6")
    gan, mine = pipelines.load(result.run_id), sys.modules["mine"]
    assert (type(gan.generator), type(gan.discriminator)) == (mine.Generator, mine.Discriminator)
    assert gan.losses.generator(torch.zeros(2), torch.zeros(2)) == 1
    assert torch.equal(gan.averaged.layers[1].running_mean, gan.generator.layers[1].running_mean)
    assert not gan.discriminator.frozen.weight.requires_grad

    images = pipelines.sample(result.run_id, 70)
    assert np.array_equal(pipelines.sample(result.run_id, 2, seed=68), images[68:])
    model = catalog.find(result.run_id).artifacts / "model"
    assert np.array_equal(mlflow.pyfunc.load_model(model).predict(pd.DataFrame({"seed": [3]})), images[3:4])
    assert pipelines.reproduce(result.run_id).identical
    assert pipelines.equilibrium(result.run_id, count=8).steps == [6]
    with pytest.raises(ValueError, match="pass it as generator="):
        type(gan).load_from_checkpoint(model / "weights.ckpt", weights_only=True)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([*CLASSIFIER, "model.hiden=3"], "Did you mean model.hidden"),
        ([*CLASSIFIER, "model.hidden=wide"], "model.hidden=wide: input should be a valid integer"),
        ([*CLASSIFIER, "model.lr=fast"], "model.lr=fast"),
        (["kind=mine:Classifier"], "needs data.kind"),
        (["kind=mine:Nothing", "data.kind=images"], "There is no Nothing in .*mine.py"),
        (["kind=yours:Classifier", "data.kind=images"], "There is no module yours"),
        (["kind=mine.py:Classifier", "data.kind=images"], "write mine.model:Class"),
        (["kind=mine:Generator", "data.kind=images"], "must be a subclass of LightningModule"),
        ([*CLASSIFIER, "trainer.callbacks=mine:StopAt"], "StopAt needs the argument step"),
        ([*CLASSIFIER, "trainer.callbacks=[{class_path: Timer, init_args: {durtion: 3}}]"], "Did you mean duration"),
        (["gan/dcgan", "model.generator=mine:Discriminator"], "Discriminator can't take an input of"),
        (["gan/dcgan", "model.discriminator=torch.nn:Identity"], "must map N images to N logits"),
        (["gan/dcgan", "model.loss=torch:add"], "must return two scalar tensors"),
        ([*CUSTOM_GAN, "data.conditional=true"], "given no classes"),
    ],
)
def test_a_mistake_is_named_before_a_run_exists(layers, message, photos):
    with pytest.raises(ValueError, match=message) as raised:
        pipelines.train(*layers, *photos, "trainer.max_steps=1")
    assert isinstance(raised.value, pipelines.errors.MISTAKES)
    assert not Run.all()


def test_the_code_is_part_of_the_run(photos, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    stage = dict(setting.split("=", 1) for setting in [*CLASSIFIER, *photos, "trainer.max_steps=2"])
    (tmp_path / "sweep.yaml").write_text(json.dumps({"stages": {"a": stage | {"sweep": {"model.hidden": [2, 3]}}}}))
    git("init", "-q")
    git("add", "mine.py", "parts", "sweep.yaml")
    git("commit", "-qm", "first")
    first = pipelines.run_pipeline("sweep.yaml", "model.lr=0.1").runs[0]
    assert tags(first.run_id)["mlflow.source.git.commit"] == git("rev-parse", "HEAD")
    assert tags(first.run_id)["tercet.code.own_files"] == "mine.py, parts/layers.py"
    assert "val/loss" in pipelines.compare("sweep").as_table()
    batch = torch.ones(2, 3, 32, 32)
    before = pipelines.load(first.run_id)(batch)

    (tmp_path / "unrelated.py").write_text("x = 1")
    assert [run.cached for run in pipelines.run_pipeline("sweep.yaml", "model.lr=0.1").runs] == [True, True]
    (tmp_path / "parts" / "layers.py").write_text(LAYERS.replace("ReLU", "Sigmoid"))
    second = pipelines.run_pipeline("sweep.yaml", "model.lr=0.1", "model.hidden=2").runs[0]
    assert (second.cached, second.weights_sha256 == first.weights_sha256) == (False, False)
    assert "Sigmoid" in (catalog.find(second.run_id).source / "parts" / "layers.py").read_text()
    assert torch.equal(pipelines.load(first.run_id)(batch), before)  # by the code that trained it


@pytest.mark.parametrize("own", [CLASSIFIER, CUSTOM_GAN], ids=["module", "networks"])
def test_a_run_from_elsewhere_imports_nothing_unasked(own, photos, tmp_path, home, monkeypatch):
    run = catalog.find(pipelines.train(*own, *photos, "trainer.max_steps=1").run_id)
    copy, model = (
        shutil.copytree(run.folder, tmp_path / "sent"),
        shutil.copytree(run.artifacts / "model", tmp_path / "m"),
    )
    monkeypatch.setenv("TERCET_HOME", str(tmp_path / "another"))
    fetched = shutil.copytree(run.folder, tmp_path / "another" / "cache" / "runs" / run.id)
    del sys.modules["mine"]
    for reference in (copy, model, fetched):
        with pytest.raises(UsageError, match="set TERCET_TRUST=mine"):
            pipelines.load(reference)
    for use in (pipelines.evaluate, pipelines.reproduce, pipelines.resume):
        with pytest.raises(UsageError, match="set TERCET_TRUST=mine"):
            use(copy)
    assert pipelines.compare(copy).groups
    assert "mine" not in sys.modules

    monkeypatch.setenv("TERCET_TRUST", "mine")
    assert pipelines.load(model).state_dict()
    assert pipelines.reproduce(copy).identical


def test_a_users_conf_hides_no_preset(tmp_path):
    (tmp_path / "conf.py").write_text("project = 'docs'")
    assert "gan/quick" in tercet("presets", cwd=tmp_path).stdout


def test_a_module_that_answers_nan_fails_though_it_logs_no_loss(photos, tmp_path):
    (tmp_path / "unsound.py").write_text(
        "from mine import Line\n"
        "class Unsound(Line):\n"
        "    def forward(self, x):\n"
        "        return x * float('nan')\n"
        "    def validation_step(self, batch):\n"
        "        self.log('val/positive', (self(batch[0]) > 0).float().mean())\n"
        "    def training_step(self, batch):\n"
        "        return sum(weight.sum() for weight in self.parameters())\n"
    )
    with pytest.raises(pipelines.RunError, match="answers are no longer finite"):
        pipelines.train("kind=unsound:Unsound", "data.kind=images", *photos, "trainer.max_steps=2")
