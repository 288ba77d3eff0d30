"""One of two real ranks: trains in several ways, and saves what it saw. Run by test_ddp.py."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment

from data_modules.images.module import ImageDataModule
from data_modules.text.corpus import CorpusDataModule
from lit_modules.gan.module import GAN
from lit_modules.word2vec.merging import merge_ranks
from lit_modules.word2vec.module import Word2Vec
from pipelines.cluster.strategy import RunningRanks
from pipelines.tracking.checkpoints import weights_sha256
from tests.helpers.training import stock_trainer


def train(folder, strategy):
    gan, seen = GAN(32, 3, width=4), {"images": [], "noise": [], "hashes": [], "gradients": []}
    gan.generator.register_forward_pre_hook(lambda _, inputs: seen["noise"].append(inputs[0].clone()))

    def watch_first_gradient(trainer, _):
        def note(*_):
            if not seen["gradients"]:
                seen["gradients"] = [weight.grad.clone() for weight in gan.discriminator.parameters()]

        trainer.optimizers[0].register_step_pre_hook(note)

    def watch_step(trainer, module, outputs, batch, index):
        seen["images"].append(batch)
        seen["hashes"].append(weights_sha256(gan.state_dict()))

    watch = LambdaCallback(on_train_start=watch_first_gradient, on_train_batch_end=watch_step)
    trainer = stock_trainer(devices=2, strategy=strategy, max_steps=7, callbacks=watch, plugins=LightningEnvironment())
    trainer.fit(gan, datamodule=ImageDataModule(folder / "images.npy", batch_size=9))
    return seen


def train_words(folder, strategy):
    data, seen = CorpusDataModule(folder / "corpus.txt", subsample=0), {"text": [], "hashes": []}
    model = Word2Vec(**data.shape, dim=8)

    def watch_step(trainer, module, outputs, batch, index):
        seen["text"].append(batch)
        seen["hashes"].append(weights_sha256(model.state_dict()))

    options = {"callbacks": LambdaCallback(on_train_batch_end=watch_step), "plugins": LightningEnvironment()}
    stock_trainer(devices=2, strategy=strategy, max_steps=7, **options).fit(model, datamodule=data)
    return seen


def merged(rank):
    """Three rows: moved alike on both ranks, moved by one rank, and moved at right angles."""
    moves = torch.tensor([[[2.0, 0], [3, 0], [1, 0]], [[2, 0], [0, 0], [0, 1]]])
    merge_ranks(table := 10 + moves[rank], torch.full((3, 2), 10.0))
    return table - 10


if __name__ == "__main__":
    folder, rank, results = Path(sys.argv[1]), int(os.environ["LOCAL_RANK"]), {}
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", world_size=2, rank=rank)
    results["stock"] = train(folder, "ddp")
    results["tercet"] = train(folder, RunningRanks())
    results["stock words"], results["words"] = train_words(folder, "ddp"), train_words(folder, RunningRanks())
    results["merged"] = merged(rank)
    torch.save(results, folder / f"rank{rank}.pt")
