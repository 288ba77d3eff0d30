import numpy as np
import pytest
import torch

from data_modules.labelled.module import LabelledDataModule
from lit_modules.bilstm.module import BiLSTM
from tests.helpers.data import reviews, write_for
from tests.helpers.training import stock_trainer

SMALL = {"hidden": 16, "dim": 16, "character_dim": 8, "lr": 0.02}
FULL = {"optimizer": "row_adam", "linear": True, "calibrate": True}
VARIANTS = [
    *(("classify", {"encoder": encoder}) for encoder in ("softmax", "mlp", "rnn", "lstm", "bilstm")),
    ("classify", {"attention": "none", "merge": "sum"}),
    ("classify", {"attention": "structured", "layers": 2, "peepholes": True, "class_weights": "balanced"}),
    ("classify", {"optimizer": "adadelta", "lr": 5, "weight_decay": 1e-5}),
    ("relations", {"entity_states": True, "max_pool": True, "position_dim": 4, "adversarial": 0.1}),
    ("tag", {"attention": "positions", "layers": 2, "label_smoothing": 0.1}),
    ("tag", {"attention": "none", "crf": "spans", "calibrate": True, "optimizer": "row_adam", "adversarial": 0.1}),
    ("tag", {"attention": "positions", "crf": "spans", "characters": "auto", "adversarial": 0.1}),
    ("pairs", {"characters": "convolution"}),
    ("classify", FULL | {"excerpt": 8, "class_weights": "sqrt"}),
    ("multilabel", FULL),
    ("multilabel", {"class_weights": "sqrt", "label_smoothing": 0.1}),
    ("regress", FULL),
    ("pairs", {"max_pool": True}),
]
every_variant = pytest.mark.parametrize(("task", "settings"), VARIANTS)


def data_for(task, folder, **settings):
    job = {"pair_column": "answer"} if task == "pairs" else {"task": task}
    return LabelledDataModule(write_for(task, folder), **job, **settings)


def fitted(data, steps, trainer=None, **settings):
    model = BiLSTM(**data.shape, **SMALL | settings)
    stock_trainer(max_steps=steps, **trainer or {}).fit(model, datamodule=data)
    return model


@every_variant
def test_it_learns_under_a_stock_trainer_and_batch_mates_change_no_prediction(task, settings, tmp_path):
    data = data_for(task, tmp_path)
    model = fitted(data, 120, **settings)
    assert model.score(data.validation)["val/r2" if task == "regress" else "val/f1"] > 0.9

    texts = [tokens for tokens, _ in data.validation["val"]][:8]
    texts.append(texts[0] + ["new"] * 40)
    for text, together in zip(texts, model.predict(texts, with_attention=True), strict=True):
        (alone,) = model.predict([text], with_attention=True)
        np.testing.assert_allclose(together.probabilities, alone.probabilities, atol=1e-5, rtol=1e-6)
        if alone.attention is not None:
            np.testing.assert_allclose(together.attention, alone.attention, atol=1e-5)
            np.testing.assert_allclose(together.attention.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_word_that_training_never_saw_keeps_its_vector(freeze, tmp_path):
    vectors = np.zeros((4, 6), np.float32)
    vectors[:, 0], vectors[:, 1] = [1, 1, -1, -1], 0.1
    pretrained = ["superb", "Splendid", "awful", "dire"], vectors
    settings = {"vectors": "given", "freeze": freeze, "character_dim": 0, "lr": 0.005}
    model = fitted(data_for("classify", tmp_path), 150, pretrained=pretrained, **settings)
    texts = [["w1", word, "w2"] for word in ("splendid", "Splendid", "DIRE")]
    assert [model.classes[found.probabilities.argmax()] for found in model.predict(texts)] == ["good", "good", "bad"]
    assert (model.lexicon.row("superb") >= model.lexicon.learnt) == freeze
    centred = torch.from_numpy(vectors - vectors.mean(0))
    torch.testing.assert_close(model.pretrained, centred * 0.6 * 6**0.5)


def test_the_loss_is_a_weighted_smoothed_cross_entropy(tmp_path):
    (path := tmp_path / "a.tsv").write_text(
        "text\tlabel\n" + "".join(f"{text}\t{'ab'[at % 4 == 0]}\n" for at, (text, _) in enumerate(reviews(40)))
    )
    data, trainer = LabelledDataModule(path, holdout=0, batch_size=40), stock_trainer(max_steps=1)
    still = dict.fromkeys(["word_dropout", "input_dropout", "state_dropout", "output_dropout"], 0)
    model = BiLSTM(**data.shape, **SMALL, **still, class_weights="balanced", label_smoothing=0.2)
    texts = [text.split() for text, _ in reviews(40)]
    logits = torch.from_numpy(np.concatenate([found.probabilities for found in model.predict(texts)])).log()
    labels = (torch.arange(40) % 4 == 0).long()
    each = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="none")
    trainer.fit(model, datamodule=data)
    assert trainer.callback_metrics["train/loss"] == pytest.approx(sum(each[labels == c].mean() for c in (0, 1)) / 2)
