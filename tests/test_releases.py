"""What a released Tercet stored still opens. The release's own code, from the git history, makes it."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import pipelines
from pipelines.tracking import catalog
from tests.helpers.data import pictures
from tests.helpers.processes import ROOT
from tests.helpers.runs import contents
from tests.helpers.training import tiny

RELEASE = "2ca43ed"

MAKE = """
import json, sys, mlflow.pyfunc, numpy, pipelines
result = pipelines.train(*json.loads(sys.argv[1]))
model = mlflow.pyfunc.load_model(f"{sys.argv[2]}/{result.run_id}/artifacts/model")
print(json.dumps([result.run_id, result.weights_sha256, numpy.asarray(model.predict(model.input_example)).tolist()]))
"""
SERVE = """
import json, sys, mlflow.pyfunc, numpy, pipelines
model = mlflow.pyfunc.load_model(sys.argv[1])
print(json.dumps(numpy.asarray(model.predict(model.input_example)).tolist()))
"""


def python(code, *arguments, cwd):
    return json.loads(subprocess.check_output([sys.executable, "-c", code, *map(str, arguments)], cwd=cwd))


@pytest.fixture
def release(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gan", "bilstm", "word2vec"])  # all that it had
def test_its_runs_open_serve_reproduce_and_resume_to_the_same_weights(kind, release, tmp_path, home):
    layers = tiny(kind, tmp_path, "trainer.checkpoint_every=10", "trainer.eval_every=5", "data.cache=false")
    run_id, weights, answer = python(MAKE, json.dumps(layers), home, cwd=release)

    run = catalog.find(run_id)
    assert python(SERVE, run.artifacts / "model", cwd=ROOT) == answer
    assert pipelines.load(run_id).state_dict()
    again = pipelines.reproduce(run_id)
    assert again.identical
    scores = {name: value for name, value in again.metrics.items() if not re.search("second|calibration", name)}
    assert scores == pytest.approx({name: run.result().metrics[name] for name in scores})
    assert len(pipelines.compare(run_id, again.run_id).groups) == 2  # since their code differs
    run.checkpoint.with_name("step-000000010.ckpt").replace(run.checkpoint)
    run.set_status("KILLED")
    assert pipelines.resume(run_id).weights_sha256 == weights


EXTEND_IN_PLACE = """
import json, sys, pipelines, lit_modules.base
layers = json.loads(sys.argv[1])
scored, broken = (pipelines.train(*layers).run_id for _ in range(2))
pipelines.evaluate(scored, f"data.test={sys.argv[2]}")
pipelines.resume(scored, "trainer.max_steps=30")
lit_modules.base.Model.training_step = lambda self, batch: 1 / 0
try:
    pipelines.resume(broken, "trainer.max_steps=30")
except ZeroDivisionError:
    print(json.dumps([scored, broken]))
"""


@pytest.mark.slow
def test_its_extended_runs_report_no_outdated_score_and_keep_their_models_in_a_moved_home(
    release, tmp_path, home, monkeypatch
):
    layers = tiny("bilstm", tmp_path)
    scored, broken = python(EXTEND_IN_PLACE, json.dumps(layers), tmp_path / "reviews.csv", cwd=release)
    monkeypatch.setenv("TERCET_HOME", str(home.rename(tmp_path / "moved")))
    assert "test/accuracy" not in pipelines.compare(scored).groups[0].metrics
    model = contents(catalog.find(broken).artifacts / "model")
    assert pipelines.resume(broken).weights_sha256 == catalog.find(scored).result().weights_sha256
    assert (contents(catalog.find(broken).artifacts / "model"), home.exists()) == (model, False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gan", "bilstm"])
def test_its_run_on_data_that_it_misread_answers_and_is_not_extended(kind, release, tmp_path, home):
    layers = tiny(kind, tmp_path, "trainer.max_steps=2")
    np.save(tmp_path / "images.npy", pictures(100).astype(np.uint16) * 16)
    rows = "".join(f"Śniadanie było zimne a obsługa niegrzeczna {n},{('zły', 'dobry')[n % 2]}\n" for n in range(40))
    (tmp_path / "reviews.csv").write_text(f"text,label\n{rows}", "cp1250")
    run_id, _, _ = python(MAKE, json.dumps(layers), home, cwd=release)
    assert pipelines.load(run_id).state_dict()
    with pytest.raises(pipelines.UsageError, match=r"now reads the data of run .* differently"):
        pipelines.resume(run_id, "trainer.max_steps=4")
