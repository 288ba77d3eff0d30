import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests
from gensim.models import KeyedVectors

import pipelines
from pipelines import UsageError
from pipelines.tracking.store import Store
from tests.helpers.data import readings, write_tags
from tests.helpers.processes import started, tercet, wait_for
from tests.helpers.servers import free_port
from tests.helpers.training import MODELS, tiny

QUESTIONS = {"gan": {"seed": [5, 6]}, "bilstm": {"text": ["Superb, w1!", "awful"]}, "word2vec": {"word": ["b2", "a1"]}}
QUESTIONS["sequences"] = readings(2).drop(columns="trend").to_dict("list")


@pytest.fixture(autouse=True)
def tracking(home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store.current().uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # loading a model adds to it


def trained_and_forgotten(kind, tmp_path, home):
    (data := tmp_path / "data").mkdir()
    result = pipelines.train(*tiny(kind, data))
    shutil.rmtree(data)
    shutil.rmtree(home / "cache")
    return result


def from_the_command_line(kind, run, tmp_path):
    if kind == "gan":
        tercet("sample", run, "--seed=5", "--count=2", f"--out={tmp_path}/a.npy", check=True)
        return np.load(tmp_path / "a.npy").tolist()
    if kind == "word2vec":
        tercet("export", run, f"--out={tmp_path}/a.bin", check=True)
        return KeyedVectors.load_word2vec_format(tmp_path / "a.bin", binary=True)[QUESTIONS[kind]["word"]].tolist()
    if kind == "sequences":
        table = pd.DataFrame(QUESTIONS[kind]).to_csv(index=False)
        return list(map(json.loads, tercet("predict", run, "-", input=table, check=True).stdout.splitlines()))
    (tmp_path / "a.txt").write_text("\n".join(QUESTIONS[kind]["text"]))
    rows = map(json.loads, tercet("predict", run, tmp_path / "a.txt", check=True).stdout.splitlines())
    return [{key: row[key] for key in ("label", "probabilities")} for row in rows]


@pytest.mark.parametrize("kind", MODELS)
def test_the_model_answers_its_example_as_its_signature_says(kind, tmp_path, home):
    model = mlflow.pyfunc.load_model(trained_and_forgotten(kind, tmp_path, home).model_uri)
    answer, outputs = model.predict(model.input_example), model.metadata.signature.outputs
    assert len(answer) == len(model.input_example)
    if outputs.is_tensor_spec():
        assert (answer.dtype, answer.shape[1:]) == (outputs.inputs[0].type, outputs.inputs[0].shape[1:])
    else:
        assert list(answer) == outputs.input_names()


def test_a_registered_tagger_is_found_by_its_address(tmp_path):
    result = pipelines.train("bilstm/tag", f"data.train={write_tags(tmp_path / 'a.conll')}", "trainer.max_steps=2")
    mlflow.register_model(result.model_uri, "tagger")
    Store.current().client.set_registered_model_alias("tagger", "champion", "1")
    served = mlflow.pyfunc.load_model("models:/tagger/1").predict(pd.DataFrame({"text": ["so Abc"]}))
    for address in ("models:/tagger/1", "models:/tagger/latest", "models:/tagger@champion", result.model_uri):
        assert list(pipelines.predict(address, ["so Abc"])) == served.to_dict("records")
    with pytest.raises(UsageError, match="The registry has no models:/tagger/2"):
        pipelines.load("models:/tagger/2")


BESIDE_A_USERS_PACKAGE = """
import sys, mlflow.pyfunc, pandas, pipelines
first, second = map(mlflow.pyfunc.load_model, sys.argv[1:])
question = pandas.DataFrame({"word": ["a1"]})
import pipelines.mine, data_modules
print((second.predict(question) / first.predict(question)).mean(), pipelines.mine.name, data_modules.name)
"""


@pytest.mark.slow
def test_each_model_runs_its_own_code_and_leaves_the_users_packages_alone(tmp_path, home):
    first = home / pipelines.train(*tiny("word2vec", tmp_path)).run_id / "artifacts" / "model"
    second = shutil.copytree(first, tmp_path / "second")
    with zipfile.ZipFile(first / "source.zip") as original, zipfile.ZipFile(second / "source.zip", "w") as edited:
        for name in original.namelist():
            edited.writestr(name, original.read(name).replace(b"return np.array(found", b"return 2 * np.array(found"))
    (tmp_path / "pipelines").mkdir()
    for name in ("pipelines/__init__.py", "pipelines/mine.py", "data_modules.py", "conf.py"):
        (tmp_path / name).write_text("name = 'mine'")
    command = [sys.executable, "-c", BESIDE_A_USERS_PACKAGE, first, second]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "2.0 mine mine\n"


# Stands for an environment with only the model's requirements, in which Tercet isn't installed.
ALONE = """
import sys
sys.path[:] = [path for path in sys.path if path != sys.argv[2]]
hidden = ["chardet", "datasets", "gensim", "huggingface_hub", "mlxtend", "numba", "transformers", "typer"]
sys.modules.update(dict.fromkeys(hidden))
from importlib.metadata import Distribution  # by which torchmetrics decides what to import
find, Distribution.from_name = Distribution.from_name, lambda name: find("absent" if name in hidden else name)
import mlflow
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(model.input_example)
print("pipelines" in sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_a_served_model_answers_as_the_command_line_does(kind, tmp_path, home):
    result, port = trained_and_forgotten(kind, tmp_path, home), free_port()
    alone = [sys.executable, "-c", ALONE, result.model_uri, os.path.dirname(pipelines.__path__[0])]  # noqa: PTH120
    assert subprocess.check_output(alone, cwd=tmp_path, text=True) == "False\n"

    def answer():
        assert server.poll() is None, server.stderr.read()
        with suppress(requests.ConnectionError):
            question = {"dataframe_records": pd.DataFrame(QUESTIONS[kind]).to_dict("records")}
            return requests.post(f"http://127.0.0.1:{port}/invocations", json=question, timeout=200).json()

    path = f"PATH={os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    serve = ["env", path, sys.executable, "-m", "mlflow", "models", "serve", "--env-manager=local", "--host=127.0.0.1"]
    with started(f"--port={port}", f"--model-uri={result.model_uri}", command=serve) as server:
        assert wait_for(answer)["predictions"] == from_the_command_line(kind, result.run_id, tmp_path)
