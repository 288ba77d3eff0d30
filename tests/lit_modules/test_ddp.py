import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from lit_modules.gan.losses import cross_entropy
from lit_modules.gan.module import GAN
from tests.helpers.data import numbers, pictures, write_topics
from tests.helpers.processes import ROOT

pytestmark = pytest.mark.xdist_group("two_ranks")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    np.save(folder / "images.npy", pictures(63))
    write_topics(folder / "corpus.txt")
    shared = os.environ | {"TERCET_CACHE": str(folder / "cache"), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "tests.lit_modules.two_ranks", folder]
    processes = [subprocess.Popen(command, cwd=ROOT, env=shared | {"LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"rank{rank}.pt") for rank in "01"]


@pytest.mark.parametrize("way", ["stock", "tercet", "stock words", "words"])
def test_weights_are_equal_on_both_ranks_after_every_step(ranks, way):
    first, second = (rank[way]["hashes"] for rank in ranks)
    assert first == second
    assert len(set(first)) == 7


def test_stock_ddp_gives_the_same_weights_as_tercets_strategy(ranks):
    assert ranks[0]["stock"]["hashes"] == ranks[0]["tercet"]["hashes"]


def test_ranks_see_different_images_and_noise(ranks):
    first, second = (rank["tercet"] for rank in ranks)
    assert sorted(numbers(torch.cat(first["images"] + second["images"]))) == list(range(63))
    assert not torch.isin(first["noise"][0], second["noise"][0]).any()


def test_uneven_shares_are_weighted(ranks):
    gan = GAN(32, 3, width=4)
    for rank, weight in zip(ranks, [4 / 9, 5 / 9], strict=True):
        real, fake = rank["tercet"]["images"][0] / 127.5 - 1, gan.generator(rank["tercet"]["noise"][0])
        (weight * cross_entropy(gan.discriminator(real), gan.discriminator(fake))).backward()
    torch.testing.assert_close(
        ranks[0]["tercet"]["gradients"], [weight.grad for weight in gan.discriminator.parameters()]
    )


def test_ranks_take_different_text_and_merge_their_moves(ranks):
    first, second = (rank["words"] for rank in ranks)
    assert first["hashes"] == ranks[0]["stock words"]["hashes"]
    rows = torch.cat(first["text"] + second["text"])
    assert len(rows.unique(dim=0)) == len(rows) >= 14
    assert ranks[0]["merged"].tolist() == ranks[1]["merged"].tolist() == [[2.5, 0], [3, 0], [1, 1]]
