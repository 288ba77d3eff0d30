import pytest
import torch

from lit_modules.gan import residual
from lit_modules.gan.augmentation import augment
from lit_modules.gan.dcgan import Discriminator, Generator, VirtualBatchNorm


@pytest.mark.parametrize("size", [32, 33, 48, 64, 100, 128, 255, 256])
@pytest.mark.parametrize("channels", [1, 3])
def test_any_image_size(size, channels):
    images = Generator(size, channels, 2, 5, None)(torch.randn(3, 5))
    assert images.shape == (3, channels, size, size)
    assert images.abs().max() <= 1
    assert Discriminator(size, channels, 2)(images).shape == (3,)
    assert residual.Generator(size, channels, 2, 5, 1)(torch.randn(3, 5)).shape == images.shape
    assert residual.Discriminator(size, channels, 2, 1, code_dim=4)(images, torch.randn(3, 4)).shape == (3,)


def test_upsampling_is_bilinear():
    x = torch.randn(2, 3, 5, 5)
    expected = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(residual.Upsample(3)(x), expected)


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
    virtual, plain = Generator(32, 3, 4, 5, torch.randn(8, 5)), Generator(32, 3, 4, 5, None)
    torch.testing.assert_close(virtual(noise)[0], virtual(others)[0])
    torch.testing.assert_close(virtual(noise)[0], virtual(noise[:1])[0])
    assert not torch.allclose(plain(noise)[0], plain(others)[0], atol=1e-3)
