from copy import deepcopy

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from data_modules.images.module import ImageDataModule
from lit_modules.gan.module import GAN
from lit_modules.seeds import seeded
from lit_modules.settings import DivergedError
from tests.helpers.data import pictures
from tests.helpers.training import stock_trainer


def batches(count):
    return torch.from_numpy(pictures(count * 8)).permute(0, 3, 1, 2).split(8)


def textbook_training(gan, real_batches):
    """The papers' algorithm, with no Trainer, no fused optimizer and no shortcut in the losses."""
    g, d, settings = deepcopy(gan.generator), deepcopy(gan.discriminator), gan.settings
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), settings.lr, (0.5, 0.999)) for net in (g, d))

    def d_cost(real, z):
        return -0.5 * d(real).sigmoid().log().mean() - 0.5 * (1 - d(g(z)).sigmoid()).log().mean()

    def g_cost(real, z):
        return -d_cost(real, z) if settings.loss == "minimax" else -0.5 * d(g(z)).sigmoid().log().mean()

    for step, real in enumerate(real_batches):
        z = torch.randn(len(real), 100, generator=seeded(gan.seed, "noise", step, 0)).double()
        d_adam.zero_grad()
        g_adam.zero_grad()
        d_cost(real, z).backward(inputs=list(d.parameters()))
        if settings.updates == "alternating":
            d_adam.step()
        g_cost(real, z).backward(inputs=list(g.parameters()))
        if settings.updates == "simultaneous":
            d_adam.step()
        g_adam.step()
    return g, d


@pytest.mark.parametrize("updates", ["alternating", "simultaneous"])
@pytest.mark.parametrize("loss", ["non_saturating", "minimax"])
def test_training_equals_the_textbook_loop(updates, loss):
    gan = GAN(32, 3, width=4, lr=1e-2, updates=updates, loss=loss).double()
    real = [batch.double() / 127.5 - 1 for batch in batches(3)]
    generator, discriminator = textbook_training(gan, real)
    gan.generator.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    stock_trainer(max_steps=3).fit(gan, iter(real))
    torch.testing.assert_close(gan.generator.state_dict(), generator.state_dict(), atol=1e-4, rtol=0)
    torch.testing.assert_close(gan.discriminator.state_dict(), discriminator.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("updates", "d_steps"), [("alternating", 1), ("simultaneous", 1), ("alternating", 2)])
def test_r3gan_equals_its_formula(updates, d_steps):
    settings = {"architecture": "residual", "loss": "relativistic", "gamma": 3, "penalty_every": 2, "beta1": 0}
    gan = GAN(32, 3, width=2, lr=1e-2, updates=updates, d_steps=d_steps, **settings).double()
    real = [batch.double() / 127.5 - 1 for batch in batches(4)]
    g, d = deepcopy(gan.generator), deepcopy(gan.discriminator)
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), 1e-2, (0.0, 0.999)) for net in (g, d))

    def penalty(images):
        return sum(torch.func.grad(lambda x: d(x[None])[0])(x).square().sum() for x in images.detach()) / len(images)

    for step, x in enumerate(real):
        z = torch.randn(8, 100, generator=seeded(0, "noise", step, 0)).double()
        d_adam.zero_grad()
        g_adam.zero_grad()
        cost = (1 + (d(g(z)) - d(x)).exp()).log().mean() + (step % 2 == 0) * 2 * 3 / 2 * (penalty(x) + penalty(g(z)))
        cost.backward(inputs=list(d.parameters()))
        if updates == "alternating":
            d_adam.step()
        (1 + (d(x) - d(g(z))).exp()).log().mean().backward(inputs=list(g.parameters()))
        if updates == "simultaneous":
            d_adam.step()
        if (step + 1) % d_steps == 0:
            g_adam.step()

    gan.generator.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    stock_trainer(max_steps=4).fit(gan, iter(real))
    torch.testing.assert_close(gan.generator.state_dict(), g.state_dict(), atol=1e-4, rtol=0)
    torch.testing.assert_close(gan.discriminator.state_dict(), d.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["dcgan", "residual"])
def test_spectral_normalisation_holds_through_training(architecture):
    gan = GAN(32, 3, width=4, architecture=architecture, spectral_norm=True, loss="hinge", d_steps=2)
    stock_trainer(max_steps=6).fit(gan, iter(batches(6)))
    for batch in batches(10):  # each pass is a step of the power iteration
        gan.discriminator(batch / 255)
    weights = [layer.weight for layer in gan.discriminator.modules() if hasattr(layer, "parametrizations")]
    norms = [torch.linalg.matrix_norm(weight.flatten(1), 2).item() for weight in weights]
    assert len(norms) >= 4
    assert norms == pytest.approx([1] * len(norms), abs=0.15)


