from contextlib import nullcontext

import pytest
import torch
from torch.nn import functional

from lit_modules.gan import modulated, residual
from lit_modules.gan.augmentation import augment
from lit_modules.gan.dcgan import Discriminator, Generator, VirtualBatchNorm
from lit_modules.gan.layers import Resize, Upsample
from lit_modules.gan.penalty import PenalisedConvolutions, gradient_penalty


@pytest.mark.parametrize("size", [(32, 32), (33, 33), (48, 100), (64, 64), (128, 35), (255, 255), (256, 256)])
@pytest.mark.parametrize("channels", [1, 4])
def test_any_image_size(size, channels):
    images = Generator(size, channels, 2, 5, None)(noise := torch.randn(3, 5))
    assert images.shape == (3, channels, *size)
    assert images.abs().max() <= 1
    assert Discriminator(size, channels, 2)(images).shape == (3,)
    assert modulated.Generator(size, channels, 2, 5)(noise).shape == images.shape
    assert residual.Generator(size, channels, 2, 5, 1, outer_blocks=1)(noise).shape == images.shape
    for outer_blocks in (0, 1):
        discriminator = residual.Discriminator(size, channels, 2, 1, outer_blocks, code_dim=4)
        assert discriminator(images, torch.randn(3, 4)).shape == (3,)


@pytest.mark.parametrize("size", [(64, 80), (9, 7)])
def test_resizing_equals_interpolate(size):
    images = torch.randn(2, 3, 32, 40)
    expected = functional.interpolate(images, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(Resize((32, 40), size)(images), expected)


@pytest.mark.parametrize("margin", [0, 1])
def test_upsampling_is_bilinear_on_either_device(margin):
    x, upsample = torch.randn(2, 3, 5, 7), Upsample((5, 7), margin)
    taps = torch.tensor([1, 3, 3, 1]) / 4
    kernel = taps.outer(taps).repeat(3, 1, 1, 1)
    expected = functional.conv_transpose2d(functional.pad(x, [1] * 4, "replicate"), kernel, None, 2, 3 - margin, 0, 3)
    torch.testing.assert_close(upsample(x), expected)
    torch.testing.assert_close(upsample.by_products(x), expected)
    assert upsample.by_products(x).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [9, 10])
@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "groups": 2}, {"padding": "same"}]
)
def test_the_penaltys_gradient_is_autograds_own(size, options):
    torch.manual_seed(0)
    first, second = torch.nn.Conv2d(2, 4, 3, **options), torch.nn.Conv2d(4, 1, 4, 3, bias=False)
    d = torch.nn.Sequential(first, torch.nn.SiLU(inplace=True), second).double()
    images = torch.randn(3, 2, size, size, dtype=torch.float64, requires_grad=True)

    def gradients(context):
        with context:
            logits = d(images).sum((1, 2, 3))
        return torch.autograd.grad(logits.mean() + gradient_penalty(logits, images), [images, *d.parameters()])

    torch.testing.assert_close(gradients(PenalisedConvolutions()), gradients(nullcontext()))


def test_augmentation_equals_its_description():
    torch.manual_seed(0)
    images, draws = torch.randn(20, 3, 32, 32), torch.rand(20, 7)
    for image, found, draw in zip(images, augment(images, draws), draws.tolist(), strict=True):
        x = image + draw[0] - 0.5
        x = (x - x.mean(0)) * 2 * draw[1] + x.mean(0)
        x = (x - x.mean()) * (draw[2] + 0.5) + x.mean()
        down, right = (int(9 * each) - 4 for each in draw[3:5])
        x = torch.nn.functional.pad(x, (right, -right, down, -down))
        top, left = (round(32 * each) - 8 for each in draw[5:])
        x[:, max(top, 0) : top + 16, max(left, 0) : left + 16] = 0
        torch.testing.assert_close(found, x)


def test_virtual_batch_norm_is_batch_norm_of_the_reference_plus_the_example():
    torch.manual_seed(0)
    reference, examples = torch.randn(6, 3, 4, 4) * 2 + 1, torch.randn(5, 3, 4, 4)
    virtual, plain = VirtualBatchNorm(3, references=6), torch.nn.BatchNorm2d(3)
    plain.weight.data, plain.bias.data = virtual.weight.data.normal_(), virtual.bias.data.normal_()
    expected = torch.cat([plain(reference), *(plain(torch.cat([reference, x[None]]))[-1:] for x in examples)])
    torch.testing.assert_close(virtual(torch.cat([reference, examples])), expected)


def test_only_batch_norm_lets_batch_mates_change_an_image():
    torch.manual_seed(0)
    noise, others = torch.randn(4, 5), torch.randn(4, 5)
    others[0] = noise[0]
    virtual, plain = Generator((32, 32), 3, 4, 5, torch.randn(8, 5)), Generator((32, 32), 3, 4, 5, None)
    torch.testing.assert_close(virtual(noise)[0], virtual(others)[0])
    torch.testing.assert_close(virtual(noise)[0], virtual(noise[:1])[0])
    assert not torch.allclose(plain(noise)[0], plain(others)[0], atol=1e-3)
