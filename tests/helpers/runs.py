"""Watching, stopping and reading runs."""

import signal

import pipelines
from lit_modules.base import Model
from pipelines.tracking import catalog
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from tests.helpers.processes import wait_for


def logged_step(run):
    steps = [e["step"] for e, _ in run.events() if any(name.startswith("train/") for name in e.get("metrics", ()))]
    return max(steps, default=0)


def training_run(past_step=0, unless=()):
    """The run that is training in the background, once it is past a step."""
    return wait_for(lambda: next((r for r in Run.all() if r.id not in unless and logged_step(r) > past_step), None))


def curves(run_id):
    """MLflow's (step, value) pairs of each metric that doesn't depend on the clock."""
    client = Store.current().client
    names = [name for name in client.get_run(run_id).data.metrics if not name.startswith("system/")]
    histories = {name: client.get_metric_history(run_id, name) for name in names if "per_second" not in name}
    return {name: sorted((point.step, point.value) for point in history) for name, history in histories.items()}


def tags(run_id):
    return Store.current().client.get_run(run_id).data.tags


def at_step(monkeypatch, step, action):
    """Calls `action` with the model, once it has taken `step` steps."""
    original = Model.training_step

    def training_step(self, batch):
        if self.global_step == step:
            action(self)
        original(self, batch)

    monkeypatch.setattr(Model, "training_step", training_step)


def stopped_run(monkeypatch, layers, step):
    """A run that a signal has stopped after `step` steps."""
    with monkeypatch.context() as patch:
        at_step(patch, step - 1, lambda _: signal.raise_signal(signal.SIGTERM))
        result = pipelines.train(*layers)
    assert (result.status, result.steps) == ("KILLED", step)
    return catalog.find(result.run_id)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
