import json
import pickle
import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import pipelines
from lit_modules.gan.payoffs import player
from lit_modules.seeds import seeded
from lit_modules.settings import UnavailableError
from pipelines.cli import display
from pipelines.config.construction import new_data
from pipelines.tracking import catalog, checkpoints
from pipelines.tracking.run import Run
from tests.helpers.data import pictures, take, write_dinov2, write_folder
from tests.helpers.runs import curves
from tests.helpers.training import tiny

MODERN = ["gan/modern", "model.blocks=1", "model.width=4", "data.batch_size=8", "data.conditional=true"]
SNGAN = ["gan/sngan", "model.width=4", "data.batch_size=8", "model.d_steps=3"]


def recipe(layers, folder, *overrides):
    data = write_folder(folder / "data", pictures(40), lambda number: f"{('cat', 'dog')[number % 2]}/{number}.png")
    return [*tiny("gan", folder), *layers, f"data.train={data}", "trainer.max_steps=12", *overrides]


def generator_at(run_id, step):
    saved = checkpoints.snapshots(catalog.find(run_id))
    return player(pipelines.load(run_id), "averaged", checkpoints.read(saved[step])["state_dict"])


@pytest.mark.parametrize("layers", [MODERN, [*MODERN, "data.cache=false"], SNGAN])
def test_scoring_and_resuming_leave_the_weights_alone(layers, tmp_path):
    unscored = pipelines.train(*recipe(layers, tmp_path, "model.features=none"))
    half = pipelines.train(*recipe(layers, tmp_path, "trainer.eval_every=4", "trainer.max_steps=5"))
    assert pipelines.resume(half.run_id, "trainer.max_steps=12").weights_sha256 == unscored.weights_sha256
    assert not [name for name in unscored.metrics if "fd" in name]


def test_two_ranks_score_as_one_process_does(tmp_path):
    result = pipelines.train(*recipe(MODERN, tmp_path, "trainer.devices=2", "model.score_samples=150"))
    alone = pipelines.evaluate(result.run_id)
    assert alone["eval/samples_random"] == 150
    assert {name: result.metrics[name] for name in alone} == pytest.approx(alone)


@pytest.mark.parametrize("features", ["random", "dinov2"])
def test_training_stops_when_the_score_stalls_and_the_best_is_kept(features, tmp_path):
    settings = {"features": features, "patience": 2, "lr": 0.05, "average_decay": 0, "score_samples": 8}
    if features == "dinov2":
        write_dinov2(folder := tmp_path / "dinov2")
        settings["features_folder"] = folder
    limits = {"eval_every": 1, "max_steps": 60, "keep_snapshots": 60}
    result = pipelines.train(*tiny("gan", tmp_path), {"model": settings, "trainer": limits})
    best, _ = min(curves(result.run_id)[f"val/fd_{features}"], key=lambda point: point[1])
    assert (result.status, result.steps, result.metrics["best_val/step"]) == ("FINISHED", best + 2, best)

    gan = pipelines.load(result.run_id)
    drawn = {name: pipelines.sample(result.run_id, 4, weights=name) for name in (None, "best", "last")}
    assert np.array_equal(drawn["best"], gan.sample(range(4), generator=generator_at(result.run_id, best)))
    assert not np.array_equal(drawn["best"], drawn["last"])
    assert np.array_equal(drawn[None], drawn["best"])
    artifacts = catalog.find(result.run_id).artifacts
    assert np.array_equal(np.asarray(Image.open(artifacts / "samples.png"))[:32, :32], drawn["best"][0])
    served = mlflow.pyfunc.load_model(artifacts / "model")
    assert np.array_equal(served.predict(pd.DataFrame({"seed": range(4)})), drawn["best"])


def test_evaluate_with_other_features_and_other_images(tmp_path):
    result = pipelines.train(*tiny("gan", tmp_path, "trainer.max_steps=2"))
    write_dinov2(tmp_path / "dinov2")
    test = write_folder(tmp_path / "test", pictures(9, size=50))
    asked = ["model.features=dinov2", f"model.features_folder={tmp_path / 'dinov2'}", "model.score_samples=12"]
    metrics = pipelines.evaluate(result.run_id, *asked, f"data.test={test}")
    assert (metrics["test/samples_dinov2"], metrics["test/real_images_dinov2"]) == (12, 9)
    assert curves(result.run_id)["test/fd_dinov2"] == [(2, metrics["test/fd_dinov2"])]


def test_missing_weights_are_refused_before_a_run_exists(tmp_path):
    with pytest.raises(UnavailableError, match=r"there is no folder|needs an extra"):
        pipelines.train(*tiny("gan", tmp_path, "model.features=dinov2", "model.features_folder=nowhere"))
    assert not Run.all()


