"""Whatever is done in whatever order, every finished run's model and scores stay unchanged and true.

`HISTORIES=10 ACTIONS=100 pytest tests/pipelines/test_histories.py` takes a thousand actions.
"""

import multiprocessing
import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import mlflow
import pytest

import pipelines
from pipelines.config.merging import flatten
from pipelines.tracking import catalog, evaluations
from pipelines.tracking.run import PIPELINE, Result, Run
from pipelines.tracking.store import Store
from tests.helpers.data import reviews, write_reviews
from tests.helpers.processes import die_at_write
from tests.helpers.runs import contents
from tests.helpers.training import MODELS, tiny, write_pipeline

HISTORIES = int(os.environ.get("HISTORIES", 1))
ACTIONS = int(os.environ.get("ACTIONS", 27))
TEST_ROWS = 30


@dataclass
class Promise:
    """A run as it was when it was first seen finished."""

    result: Result
    model: dict
    evaluations: list = field(default_factory=list)


class History:
    def __init__(self, seed, folder, monkeypatch):
        self.random = random.Random(seed)
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.layers = {
            kind: tiny(kind, folder, "trainer.checkpoint_every=3", "trainer.eval_every=4") for kind in MODELS
        }
        self.pipeline = write_pipeline(folder)
        self.tests = {str(write_reviews(folder / f"test{n}.csv", TEST_ROWS, seed=n)): n for n in (1, 2, 3)}
        self.promises = {}
        self.deleted = set()
        self.registered = {}  # each address, to its run's id
        self.unbroken = {}
        self.abandoned_homes = {}
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload(["tests.helpers.processes", "pipelines.training.fit", "mlflow.pyfunc"])

    # Actions

    def train(self):
        assert pipelines.train(*self._settings()).status == "FINISHED"

    def kill(self):
        """SIGKILL, at any one of the writes of a new run, a resumed one, an extension or a pipeline."""
        calls = [
            ("train", self._settings()),
            ("run_pipeline", [self.pipeline, f"labels.seed={self.random.randrange(9)}"]),
        ]
        calls += [("resume", [run.id]) for run in self._stopped()[:1]]
        calls += [("resume", self._extension(run)) for run in self._finished()[:1]]
        arguments = dict(os.environ), self.random.randint(1, 45), *self.random.choice(calls)
        process = self.processes.Process(target=die_at_write, args=arguments)
        process.start()
        process.join()
        assert process.exitcode in (0, -9)

    def resume(self):
        for run in self._stopped()[:1]:
            assert (pipelines.resume(run.id).run_id, run.record.status) == (run.id, "FINISHED")

    def extend(self):
        for run in self._finished()[:1]:
            assert pipelines.resume(*self._extension(run)).run_id not in self.promises

    def evaluate(self):
        for run in [run for run in self._finished() if run.record.config["kind"] == "bilstm"][:1]:
            test = self.random.choice(list(self.tests))
            assert pipelines.evaluate(run.id, f"data.test={test}")["test/accuracy"] == self._accuracy(run, test)
            assert test in [each.data for each in evaluations.of(run)]

    def register(self):
        for run in self._finished()[:1]:
            version = mlflow.register_model(run.result().model_uri, "mine").version
            self.registered[f"models:/mine/{version}"] = run.id

    def delete(self):
        for run in self._finished()[:1]:
            Store.current().client.delete_run(run.id)
            self.deleted.add(run.id)

    def move(self):
        old, new = Path(os.environ["TERCET_HOME"]), self.folder / f"home{len(self.abandoned_homes)}"
        self.random.choice([shutil.move, shutil.copytree])(old, new)
        self.abandoned_homes[old] = listing(old)
        self.use_home(new)

    def rerun_pipeline(self):
        result = pipelines.run_pipeline(self.pipeline, f"labels.seed={self.random.randrange(3)}")
        assert result.status == "FINISHED"
        for each in result.runs:
            assert (each.cached, each.run_id in self.deleted) == (each.run_id in self.promises, False)

    # What must hold after each

    def check(self):
        listed = {each["run_id"]: each for each in pipelines.runs(10_000)}
        assert not [each for each in listed.values() if each["status"] in ("RUNNING", "SCHEDULED")]
        for run in Run.all():
            if run.record.status == "FINISHED" and run.id not in self.promises:
                self.promises[run.id] = Promise(run.result(), self._model(run))
                self._check_truth(run)
        for identity, promise in self.promises.items():
            self._check_promise(catalog.on_disk(identity), promise, listed.get(identity))
        for address, identity in self.registered.items():
            assert catalog.find(address).id == identity
        assert {home: listing(home) for home in self.abandoned_homes} == self.abandoned_homes

    def _check_truth(self, run):
        config = run.record.config
        if config["kind"] == PIPELINE:
            return
        assert (run.result().weights_sha256, scores(run.result())) == self._unbroken(config)
        if test := config["data"].get("test"):
            assert run.result().metrics["test/accuracy"] == self._accuracy(run, test)

    def _check_promise(self, run, promise, listed):
        assert (run.result(), self._model(run)) == (promise.result, promise.model)
        assert all(each in evaluations.of(run) for each in promise.evaluations)
        promise.evaluations = evaluations.of(run)
        assert (listed is None) == (run.id in self.deleted)
        if not listed or run.record.config["kind"] == PIPELINE:
            return
        expected = scores(promise.result)
        for each in promise.evaluations:
            expected[evaluations.qualified("test/accuracy", each.label)] = each.metrics["test/accuracy"]
        assert (listed["status"], {name: listed["metrics"][name] for name in expected}) == ("FINISHED", expected)
        stored = Path(Store.current().client.get_run(run.id).info.artifact_uri.removeprefix("file://"))
        assert stored.is_relative_to(os.environ["TERCET_HOME"])
        assert contents(stored / "model") == promise.model

    def _unbroken(self, config):
        """What the same settings give in one go, in another home."""
        settings = flatten(config) | {"name": "unbroken"}
        if vectors := settings.get("model.vectors"):
            settings["model.vectors"] = str(catalog.find(vectors).artifacts / "model" / "vectors.bin")
        if (key := str(settings)) not in self.unbroken:
            with self.monkeypatch.context() as patch:
                patch.setenv("TERCET_HOME", str(self.folder / "reference"))
                patch.setenv("SLURM_JOB_ID", "1")  # so that it spends no time on MLflow
                patch.delenv("MLFLOW_TRACKING_URI")
                result = pipelines.train(settings)
            self.unbroken[key] = result.weights_sha256, scores(result)
        return self.unbroken[key]

    def _accuracy(self, run, test):
        texts, labels = zip(*reviews(TEST_ROWS, seed=self.tests[test]), strict=True)
        answers = pipelines.predict(run.id, texts)
        right = sum(answer["label"] == label for answer, label in zip(answers, labels, strict=True))
        return pytest.approx(right / TEST_ROWS)

    # Choices

    def use_home(self, home):
        self.monkeypatch.setenv("TERCET_HOME", str(home))
        self.monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")

    def _settings(self):
        kind = self.random.choice([*MODELS, "bilstm"])
        settings = [
            f"seed={self.random.randrange(2)}",
            f"trainer.max_steps={self.random.choice([5, 8, 11])}",
            "name=twin",
        ]
        if kind == "bilstm" and self.random.random() < 0.5:
            settings.append(f"data.test={self.random.choice(list(self.tests))}")
        return [*self.layers[kind], *settings]

    def _extension(self, run):
        return [run.id, f"trainer.max_steps={run.result().steps + self.random.choice([1, 3, 6])}"]

    def _finished(self):
        return [run for run in self._shuffled() if run.record.status == "FINISHED" and run.id not in self.deleted]

    def _stopped(self):
        return [run for run in self._shuffled() if run.record.status != "FINISHED"]

    def _shuffled(self):
        runs = [run for run in Run.all() if run.record.config["kind"] != PIPELINE]
        runs.sort(key=lambda run: run.record.created)
        return self.random.sample(runs, len(runs))

    def _model(self, run):
        return contents(run.artifacts if run.record.config["kind"] == PIPELINE else run.artifacts / "model")


def scores(result):
    """Without the speed, and the training losses, which are means since the last point."""
    return {name: value for name, value in result.metrics.items() if not name.startswith("train/")}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(HISTORIES))
def test_finished_runs_stay_unchanged_and_true(seed, tmp_path, home, monkeypatch):
    history = History(seed, tmp_path, monkeypatch)
    home.mkdir()
    history.use_home(home)
    names = ["train", "kill", "resume", "extend", "evaluate", "register", "delete", "move", "rerun_pipeline"]
    rounds = [history.random.sample(names, len(names)) for _ in range(ACTIONS // len(names) + 1)]
    for number, name in enumerate([name for each in rounds for name in each][:ACTIONS]):
        print(f"Action {number}: {name}")
        getattr(history, name)()
        history.check()
    assert history.promises
