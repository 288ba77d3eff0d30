from unittest import mock

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

from data_modules.images.module import ImageDataModule
from lit_modules.gan import features
from lit_modules.gan.module import GAN
from lit_modules.gan.scores import Scorer, compare
from lit_modules.gan.settings import GANSettings
from lit_modules.gan.views import nearest
from lit_modules.settings import UnavailableError
from tests.helpers.data import CPU, pictures, write_dinov2


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_their_formulas(seed):
    random = np.random.default_rng(seed)
    real, fake = random.normal(size=(150, 8)), random.normal(0.3, size=(150, 8)) @ random.normal(0, 0.4, (8, 8))
    state = torch.get_rng_state()
    found = compare(torch.tensor(real), torch.tensor(fake))
    assert torch.equal(torch.get_rng_state(), state)

    a, b = np.cov(real.T), np.cov(fake.T)
    assert found["fd"] == pytest.approx(
        np.square(real.mean(0) - fake.mean(0)).sum() + np.trace(a + b - 2 * sqrtm(a @ b))
    )
    within = sum(((x @ x.T / 8 + 1) ** 3)[~np.eye(150, dtype=bool)].mean() for x in (real, fake))
    assert found["kd"] == pytest.approx(within - 2 * ((real @ fake.T / 8 + 1) ** 3).mean())
    for name, points, balls in [("precision", fake, real), ("recall", real, fake)]:
        assert found[name] == (cdist(points, balls) <= np.sort(cdist(balls, balls))[:, 3]).any(1).mean()


def test_the_default_score_ranks_real_blurred_noisy_and_collapsed_digits():
    digits = np.concatenate(list(ImageDataModule("embedded://digits").real_images().pages(1000)))
    real, other = np.split(digits, 2)
    blurred = (other // 2 + np.roll(other, 1, 1) // 2).astype(np.uint8)
    noisy = np.maximum(other, np.random.default_rng(0).integers(25, size=other.shape, dtype=np.uint8))
    scorer = Scorer(GANSettings(), CPU)
    sets = [other, blurred, noisy, other[:1].repeat(500, 0)]
    found = [compare(scorer.describe([real]), scorer.describe([images])) for images in sets]
    assert [each["fd"] for each in found] == sorted(each["fd"] for each in found)
    assert found[0]["recall"] > 0.8
    assert found[-1]["recall"] == 0


def test_the_random_network_never_changes():
    ramp = torch.arange(3 * 32 * 32).remainder(251).byte().view(1, 3, 32, 32)
    assert features.Seeded()(ramp).sum().item() == pytest.approx(185.094, abs=1e-2)


def test_real_features_are_computed_once_and_the_network_stays_out_of_the_model(tmp_path):
    np.save(tmp_path / "x.npy", pictures(50))
    gan, data = GAN(32, 3, width=4, score_samples=70), ImageDataModule(tmp_path / "x.npy")
    keys, first = list(gan.state_dict()), gan.score(data.benchmarks)
    assert (first["eval/samples_random"], first["eval/real_images_random"]) == (70, 50)
    with mock.patch("data_modules.images.real.RealImages.pages", side_effect=AssertionError):
        assert gan.score(ImageDataModule(tmp_path / "x.npy").benchmarks) == first
    assert list(gan.state_dict()) == keys


def test_dinov2_equals_the_librarys_own_network_on_normalised_pixels(tmp_path):
    network = write_dinov2(tmp_path)
    colour = np.array([200, 100, 30], np.uint8)
    found = Scorer(GANSettings(features="dinov2", features_folder=str(tmp_path)), CPU).describe(
        [np.broadcast_to(colour, (1, 32, 32, 3))]
    )
    pixel = torch.tensor((colour / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    torch.testing.assert_close(found, network(pixel[:, None, None].expand(1, 3, 224, 224)).last_hidden_state[:, 0])


def test_inception_from_a_folder_is_torch_fidelitys(tmp_path):
    extractors = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    with mock.patch.object(extractors, "load_state_dict_from_url"), mock.patch("torch.nn.Module.load_state_dict"):
        network = extractors.FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).eval()
    torch.save(network.state_dict(), tmp_path / "weights-inception.pth")
    scorer = Scorer(GANSettings(features="inception", features_folder=str(tmp_path)), CPU)
    expected = network(torch.from_numpy(pictures(2)).permute(0, 3, 1, 2))[0]
    torch.testing.assert_close(scorer.describe([pictures(2)]), expected, rtol=1e-4, atol=1e-9)
    assert [scorer.metric(name) for name in ("fd", "kd", "recall")] == ["fid", "kid", "recall_inception"]


def test_features_that_cannot_be_had_are_never_replaced(tmp_path):
    with pytest.raises(UnavailableError, match=r"Can't load the dinov2 weights from|needs an extra"):
        features.load("dinov2", str(tmp_path))
    with mock.patch.object(features, "find_spec", return_value=None), pytest.raises(UnavailableError) as refusal:
        features.load("inception", None)
    assert "pip install 'tercet[inception]'" in str(refusal.value)


def test_nearest_images_are_found_across_pages():
    others, wanted = pictures(30), pictures(4, seed=1)
    found, distances = nearest(wanted, np.split(others, [2, 11]), count=5)
    apart = cdist(wanted.reshape(4, -1), others.reshape(30, -1)) / 3072**0.5
    assert np.array_equal(found, others[apart.argsort()[:, :5]])
    np.testing.assert_allclose(distances, np.sort(apart)[:, :5], rtol=1e-4)
