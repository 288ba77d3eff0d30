"""Rates, schedules, flips and accumulation."""

import math

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

from lit_modules.gan import augmentation, schedules
from lit_modules.gan.module import GAN
from lit_modules.gan.settings import GANSettings
from lit_modules.seeds import seeded
from tests.helpers.training import stock_trainer
from tests.lit_modules.test_gan_module import batches


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ({}, [1, 1, 1, 1]),
        ({"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"schedule": "cosine"}, [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]),
        ({"burn_in": 2}, [1, 0.625, 0.25, 0.25]),
    ],
)
def test_each_player_has_its_rate(settings, factors):
    rates = []

    def note(trainer, *_):
        rates.extend(float(optimizer.param_groups[0]["lr"]) for optimizer in trainer.optimizers)

    gan = GAN(32, 3, width=4, lr=0.01, d_lr=0.04, **settings)
    stock_trainer(max_steps=4, callbacks=LambdaCallback(on_train_batch_end=note)).fit(gan, iter(batches(4)))
    assert rates == pytest.approx([rate * factor for factor in factors for rate in (0.04, 0.01)])


def test_the_burn_in_follows_r3gan():
    settings = GANSettings(loss="relativistic", burn_in=100, augment=True, augment_share=0.3).settled(256**2)
    assert [schedules.gamma(settings, step) for step in (0, 100, 900)] == pytest.approx([150, 15, 15], rel=0.01)
    assert [schedules.augment_share(settings, step) for step in (0, 50, 900)] == pytest.approx([0, 0.15, 0.3])


@pytest.mark.parametrize("share", [0, 0.5])
def test_an_image_is_spared_each_augmentation_by_chance(share):
    images = torch.rand(1000, 4, 32, 40) + 1
    changed = augmentation.augment(images, augmentation.draw(1000, share, seeded("test")))
    untouched = (changed - images).abs().amax((1, 2, 3)) < 1e-5
    assert untouched.float().mean() == pytest.approx((1 - share) ** 3, abs=0.03)


def test_half_of_the_real_images_are_mirrored():
    (batch,), seen = batches(1), []
    gan = GAN(32, 3, width=4, flip=True)
    gan.discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    stock_trainer(max_steps=20).fit(gan, iter([batch] * 20))
    real, shown = batch / 127.5 - 1, torch.stack(seen[::3])
    as_given, mirrored = ((shown == each).all((2, 3, 4)) for each in (real, real.flip(-1)))
    assert (as_given ^ mirrored).all()
    assert mirrored.float().mean() == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("updates", ["alternating", "simultaneous"])
def test_accumulated_parts_train_as_the_whole_batch_does(updates):
    def trained(parts):
        settings = {"architecture": "residual", "loss": "relativistic", "outer_blocks": 1, "penalty_every": 2}
        gan = GAN(32, 3, width=2, lr=1e-2, updates=updates, accumulate=parts, **settings).double()
        gan.generator.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
        trainer = stock_trainer(max_steps=3)
        trainer.fit(gan, iter(batch.double() / 127.5 - 1 for batch in batches(3)))
        return gan.generator.state_dict(), trainer.callback_metrics

    torch.testing.assert_close(trained(3), trained(1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "moments", "d_lr": 0.1},
        {"loss": "moments", "gamma": 1},
        {"outer_blocks": 1},
        {"architecture": "modulated", "norm": "virtual"},
        {"augment_share": 0.5},
        {"resnet_folder": "here"},
    ],
)
def test_a_setting_without_effect_is_refused(settings):
    with pytest.raises(ValueError, match=f"model.{list(settings)[-1]} has no effect"):
        GAN(32, 3, width=4, **settings)
