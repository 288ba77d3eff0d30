import json
from contextlib import ExitStack

import pytest
import torch

import pipelines
from lit_modules.capture import CapturedStep
from lit_modules.gan.module import GAN
from tests.helpers import TERCET, free_port, pictures, started, stock_trainer, tiny, write_folder
from tests.simulated_graphs import Graph, simulate

MODERN = {"architecture": "residual", "blocks": 1, "loss": "relativistic", "augment": True, "penalty_every": 2}
VARIANTS = [
    {},
    {"norm": "virtual", "updates": "simultaneous", "loss": "minimax"},
    MODERN | {"updates": "simultaneous", "classes": {"a": 1, "b": 2}},
    {"loss": "hinge", "spectral_norm": True, "d_steps": 2},
]


@pytest.mark.parametrize("settings", VARIANTS)
def test_simulated_capture_changes_neither_weights_nor_metrics(settings):
    images, sizes = torch.from_numpy(pictures(120)).permute(0, 3, 1, 2), [8, 12] * 6

    def fit():
        gan, trainer = GAN(32, 3, width=4, **settings), stock_trainer(max_steps=12)
        trainer.fit(gan, zip(images.split(sizes), (torch.arange(120) // 3 % 2).split(sizes), strict=True))
        return gan.state_dict(), trainer.callback_metrics

    eager, Graph.replays = fit(), 0
    with ExitStack() as stack:
        simulate(stack.enter_context)
        captured = fit()
    assert Graph.replays == 6  # each of two shapes warms up for three steps
    torch.testing.assert_close(captured, eager, atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", VARIANTS[2:])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_real_capture_of_penalties_classes_and_spectral_norm(settings, precision, tmp_path):
    write_folder(tmp_path / "data", pictures(40), lambda number: f"{number % 2}/{number}.png")
    layers = tiny("gan", tmp_path, "trainer.accelerator=cuda", "trainer.devices=1", f"trainer.precision={precision}")
    data = {"train": str(tmp_path / "data"), "conditional": "classes" in settings}
    layers.append({"data": data, "model": {key: value for key, value in settings.items() if key != "classes"}})
    assert pipelines.train(*layers).weights_sha256 == pipelines.train(*layers, "trainer.capture=false").weights_sha256


@pytest.mark.gpu
def test_capture_is_the_default_on_a_gpu():
    gan, trainer = GAN(32, 3, width=4), stock_trainer(accelerator="cuda", max_steps=1)
    trainer.fit(gan, iter([torch.zeros(8, 3, 32, 32)]))
    assert isinstance(gan.cuda().runner(gan.play), CapturedStep)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["gan", "bilstm"])
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_real_capture_gives_the_eager_weights_and_resumes(kind, precision, tmp_path):
    layers = tiny(kind, tmp_path, "trainer.accelerator=cuda", "trainer.devices=1", f"trainer.precision={precision}")
    eager = pipelines.train(*layers, "trainer.capture=false")
    assert pipelines.train(*layers).weights_sha256 == eager.weights_sha256
    half = pipelines.train(*layers, "trainer.max_steps=9")
    assert pipelines.resume(half.run_id, "trainer.max_steps=20").weights_sha256 == eager.weights_sha256


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["gan", "bilstm"])
def test_real_capture_with_two_ranks_on_one_gpu(kind, tmp_path):
    layers = tiny(kind, tmp_path, "trainer.accelerator=cuda", "trainer.devices=1", "trainer.num_nodes=2")
    hashes = set()
    for capture in ("true", "false"):
        place = ["env", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}", "GLOO_SOCKET_IFNAME=lo"]
        arguments = ["train", *layers, "trainer.backend=gloo", f"trainer.capture={capture}", "--json"]
        with (
            started(*arguments, command=[*place, "NODE_RANK=0", *TERCET]) as first,
            started(*arguments, command=[*place, "NODE_RANK=1", *TERCET]),
        ):
            out, errors = first.communicate(timeout=300)
        assert first.returncode == 0, errors
        hashes.add(json.loads(out)["weights_sha256"])
    assert len(hashes) == 1
