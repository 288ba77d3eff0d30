"""Image shapes, truncation, videos, ONNX, and what a run says of its generator."""

import json

import av
import mlflow.pyfunc
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import pipelines
from data_modules.images.module import ImageDataModule
from lit_modules.gan.module import GAN
from pipelines.models.gan import review
from pipelines.tracking import catalog
from tests.helpers.data import pictures, write_folder, write_resnet
from tests.helpers.processes import ROOT
from tests.helpers.runs import tags
from tests.helpers.training import tiny


def brief(folder, *overrides):
    return pipelines.train(*tiny("gan", folder, "trainer.max_steps=2", "model.score_samples=4", *overrides)).run_id


@pytest.mark.parametrize("architecture", ["dcgan", "residual", "modulated"])
def test_oblong_images_with_alpha_are_trained_on_served_and_exported(architecture, tmp_path):
    sprites = np.random.default_rng(0).integers(0, 256, (12, 50, 70, 4), np.uint8)
    write_folder(tmp_path / "sprites", sprites, lambda number: f"{'ab'[number % 2]}/{number}.png")
    shape = [f"data.train={tmp_path / 'sprites'}", "data.image_size=52x36", "data.channels=4", "data.conditional=true"]
    if architecture == "modulated":
        shape += ["model.loss=moments", f"model.resnet_folder={write_resnet(tmp_path / 'resnet')}"]
    run = brief(tmp_path, *shape, f"model.architecture={architecture}", "model.augment=true")
    images = pipelines.sample(run, 2)
    assert images.shape == (2, 36, 52, 4)
    served = mlflow.pyfunc.load_model(catalog.find(run).artifacts / "model")
    assert np.array_equal(served.predict(pd.DataFrame({"seed": [0, 1]})), images)
    assert pipelines.evaluate(run, f"data.test={tmp_path / 'images.npy'}")["test/real_images_random"] == 4
    with pytest.raises(pipelines.UsageError, match="JPEG can't hold"):
        pipelines.sample(run, 2, out=tmp_path / "grid.jpg")

    pipelines.export(run, file := tmp_path / "g.onnx")
    session, gan = onnxruntime.InferenceSession(file), pipelines.load(run)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b"]
    assert str(ROOT).encode() not in file.read_bytes()
    for count in (1, 2, 7):
        noise, labels = torch.randn(count, 100), torch.arange(count) % 2
        (found,) = session.run(None, {"noise": noise.numpy(), "labels": labels.numpy()})
        np.testing.assert_allclose(found, gan(noise, labels), atol=1e-4)


def test_alpha_and_proportions_reach_the_model_as_a_viewer_shows_them(tmp_path):
    sprite = np.full((32, 64, 4), 200, np.uint8)
    sprite[:, :32, 3] = 0
    data = ImageDataModule(write_folder(tmp_path / "one", [sprite]), image_size="48x32", channels=4)
    (found,) = next(data.real_images().pages(None))
    assert data.shape == {"image_size": (32, 48), "channels": 4}
    assert (found[:, :24].max(), np.abs(found[:, 24:] - 200.0).max() <= 1) == (0, True)
    assert "They lose 25%" in " ".join(data.overview)


@pytest.mark.parametrize("size", ["31", "1025", "64x2000", "wide", "1x2x3"])
def test_a_size_out_of_range_is_refused(size):
    with pytest.raises(pipelines.UsageError, match=r"data\.image_size"):
        pipelines.load_config("gan/dcgan", f"data.image_size={size}")


def test_a_large_image_depends_on_its_seed_alone_and_costs_no_whole_page():
    gan, passes = GAN(1024, 1, architecture="modulated", width=1), []
    gan.averaged.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    assert np.array_equal(gan.sample([5]), gan.sample([3, 5])[1:])
    assert passes == [4, 4, 4]


def test_truncation_scales_the_noise_and_a_video_goes_through_the_seeds(tmp_path):
    run = brief(tmp_path, "model.architecture=residual")
    spreads = [pipelines.sample(run, 20, truncation=each).astype(float).std(0).mean() for each in (0, 0.5, 1)]
    assert 0 == spreads[0] < spreads[1] < spreads[2]

    frames = np.concatenate(list(pipelines.load(run).painter().walk(range(3, 6), 25)))
    assert np.abs(frames[::25].astype(int) - pipelines.sample(run, 3, seed=3)).max() <= 1
    for suffix in ("gif", "webp", "mp4"):
        pipelines.sample(run, 3, seed=3, out=tmp_path / f"walk.{suffix}")
    assert Image.open(tmp_path / "walk.gif").n_frames == 75
    assert Image.open(tmp_path / "walk.webp").n_frames > 25  # it merges frames that look alike
    with av.open(str(tmp_path / "walk.mp4")) as video:
        assert [frame.width for frame in video.decode(video=0)] == [256] * 75
    with pytest.raises(pipelines.UsageError, match=r"too long for a \.gif"):
        pipelines.sample(run, 4000, out=tmp_path / "long.gif")


def test_what_cant_be_exported_is_refused(tmp_path):
    with pytest.raises(pipelines.UsageError, match=r"exported as an \.onnx file"):
        pipelines.export(brief(tmp_path), tmp_path / "g.bin")


@pytest.mark.parametrize(
    ("draw", "said"),
    [
        (lambda real, seeds: pictures(len(seeds), seed=1 + seeds[0]), None),
        (lambda real, seeds: pictures(3, seed=1)[np.array(seeds) % 3], "collapsed"),
        (lambda real, seeds: real[seeds.start : seeds.stop] // 8 * 8, "100% of the samples are copies"),
        (lambda real, seeds: real[seeds.start : seeds.stop, :, ::-1].copy(), "100% of the samples are copies"),
    ],
    ids=["sound", "collapsed", "copying", "mirroring"],
)
def test_the_review_finds_collapse_and_copies(draw, said, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", real := np.concatenate([pictures(300), pictures(30)]))
    gan = GAN(32, 3, width=2, flip=True)
    monkeypatch.setattr(gan, "sample", lambda seeds, generator: draw(real, seeds))
    _, findings = review.review(gan, ImageDataModule(tmp_path / "x.npy").real_images())
    assert [said in finding for finding in findings] == [True] * bool(said)


def test_a_run_that_learnt_nothing_says_so(tmp_path, capsys):
    run = brief(tmp_path)
    assert "nearly all alike" in capsys.readouterr().err
    assert "model.augment=true" in tags(run)["tercet.warning"]
