"""The manual's examples run, and its links lead somewhere."""

import re
from unittest import mock

import lightning
import pytest

import pipelines
from pipelines.config import kinds
from tests.helpers.processes import ROOT
from tests.helpers.training import stock_trainer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("page", ["gan", "bilstm", "word2vec", "sequences"])
def test_each_model_under_a_stock_trainer(page):
    trainer, found = stock_trainer(max_steps=3), {}
    with mock.patch.object(lightning, "Trainer", return_value=trainer):  # only to cut the run short
        exec(examples(page)[-1], found)
    assert trainer.global_step == 3
    assert trainer.datamodule is found["data"]


def test_the_fourth_model_trains_and_resumes(tmp_path, monkeypatch):
    model, registration = examples("architecture")
    (tmp_path / "autoencoder.py").write_text(model)
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(kinds.KINDS):
        exec(f"from autoencoder import *\nKINDS.update({{{registration}}})", dict(vars(kinds)))
        layers = {"kind": "autoencoder", "data.train": "embedded://digits", "trainer.accelerator": "cpu"}
        whole, half = (pipelines.train(layers | {"trainer.max_steps": steps}) for steps in (60, 10))
        assert whole.metrics["train/loss"] < half.metrics["train/loss"] / 2
        assert pipelines.resume(half.run_id, "trainer.max_steps=60").weights_sha256 == whole.weights_sha256
        assert type(pipelines.load(whole.run_id)).__name__ == "Autoencoder"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