@pytest.mark.parametrize("settings", [{}, {"architecture": "residual", "loss": "relativistic", "blocks": 1}])
def test_a_conditional_gan_draws_the_class_asked_for(settings):
    labels = torch.arange(8) % 2
    images = (labels - 0.5)[:, None, None, None].expand(8, 1, 32, 32)
    gan = GAN(32, 1, {"dark": 3, "light": 1}, width=4, lr=2e-3, noise_dim=2, **settings)
    stock_trainer(max_steps=150).fit(gan, iter([(images, labels)] * 150))
    dark, light, any_class = (gan.sample(range(256), label).mean((1, 2, 3)) for label in ("dark", "light", None))
    assert dark.max() < light.min()
    assert (any_class > dark.max()).mean() == pytest.approx(0.25, abs=0.08)


def test_a_step_is_a_batch_for_the_trainer_its_loggers_and_its_checkpoints(tmp_path):
    gan, logger = GAN(32, 3, width=4, norm="virtual"), CSVLogger(tmp_path, "", "")
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=5, save_top_k=-1)
    trainer = stock_trainer(
        max_steps=10, log_every_n_steps=4, logger=logger, callbacks=saver, enable_checkpointing=True
    )
    remaining = iter(batches(20))
    trainer.fit(gan, remaining)
    assert trainer.fit_loop.epoch_loop.batch_progress.total.completed == 10
    assert np.genfromtxt(tmp_path / "metrics.csv", delimiter=",", names=True)["step"].tolist() == [4, 8, 10]
    assert sorted(path.name for path in tmp_path.glob("*.ckpt")) == ["step=10.ckpt", "step=5.ckpt"]
    loaded = GAN.load_from_checkpoint(tmp_path / "step=10.ckpt", weights_only=True)
    assert np.array_equal(loaded.sample(range(3)), gan.sample(range(3)))


@pytest.mark.parametrize("cache", [True, False])
def test_a_stock_trainer_counts_epochs_and_resumes_exactly(tmp_path, cache):
    np.save(tmp_path / "x.npy", pictures(30))

    def fit(checkpoint=None, **limits):
        gan, trainer = GAN(32, 3, width=4), stock_trainer(**limits)
        trainer.fit(
            gan, datamodule=ImageDataModule(tmp_path / "x.npy", batch_size=8, cache=cache), ckpt_path=checkpoint
        )
        return gan, trainer

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=6, save_top_k=-1)
    unbroken, trainer = fit(max_epochs=3, callbacks=saver, enable_checkpointing=True)
    assert trainer.global_step == 12
    resumed, _ = fit(tmp_path / "step=6.ckpt", max_epochs=3)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def test_the_averaged_generator_follows_its_recurrence():
    gan, history = GAN(32, 3, width=4, average_decay=0.25), []
    watch = LambdaCallback(on_train_batch_end=lambda *_: history.append(gan.generator.project.weight.detach().clone()))
    stock_trainer(max_steps=6, callbacks=watch).fit(gan, iter(batches(6)))
    expected = history[0]
    for decay, weight in zip([1 / 11, 2 / 12, 3 / 13, 0.25, 0.25], history[1:], strict=True):
        expected = decay * expected + (1 - decay) * weight
    torch.testing.assert_close(gan.averaged.project.weight, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("norm", ["batch", "virtual"])
def test_a_sample_depends_on_its_seed_alone(norm):
    gan = GAN(32, 1, width=4, norm=norm)
    many = gan.sample(range(130))
    assert many.shape == (130, 32, 32, 1)
    assert len(np.unique(many, axis=0)) == 130
    assert np.array_equal(gan.sample([129, 3, 70]), many[[129, 3, 70]])


@pytest.mark.parametrize(("noise", "spread", "bounded"), [("normal", 1, False), ("uniform", 3**-0.5, True)])
def test_noise(noise, spread, bounded):
    gan, seen = GAN(32, 3, width=4, noise=noise), []
    gan.generator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    stock_trainer(max_steps=4).fit(gan, iter(batches(4)))
    assert torch.cat(seen).std().item() == pytest.approx(spread, abs=0.03)
    assert (torch.cat(seen).abs().max() <= 1) == bounded
    assert not torch.equal(seen[0], seen[1])


def test_a_loss_that_is_not_finite_stops_training():
    with pytest.raises(DivergedError, match="train/d_loss is no longer finite"):
        stock_trainer(max_steps=1).fit(GAN(32, 3, width=4), iter([torch.full((8, 3, 32, 32), torch.nan)]))


@pytest.mark.parametrize("settings", [{}, {"architecture": "residual", "loss": "relativistic", "augment": True}])
def test_bf16_stays_near_fp32(settings):
    losses = []
    for precision in ("32-true", "bf16-mixed"):
        trainer = stock_trainer(max_steps=2, precision=precision)
        trainer.fit(GAN(32, 3, width=4, **settings), iter(batches(2)))
        losses.append(trainer.callback_metrics["train/d_loss"].item())
    assert losses[1] == pytest.approx(losses[0], abs=0.02)
    assert losses[1] != losses[0]


@pytest.mark.slow
@pytest.mark.parametrize("updates", ["alternating", "simultaneous"])
def test_compiling_keeps_the_keys_and_the_result(updates):
    plain, compiled = (GAN(32, 3, width=4, updates=updates, compile=wanted) for wanted in (False, True))
    for gan in (plain, compiled):
        stock_trainer(max_steps=2).fit(gan, iter(batches(2)))
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict(), atol=1e-3, rtol=0)
