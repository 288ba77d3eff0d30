"""Lightning as its users know it."""

import inspect
import warnings

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger
from torch.utils.data import DataLoader

from data_modules.images.module import ImageDataModule
from data_modules.labelled.module import LabelledDataModule
from data_modules.text.corpus import CorpusDataModule
from lit_modules.bilstm.module import BiLSTM
from lit_modules.gan.module import GAN
from lit_modules.word2vec.module import Word2Vec
from pipelines.tracking.store import Store
from tests.helpers.data import numbers, pictures, write_folder, write_reviews, write_topics
from tests.helpers.training import stock_trainer


def gan(folder, **options):
    np.save(folder / "x.npy", pictures(40))
    data = ImageDataModule(folder / "x.npy", batch_size=8, test=str(folder / "x.npy"))
    return GAN(**data.shape, width=4, score_samples=20, **options), data, "val/fd_random"


def bilstm(folder, **options):
    test = str(write_reviews(folder / "test.csv", 20, seed=1))
    data = LabelledDataModule(write_reviews(folder / "x.csv", 100), batch_size=18, test=test)
    return BiLSTM(**data.shape, hidden=8, dim=8, **options), data, "val/f1"


def word2vec(folder):
    (folder / "pairs.txt").write_text("a1 a2 9\nb1 b2 8\na1 b1 1\n")
    corpus = write_topics(folder / "x.txt", 500)
    data = CorpusDataModule(corpus, subsample=0, holdout=0.1, benchmarks=str(folder / "pairs.txt"))
    return Word2Vec(**data.shape, dim=8), data, "val/loss"


every_model = pytest.mark.parametrize("build", [gan, bilstm, word2vec])


@every_model
def test_checkpoints_early_stopping_and_mlflow_work_with_max_steps_alone(build, tmp_path, monkeypatch):
    monkeypatch.setattr("mlflow.set_tracking_uri", lambda _: None)  # by which the logger would reach later tests
    model, data, metric = build(tmp_path)
    store = Store.current()
    store.check()
    saver, logger = ModelCheckpoint(tmp_path, monitor=metric), MLFlowLogger("mine", tracking_uri=store.uri)
    callbacks = [saver, EarlyStopping(metric, min_delta=1e9, patience=2)]
    trainer = stock_trainer(max_steps=1000, callbacks=callbacks, enable_checkpointing=True, logger=logger)
    trainer.fit(model, datamodule=data)
    assert trainer.global_step == 3 * len(data.train_dataloader()) == 15
    logged = [point.value for point in store.client.get_metric_history(logger.run_id, metric)]
    assert (len(logged), saver.best_model_score.item()) == (3, min(logged))
    assert "lr" in store.client.get_run(logger.run_id).data.params or build is bilstm
    assert type(model).load_from_checkpoint(saver.best_model_path, weights_only=True).settings == model.settings


@every_model
def test_validate_and_test_give_the_models_own_scores_and_change_nothing(build, tmp_path):
    model, data, metric = build(tmp_path)
    stock_trainer(max_steps=6).fit(model, datamodule=data)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    (validated,) = stock_trainer().validate(model, datamodule=data, verbose=False)
    (tested,) = stock_trainer().test(model, datamodule=data, verbose=False)
    assert validated == model.score(data.validation)
    assert tested == model.score(data.benchmarks)
    assert any(name.startswith("test/") for name in tested)
    (from_batches,) = stock_trainer().validate(model, data.val_dataloader(), verbose=False)
    assert from_batches[metric] == pytest.approx(validated[metric], rel=0.2 if build is gan else 0)  # another sample
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("build", [gan, bilstm])
def test_patience_stops_a_stock_trainer_or_says_why_it_cannot(build, tmp_path):
    model, data, _ = build(tmp_path, patience=1, lr=1e-30)
    trainer = stock_trainer(max_steps=1000)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "patience")
        trainer.fit(model, datamodule=data)
    assert model.best_step == 5 < trainer.global_step < 40
    with pytest.warns(UserWarning, match="patience has no effect"):
        stock_trainer(max_steps=1).fit(build(tmp_path, patience=1)[0], data.train_dataloader())


def test_a_users_own_loaders_train_and_validate_a_gan():
    loader = DataLoader(torch.from_numpy(pictures(16)).permute(0, 3, 1, 2) / 127.5 - 1, batch_size=8)
    trainer = stock_trainer(max_epochs=1)
    trainer.fit(GAN(32, 3, width=4, score_samples=20), loader, loader)
    assert trainer.callback_metrics["val/real_images_random"] == 16


def test_forward(tmp_path):
    model, *_ = gan(tmp_path)
    noise = torch.randn(3, 100)
    assert torch.equal(model(noise), model.averaged(noise))
    model, *_ = bilstm(tmp_path)
    (expected,) = model.predict([model.words[:3]])
    np.testing.assert_allclose(model(torch.tensor([[1, 2, 3, 0]]))[0].softmax(-1), expected.probabilities, atol=1e-6)
    model, *_ = word2vec(tmp_path)
    assert model(torch.tensor([2, -1])).tolist() == [model.vectors.vectors[2].tolist(), [0] * 8]


@every_model
def test_the_constructor_lists_every_setting_with_its_default(build, tmp_path):
    model, *_ = build(tmp_path)
    listed = inspect.signature(type(model)).parameters.values()
    options = {each.name: each.default for each in listed if each.kind == each.KEYWORD_ONLY}
    assert options == type(model.settings)().model_dump()


@every_model
def test_loaders_work_in_a_plain_loop_and_each_pass_is_a_new_epoch(build, tmp_path):
    _, data, _ = build(tmp_path)
    loader = data.train_dataloader()
    first, second = ([batch if isinstance(batch, torch.Tensor) else batch[0] for batch in loader] for _ in range(2))
    assert len(first) == len(second) == len(loader)
    assert first[0].is_contiguous()
    assert first[0].tolist() != second[0].tolist()
    assert len(list(data.val_dataloader())) == len(data.val_dataloader()) > 0


def test_held_out_images_are_never_trained_on_and_keep_their_classes(tmp_path):
    images = np.concatenate([pictures(30)] * 2)
    write_folder(tmp_path / "d", images, lambda number: f"{number % 3}/{number}.png")
    write_folder(tmp_path / "t", images[1:3], lambda number: f"{number + 1}/x.png")
    data = ImageDataModule(tmp_path / "d", batch_size=1, holdout=0.25, conditional=True, test=str(tmp_path / "t"))
    splits = [list(loader) for loader in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]
    trained, held, _ = ({number for batch, _ in split for number in numbers(batch)} for split in splits)
    assert (len(trained), len(held), trained & held) == (22, 8, set())
    assert all(numbers(batch)[0] % 3 == label for split in splits for batch, label in split)
