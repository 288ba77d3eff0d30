"""The discriminator that compares moments of pretrained features, here with random weights."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from lit_modules.gan import moments, resnet
from lit_modules.gan.module import GAN
from lit_modules.settings import UnavailableError
from tests.helpers.data import write_resnet
from tests.helpers.training import stock_trainer


def test_the_folded_network_equals_resnet_as_published(tmp_path):
    stored = load_file(write_resnet(tmp_path) / "model.safetensors")

    def layer(x, conv, norm, stride=1):
        kernel = stored[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return functional.batch_norm(
            x, *(stored[f"{norm}.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
        )

    images, expected = torch.rand(2, 3, 41, 64) * 2 - 1, []
    x = functional.max_pool2d(layer(2.2 * images + 0.2, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        halves = f"{name}.downsample.0.weight" in stored
        skip = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if halves else x
        inner = layer(x, f"{name}.conv1", f"{name}.bn1", 1 + halves).relu()
        expected.append(x := (layer(inner, f"{name}.conv2", f"{name}.bn2") + skip).relu())

    network = resnet.ResNet(4)
    network.take_weights(resnet.stored_weights(str(tmp_path)))
    torch.testing.assert_close(network(images), expected[1::2], atol=1e-3, rtol=1e-3)


def test_other_weights_are_refused(tmp_path):
    with pytest.raises(UnavailableError, match=r"Set model\.resnet_folder"):
        resnet.stored_weights(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    with pytest.raises(UnavailableError, match="another network's"):
        resnet.stored_weights(str(tmp_path))


def measured_form(real):
    form = moments.Form(moments.View(real.shape[2] - 1, weight=1, ridge=0), given=1).double()
    rows = real.flatten(0, 1)
    form.measured.copy_(rows.T @ rows / len(rows))
    form.settle()
    return form


def with_ones(vectors):
    return functional.pad(vectors.double(), (1, 0), value=1)


def test_whitened_real_vectors_have_no_mean_and_unit_covariance():
    torch.manual_seed(0)
    real = with_ones(torch.randn(50, 9, 4) @ (torch.eye(4) + 0.3 * torch.randn(4, 4)) + 1)
    form = measured_form(real)
    torch.testing.assert_close(form.real, torch.eye(5).double(), atol=0.03, rtol=0)
    torch.testing.assert_close(moments.second_moments(real @ form.whitening), form.real)


@pytest.mark.parametrize("places", [2, 9])
def test_the_gradient_is_that_of_the_unbiased_estimate_of_the_squared_gap(places):
    torch.manual_seed(0)
    form = measured_form(with_ones(torch.randn(50, 9, 4)))
    fake = with_ones(2 * torch.randn(6, places, 4)).requires_grad_()
    white = fake @ form.whitening
    errors = white.mT @ white / places - form.real
    form.gap.copy_(errors.detach().mean(0))
    (found,) = torch.autograd.grad(form(white, own_share=1 / 6).mean(), fake, retain_graph=True)

    pairs = sum((errors[i] * errors[j]).sum() for i in range(6) for j in range(6) if i != j) / 6**2
    (expected,) = torch.autograd.grad(pairs / 2 / (form.gap.norm() * 5**0.5), fake)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


def test_it_learns_each_class_and_leaves_the_network_frozen(tmp_path):
    labels = torch.arange(8) % 2
    images = (labels - 0.5)[:, None, None, None] + 0.1 * torch.randn(8, 1, 32, 32)
    settings = {"architecture": "modulated", "loss": "moments", "resnet_folder": str(write_resnet(tmp_path))}
    gan = GAN(32, 1, {"dark": 1, "light": 1}, width=8, lr=5e-3, noise_dim=2, **settings)
    stock_trainer(max_steps=60).fit(gan, iter([(images, labels)] * 60))
    dark, light = (gan.sample(range(64), label).mean((1, 2, 3)) for label in gan.classes)
    assert dark.max() < light.min()

    frozen = resnet.ResNet(moments.STAGES)
    frozen.take_weights(resnet.stored_weights(str(tmp_path)))
    torch.testing.assert_close(gan.discriminator.network.state_dict(), frozen.state_dict(), atol=0, rtol=0)
    assert np.isclose(gan.discriminator(images, gan.latents.codes[labels]).mean().item(), 0, atol=1e-2)
