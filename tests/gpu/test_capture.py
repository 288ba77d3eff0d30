"""Captured steps, under a stock Trainer."""

import pytest
import torch

from lit_modules.bilstm.module import BiLSTM
from lit_modules.capture import CapturedStep, CaptureWarning
from lit_modules.gan.module import GAN
from tests.helpers.data import pictures, write_resnet
from tests.helpers.training import pretend_gpu_state, stock_trainer
from tests.lit_modules.test_bilstm_module import SMALL, data_for, every_variant

pytestmark = pytest.mark.gpu

MODERN = {"architecture": "residual", "blocks": 1, "loss": "relativistic", "augment": True, "penalty_every": 2}
GANS = [
    {},
    {"norm": "virtual", "updates": "simultaneous", "loss": "minimax"},
    MODERN | {"updates": "simultaneous", "classes": {"a": 1, "b": 2}},
    {"loss": "hinge", "spectral_norm": True, "d_steps": 2, "gamma": 1, "penalty_every": 1},
    MODERN | {"burn_in": 8, "schedule": "cosine", "d_lr": 1e-3, "accumulate": 2, "flip": True, "outer_blocks": 1},
    {"architecture": "modulated", "loss": "moments", "schedule": "linear", "classes": {"a": 1, "b": 2}},
]


@pytest.fixture(autouse=True)
def recordings(monkeypatch):
    """Each one that is made. A stock Trainer leaves deterministic algorithms on."""
    made, record = [], CapturedStep._record
    monkeypatch.setattr(CapturedStep, "_record", lambda *arguments: made.append(record(*arguments)) or made[-1])
    yield made
    torch.use_deterministic_algorithms(False)


def fit(model, capture, steps, precision="32-true", **data):
    model.capture = capture
    trainer = stock_trainer(
        accelerator="cuda", deterministic=True, precision=precision, max_steps=steps, limit_val_batches=0
    )
    trainer.fit(model, **data)
    return model.state_dict(), trainer.callback_metrics


def gan_batches():
    sizes = [8, 12] * 6
    images, labels = torch.from_numpy(pictures(120)).permute(0, 3, 1, 2), torch.arange(120) // 3 % 2
    return {"train_dataloaders": zip(images.split(sizes), labels.split(sizes), strict=True)}


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("settings", GANS)
def test_capture_changes_no_weight_or_metric_of_a_gan(settings, precision, recordings, tmp_path):
    if settings.get("loss") == "moments":
        settings = settings | {"resnet_folder": str(write_resnet(tmp_path))}
    eager, captured = (fit(GAN(32, 3, width=4, **settings), on, 12, precision, **gan_batches()) for on in (False, True))
    assert len(recordings) == 2
    torch.testing.assert_close(captured, eager, atol=0, rtol=0)


@every_variant
@pytest.mark.filterwarnings("ignore:patience")
def test_capture_changes_no_weight_or_metric_of_a_bilstm(task, settings, tmp_path, recordings):
    data = data_for(task, tmp_path, batch_size=4)
    eager, captured = (fit(BiLSTM(**data.shape, **SMALL | settings), on, 12, datamodule=data) for on in (False, True))
    assert recordings
    torch.testing.assert_close(captured, eager, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["gan", "bilstm"])
@pytest.mark.filterwarnings("ignore:patience")
def test_a_failed_capture_costs_speed_and_not_the_run(kind, tmp_path, recordings):
    def fit_reading_a_gradient(capture):
        if kind == "gan":
            model, data = GAN(32, 3, width=4), gan_batches()
        else:
            data = {"datamodule": data_for("classify", tmp_path, batch_size=4)}
            model = BiLSTM(**data["datamodule"].shape, **SMALL)
        descend = model.descend

        def descend_loudly(optimizer, examples):  # fails in the middle of the step, with gradients about
            if optimizer is model.trainer.optimizers[-1]:
                optimizer.param_groups[0]["params"][0].grad.sum().item()
            return descend(optimizer, examples)

        model.descend = descend_loudly
        return fit(model, capture, 12, "bf16-mixed", **data)

    with pytest.warns(CaptureWarning, match="Training goes on without") as said:
        fallen_back = fit_reading_a_gradient(capture=True)
    assert (sum(each.category is CaptureWarning for each in said), recordings) == (1, [])
    torch.testing.assert_close(fallen_back, fit_reading_a_gradient(capture=False), atol=0, rtol=0)


@pytest.mark.pretend
def test_a_gans_variants_share_a_pool_and_a_replayed_step_never_waits():
    state = pretend_gpu_state()

    def syncs(steps):
        state.events.clear()
        state.pools.clear()
        batch = torch.zeros(8, 3, 32, 32, device="cuda")
        fit(GAN(32, 3, width=4, **MODERN), True, steps, train_dataloaders=iter([batch] * steps))
        return state.events["sync"]

    assert syncs(10) == syncs(16)
    assert (len(state.pools), state.events["replay"]) == (1, 10)