def test_a_conditional_runs_pictures_samples_and_served_model(tmp_path):
    result = pipelines.train(*recipe(MODERN, tmp_path, "trainer.eval_every=4"))
    artifacts = catalog.find(result.run_id).artifacts
    sizes = {name: Image.open(artifacts / f"{name}.png").size for name in ("samples", "interpolation", "nearest")}
    assert sizes == {"samples": (338, 66), "interpolation": (338, 338), "nearest": (236, 338)}
    assert Image.open(artifacts / "training.gif").n_frames == 3

    cats, dogs = (pipelines.sample(result.run_id, 2, label=label) for label in ("cat", "dog"))
    assert not np.array_equal(cats, dogs)
    served = mlflow.pyfunc.load_model(artifacts / "model")
    assert np.array_equal(served.predict(pd.DataFrame({"seed": [0, 1], "label": ["dog", "cat"]})), [dogs[0], cats[1]])
    assert np.array_equal(served.predict(pd.DataFrame({"seed": [0, 1]})), pipelines.sample(result.run_id, 2))
    with pytest.raises(pipelines.UsageError, match="Did you mean cat"):
        pipelines.sample(result.run_id, label="cats")


def test_snapshots_stay_few_and_spread_out(tmp_path):
    for step in range(1, 41):
        checkpoints.keep_snapshot(Run(tmp_path), {}, step, keep=5)
    steps = list(checkpoints.snapshots(Run(tmp_path)))
    assert (len(steps), steps[-1]) == (5, 40)
    assert np.diff([0, *steps]).max() <= 16


def test_the_equilibrium_of_a_run(tmp_path):
    layers = tiny("gan", tmp_path, "trainer.eval_every=5", "model.lr=0.02", "model.features=none")
    run = pipelines.train(*layers).run_id
    found, gan = pipelines.equilibrium(run, count=8), pipelines.load(run)
    payoffs = np.array(found.payoffs)
    assert found.steps == [5, 10, 15, 20]

    (real,) = take(new_data(pipelines.load_config(*layers)), 1)
    fake, d = generator_at(run, 10)(torch.randn(8, 100, generator=seeded("payoffs", 0))), gan.discriminator
    objective = (d(real / 127.5 - 1).sigmoid().log().mean() + (1 - d(fake).sigmoid()).log().mean()) / 2
    assert payoffs[3, 1] == pytest.approx(objective.item(), abs=1e-4)
    assert (found.maximin, found.minimax) == (payoffs.min(1).max(), payoffs.max(0).min())
    assert (payoffs @ found.generators).max() == pytest.approx(found.value)
    assert (found.discriminators @ payoffs).min() == pytest.approx(found.value)
    assert found.exploitability >= found.gap >= 0
    assert f"{found.value:.3f}, in the mixed" in display.equilibrium(found)
    assert Image.open(found.picture).width > 500

    stored = catalog.find(run).artifacts / "equilibrium.json"
    stored.write_text(json.dumps({"steps": found.steps, "generators": [0.25, 0, 0, 0.75]}))
    mixed = pipelines.sample(run, 200, weights="equilibrium")
    early, late = ((mixed == gan.sample(range(200), generator=generator_at(run, at))).all((1, 2, 3)) for at in (5, 20))
    assert (early ^ late).all()
    assert early.mean() == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize("kind", ["zip", "npz"])
def test_one_file_with_both_splits_is_scored_on_its_test_images(kind, tmp_path):
    train, test = pictures(20), pictures(7, seed=1) // 2
    np.savez(both := tmp_path / "both.npz", x_train=train, x_test=test)
    write_folder(tmp_path / "both" / "train", train)
    alone = write_folder(tmp_path / "both" / "test", test)
    both = both if kind == "npz" else shutil.make_archive(tmp_path / "both", "zip", tmp_path / "both")
    result = pipelines.train(*tiny("gan", tmp_path, f"data.train={both}", f"data.test={both}", "trainer.max_steps=2"))
    assert result.data == {"train": 20, "val": 0, "test": 7}
    assert result.metrics["test/fd_random"] == pipelines.evaluate(result.run_id, f"data.test={alone}")["test/fd_random"]


def test_evaluate_follows_moved_training_images_and_refuses_others(tmp_path):
    result = pipelines.train(*tiny("gan", tmp_path, "trainer.max_steps=2"))
    moved = (tmp_path / "images.npy").rename(tmp_path / "moved.npy")
    np.save(tmp_path / "images.npy", pictures(9))
    with pytest.raises(pipelines.UsageError, match="isn't the data that run"):
        pipelines.evaluate(result.run_id)
    assert (
        pipelines.evaluate(result.run_id, f"data.train={moved}")["eval/fd_random"] == result.metrics["eval/fd_random"]
    )
    assert np.array_equal(pickle.loads(pickle.dumps(gan := pipelines.load(result.run_id))).sample([0]), gan.sample([0]))
