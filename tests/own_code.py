"""Code as a user would write it, which the tests put into a working folder."""

import sys

from tests.helpers.data import pictures, write_folder

MINE = '''
import random
from pathlib import Path

import lightning
import numpy as np
import torch
import torchmetrics
from torch import nn
from torch.nn import functional


class Classifier(lightning.LightningModule):
    def __init__(self, image_size, channels, classes, hidden: int = 8, lr=0.01, schedule="step", notes=Path("x")):
        super().__init__()
        self.save_hyperparameters()
        from parts.layers import body

        self.body = body(channels * image_size**2, hidden)
        self.head = nn.Linear(hidden, len(classes))
        self.unused = nn.Linear(1, 1)

    def forward(self, images):
        return self.head(self.body(images.view(len(images), -1) / 255))

    def training_step(self, batch, batch_idx):
        images, labels = batch
        loss = functional.cross_entropy(self(images), labels) * (1 + random.random() + np.random.rand())
        self.log("train/loss", loss, prog_bar=True)
        self.log("train/lr", self.optimizers().param_groups[0]["lr"])
        return loss

    def validation_step(self, batch, batch_idx):
        images, labels = batch
        self.log("val/loss", functional.cross_entropy(self(images), labels))
        self.log("val/acc@1", (self(images).argmax(1) == labels).float().mean())

    def test_step(self, batch, batch_idx):
        self.log("test/loss", functional.cross_entropy(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        schedulers = torch.optim.lr_scheduler
        if self.hparams.schedule == "plateau":
            scheduler = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        else:
            scheduler = schedulers.LambdaLR(optimizer, lambda epoch: np.float64(0.5) ** epoch)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val/loss"}}


class Counting(Classifier):
    def __init__(self, start=0, **options):
        super().__init__(**options)
        self.seen = {"steps": start}

    def on_train_batch_end(self, *_):
        self.seen["steps"] += 1


class Thawing(Classifier):
    """Builds its head late, unfreezes its body in the second epoch, and counts what it validates on."""

    def __init__(self, **options):
        super().__init__(**options)
        self.body.requires_grad_(False)
        self.examples = torchmetrics.SumMetric()
        del self.head

    def setup(self, stage):
        self.head = nn.Linear(self.hparams.hidden, 2)

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.body.requires_grad_(True)

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.examples.update(len(batch[0]))
        self.log("val/examples", self.examples)
        self.log("val/labels", float(len(batch[1])), reduce_fx="sum", sync_dist=True)

    def on_train_end(self):
        weights = self.all_gather(self.body[0].weight.detach().sum())
        assert weights.min() == weights.max()

    def on_save_checkpoint(self, checkpoint):
        checkpoint["epochs"] = checkpoint["epoch"] + 1


class Cosine(Classifier):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]


class Words(lightning.LightningModule):
    """Takes labelled texts, or a corpus."""

    def __init__(self, words, classes=(0, 1)):
        super().__init__()
        self.table = nn.Embedding(len(words) + 1, len(classes), padding_idx=0)

    def forward(self, words):
        return self.table(words).sum(1)

    def loss(self, batch):
        if isinstance(batch, torch.Tensor):
            return self.table(batch.clamp(min=0)).square().mean()
        return functional.cross_entropy(self(batch[0]), batch[1][:, 0])

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(1, 1)

    def forward(self, x):
        return self.line(x)

    def training_step(self, batch):
        print("a step")
        return functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val/loss", functional.mse_loss(self(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2)


class Points(lightning.LightningDataModule):
    def __init__(self, slope: float, batch_size=8):
        super().__init__()
        x = torch.randn(32, 1)
        self.points, self.batch_size = torch.utils.data.TensorDataset(x, slope * x), batch_size

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.points, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return torch.utils.data.DataLoader(self.points, self.batch_size)


class Generator(nn.Module):
    def __init__(self, noise_dim, image_size, channels, width=8):
        super().__init__()
        self.shape = channels, image_size, image_size
        self.layers = nn.Sequential(nn.Linear(noise_dim, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
        self.output = nn.Linear(width, channels * image_size**2)

    def forward(self, noise):
        x = self.layers(noise)
        return self.output(x + 0.1 * torch.randn_like(x)).tanh().view(-1, *self.shape)


class Discriminator(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.frozen = nn.Conv2d(channels, 2, 4, 4).requires_grad_(False)
        self.output = nn.LazyLinear(1)

    def forward(self, images):
        return self.output(self.frozen(images).view(len(images), -1))


def least_squares(real, fake):
    return (real - 1).square().mean() + fake.square().mean(), (fake - 1).square().mean()


class StopAt(lightning.Callback):
    """Sends the run a signal, once."""

    def __init__(self, step: int, flag: Path):
        self.step, self.flag = step, flag

    def on_train_batch_end(self, trainer, *_):
        import signal

        if trainer.global_step == self.step and self.flag.exists():
            self.flag.unlink()
            signal.raise_signal(signal.SIGTERM)
'''
LAYERS = """
from torch import nn


def body(inputs, hidden):
    return nn.Sequential(nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Dropout(0.2))
"""

CLASSIFIER = ["kind=mine:Classifier", "data.kind=images"]
CUSTOM_GAN = [
    "gan/dcgan",
    "model.generator=mine:Generator",
    "model.discriminator=mine:Discriminator",
    "model.loss=mine:least_squares",
    "model.score_samples=8",
]


def write_own_code(folder, monkeypatch):
    """Makes `folder` the working folder, with the code and 36 images in two classes. Returns settings for those."""
    (folder / "parts").mkdir(parents=True)
    (folder / "mine.py").write_text(MINE)
    (folder / "parts" / "layers.py").write_text(LAYERS)
    images = pictures(36)
    images[::2] //= 2
    write_folder(folder / "photos", images, lambda number: f"{('dark', 'light')[number % 2]}/{number}.png")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would go unnoticed
    for name in ("mine", "parts", "parts.layers"):
        sys.modules.pop(name, None)
    return [f"data.train={folder / 'photos'}", "data.batch_size=8", "trainer.threads=1"]
