"""What leaves the home: hashes of the files that a run imports, and its model's own code."""

import hashlib
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import pipelines
from pipelines.config.imports import closure
from pipelines.tracking import catalog, provenance
from tests.helpers.processes import ROOT
from tests.helpers.runs import contents, stopped_run, tags
from tests.helpers.training import MODELS, tiny

FILES = {
    "model.py": """
import torch
from lightning import LightningModule
from layers import build

class Line(LightningModule):
    def __init__(self):
        super().__init__()
        self.line = build()

    def training_step(self, batch):
        return self.line(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

if __name__ == "__main__":
    import settings
""",
    "layers.py": "import torch\n\ndef build(token='A'):\n    token = token.lower()\n    return torch.nn.Linear(1, 1)\n",
    "data.py": """
import torch
from lightning import LightningDataModule

DB_PASS = "only-in-the-datamodule"

class Points(LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(4, 1))
""",
    "settings.py": "SECRET_KEY = 'never-imported'\n",
    "customers.csv": "name\nnever-read\n",
}
LINE = ["kind=model:Line", "data.kind=data:Points", "trainer.max_steps=2", "trainer.accelerator=cpu"]


@pytest.fixture
def commit(tmp_path, monkeypatch):
    """Of a project in the working folder, all of whose files have changed since."""

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    for name in FILES:
        (project / name).touch()
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    for name, text in FILES.items():
        (project / name).write_text(text)
    return git("rev-parse", "HEAD")


def in_mlflow(home):
    """All that the store holds, with its archives unpacked."""
    parts = [(home / "mlflow.db").read_bytes(), *contents(home / "artifacts").values()]
    for path in home.glob("artifacts/**/source.zip"):
        with zipfile.ZipFile(path) as archive:
            parts += map(archive.read, archive.namelist())
    return b"".join(parts)


def test_mlflow_gets_the_commit_and_hashes_and_the_folder_keeps_the_exact_text(commit, home, capsys):
    run = catalog.find(pipelines.train(*LINE).run_id)
    imported = {name: FILES[name].encode() for name in ("data.py", "layers.py", "model.py")}
    assert run.users_sources() == imported
    hashes = json.loads((run.artifacts / "source.json").read_text())
    assert hashes == {name: hashlib.sha256(text).hexdigest() for name, text in run.sources().items()}
    assert tags(run.id)["mlflow.source.git.commit"] == commit

    assert b"only-in-the-datamodule" not in in_mlflow(home)
    everything = in_mlflow(home) + b"".join(contents(home).values())
    assert (b"never-imported" in everything, b"never-read" in everything) == (False, False)
    with zipfile.ZipFile(run.artifacts / "model" / "source.zip") as archive:
        assert tags(run.id)["tercet.model_files"].split(", ") == archive.namelist()
    assert "carries these files of yours: layers.py, model.py\n" in capsys.readouterr().err


def test_the_text_is_sent_on_request_and_not_because_anothers_run_asked(commit, home, tmp_path, monkeypatch):
    run = catalog.find(pipelines.train(*LINE, "upload_source=true").run_id)
    assert contents(home / "artifacts" / run.id / "artifacts" / "source") == run.sources()
    monkeypatch.setenv("TERCET_HOME", str(tmp_path / "another"))
    monkeypatch.setenv("TERCET_TRUST", "model,data")
    pipelines.reproduce(run.folder)
    assert b"only-in-the-datamodule" not in in_mlflow(tmp_path / "another")


LOADED = """
import json, sys, pipelines
run = pipelines.train(*json.loads(sys.argv[1])).run_id
ours = ("pipelines", "data_modules", "lit_modules")
print(json.dumps([run, [module.__file__ for name, module in sys.modules.items() if name.split(".")[0] in ours]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_a_run_records_all_of_tercet_that_it_loads_and_its_model_carries_no_other_models(kind, tmp_path):
    checkout = tmp_path / "checkout"
    for package in ("conf", "data_modules", "lit_modules", "pipelines"):
        shutil.copytree(ROOT / package, checkout / package)
    (checkout / "pipelines" / "scratch.py").write_text("KEY = 'stray'")
    command = [sys.executable, "-c", LOADED, json.dumps(tiny(kind, tmp_path))]
    run_id, loaded = json.loads(subprocess.check_output(command, cwd=checkout))
    run = catalog.find(run_id)
    assert {path.removeprefix(f"{checkout}/") for path in loaded} <= run.sources().keys()
    assert "pipelines/scratch.py" not in run.sources()
    carried = tags(run_id)["tercet.model_files"].split(", ")
    assert [name for name in carried if name.startswith("lit_") and name.endswith("/module.py")] == [
        f"lit_modules/{kind}/module.py"
    ]
    assert not [
        name for name in carried if name.startswith(("pipelines/cli", "pipelines/cluster", "pipelines/training"))
    ]


def test_a_resumed_run_keeps_the_code_of_each_start(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path), step=5)
    first = run.sources()
    edited = provenance._tercet_sources() | {"lit_modules/gan/losses.py": b"# edited"}
    monkeypatch.setattr(provenance, "_tercet_sources", lambda: edited)
    pipelines.resume(run.id)
    assert (contents(run.folder / "source-1"), run.sources()["lit_modules/gan/losses.py"]) == (first, b"# edited")


def test_imports_are_followed_into_packages_and_functions():
    texts = {
        "a.py": b"from p import b\nif TYPE_CHECKING:\n    import unused\nelse:\n    import e",
        "p/__init__.py": b"from . import c",
        "p/b.py": b"class B:\n    def f(self):\n        try: pass\n        except E: from .q.d import name",
    }
    texts |= dict.fromkeys(["p/c.py", "p/q/d.py", "e.py", "unused.py", "p/unused.py"], b"")
    assert list(closure(["a"], texts)) == ["a.py", "e.py", "p/__init__.py", "p/b.py", "p/c.py", "p/q/d.py"]
